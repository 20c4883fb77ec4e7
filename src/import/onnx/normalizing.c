/* The normalisations. */
#include "import/onnx/onnx.h"

#include <float.h>

static kiln_tensor *standardize(kiln_onnx_node *n, kiln_tensor *x, unsigned axes,
                                kiln_tensor *scale, kiln_tensor *shift_or_null) {
    kiln_attrs attrs = {
        .normalize = {KILN_NORMALIZE_STANDARD, axes, kiln_onnx_float(n, "epsilon", 1e-5f)}};
    return kiln_emit(n->b, KILN_OP_NORMALIZE, &attrs, (kiln_tensor *[]){x, scale, shift_or_null},
                     3);
}

/* With the node's own scale and shift, which take the shape `factors`. */
static kiln_tensor *standardize_channels(kiln_onnx_node *n, kiln_tensor *x, unsigned axes,
                                         kiln_shape factors) {
    kiln_tensor *scale = kiln_emit_reshape(n->b, n->inputs[1], factors);
    return standardize(n, x, axes, scale, kiln_emit_reshape(n->b, n->inputs[2], factors));
}

static kiln_shape channel_factors(const kiln_tensor *x) {
    return (kiln_shape){x->shape.rank, {1, x->shape.dims[1], 1, 1, 1, 1}};
}

static kiln_tensor *variance_about(kiln_builder *b, kiln_tensor *x, kiln_tensor *mean,
                                   unsigned axes) {
    x = kiln_emit_binary(b, KILN_BINARY_SUB, x, mean);
    return kiln_emit_reduce(b, KILN_REDUCE_MEAN, kiln_emit_binary(b, KILN_BINARY_MUL, x, x), axes);
}

static kiln_tensor *running_average(kiln_onnx_node *n, kiln_tensor *old, kiln_tensor *current) {
    float momentum = kiln_onnx_float(n, "momentum", 0.9f);
    current = kiln_emit_linear(n->b, kiln_emit_reshape(n->b, current, old->shape), 1 - momentum, 0);
    return kiln_emit_binary(n->b, KILN_BINARY_ADD, current,
                            kiln_emit_linear(n->b, old, momentum, 0));
}

/* By the batch's own statistics. Networks with standardised weights apply this to those. */
static kiln_tensor *batch_norm_in_training(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    if (!kiln_onnx_has_channels(n) || !kiln_onnx_int(n, "spatial", 1))
        return kiln_onnx_refuse(n->b, "training with spatial=0 is not supported");
    unsigned axes = kiln_onnx_axes_from(x, 0) & ~(unsigned)KILN_CHANNEL_AXIS;
    kiln_tensor *y = standardize_channels(n, x, axes, channel_factors(x));
    kiln_tensor *mean = kiln_emit_reduce(n->b, KILN_REDUCE_MEAN, x, axes);
    if (kiln_onnx_wants_output(n, 1))
        n->outputs[1] = running_average(n, n->inputs[3], mean);
    if (kiln_onnx_wants_output(n, 2))
        n->outputs[2] = running_average(n, n->inputs[4], variance_about(n->b, x, mean, axes));
    return y;
}

/* Whether the scale, shift, mean and variance are constants with a value per channel. */
static bool has_channel_constants(const kiln_onnx_node *n) {
    const kiln_shape *x = &n->inputs[0]->shape;
    bool fits = x->rank > 1;
    for (int slot = 1; fits && slot < n->input_count; slot++)
        fits = n->inputs[slot]->is_constant && n->inputs[slot]->dtype == KILN_FLOAT32 &&
               kiln_shape_elements(&n->inputs[slot]->shape) == x->dims[1];
    return fits;
}

/* Lines one of those up with the axes of x from the channels on. */
static kiln_tensor *from_channels_on(kiln_onnx_node *n, int slot) {
    kiln_shape shape = n->inputs[slot]->shape;
    while (shape.rank < n->inputs[0]->shape.rank - 1)
        shape.dims[shape.rank++] = 1;
    return kiln_emit_reshape(n->b, n->inputs[slot], shape);
}

/* For values that are computed at run time, for one of each per cell (spatial=0), and for a vector,
 * which is one channel. */
