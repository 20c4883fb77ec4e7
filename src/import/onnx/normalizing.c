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

static const float *channel_values(kiln_onnx_node *n, int slot) {
    const kiln_tensor *values = kiln_onnx_constant_input(n, slot);
    int64_t channels = n->inputs[0]->shape.dims[1];
    if (values &&
        (values->dtype != KILN_FLOAT32 || kiln_shape_elements(&values->shape) != channels))
        kiln_builder_fail(n->b, "'%s' must hold a float for each of %" PRId64 " channels",
                          n->stored->input[slot], channels);
    return n->b->status ? NULL : kiln_tensor_floats(values);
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
    unsigned axes = kiln_onnx_axes_from(x, 0) & ~(unsigned)KILN_CHANNEL_AXIS;
    kiln_tensor *y = standardize_channels(n, x, axes, channel_factors(x));
    kiln_tensor *mean = kiln_emit_reduce(n->b, KILN_REDUCE_MEAN, x, axes);
    if (kiln_onnx_wants_output(n, 1))
        n->outputs[1] = running_average(n, n->inputs[3], mean);
    if (kiln_onnx_wants_output(n, 2))
        n->outputs[2] = running_average(n, n->inputs[4], variance_about(n->b, x, mean, axes));
    return y;
}

/* Before opset 14, more outputs than one mean training. */
static kiln_tensor *batch_norm(kiln_onnx_node *n) {
    if (!kiln_onnx_has_channels(n))
        return kiln_builder_placeholder(n->b);
    if (n->onnx->opset < 14 ? kiln_onnx_wants_output(n, 1) : kiln_onnx_int(n, "training_mode", 0))
        return batch_norm_in_training(n);
    kiln_batch_norm norm = {.statistics_factor = 1,
                            .epsilon = kiln_onnx_float(n, "epsilon", 1e-5f)};
    norm.gamma = channel_values(n, 1);
    norm.beta = channel_values(n, 2);
    norm.mean = channel_values(n, 3);
    norm.variance = channel_values(n, 4);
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

/* The epsilon lets zeros stay zeros. */
static kiln_tensor *l2_norm(kiln_onnx_node *n) {
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", -1), n->inputs[0]->shape.rank);
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_L2, 1U << axis, FLT_MIN}};
    return kiln_emit(n->b, KILN_OP_NORMALIZE, &attrs, n->inputs, 1);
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
    {"BatchNormalization", batch_norm, 5, 5, "epsilon momentum spatial=1 training_mode"},
    {"GroupNormalization", group_norm, 3, 3, "epsilon num_groups stash_type=1|10|11"},
    {"InstanceNormalization", instance_norm, 3, 3, "epsilon"},
    {"LayerNormalization", layer_norm, 2, 3, "axis epsilon stash_type=1|10|11"},
    {"LpNormalization", l2_norm, 1, 1, "axis p=2"},
    {"LRN", lrn, 1, 1, "alpha beta bias size"},
    {"RMSNormalization", rms_norm, 2, 2, "axis epsilon stash_type=1|10|11"},
    {0},
};
