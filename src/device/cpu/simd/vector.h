// The widest vector of floats that this compilation may use, and the few operations on it that C's
// operators lack. Only this file, bytes.h and functions.h know one instruction set from another.
#pragma once

#include "base/memory.h"
#include "base/number.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define REGISTERS 32
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define REGISTERS 16
#define X86(name) _mm256_##name
#elif defined(__aarch64__)
#define LANES 4
#define REGISTERS 32
#else
#define LANES 4
#define REGISTERS 16
#endif

// Each compilation of this folder has its own symbols: ISA_NAME(map) is lamna_avx2_map.
#define ISA_PASTE(isa, name) lamna_##isa##_##name
#define ISA_EXPAND(isa, name) ISA_PASTE(isa, name)
#define ISA_NAME(name) ISA_EXPAND(LAMNA_ISA, name)

// An inlined function is a template: constant arguments unroll its loops and prune its branches.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16") for

enum { CACHE_LINE = 64 };

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef vec unaligned_vec __attribute__((aligned(1), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));

INLINE vec splat(float value) {
    return value - (vec){0};
}

INLINE vec load(const void *from) {
    return *(const unaligned_vec *)from;
}

INLINE void store(void *to, vec value) {
    *(unaligned_vec *)to = value;
}

INLINE vec pick(ivec where, vec then, vec otherwise) {
    return (vec)((where & (ivec)then) | (~where & (ivec)otherwise));
}