static kiln_tensor *batch_norm_as_arithmetic(kiln_onnx_node *n, float epsilon) {
    kiln_builder *b = n->b;
    kiln_tensor *deviation = kiln_emit_linear(b, from_channels_on(n, 4), 1, epsilon);
    deviation = kiln_emit_function(b, deviation, KILN_ACT_SQRT);
    kiln_tensor *factor = kiln_emit_binary(b, KILN_BINARY_DIV, from_channels_on(n, 1), deviation);
    kiln_tensor *y = kiln_emit_binary(b, KILN_BINARY_SUB, n->inputs[0], from_channels_on(n, 3));
    y = kiln_emit_binary(b, KILN_BINARY_MUL, y, factor);
    y = kiln_emit_binary(b, KILN_BINARY_ADD, y, from_channels_on(n, 2));
    return kiln_emit_reshape(b, y, n->inputs[0]->shape); /* fails if it was broadcast to more */
}

/* Before opset 14, more outputs than one mean training. */
static kiln_tensor *batch_norm(kiln_onnx_node *n) {
    float epsilon = kiln_onnx_float(n, "epsilon", 1e-5f);
    if (n->onnx->opset < 14 ? kiln_onnx_wants_output(n, 1) : kiln_onnx_int(n, "training_mode", 0))
        return batch_norm_in_training(n);
    if (!has_channel_constants(n))
        return batch_norm_as_arithmetic(n, epsilon);
    kiln_batch_norm norm = {.gamma = kiln_tensor_floats(n->inputs[1]),
                            .beta = kiln_tensor_floats(n->inputs[2]),
                            .mean = kiln_tensor_floats(n->inputs[3]),
                            .variance = kiln_tensor_floats(n->inputs[4]),
                            .statistics_factor = 1,
                            .epsilon = epsilon};
    return kiln_emit_batch_norm(n->b, n->inputs[0], &norm);
}

static kiln_tensor *instance_norm(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    if (!kiln_onnx_has_channels(n))
        return kiln_builder_placeholder(n->b);
    return standardize_channels(n, x, kiln_onnx_axes_from(x, 2), channel_factors(x));
}

/* The scale and shift have a value for each channel; in opset 18, for each group. */
static kiln_tensor *group_norm(kiln_onnx_node *n) {
    const kiln_shape *shape = &n->inputs[0]->shape;
    int64_t groups = kiln_onnx_int(n, "num_groups", 0);
    if (!kiln_onnx_has_channels(n) || groups < 1 || shape->dims[1] % groups != 0)
        return kiln_builder_fail(n->b, "shape %s cannot be split into %" PRId64 " groups",
                                 kiln_shape_name(shape).text, groups);
    int64_t members = shape->dims[1] / groups;
    bool is_by_group = kiln_shape_elements(&n->inputs[1]->shape) == groups;
    kiln_tensor *x = kiln_emit_reshape(
        n->b, n->inputs[0],
        KILN_SHAPE(shape->dims[0], groups, members, kiln_shape_span(shape, 2, shape->rank)));
    x = standardize_channels(n, x, KILN_SPATIAL_AXES,
                             KILN_SHAPE(1, groups, is_by_group ? 1 : members, 1));
    return kiln_emit_reshape(n->b, x, *shape);
}

/* The optional mean and inverse deviation. */
static void add_layer_statistics(kiln_onnx_node *n, unsigned axes) {
    kiln_builder *b = n->b;
    n->outputs[1] = kiln_emit_reduce(b, KILN_REDUCE_MEAN, n->inputs[0], axes);
    if (!kiln_onnx_wants_output(n, 2))
        return;
    kiln_tensor *y = variance_about(b, n->inputs[0], n->outputs[1], axes);
    y = kiln_emit_linear(b, y, 1, kiln_onnx_float(n, "epsilon", 1e-5f));
    n->outputs[2] = kiln_emit_activation(b, y, (kiln_activation){KILN_ACT_POWER, -0.5f});
}

