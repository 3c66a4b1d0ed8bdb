// Evaluates a dispatch's formula a term at a time, over tiles that stay in the nearest cache.
#pragma once

#include "device/cpu/simd/kernels.h"

enum {
    TILE = 512,         // elements
    TASK_SIZE = 1 << 14 // about as many elements as one task of a memory-bound op takes
};

// A tensor with as few axes as describe it.
typedef struct {
    lamna_dtype dtype;
    void *data;
    lamna_layout layout;
} strided;

typedef struct {
    const lamna_formula *terms;
    strided result, operands[LAMNA_MAX_FORMULA_OPERANDS];
    bool rounds_to_bytes; // the usual end of a filter, which needs no interpreter
} formula;

typedef struct {
    float values[LAMNA_MAX_TERMS][TILE];
} formula_scratch;

#define formula_bind ISA_NAME(formula_bind)
void formula_bind(formula *f, const lamna_cpu_call *call);

// Stores `count` elements of the result from `first` on, in row-major order. `own` holds the op's
// own result for them, and may be read up to the end of its last vector; it is NULL in a map.
#define formula_run ISA_NAME(formula_run)
void formula_run(const formula *f, const float *own, int64_t first, int64_t count,
                 formula_scratch *scratch);

// The usual end of a norm, which needs no interpreter: activation(result * gain + bias), with one
// gain and one bias for each channel.
typedef struct {
    const lamna_operand *gain, *bias; // or NULL
    lamna_fn activation;              // NONE or SILU
} affine;

#define formula_is_affine ISA_NAME(formula_is_affine)
bool formula_is_affine(const lamna_dispatch *dispatch, affine *out);

// Fills a float for each channel, with 1 or 0 where there is no gain or no bias.
#define affine_read ISA_NAME(affine_read)
void affine_read(const affine *a, const lamna_cpu_call *call, float *gain, float *bias);
