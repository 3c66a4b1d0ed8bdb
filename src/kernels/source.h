// The parts from which a kernel's source is put together, in the order that they go in.
#pragma once

#include "kernels/kernel.h"

// The templates in cuda/.
extern const char lamna_cuda_prelude[], lamna_cuda_map[], lamna_cuda_rows[],
    lamna_cuda_group_norm[], lamna_cuda_move[], lamna_cuda_softmax[], lamna_cuda_attention[],
    lamna_cuda_hopper[], lamna_cuda_contraction_tiles[], lamna_cuda_contraction_epilogue[],
    lamna_cuda_contraction_prompt[], lamna_cuda_contraction[], lamna_cuda_hopper_softmax[],
    lamna_cuda_hopper_attention[], lamna_cuda_hopper_deep_attention[];

// Names the kernel, and defines NAME, THREADS, EXACT, COARSE and, as `dtype`, T and its name TYPE.
void lamna_source_begin(lamna_kernel *kernel, const char *name, int64_t threads, lamna_dtype dtype,
                        const lamna_dispatch *dispatch);

typedef struct {
    const char *name;
    int64_t value;
} lamna_definition;

void lamna_source_define(lamna_kernel *kernel, const lamna_definition *definitions, size_t count);

// LAMNA_DEFINE(kernel, {"ROWS", rows}, {"WIDTH", width});
#define LAMNA_DEFINE(kernel, ...)                                                                  \
    lamna_source_define(kernel, (const lamna_definition[]){__VA_ARGS__},                           \
                        LAMNA_COUNT(((const lamna_definition[]){__VA_ARGS__})))

// Defines name(sums, a, b, add): sums[64, width] = a[64, 16] . b[width, 16], plus what they held if
// `add`.
typedef enum {
    LAMNA_WGMMA_SHARED,    // a and b are descriptors
    LAMNA_WGMMA_FP8,       // the same, but they are 32 deep
    LAMNA_WGMMA_REGISTERS, // a is four registers
    LAMNA_WGMMA_TURNED,    // the same, and b is stored as [16, width]
} lamna_wgmma_form;

void lamna_source_wgmma(lamna_kernel *kernel, const char *name, int64_t width,
                        lamna_wgmma_form form);

// Defines Index, the narrowest type that can count any element or byte of the dispatch.
void lamna_source_index(lamna_kernel *kernel, const lamna_dispatch *dispatch);

// A formula's result and operands as rows and columns. Item 0 is the result.
typedef struct {
    lamna_layout rows[1 + LAMNA_MAX_FORMULA_OPERANDS]; // where each row starts
    int64_t strides[1 + LAMNA_MAX_FORMULA_OPERANDS];   // along a row
    size_t count;
    int64_t row_count, width;
} lamna_sheet;

// A map may lengthen its rows by merging axes; other ops keep their last axis.
lamna_sheet lamna_sheet_of(const lamna_dispatch *dispatch);

const lamna_operand *lamna_sheet_item(const lamna_dispatch *dispatch, size_t item);
bool lamna_sheet_by_column(const lamna_sheet *sheet); // whether every row has the same operands
// Whether each row of the item starts where a vector of that many elements may.
bool lamna_sheet_aligned(const lamna_sheet *sheet, size_t item, lamna_dtype dtype, int64_t vector);
// "(column * 1 + row / 1 * 320)": the element that stands there.
void lamna_sheet_print_offset(const lamna_sheet *sheet, size_t item, lamna_buffer *out);
void lamna_source_call(lamna_buffer *out, const lamna_term *term); // "fn_add(t0, t1)"

// After the prelude. With V elements to a vector, it defines
//
//     Operands fetch(arguments, row, column);
//     void finish(arguments, row, column, operands, const float (&it)[V]);  // evaluates and stores
//     BY_COLUMN  // whether every row has the same operands
//     SETTLED    // whether they can be fetched before follow_previous()
void lamna_source_formula(lamna_kernel *kernel, const lamna_dispatch *dispatch,
                          const lamna_sheet *sheet, int64_t vector);

// The part of finish() that computes values[V] from the operands `o` and from it[V].
void lamna_source_terms(lamna_kernel *kernel, const lamna_formula *formula);

void lamna_source_add(lamna_kernel *kernel, const char *text);

// fused_pictures.c, for lamna_print_pixels().
void lamna_print_resample(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_kernel *kernel);
void lamna_print_canny(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel kernels[2]);
