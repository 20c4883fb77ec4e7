/* Reductions, rankings, softmax and the normalisations. */
#include "import/onnx/onnx.h"

#include <float.h>

/* The axes from `first` to the last of x. */
static unsigned axes_from(const kiln_tensor *x, int first) {
    return (1U << x->shape.rank) - (1U << first);
}

static bool has_channels(kiln_onnx_node *n) {
    if (n->inputs[0]->shape.rank < 2)
        kiln_builder_fail(n->b, "shape %s has no channels",
                          kiln_shape_name(&n->inputs[0]->shape).text);
    return !n->b->status;
}

static unsigned reduced_axes(kiln_onnx_node *n) {
    kiln_onnx_list listed = kiln_onnx_ints(n, "axes", 1);
    if (listed.count == 0 && !kiln_onnx_int(n, "noop_with_empty_axes", 0))
        return axes_from(n->inputs[0], 0);
    return kiln_onnx_axes(n->b, listed, n->inputs[0]->shape.rank);
}

static kiln_tensor *keep_or_drop(kiln_onnx_node *n, kiln_tensor *result, unsigned axes) {
    return kiln_onnx_drop_axes(n->b, result, kiln_onnx_int(n, "keepdims", 1) ? 0 : axes);
}

static kiln_tensor *reduce(kiln_onnx_node *n) {
    unsigned axes = reduced_axes(n);
    return keep_or_drop(n, kiln_emit_reduce(n->b, n->op->variant, n->inputs[0], axes), axes);
}

static kiln_tensor *reduce_l2(kiln_onnx_node *n) {
    return kiln_emit_function(n->b, reduce(n), KILN_ACT_SQRT);
}

static kiln_tensor *reduce_log_sum(kiln_onnx_node *n) {
    return kiln_emit_function(n->b, reduce(n), KILN_ACT_LOG);
}

/* The maximum is taken out first, so that no power overflows. */
static kiln_tensor *reduce_log_sum_exp(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    unsigned axes = reduced_axes(n);
    kiln_tensor *top = kiln_emit_reduce(b, KILN_REDUCE_MAX, n->inputs[0], axes);
    top = kiln_emit_activation(b, top, (kiln_activation){KILN_ACT_CLIP, -FLT_MAX, FLT_MAX});
    kiln_tensor *y = kiln_emit_binary(b, KILN_BINARY_SUB, n->inputs[0], top);
    y = kiln_emit_reduce(b, KILN_REDUCE_SUM, kiln_emit_function(b, y, KILN_ACT_EXP), axes);
    y = kiln_emit_binary(b, KILN_BINARY_ADD, kiln_emit_function(b, y, KILN_ACT_LOG), top);
    return keep_or_drop(n, y, axes);
}

static kiln_tensor *global_pool(kiln_onnx_node *n) {
    if (!has_channels(n))
        return kiln_onnx_failed(n->b);
    return kiln_emit_reduce(n->b, n->op->variant, n->inputs[0], axes_from(n->inputs[0], 2));
}

/* The variant says whether the smallest is wanted. */
static kiln_tensor *best_index(kiln_onnx_node *n) {
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", 0), n->inputs[0]->shape.rank);
    kiln_attrs attrs = {
        .top_k = {axis, 1, n->op->variant, kiln_onnx_int(n, "select_last_index", 0)}};
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(n->b, KILN_OP_TOP_K, &attrs, n->inputs, 1, outputs);
    return keep_or_drop(n, outputs[1], 1U << axis);
}

/* The result is sorted, which also meets sorted=0. */
static kiln_tensor *top_k(kiln_onnx_node *n) {
    double k = (double)kiln_onnx_int(n, "k", -1);
    kiln_onnx_is_number(kiln_onnx_constant_input(n, 1), &k);
    if (!(k >= 0 && k <= KILN_MAX_ELEMENTS))
        return kiln_builder_fail(n->b, "k is missing or impossible");
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", -1), n->inputs[0]->shape.rank);
    kiln_attrs attrs = {.top_k = {axis, (int)k, !kiln_onnx_int(n, "largest", 1)}};
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(n->b, KILN_OP_TOP_K, &attrs, n->inputs, 1, outputs);
    if (kiln_onnx_wants_output(n, 1))
        n->outputs[1] = outputs[1];
    return outputs[0];
}

