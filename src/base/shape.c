#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

kiln_status kiln_shape_check(const kiln_shape *shape) {
    if (shape->rank < 0 || shape->rank > KILN_MAX_RANK)
        return kiln_fail(KILN_UNSUPPORTED, "a tensor has %d dimensions, and the limit is %d",
                         shape->rank, KILN_MAX_RANK);
    int64_t elements = 1; /* an empty dimension counts as 1, so that every span is bounded */
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0)
            return kiln_fail(KILN_BAD_INPUT, "shape %s is impossible", kiln_shape_name(shape).text);
        if (shape->dims[i] > KILN_MAX_ELEMENTS / elements)
            return kiln_fail(KILN_UNSUPPORTED, "shape %s is past the limit of %d elements",
                             kiln_shape_name(shape).text, KILN_MAX_ELEMENTS);
        elements *= kiln_max(shape->dims[i], 1);
    }
    return NULL;
}

int64_t kiln_shape_span(const kiln_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++)
        product *= shape->dims[i];
    return product;
}

int64_t kiln_shape_elements(const kiln_shape *shape) {
    return kiln_shape_span(shape, 0, shape->rank);
}

bool kiln_shape_equal(const kiln_shape *a, const kiln_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof a->dims[0]) == 0;
}

void kiln_shape_strides(const kiln_shape *shape, int64_t out_strides[KILN_MAX_RANK]) {
    for (int i = 0; i < shape->rank; i++)
        out_strides[i] = kiln_shape_span(shape, i + 1, shape->rank);
}

kiln_shape_text kiln_shape_name(const kiln_shape *shape) {
    kiln_shape_text name = {"scalar"};
    for (int i = 0, length = 0; i < shape->rank; i++)
        length += snprintf(name.text + length, sizeof name.text - length, "%s%" PRId64,
                           i ? "x" : "", shape->dims[i]);
    return name;
}

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [KILN_FLOAT32] = {"float32", 4}, [KILN_FLOAT16] = {"float16", 2}, [KILN_INT32] = {"int32", 4},
    [KILN_INT64] = {"int64", 8},     [KILN_UINT8] = {"uint8", 1},     [KILN_BOOL] = {"bool", 1},
};

size_t kiln_dtype_size(kiln_dtype dtype) {
    return dtypes[dtype].size;
}

const char *kiln_dtype_name(kiln_dtype dtype) {
    return dtypes[dtype].name;
}
