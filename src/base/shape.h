/* Shapes, data types and the integer arithmetic that goes with them. */
#ifndef KILN_BASE_SHAPE_H
#define KILN_BASE_SHAPE_H

#include "base/status.h"

/* No tensor has more elements, so an index into one fits an int. */
#define KILN_MAX_ELEMENTS INT32_MAX

/* KILN_SHAPE(1, 3, 224, 224) */
#define KILN_SHAPE(...) \
    ((kiln_shape){(int)KILN_COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* Fails on a bad rank, a negative dimension or too many elements. The functions below take checked
 * shapes, on which their arithmetic cannot overflow. */
kiln_status kiln_shape_check(const kiln_shape *shape);

int64_t kiln_shape_elements(const kiln_shape *shape);
/* The product of dimensions first to end - 1. */
int64_t kiln_shape_span(const kiln_shape *shape, int first, int end);
bool kiln_shape_equal(const kiln_shape *a, const kiln_shape *b);
/* The element strides of C order. */
void kiln_shape_strides(const kiln_shape *shape, int64_t out_strides[KILN_MAX_RANK]);

/* "1x3x224x224", for use inside one expression: printf("%s", kiln_shape_name(&shape).text). */
typedef struct kiln_shape_text {
    char text[KILN_MAX_RANK * 21 + 1];
} kiln_shape_text;
kiln_shape_text kiln_shape_name(const kiln_shape *shape);

size_t kiln_dtype_size(kiln_dtype dtype);
const char *kiln_dtype_name(kiln_dtype dtype);

static inline int64_t kiln_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t kiln_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t kiln_ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t kiln_round_up(int64_t value, int64_t multiple) {
    return kiln_ceil_div(value, multiple) * multiple;
}

#endif
