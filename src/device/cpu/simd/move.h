// Moving numbers between tensors of any type and buffers of floats. Places count elements.
#pragma once

#include "device/cpu/simd/bytes.h"

// Reads and writes `count` numbers that stand `stride` apart, from element `at` on.
#define widen ISA_NAME(widen)
void widen(float *to, lamna_dtype dtype, const void *data, int64_t at, int64_t stride,
           int64_t count);
#define narrow ISA_NAME(narrow)
void narrow(lamna_dtype dtype, void *data, int64_t at, int64_t stride, const float *from,
            int64_t count);

// The same for neighbouring numbers, without a copy where they are f32 already.
INLINE const float *floats_at(float *buffer, lamna_dtype dtype, const void *data, int64_t at,
                              int64_t count) {
    if (dtype == LAMNA_F32) return (const float *)data + at;
    widen(buffer, dtype, data, at, 1, count);
    return buffer;
}

// load_as(), for every type.
INLINE vec load_any(lamna_dtype dtype, const void *data, int64_t at, int64_t count) {
    if (dtype == LAMNA_U8) return load_bytes((const uint8_t *)data + at, count);
    if (dtype == LAMNA_F32 || dtype == LAMNA_F16 || dtype == LAMNA_BF16)
        return load_as(dtype, data, at, count);
    float numbers[LANES] = {0};
    widen(numbers, dtype, data, at, 1, LAMNA_MIN(count, LANES));
    return load(numbers);
}

// Rows of f32, f16 or bf16.
typedef struct {
    lamna_dtype dtype;
    void *data;
    int64_t at, pitch;
} matrix;

// to[column][row] = from[row][column]
#define transpose ISA_NAME(transpose)
void transpose(matrix to, matrix from, int64_t rows, int64_t columns);