/* Before opset 13 it runs over the axis and all later ones. The variant asks for the logarithm. */
static kiln_tensor *softmax(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_shape shape = x->shape;
    bool flattens = n->onnx->opset < 13;
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", flattens ? 1 : -1), shape.rank);
    if (flattens && kiln_shape_span(&shape, axis + 1, shape.rank) != 1) {
        x = kiln_emit_reshape(n->b, x,
                              KILN_SHAPE(kiln_shape_span(&shape, 0, axis),
                                         kiln_shape_span(&shape, axis, shape.rank)));
        axis = 1;
    }
    x = kiln_emit(n->b, KILN_OP_SOFTMAX, &(kiln_attrs){.softmax = {axis, n->op->variant}}, &x, 1);
    return kiln_emit_reshape(n->b, x, shape);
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

/* The momentum concerns only training. */
static kiln_tensor *batch_norm(kiln_onnx_node *n) {
    if (!has_channels(n))
        return kiln_onnx_failed(n->b);
    kiln_batch_norm norm = {.statistics_factor = 1,
                            .epsilon = kiln_onnx_float(n, "epsilon", 1e-5f)};
    norm.gamma = channel_values(n, 1);
    norm.beta = channel_values(n, 2);
    norm.mean = channel_values(n, 3);
    norm.variance = channel_values(n, 4);
    return kiln_emit_batch_norm(n->b, n->inputs[0], &norm);
}

static kiln_tensor *standardize(kiln_onnx_node *n, kiln_tensor *x, unsigned axes,
                                kiln_tensor *scale, kiln_tensor *shift_or_null) {
    kiln_attrs attrs = {
        .normalize = {KILN_NORMALIZE_STANDARD, axes, kiln_onnx_float(n, "epsilon", 1e-5f)}};
    return kiln_emit(n->b, KILN_OP_NORMALIZE, &attrs, (kiln_tensor *[]){x, scale, shift_or_null},
                     3);
}

/* With the node's own scale and shift, which take the shape `factors`. */
static kiln_tensor *standardize_channels(kiln_onnx_node *n, kiln_tensor *x, kiln_shape factors) {
    kiln_tensor *scale = kiln_emit_reshape(n->b, n->inputs[1], factors);
    kiln_tensor *shift = kiln_emit_reshape(n->b, n->inputs[2], factors);
    return n->b->status ? x : standardize(n, x, axes_from(x, 2), scale, shift);
}

static kiln_tensor *instance_norm(kiln_onnx_node *n) {
    const kiln_shape *x = &n->inputs[0]->shape;
    if (!has_channels(n))
        return kiln_onnx_failed(n->b);
    return standardize_channels(n, n->inputs[0],
                                (kiln_shape){x->rank, {1, x->dims[1], 1, 1, 1, 1}});
}

/* The scale and shift have a value for each channel; in opset 18, for each group. */
static kiln_tensor *group_norm(kiln_onnx_node *n) {
    const kiln_shape *shape = &n->inputs[0]->shape;
    int64_t groups = kiln_onnx_int(n, "num_groups", 0);
    if (!has_channels(n) || groups < 1 || shape->dims[1] % groups != 0)
        return kiln_builder_fail(n->b, "shape %s cannot be split into %" PRId64 " groups",
                                 kiln_shape_name(shape).text, groups);
    int64_t members = shape->dims[1] / groups;
    bool is_by_group = kiln_shape_elements(&n->inputs[1]->shape) == groups;
    kiln_tensor *x = kiln_emit_reshape(
        n->b, n->inputs[0],
        KILN_SHAPE(shape->dims[0], groups, members, kiln_shape_span(shape, 2, shape->rank)));
    x = standardize_channels(n, x, KILN_SHAPE(1, groups, is_by_group ? 1 : members, 1));
    return kiln_emit_reshape(n->b, x, *shape);
}

/* The optional mean and inverse deviation. */
static void add_layer_statistics(kiln_onnx_node *n, unsigned axes) {
    kiln_builder *b = n->b;
    n->outputs[1] = kiln_emit_reduce(b, KILN_REDUCE_MEAN, n->inputs[0], axes);
    if (!kiln_onnx_wants_output(n, 2))
        return;
    kiln_tensor *y = kiln_emit_binary(b, KILN_BINARY_SUB, n->inputs[0], n->outputs[1]);
    y = kiln_emit_reduce(b, KILN_REDUCE_MEAN, kiln_emit_binary(b, KILN_BINARY_MUL, y, y), axes);
    y = kiln_emit_linear(b, y, 1, kiln_onnx_float(n, "epsilon", 1e-5f));
    n->outputs[2] = kiln_emit_activation(b, y, (kiln_activation){KILN_ACT_POWER, -0.5f});
}

static kiln_tensor *layer_norm(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    int rank = x->shape.rank;
    unsigned axes = axes_from(x, kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", -1), rank));
    if (kiln_onnx_wants_output(n, 1) || kiln_onnx_wants_output(n, 2))
        add_layer_statistics(n, axes);
    kiln_tensor *scale = kiln_emit_raise_rank(n->b, n->inputs[1], rank);
    return standardize(n, x, axes, scale,
                       n->inputs[2] ? kiln_emit_raise_rank(n->b, n->inputs[2], rank) : NULL);
}

static kiln_tensor *lrn(kiln_onnx_node *n) {
    const kiln_shape *shape = &n->inputs[0]->shape;
    int64_t size = kiln_onnx_int(n, "size", 0);
    if (!has_channels(n) || size < 1 || size > KILN_MAX_ELEMENTS)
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

#define REDUCING "axes keepdims noop_with_empty_axes"

const kiln_onnx_operator kiln_onnx_statistics[] = {
    {"ReduceL1", reduce, 1, 2, REDUCING, KILN_REDUCE_SUM_ABS},
    {"ReduceL2", reduce_l2, 1, 2, REDUCING, KILN_REDUCE_SUM_SQUARES},
    {"ReduceLogSum", reduce_log_sum, 1, 2, REDUCING, KILN_REDUCE_SUM},
    {"ReduceLogSumExp", reduce_log_sum_exp, 1, 2, REDUCING},
    {"ReduceMax", reduce, 1, 2, REDUCING, KILN_REDUCE_MAX},
    {"ReduceMean", reduce, 1, 2, REDUCING, KILN_REDUCE_MEAN},
    {"ReduceMin", reduce, 1, 2, REDUCING, KILN_REDUCE_MIN},
    {"ReduceProd", reduce, 1, 2, REDUCING, KILN_REDUCE_PRODUCT},
    {"ReduceSum", reduce, 1, 2, REDUCING, KILN_REDUCE_SUM},
    {"ReduceSumSquare", reduce, 1, 2, REDUCING, KILN_REDUCE_SUM_SQUARES},
    {"GlobalAveragePool", global_pool, 1, 1, NULL, KILN_REDUCE_MEAN},
    {"GlobalMaxPool", global_pool, 1, 1, NULL, KILN_REDUCE_MAX},

    {"ArgMax", best_index, 1, 1, "axis keepdims select_last_index", false},
    {"ArgMin", best_index, 1, 1, "axis keepdims select_last_index", true},
    {"TopK", top_k, 1, 2, "axis k largest sorted"},
    {"Softmax", softmax, 1, 1, "axis", false},
    {"LogSoftmax", softmax, 1, 1, "axis", true},

    {"BatchNormalization", batch_norm, 5, 5, "epsilon momentum spatial=1 training_mode=0"},
    {"GroupNormalization", group_norm, 3, 3, "epsilon num_groups stash_type=1|10|11"},
    {"InstanceNormalization", instance_norm, 3, 3, "epsilon"},
    {"LayerNormalization", layer_norm, 2, 3, "axis epsilon stash_type=1|10|11"},
    {"LRN", lrn, 1, 1, "alpha beta bias size"},
    {0},
};
