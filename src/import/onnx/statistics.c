/* Reductions, rankings and softmax. */
#include "import/onnx/onnx.h"

#include <float.h>

static unsigned reduced_axes(kiln_onnx_node *n) {
    kiln_onnx_list listed = kiln_onnx_ints(n, "axes", 1);
    if (listed.count == 0 && !kiln_onnx_int(n, "noop_with_empty_axes", 0))
        return kiln_onnx_axes_from(n->inputs[0], 0);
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
    if (!kiln_onnx_has_channels(n))
        return kiln_builder_placeholder(n->b);
    return kiln_emit_reduce(n->b, n->op->variant, n->inputs[0],
                            kiln_onnx_axes_from(n->inputs[0], 2));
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
    {0},
};
