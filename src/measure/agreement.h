/* How far two results differ, by the measure that all of kiln's bounds use. */
#ifndef KILN_MEASURE_AGREEMENT_H
#define KILN_MEASURE_AGREEMENT_H

#include "graph/graph.h"

/* The most that results may disagree at a precision. */
static inline double kiln_tolerance(kiln_precision precision) {
    return precision == KILN_PRECISION_FP16 ? 2e-2 : 2e-4;
}

/* Dense elements. */
typedef struct kiln_values {
    kiln_dtype dtype;
    const void *data;
    int64_t count;
} kiln_values;

static inline kiln_values kiln_tensor_values(const kiln_tensor *tensor, const void *data) {
    return (kiln_values){tensor->dtype, data, kiln_shape_elements(&tensor->shape)};
}

double kiln_value_at(kiln_values values, int64_t index);

/* Of the finite elements. */
double kiln_largest_magnitude(kiln_values values);

/* The largest difference, divided by the largest expected magnitude. The counts are equal. A NaN or
 * an infinity on one side alone gives infinity. */
double kiln_disagreement(kiln_values actual, kiln_values expected);

/* The share of the elements whose own disagreement is past `bound`. */
double kiln_disagreeing_share(kiln_values actual, kiln_values expected, double bound);

/* For SSD's rows, which are compared as sets: the farthest that a row lies from the nearest of its
 * picture and class on the other side. A row may be missing if it scores near the lowest there. */
double kiln_row_disagreement(kiln_values actual, kiln_values expected);

#endif
