/* Elementary functions on vectors, each good to about a millionth. NaN stays NaN. */
#ifndef KILN_BACKEND_CPU_KERNELS_FUNCTIONS_H
#define KILN_BACKEND_CPU_KERNELS_FUNCTIONS_H

#include "backend/cpu/kernels/vector.h"

#define LN2 0.69314718f
#define LOG2_E 1.44269504f

/* Coefficients run from the highest power down. */
INLINE vec vec_polynomial(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

/* (2^x - 1) / x for x from -0.5 to 0.5: a minimax fit. */
INLINE vec exp2_slope(vec x) {
    static const float fit[] = {0.00132647423f, 0.00967151798f, 0.0555073376f, 0.24022242f,
                                0.693146978f};
    return vec_polynomial(x, fit, 5);
}

INLINE vec exp2_of_rest(vec rest) {
    return vec_fma(rest, exp2_slope(rest), vec_splat(1));
}

INLINE vec vec_exp2(vec x) {
    exponent_parts parts = vec_split_exponent(x);
    return parts.power * exp2_of_rest(parts.rest);
}

INLINE vec vec_one_plus_exp2(vec x) {
    exponent_parts parts = vec_split_exponent(x);
    return vec_fma(parts.power, exp2_of_rest(parts.rest), vec_splat(1));
}

INLINE vec vec_exp(vec x) {
    return vec_exp2(x * LOG2_E);
}

/* It stops growing short of infinity. */
INLINE vec vec_expm1(vec x) {
    exponent_parts parts = vec_split_exponent(vec_min(vec_splat(127), x * LOG2_E));
    return vec_fma(parts.power, parts.rest * exp2_slope(parts.rest), parts.power - 1);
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

INLINE ivec vec_is_nan(vec x) {
    return ~(x <= INFINITY);
}

/* From 2^23 on, floats are whole numbers; so adding that much rounds, to the even side. */
INLINE vec vec_round(vec x) {
    vec size = vec_abs(x), whole = vec_select(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size);
    return (vec)((ivec)whole | ((ivec)x & INT32_MIN));
}

INLINE vec vec_sigmoid(vec x) {
    return 1 / vec_one_plus_exp2(x * -LOG2_E);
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

/* The normal distribution's tail is 2 to the power of a polynomial, to within 7e-7. */
INLINE vec vec_gelu(vec x) {
    static const float fit[] = {-0.000502870765f, 0.0073006795f, -0.0523880645f,
                                -0.459368185f,    -1.15107016f,  -1};
    vec size = vec_min(vec_splat(14), vec_abs(x));
    return vec_fma(-size, vec_exp2(vec_polynomial(size, fit, 6)), vec_max((vec){0}, x));
}

#endif