static kiln_tensor *layer_norm(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    int rank = x->shape.rank;
    unsigned axes =
        kiln_onnx_axes_from(x, kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", -1), rank));
    if (kiln_onnx_wants_output(n, 1) || kiln_onnx_wants_output(n, 2))
        add_layer_statistics(n, axes);
    kiln_tensor *scale = kiln_emit_raise_rank(n->b, n->inputs[1], rank);
    return standardize(n, x, axes, scale,
                       n->inputs[2] ? kiln_emit_raise_rank(n->b, n->inputs[2], rank) : NULL);
}

/* x / sqrt(mean + epsilon) is sqrt(count) * x / sqrt(sum + count * epsilon). */
static kiln_tensor *rms_norm(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    int rank = x->shape.rank, first = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", -1), rank);
    float count = (float)kiln_shape_span(&x->shape, first, rank);
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_L2, kiln_onnx_axes_from(x, first),
                                      count * kiln_onnx_float(n, "epsilon", 1e-5f)}};
    kiln_tensor *scale = kiln_emit_raise_rank(n->b, n->inputs[1], rank);
    scale = kiln_emit_linear(n->b, scale, sqrtf(count), 0);
    return kiln_emit(n->b, KILN_OP_NORMALIZE, &attrs, (kiln_tensor *[]){x, scale}, 2);
}

/* Zeros stay zeros. */
static kiln_tensor *lp_norm(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    unsigned axes = 1U << kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", -1), x->shape.rank);
    if (kiln_onnx_int(n, "p", 2) == 2)
        return kiln_emit(n->b, KILN_OP_NORMALIZE,
                         &(kiln_attrs){.normalize = {KILN_NORMALIZE_L2, axes, FLT_MIN}}, &x, 1);
    kiln_tensor *norm = kiln_emit_reduce(n->b, KILN_REDUCE_SUM_ABS, x, axes);
    kiln_tensor *is_zero = kiln_onnx_with_number(n->b, norm, KILN_BINARY_EQUAL, 0);
    norm = kiln_onnx_where(n->b, is_zero, kiln_onnx_scalar(n->b, KILN_FLOAT32, 1), norm);
    return kiln_emit_binary(n->b, KILN_BINARY_DIV, x, norm);
}

static kiln_tensor *lrn(kiln_onnx_node *n) {
    const kiln_shape *shape = &n->inputs[0]->shape;
    int64_t size = kiln_onnx_int(n, "size", 0);
    if (!kiln_onnx_has_channels(n) || size < 1 || size > KILN_MAX_ELEMENTS)
        return kiln_builder_fail(n->b, "a size of %" PRId64 " is impossible", size);
    kiln_attrs attrs = {
        .lrn = {.before = (int)(size - 1) / 2, .after = (int)size / 2, .subtracted_channel = -1}};
    attrs.lrn.alpha = kiln_onnx_float(n, "alpha", 1e-4f) / (float)size;
    attrs.lrn.beta = kiln_onnx_float(n, "beta", 0.75f);
    attrs.lrn.bias = kiln_onnx_float(n, "bias", 1);
    kiln_tensor *x = n->inputs[0];
    if (shape->rank != 4)
        x = kiln_emit_reshape(
            n->b, x,
            KILN_SHAPE(shape->dims[0], shape->dims[1], 1, kiln_shape_span(shape, 2, shape->rank)));
    return kiln_emit_reshape(n->b, kiln_emit(n->b, KILN_OP_LRN, &attrs, &x, 1), *shape);
}

const kiln_onnx_operator kiln_onnx_normalizing[] = {
    {"BatchNormalization", batch_norm, 5, 5, "epsilon momentum spatial training_mode"},
    {"GroupNormalization", group_norm, 3, 3, "epsilon num_groups stash_type=1|10|11"},
    {"InstanceNormalization", instance_norm, 3, 3, "epsilon"},
    {"LayerNormalization", layer_norm, 2, 3, "axis epsilon stash_type=1|10|11"},
    {"LpNormalization", lp_norm, 1, 1, "axis p=1|2"},
    {"LRN", lrn, 1, 1, "alpha beta bias size"},
    {"RMSNormalization", rms_norm, 2, 2, "axis epsilon stash_type=1|10|11"},
    {0},
};
