/* Elementary functions on vectors, each good to about a millionth. NaN stays NaN. */
#ifndef KILN_BACKEND_CPU_KERNELS_FUNCTIONS_H
#define KILN_BACKEND_CPU_KERNELS_FUNCTIONS_H

#include "backend/cpu/kernels/vector.h"

#define LN2 0.69314718f

/* Coefficients run from the highest power down. */
INLINE vec vec_polynomial(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

/* e^x = power * (1 + fraction). It is 0 below -88, and stops growing at 88. */
typedef struct exp_parts {
    vec power, fraction;
} exp_parts;

INLINE exp_parts split_exp(vec x) {
    static const float series[] = {1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1};
    /* Adding this leaves round(x / ln 2) + 127 in the lowest bits. */
    const float rounder = 0x1.8p23f + 127;
    x = vec_clamp(x, -88, 88);
    vec biased = vec_fma(x, vec_splat(1 / LN2), vec_splat(rounder));
    vec whole = biased - rounder;
    vec rest = vec_fma(whole, vec_splat(-LN2), x);
    return (exp_parts){(vec)((uvec)biased << 23), rest * vec_polynomial(rest, series, 6)};
}

INLINE vec vec_exp(vec x) {
    exp_parts parts = split_exp(x);
    return vec_fma(parts.power, parts.fraction, parts.power);
}

INLINE vec vec_expm1(vec x) {
    exp_parts parts = split_exp(x);
    return vec_fma(parts.power, parts.fraction, parts.power - 1);
}

/* For x from -0.3 to 1, as 2 atanh(x / (x + 2)). */
INLINE vec vec_log1p(vec x) {
    static const float series[] = {2 / 11.0f, 2 / 9.0f, 2 / 7.0f, 2 / 5.0f, 2 / 3.0f, 2};
    vec ratio = x / (x + 2);
    return ratio * vec_polynomial(ratio * ratio, series, 6);
}

INLINE vec vec_log(vec x) {
    const uint32_t root_half = 0x3f3504f3; /* the mantissa is brought within a factor of it of 1 */
    ivec exponent = (ivec)((uvec)x - root_half) >> 23;
    vec mantissa = (vec)((uvec)x - ((uvec)exponent << 23));
    vec result =
        vec_fma(__builtin_convertvector(exponent, vec), vec_splat(LN2), vec_log1p(mantissa - 1));
    result = vec_select(x < INFINITY, result, x);
    return vec_select(x > 0, result, vec_select(x == 0, vec_splat(-INFINITY), vec_splat(NAN)));
}

INLINE vec vec_sigmoid(vec x) {
    return 1 / (1 + vec_exp(-x));
}

INLINE vec vec_tanh(vec x) {
    vec grown = vec_expm1(x + x);
    return grown / (grown + 2);
}

/* tanh(log(1 + e)) = n / (n + 2) with n = e (e + 2), which is 1 well before x reaches 20. */
INLINE vec vec_mish(vec x) {
    vec e = vec_exp(vec_min(vec_splat(20), x));
    vec n = e * (e + 2);
    return x * (n / (n + 2));
}

/* 1 - erf(x) for x >= 0, to within 2e-7: Abramowitz and Stegun, formula 7.1.26. */
INLINE vec vec_erf_tail(vec x) {
    static const float fit[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f,
                                0.254829592f};
    vec t = 1 / vec_fma(x, vec_splat(0.3275911f), vec_splat(1));
    return t * vec_polynomial(t, fit, 5) * vec_exp(-x * x);
}

INLINE vec vec_erf(vec x) {
    static const float series[] = {-1 / 42.0f, 1 / 10.0f, -1 / 3.0f, 1};
    vec near_zero = x * (float)M_2_SQRTPI * vec_polynomial(x * x, series, 4);
    vec size = 1 - vec_erf_tail(vec_abs(x));
    return vec_select(vec_abs(x) < 0.25f, near_zero, vec_select(x < 0, -size, size));
}

INLINE vec vec_gelu(vec x) {
    vec tail = 0.5f * vec_erf_tail(vec_abs(x) * (float)M_SQRT1_2);
    return x * vec_select(x < 0, tail, 1 - tail);
}

#endif
