/* Seeded numbers that are the same on every machine. Each is a hash of its seed and position, so a
 * fill vectorises and can be split among threads. */
#ifndef KILN_BASE_RANDOM_H
#define KILN_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

static inline uint32_t kiln_mix_bits(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    return x ^ (x >> 16);
}

static inline uint32_t kiln_random_bits(uint32_t seed, uint32_t position) {
    return kiln_mix_bits(position * 0x9e3779b9U + kiln_mix_bits(seed + 1));
}

/* Uniform in [low, high). */
static inline void kiln_random_fill(uint32_t seed, float low, float high, float *out_values,
                                    size_t count) {
    float step = (high - low) * 0x1p-24f;
    for (size_t i = 0; i < count; i++)
        out_values[i] = low + step * (float)(int32_t)(kiln_random_bits(seed, (uint32_t)i) >> 8);
}

#endif
