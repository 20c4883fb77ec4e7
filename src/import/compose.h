/* Small formulas that several importers build from the graph's operators. */
#ifndef KILN_IMPORT_COMPOSE_H
#define KILN_IMPORT_COMPOSE_H

#include "graph/builder.h"

/* Values of `axes`. */
enum {
    KILN_CHANNEL_AXIS = 1 << 1,
    KILN_SPATIAL_AXES = 1 << 2 | 1 << 3,
};

/* A zeroed constant. Returns its values for the caller to fill, or NULL after a failure. A few
 * bytes of a model can ask for a huge table, so all of a graph's tables share one limit. */
void *kiln_generate_constant(kiln_builder *b, kiln_dtype dtype, kiln_shape shape,
                             kiln_tensor **out_tensor);
float *kiln_add_floats(kiln_builder *b, kiln_shape shape, kiln_tensor **out_tensor);

/* An activation that has no parameters. */
kiln_tensor *kiln_emit_function(kiln_builder *b, kiln_tensor *x, kiln_activation_kind kind);

/* factor * x + offset. */
kiln_tensor *kiln_emit_linear(kiln_builder *b, kiln_tensor *x, float factor, float offset);

/* Picks columns of a matrix. Copies `columns`. */
kiln_tensor *kiln_emit_columns(kiln_builder *b, kiln_tensor *x, const int32_t *columns,
                               int64_t count);

/* One value per channel each. Stored statistics are multiplied by `statistics_factor`. */
typedef struct kiln_batch_norm {
    const float *mean, *variance; /* NULL is 0 */
    const float *gamma, *beta;    /* NULL is 1 and 0 */
    double statistics_factor, epsilon;
} kiln_batch_norm;

/* gamma * (x - mean) / sqrt(variance + epsilon) + beta along axis 1, as one AFFINE node. With NULL,
 * its values are left for seeding. */
kiln_tensor *kiln_emit_batch_norm(kiln_builder *b, kiln_tensor *x, const kiln_batch_norm *norm);

/* A matrix stored [columns][rows], as a constant of `shape` that holds [rows][columns], where
 * `rows` is the shape's first dimension. */
kiln_tensor *kiln_transpose_weights(kiln_builder *b, kiln_tensor *stored, kiln_shape shape);

#endif
