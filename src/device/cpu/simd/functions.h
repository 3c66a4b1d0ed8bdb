// The element-wise functions, on vectors. Each keeps a NaN.
#pragma once

#include "device/cpu/simd/vector.h"
#include "graph/op.h"

#include <math.h>

// To the nearest whole number, for magnitudes below 2^22.
INLINE vec nearest(vec x) {
    return x + 0x1.8p23F - 0x1.8p23F;
}

// x * 2^n, for a whole n from -126 to 127.
INLINE vec times_power(vec x, vec n) {
#if LANES == 16
    return _mm512_scalef_ps(x, n);
#else
    return x * (vec)((uvec)(n + (0x1.8p23F + 127)) << 23);
#endif
}

// 2^r for |r| <= 1/2: the polynomial of least relative error (9e-8) that gives 1 at 0.
INLINE vec exp2_reduced(vec r) {
    return 1 + r * (0.693146978F +
                    r * (0.240222421F +
                         r * (0.0555073374F + r * (0.00967151277F + r * 0.00132647273F))));
}

// 2^x for x <= 127. It stops at 2^-100, so that no product with it is a slow subnormal.
INLINE vec exp2_floored(vec x) {
    x = larger(splat(-100), x);
    vec n = nearest(x);
    return times_power(exp2_reduced(x - n), n);
}

// Over the whole range. ln 2 is split so that its first part times n is exact.
INLINE vec exp_exact(vec x) {
    x = smaller(splat(89), larger(splat(-104), x));
    vec n = nearest(x * (float)M_LOG2E), half = nearest(n * 0.5F);
    vec r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
    return times_power(times_power(exp2_reduced(r * (float)M_LOG2E), half), n - half);
}

INLINE vec sigmoid(vec x) {
    return 1 / (1 + exp2_floored(smaller(splat(100), x * (float)-M_LOG2E)));
}

INLINE vec magnitude(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

// The normal distribution's tail comes from Abramowitz and Stegun's 26.2.17, good to 7.5e-8.
INLINE vec gelu(vec x) {
    vec t = 1 / (1 + 0.2316419F * magnitude(x));
    vec series =
        t * (0.319381530F +
             t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    vec density = exp2_floored(x * x * (float)(-M_LOG2E / 2)) * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    return larger(splat(0), x) - smaller(splat(16), magnitude(x)) * series * density;
}

// For functions that no network spends time in.
INLINE vec lane_by_lane(float (*function)(float), vec x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = function(x[lane]);
    return x;
}

// Ties go to even. From 2^23 on, every float is whole.
INLINE vec round_even(vec x) {
    vec size = magnitude(x), whole = size + 0x1p23F - 0x1p23F;
    return pick(size < 0x1p23F, (vec)((ivec)whole | ((ivec)x & INT32_MIN)), x);
}

INLINE vec is_less(vec a, vec b) {
    return pick(a < b, splat(1), splat(0));
}

INLINE vec round_down(vec x) {
#ifdef X86
    return X86(floor_ps)(x);
#else
    return round_even(x) - is_less(x, round_even(x));
#endif
}

INLINE vec within_a_byte(vec x) {
    return smaller(larger(x, splat(0)), splat(UINT8_MAX));
}

INLINE vec to_byte(vec x) {
    return nearest(within_a_byte(x));
}

// What a contraction or a norm may end in.
INLINE vec activate(lamna_fn fn, vec x) {
    switch (fn) {
    case LAMNA_FN_RELU: return larger(splat(0), x);
    case LAMNA_FN_SILU: return x * sigmoid(x);
    case LAMNA_FN_GELU: return gelu(x);
    case LAMNA_FN_QUICK_GELU: return x * sigmoid(1.702F * x);
    default: return x;
    }
}

INLINE vec apply(lamna_fn fn, vec a, vec b) {
    switch (fn) {
    case LAMNA_FN_NEG: return -a;
    case LAMNA_FN_ABS: return magnitude(a);
    case LAMNA_FN_FLOOR: return round_down(a);
    case LAMNA_FN_ROUND: return round_even(a);
    case LAMNA_FN_BYTE: return to_byte(a);
    case LAMNA_FN_EXP: return exp_exact(a);
    case LAMNA_FN_SQRT: return lane_by_lane(sqrtf, a);
    case LAMNA_FN_SIN: return lane_by_lane(sinf, a);
    case LAMNA_FN_COS: return lane_by_lane(cosf, a);
    case LAMNA_FN_TANH: return lane_by_lane(tanhf, a);
    case LAMNA_FN_SIGMOID: return sigmoid(a);
    case LAMNA_FN_ADD: return a + b;
    case LAMNA_FN_SUB: return a - b;
    case LAMNA_FN_MUL: return a * b;
    case LAMNA_FN_DIV: return a / b;
    case LAMNA_FN_MIN: return pick(is_nan(a), a, smaller(a, b));
    case LAMNA_FN_MAX: return pick(is_nan(a), a, larger(a, b));
    case LAMNA_FN_LESS: return is_less(a, b);
    default: return activate(fn, a);
    }
}
