/* One element of a dense array whose type is known only at run time, and arithmetic on indices. */
#ifndef KILN_GRAPH_ELEMENT_H
#define KILN_GRAPH_ELEMENT_H

#include "base/half.h"
#include "base/shape.h"

#include <math.h>

static inline bool kiln_dtype_is_float(kiln_dtype dtype) {
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT16;
}

/* For the integer types and bool. */
static inline int64_t kiln_load_integer(kiln_dtype dtype, const void *array, int64_t index) {
    if (dtype == KILN_INT64)
        return ((const int64_t *)array)[index];
    if (dtype == KILN_INT32)
        return ((const int32_t *)array)[index];
    return ((const uint8_t *)array)[index];
}

/* For any type. */
static inline double kiln_load_real(kiln_dtype dtype, const void *array, int64_t index) {
    if (dtype == KILN_FLOAT32)
        return ((const float *)array)[index];
    if (dtype == KILN_FLOAT16)
        return kiln_half_to_float(((const uint16_t *)array)[index]);
    return (double)kiln_load_integer(dtype, array, index);
}

/* For any type but float16. A narrower integer keeps the low bits. */
static inline void kiln_store_integer(kiln_dtype dtype, void *array, int64_t index, int64_t value) {
    if (dtype == KILN_FLOAT32)
        ((float *)array)[index] = (float)value;
    else if (dtype == KILN_INT64)
        ((int64_t *)array)[index] = value;
    else if (dtype == KILN_INT32)
        ((int32_t *)array)[index] = (int32_t)value;
    else
        ((uint8_t *)array)[index] = dtype == KILN_BOOL ? value != 0 : (uint8_t)value;
}

/* Rounds towards zero and saturates. NaN gives 0. */
static inline int64_t kiln_truncate(double value) {
    if (value >= 0x1p63)
        return INT64_MAX;
    if (value < -0x1p63)
        return INT64_MIN;
    return isnan(value) ? 0 : (int64_t)value;
}

/* For any type but float16. */
static inline void kiln_store_real(kiln_dtype dtype, void *array, int64_t index, double value) {
    if (dtype == KILN_FLOAT32)
        ((float *)array)[index] = (float)value;
    else
        kiln_store_integer(dtype, array, index,
                           dtype == KILN_BOOL ? value != 0 : kiln_truncate(value));
}

static inline void kiln_copy_element(size_t size, void *to, int64_t to_index, const void *from,
                                     int64_t from_index) {
    if (size == 4) /* a size that the compiler sees needs no call */
        __builtin_memcpy((char *)to + to_index * 4, (const char *)from + from_index * 4, 4);
    else
        __builtin_memcpy((char *)to + to_index * size, (const char *)from + from_index * size,
                         size);
}

static inline int64_t kiln_floor_div(int64_t value, int64_t positive_divisor) {
    return value / positive_divisor - (value % positive_divisor < 0);
}

/* The greatest, which is not negative. */
static inline int64_t kiln_common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

static inline int64_t kiln_clamp_index(int64_t index, int64_t size) {
    return kiln_min(kiln_max(index, 0), size - 1);
}

/* What a gather reads: a negative index counts from the end. */
static inline int64_t kiln_gathered_index(int64_t index, int64_t size) {
    return kiln_clamp_index(index < 0 ? index + size : index, size);
}

#endif
