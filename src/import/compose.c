#include "import/compose.h"

#include <math.h>

/* Beyond as many as the model stores. */
enum {
    MAX_GENERATED_VALUES = 1 << 24
};

static kiln_status generate(kiln_builder *b, kiln_dtype dtype, const kiln_shape *shape,
                            kiln_tensor **out_tensor) {
    KILN_TRY(kiln_shape_check(shape));
    b->generated_values += kiln_shape_elements(shape);
    if (b->generated_values > MAX_GENERATED_VALUES + b->constant_bytes / (int64_t)sizeof(float))
        return kiln_fail(KILN_UNSUPPORTED,
                         "the model's generated tables are past the limit of %d values",
                         MAX_GENERATED_VALUES);
    return kiln_graph_add_constant(b->graph, dtype, shape, out_tensor);
}

void *kiln_generate_constant(kiln_builder *b, kiln_dtype dtype, kiln_shape shape,
                             kiln_tensor **out_tensor) {
    kiln_status status = b->status ? b->status : generate(b, dtype, &shape, out_tensor);
    if (!status)
        return (*out_tensor)->values->data;
    b->status = status;
    *out_tensor = kiln_add_weights(b, dtype, shape, NULL); /* the placeholder */
    return NULL;
}

float *kiln_add_floats(kiln_builder *b, kiln_shape shape, kiln_tensor **out_tensor) {
    return kiln_generate_constant(b, KILN_FLOAT32, shape, out_tensor);
}

kiln_tensor *kiln_emit_function(kiln_builder *b, kiln_tensor *x, kiln_activation_kind kind) {
    return kiln_emit_activation(b, x, (kiln_activation){kind});
}

kiln_tensor *kiln_emit_linear(kiln_builder *b, kiln_tensor *x, float factor, float offset) {
    if (factor == 1 && offset == 0)
        return x;
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_LINEAR, factor, offset});
}

kiln_tensor *kiln_emit_columns(kiln_builder *b, kiln_tensor *x, const int32_t *columns,
                               int64_t count) {
    kiln_tensor *inputs[] = {x, kiln_add_constant(b, KILN_INT32, KILN_SHAPE(count), columns)};
    return kiln_emit(b, KILN_OP_GATHER, &(kiln_attrs){.axis = 1}, inputs, 2);
}

kiln_tensor *kiln_emit_batch_norm(kiln_builder *b, kiln_tensor *x, const kiln_batch_norm *norm) {
    kiln_shape shape = KILN_SHAPE(x->shape.dims[1]);
    kiln_tensor *scale, *shift;
    if (!norm) {
        scale = kiln_add_weights(b, KILN_FLOAT32, shape, NULL);
        shift = kiln_add_weights(b, KILN_FLOAT32, shape, NULL);
        return kiln_emit_affine(b, x, scale, shift);
    }
    float *scales = kiln_add_floats(b, shape, &scale), *shifts = kiln_add_floats(b, shape, &shift);
    for (int64_t c = 0; scales && shifts && c < shape.dims[0]; c++) {
        double mean = norm->mean ? norm->mean[c] * norm->statistics_factor : 0;
        double variance = norm->variance ? norm->variance[c] * norm->statistics_factor : 0;
        double factor = (norm->gamma ? norm->gamma[c] : 1) / sqrt(variance + norm->epsilon);
        scales[c] = (float)factor;
        shifts[c] = (float)((norm->beta ? norm->beta[c] : 0) - mean * factor);
    }
    return kiln_emit_affine(b, x, scale, shift);
}

kiln_tensor *kiln_transpose_weights(kiln_builder *b, kiln_tensor *stored, kiln_shape shape) {
    if (b->status || !stored->values) /* seeded values are as good either way round */
        return kiln_emit_reshape(b, stored, shape);
    int64_t rows = shape.dims[0], columns = kiln_shape_span(&shape, 1, shape.rank);
    kiln_tensor *matrix = kiln_emit_reshape(b, stored, KILN_SHAPE(columns, rows));
    return kiln_emit_reshape(b, kiln_emit_transpose(b, matrix, (int[]){1, 0}), shape);
}