INLINE ivec lane_numbers(void) {
    ivec numbers = {0};
    UNROLL (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

// Both give `b` where either is NaN.
INLINE vec larger(vec a, vec b) {
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return pick(a > b, a, b);
#endif
}

INLINE vec smaller(vec a, vec b) {
#ifdef X86
    return X86(min_ps)(a, b);
#else
    return pick(a < b, a, b);
#endif
}

INLINE ivec is_nan(vec v) {
    return ((ivec)v & INT32_MAX) > 0x7F800000;
}

// The lanes of a and b in turn: from their first halves, or their second.
#define ZIP_2(i) (i), LANES + (i), (i) + 1, LANES + (i) + 1
#if LANES == 16
#define ZIP(i) ZIP_2(i), ZIP_2((i) + 2), ZIP_2((i) + 4), ZIP_2((i) + 6)
#elif LANES == 8
#define ZIP(i) ZIP_2(i), ZIP_2((i) + 2)
#else
#define ZIP(i) ZIP_2(i)
#endif

INLINE vec zip_low(vec a, vec b) {
    return __builtin_shufflevector(a, b, ZIP(0));
}

INLINE vec zip_high(vec a, vec b) {
    return __builtin_shufflevector(a, b, ZIP(LANES / 2));
}

// Zipping each row with the one half the square further on, log2(LANES) times, transposes it.
INLINE void transpose_square(vec square[LANES]) {
    UNROLL (int width = LANES; width > 1; width /= 2) {
        vec zipped[LANES / 2][2];
        UNROLL (int i = 0; i < LANES / 2; i++) {
            zipped[i][0] = zip_low(square[i], square[i + LANES / 2]);
            zipped[i][1] = zip_high(square[i], square[i + LANES / 2]);
        }
        UNROLL (int i = 0; i < LANES; i++) square[i] = zipped[i / 2][i % 2];
    }
}

INLINE float lane_sum(vec v) {
    UNROLL (int width = LANES; width > 1; width /= 2) v = zip_low(v, v) + zip_high(v, v);
    return v[0];
}

INLINE vec from_f16(hvec halves) {
#if LANES == 16
    return _mm512_cvtph_ps((__m256i)halves);
#elif LANES == 8
    return _mm256_cvtph_ps((__m128i)halves);
#else
    uvec bits = __builtin_convertvector(halves, uvec), magnitude = (bits & 0x7FFF) << 13;
    uvec special = (uvec)(magnitude >= 0x7C00 << 13) & 0x7F800000;
    return (vec)((uvec)((vec)magnitude * 0x1p112F) | special | (bits & 0x8000) << 16);
#endif
}

INLINE hvec to_f16(vec v) {
#ifdef X86
    return (hvec)X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT);
#else
    hvec halves = {0};
    for (int lane = 0; lane < LANES; lane++) halves[lane] = lamna_to_f16(v[lane]);
    return halves;
#endif
}

INLINE vec from_bf16(hvec halves) {
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
}

INLINE hvec to_bf16(vec v) {
    uvec bits = (uvec)v, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    uvec kept = (uvec)pick(is_nan(v), (vec)(bits | 0x400000), (vec)rounded);
    return __builtin_convertvector(kept >> 16, hvec);
}

// Some processors with AVX-512 multiply two bf16 numbers in each lane, at up to twice f32's rate.
#define MAY_HAVE_PAIRS (LANES == 16)

INLINE bool has_pairs(void) {
#if MAY_HAVE_PAIRS
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

// Rounds finite numbers to bf16, ties away from zero.
INLINE vec to_pairs(vec first, vec second) {
    return (vec)(((uvec)first + 0x8000) >> 16 | (((uvec)second + 0x8000) & 0xFFFF0000));
}

// In assembly, so that the code around it may run on processors without it.
INLINE vec add_pairs(vec sum, __attribute__((unused)) vec a, __attribute__((unused)) vec b) {
#if MAY_HAVE_PAIRS
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
}

// Of f32, f16 or bf16: the only types that the functions below take.
INLINE int64_t float_size(lamna_dtype dtype) {
    return dtype == LAMNA_F32 ? 4 : 2;
}

// Reads `count` numbers, or LANES if that is less, from element `index` on. Other lanes are 0.
INLINE vec load_as(lamna_dtype dtype, const void *data, int64_t index, int64_t count) {
    const void *from = (const char *)data + index * float_size(dtype);
    if (dtype == LAMNA_F32 && count >= LANES) return load(from);
#if LANES == 16
    __mmask16 mask = count >= LANES ? 0xFFFF : (__mmask16)((1 << count) - 1);
    if (dtype == LAMNA_F32) return _mm512_maskz_loadu_ps(mask, from);
    hvec halves = (hvec)_mm256_maskz_loadu_epi16(mask, from);
#else
    if (dtype == LAMNA_F32) {
        vec part = {0};
        memcpy(&part, from, (size_t)count * 4);
        return part;
    }
    hvec halves = {0};
    if (count >= LANES)
        memcpy(&halves, from, sizeof halves);
    else
        memcpy(&halves, from, (size_t)count * 2);
#endif
    return dtype == LAMNA_F16 ? from_f16(halves) : from_bf16(halves);
}

// Writes `count` numbers, or LANES if that is less.
INLINE void store_as(lamna_dtype dtype, void *data, int64_t index, int64_t count, vec value) {
    void *to = (char *)data + index * float_size(dtype);
#if LANES == 16
    __mmask16 mask = count >= LANES ? 0xFFFF : (__mmask16)((1 << count) - 1);
#endif
    if (dtype == LAMNA_F32 && count >= LANES) {
        store(to, value);
    } else if (dtype == LAMNA_F32) {
#if LANES == 16
        _mm512_mask_storeu_ps(to, mask, value);
#else
        memcpy(to, &value, (size_t)count * 4);
#endif
    } else {
        hvec halves = dtype == LAMNA_F16 ? to_f16(value) : to_bf16(value);
#if LANES == 16
        _mm256_mask_storeu_epi16(to, mask, (__m256i)halves);
#else
        if (count >= LANES)
            memcpy(to, &halves, sizeof halves);
        else
            memcpy(to, &halves, (size_t)count * 2);
#endif
    }
}

// Asks for the line at a place that need not exist: for the nearest cache, or for the one behind
// it.
INLINE void fetch_soon(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset), 0, 3); // NOLINT
}

INLINE void fetch_later(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset), 0, 2); // NOLINT
}

// The same for `rows` runs of bytes, which lie too far apart for the processor to guess.
INLINE void fetch_rows(const void *base, int64_t offset, int64_t pitch, int64_t rows,
                       int64_t bytes) {
    for (int64_t byte = 0; byte < bytes; byte += CACHE_LINE)
        for (int64_t row = 0; row < rows; row++) fetch_later(base, offset + row * pitch + byte);
}
