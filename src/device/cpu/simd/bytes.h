// Vectors of whole numbers: moving bytes, and their dot products.
#pragma once

#include "device/cpu/simd/vector.h"

typedef int16_t svec __attribute__((vector_size(4 * LANES)));
typedef uint16_t usvec __attribute__((vector_size(4 * LANES)));
typedef uint8_t qvec __attribute__((vector_size(LANES)));
typedef long long x86_bits __attribute__((vector_size(4 * LANES)));

// Reads `count` bytes, or four for each lane if that is less. Other bytes are 0.
INLINE uvec load_quads(const uint8_t *from, int64_t count) {
    if (count >= (int64_t)sizeof(uvec)) return (uvec)load(from);
#if LANES == 16
    return (uvec)_mm512_maskz_loadu_epi8((1ULL << count) - 1, from);
#else
    uvec part = {0};
    memcpy(&part, from, (size_t)count);
    return part;
#endif
}

INLINE vec byte_of(uvec quads, int index) {
    return __builtin_convertvector((ivec)(quads >> 8 * index & 0xFF), vec);
}

// Reads `count` bytes, or LANES if that is less. Other lanes are 0.
INLINE vec load_bytes(const uint8_t *from, int64_t count) {
    qvec bytes = {0};
    if (count >= LANES)
        memcpy(&bytes, from, LANES);
    else
        memcpy(&bytes, from, (size_t)count);
#if LANES == 16
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32((__m128i)bytes));
#elif LANES == 8
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes)));
#else
    return __builtin_convertvector(__builtin_convertvector(bytes, ivec), vec);
#endif
}

// Of numbers from 0 to 255, which are rounded down.
INLINE void store_bytes(uint8_t *to, vec x) {
    const ivec numbers = __builtin_convertvector(x, ivec);
#if LANES == 8
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)numbers),
                                           _mm256_extracti128_si256((__m256i)numbers, 1));
    const __m128i bytes = _mm_packus_epi16(halves, halves);
#else
    const qvec bytes = __builtin_convertvector(numbers, qvec);
#endif
    memcpy(to, &bytes, LANES);
}

// Four bytes for each lane, from `at` times `unit` bytes on. A unit is 1 or 4.
INLINE uvec gather_quads(const void *from, ivec at, int unit) {
#if LANES == 16
    return (uvec)(unit == 1 ? _mm512_i32gather_epi32((__m512i)at, from, 1)
                            : _mm512_i32gather_epi32((__m512i)at, from, 4));
#elif LANES == 8
    return (uvec)(unit == 1 ? _mm256_i32gather_epi32(from, (__m256i)at, 1)
                            : _mm256_i32gather_epi32(from, (__m256i)at, 4));
#else
    uvec quads = {0};
    UNROLL (int lane = 0; lane < LANES; lane++) {
        uint32_t quad;
        memcpy(&quad, (const char *)from + (int64_t)at[lane] * unit, sizeof quad);
        quads[lane] = quad;
    }
    return quads;
#endif
}

// Eight bytes for each lane, as two such vectors.
INLINE void gather_octets(const uint8_t *from, ivec at, uvec quads[2]) {
#if LANES == 16
    const __m512i low = _mm512_i32gather_epi64(_mm512_castsi512_si256((__m512i)at), from, 1);
    const __m512i high = _mm512_i32gather_epi64(_mm512_extracti64x4_epi64((__m512i)at, 1), from, 1);
    UNROLL (int i = 0; i < 2; i++)
        quads[i] = (uvec)_mm512_permutex2var_epi32(low, (__m512i)(lane_numbers() * 2 + i), high);
#else
    quads[0] = gather_quads(from, at, 1);
    quads[1] = gather_quads(from + 4, at, 1);
#endif
}

INLINE bool is_all(ivec mask) {
#if LANES == 16
    return _mm512_movepi32_mask((__m512i)mask) == 0xFFFF;
#elif LANES == 8
    return _mm256_movemask_ps((vec)mask) == 0xFF;
#else
    return mask[0] & mask[1] & mask[2] & mask[3];
#endif
}

// Of whole numbers. NaN gives INT32_MIN.
INLINE ivec saturated(vec whole) {
    const ivec is_large = whole >= 0x1p31F;
    whole = pick(is_large, splat(-0x1p31F), larger(whole, splat(-0x1p31F)));
    return __builtin_convertvector(whole, ivec) ^ is_large;
}

INLINE ivec clamped(ivec x, int32_t least, int32_t most) {
    const ivec low = least - (ivec){0}, high = most - (ivec){0};
#ifdef X86
    return (ivec)X86(min_epi32)(X86(max_epi32)((x86_bits)x, (x86_bits)low), (x86_bits)high);
#else
    return (ivec)pick(x < low, (vec)low, pick(x > high, (vec)high, (vec)x));
#endif
}

INLINE svec sizes_of(svec x) {
#ifdef X86
    return (svec)X86(abs_epi16)((x86_bits)x);
#else
    return (x ^ x >> 15) - (x >> 15);
#endif
}

#define MAY_HAVE_VNNI (LANES == 16)

INLINE bool has_vnni(void) {
#if MAY_HAVE_VNNI
    return __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

// Adds to each lane its four unsigned bytes times the four signed bytes of `quad`. In assembly, so
// that the code around it may run on processors without it.
INLINE ivec add_quad(ivec sum, __attribute__((unused)) uvec bytes,
                     __attribute__((unused)) int32_t quad) {
#if MAY_HAVE_VNNI
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(bytes), "v"(quad - (ivec){0}));
#endif
    return sum;
}

// Half of that: the products summed in pairs, which must fit 16 bits.
INLINE svec pair_products(uvec bytes, int32_t quad) {
    const ivec all = quad - (ivec){0};
#ifdef X86
    return (svec)X86(maddubs_epi16)((x86_bits)bytes, (x86_bits)all);
#else
    return (svec)((usvec)bytes & 0xFF) * ((svec)((usvec)all << 8) >> 8) +
           (svec)((usvec)bytes >> 8) * ((svec)all >> 8);
#endif
}

// The other half, times `factor`.
INLINE ivec add_halves(svec pairs, int16_t factor) {
#ifdef X86
    return (ivec)X86(madd_epi16)((x86_bits)pairs, X86(set1_epi16)(factor));
#else
    return (((ivec)((uvec)pairs << 16) >> 16) + ((ivec)pairs >> 16)) * factor;
#endif
}
