/* A vector of floats for the instruction set that this file is being compiled for. Arithmetic and
 * comparisons are the compiler's own vector operators; only what those lack is written per set.
 *
 * The compiler is told not to fuse multiplies and adds by itself, so a value has the same bits
 * whichever variant of a kernel computes it. */
#ifndef KILN_BACKEND_CPU_KERNELS_VECTOR_H
#define KILN_BACKEND_CPU_KERNELS_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* ACCUMULATORS is how many registers a tile of sums may take. */
#if defined(KILN_ISA_AVX512)
#include <immintrin.h>
#define KERNEL(name) kiln_avx512_##name
#define ISA_NAME "avx512"
#define LANES 16
#define ACCUMULATORS 24
#define PANEL_VECTORS 4
#elif defined(KILN_ISA_AVX2)
#include <immintrin.h>
#define KERNEL(name) kiln_avx2_##name
#define ISA_NAME "avx2"
#define LANES 8
#define ACCUMULATORS 12
#define PANEL_VECTORS 2
#elif defined(KILN_ISA_NEON)
#include <arm_neon.h>
#define KERNEL(name) kiln_neon_##name
#define ISA_NAME "neon"
#define LANES 4
#define ACCUMULATORS 24
#define PANEL_VECTORS 4
#else
#define KERNEL(name) kiln_plain_##name
#define ISA_NAME "plain"
#define LANES 4
#define ACCUMULATORS 8
#define PANEL_VECTORS 2
#endif

/* A function with INLINE is a template: where its size arguments are constants, its UNROLL loops
 * vanish and its arrays become registers. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(4)));

INLINE vec vec_splat(float value) {
    return value - (vec){0};
}

INLINE vec vec_load(const float *from) {
    return *(const unaligned_vec *)from;
}

INLINE void vec_store(float *to, vec value) {
    *(unaligned_vec *)to = value;
}

/* `mask` is the result of a comparison. */
INLINE vec vec_select(ivec mask, vec if_true, vec if_false) {
    return (vec)((mask & (ivec)if_true) | (~mask & (ivec)if_false));
}

INLINE ivec vec_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec result;
    memcpy(&result, numbers, sizeof result);
    return result;
}

/* True in the first `count` lanes. */
INLINE ivec vec_first_lanes(int count) {
    return vec_lane_numbers() < count;
}

/* vec_fma           a * b + c
 * vec_max, vec_min  NaN if `b` is NaN
 * vec_leak          x > 0 ? x : x * slope
 * vec_permute       lane i is x[lanes[i]]
 * vec_nonzero_bits  bit i is set if lane i is not zero
 * vec_*_part        touch only the first `count` floats, 1 to LANES; other lanes load as 0 */
#if defined(KILN_ISA_AVX512)

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

INLINE vec vec_leak(vec x, vec slope) {
    return _mm512_mask_mul_ps(x, _mm512_cmp_ps_mask(x, (vec){0}, _CMP_LE_OQ), x, slope);
}

INLINE vec vec_permute(vec x, ivec lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

INLINE uint64_t vec_nonzero_bits(vec x) {
    return _mm512_cmp_ps_mask(x, (vec){0}, _CMP_NEQ_UQ);
}

INLINE vec vec_load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
}

INLINE void vec_store_part(float *to, vec value, int count) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
}

#elif defined(KILN_ISA_AVX2)

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm256_min_ps(a, b);
}

INLINE vec vec_leak(vec x, vec slope) {
    return _mm256_blendv_ps(x, x * slope, x);
}

INLINE vec vec_permute(vec x, ivec lanes) {
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

INLINE uint64_t vec_nonzero_bits(vec x) {
    return _mm256_movemask_ps((vec)(x != 0));
}

INLINE vec vec_load_part(const float *from, int count) {
    if (__builtin_expect(count == LANES, 1))
        return vec_load(from);
    return _mm256_maskload_ps(from, (__m256i)vec_first_lanes(count));
}

INLINE void vec_store_part(float *to, vec value, int count) {
    if (__builtin_expect(count == LANES, 1))
        vec_store(to, value);
    else
        _mm256_maskstore_ps(to, (__m256i)vec_first_lanes(count), value);
}

#else

#if defined(KILN_ISA_NEON)
INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vminq_f32(a, b);
}
#else
INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec vec_max(vec a, vec b) {
    return vec_select(a > b, a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vec_select(a < b, a, b);
}
#endif

INLINE vec vec_leak(vec x, vec slope) {
    return vec_select(x > 0, x, x * slope);
}

INLINE vec vec_permute(vec x, ivec lanes) {
    return (vec){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
}

INLINE uint64_t vec_nonzero_bits(vec x) {
    ivec bits = (x != 0) & (ivec){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
}

INLINE vec vec_load_part(const float *from, int count) {
    if (__builtin_expect(count == LANES, 1))
        return vec_load(from);
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_part(float *to, vec value, int count) {
    if (__builtin_expect(count == LANES, 1)) {
        vec_store(to, value);
        return;
    }
    to[0] = value[0];
    if (count > 1)
        to[1] = value[1];
    if (count > 2)
        to[2] = value[2];
}

#endif

/* How many lanes the next vector has, when `left` floats remain. */
INLINE int lanes_of(int left) {
    return left < LANES ? left : LANES;
}

/* Lane i is from[i % count], for a constant count of 2 or 4. */
INLINE vec vec_repeat(const float *from, int count) {
#if defined(KILN_ISA_AVX512)
    return count == 2 ? _mm512_broadcast_f32x2((__m128)_mm_loadu_si64(from))
                      : _mm512_broadcast_f32x4(_mm_loadu_ps(from));
#elif defined(KILN_ISA_AVX2)
    return count == 2 ? (vec)_mm256_broadcastq_epi64(_mm_loadu_si64(from))
                      : (vec)_mm256_broadcast_ps((const __m128 *)from);
#else
    return (vec){from[0], from[1], from[2 % count], from[3 % count]};
#endif
}

/* The sums of neighbouring pairs of lanes: those of `a`, then those of `b`. */
INLINE vec vec_add_pairs(vec a, vec b) {
#if defined(KILN_ISA_AVX512)
    ivec even = vec_lane_numbers() * 2;
    return _mm512_permutex2var_ps(a, (__m512i)even, b) +
           _mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
#elif defined(KILN_ISA_AVX2)
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), _MM_SHUFFLE(3, 1, 2, 0));
#else
    return (vec){a[0] + a[1], a[2] + a[3], b[0] + b[1], b[2] + b[3]};
#endif
}

/* Keeps NaN. */
INLINE vec vec_clamp(vec x, float low, float high) {
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

/* 2^x = power * 2^rest, with `rest` from -0.5 to 0.5. The power may be 0 or infinite. */
typedef struct exponent_parts {
    vec power, rest;
} exponent_parts;

INLINE exponent_parts vec_split_exponent(vec x) {
#if defined(KILN_ISA_AVX512)
    vec rest = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return (exponent_parts){_mm512_scalef_ps(vec_splat(1), x - rest), rest};
#else
    const float rounder = 0x1.8p23f + 127; /* adding it leaves round(x) + 127 in the lowest bits */
    x = vec_clamp(x, -127, 128);
    vec biased = x + rounder;
    return (exponent_parts){(vec)((uvec)biased << 23), x - (biased - rounder)};
#endif
}

INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

INLINE vec vec_sqrt(vec x) {
    for (int i = 0; i < LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
}

#endif
