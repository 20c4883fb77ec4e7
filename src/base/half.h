/* IEEE binary16 as bits. Branch-free, so that loops over these vectorise. */
#ifndef KILN_BASE_HALF_H
#define KILN_BASE_HALF_H

#include <stdint.h>

#define KILN_HALF_MAX 65504.0f

typedef union kiln_float_bits {
    float value;
    uint32_t bits;
} kiln_float_bits;

static inline float kiln_half_to_float(uint16_t half) {
    kiln_float_bits magnitude = {.bits = (uint32_t)(half & 0x7fff) << 13};
    uint32_t exponent = half & 0x7c00;
    kiln_float_bits normal = {.bits = magnitude.bits + ((exponent == 0x7c00 ? 224U : 112U) << 23)};
    kiln_float_bits subnormal = {.value = (float)(half & 0x3ff) * 0x1p-24f};
    uint32_t bits = exponent ? normal.bits : subnormal.bits;
    return (kiln_float_bits){.bits = bits | (uint32_t)(half & 0x8000) << 16}.value;
}

/* Rounds to nearest even; too large a value becomes infinity. */
static inline uint16_t kiln_float_to_half(float value) {
    uint32_t bits = (kiln_float_bits){.value = value}.bits, magnitude = bits & 0x7fffffff;
    /* Adding 0.5 leaves a subnormal's rounded bits at the bottom of the sum. */
    kiln_float_bits sum = {.value = (kiln_float_bits){.bits = magnitude}.value + 0.5f};
    uint32_t subnormal = sum.bits - 0x3f000000;
    uint32_t normal = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    uint32_t tiny = -(uint32_t)(magnitude < (113U << 23));
    uint32_t result = (subnormal & tiny) | (normal & ~tiny);
    result = magnitude >= (143U << 23) ? 0x7c00 : result;
    result = magnitude > 0x7f800000 ? 0x7e00 : result;
    return (uint16_t)(result | ((bits >> 16) & 0x8000));
}

#endif
