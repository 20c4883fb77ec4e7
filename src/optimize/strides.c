/* A 1x1 convolution of stride 2 reads a quarter of its input's pixels. If all readers of another
 * convolution's result are like that, the stride moves up into that convolution. */
#include "optimize/optimize.h"
#include "optimize/rewrite.h"

/* Each round moves a stride up by one node. A bottleneck block takes two. */
enum {
    ROUNDS = 2
};

static bool samples_pixels(const kiln_node *node, const kiln_tensor *x, const int *stride) {
    if (node->op != KILN_OP_CONV || node->inputs[KILN_CONV_X] != x ||
        node->inputs[KILN_CONV_RESIDUAL] == x)
        return false;
    const kiln_window *window = &node->attrs.conv.window;
    for (int i = 0; i < 2; i++)
        if (window->size[i] != 1 || window->pad_before[i] || window->pad_after[i] ||
            window->stride[i] != stride[i] || stride[i] > x->shape.dims[2 + i])
            return false;
    return true;
}

static kiln_status sample_residual(kiln_rewriter *r, kiln_node *conv, const int *stride) {
    kiln_tensor **residual = &conv->inputs[KILN_CONV_RESIDUAL];
    kiln_attrs attrs = {
        .slice = {.shape = conv->outputs[0]->shape, .step = {1, 1, stride[0], stride[1]}}};
    return kiln_insert_node(r, KILN_OP_SLICE, &attrs, residual, 1, residual);
}

static kiln_status hoist_stride(kiln_rewriter *r, kiln_node *node) {
    const kiln_tensor *y = node->outputs[0];
    if (node->op != KILN_OP_CONV || y->is_output || y->readers.items[0]->op != KILN_OP_CONV)
        return NULL;
    const kiln_window sampler = y->readers.items[0]->attrs.conv.window;
    if (sampler.stride[0] == 1 && sampler.stride[1] == 1)
        return NULL;
    for (int i = 0; i < y->readers.count; i++)
        if (!samples_pixels(y->readers.items[i], y, sampler.stride))
            return NULL;

    kiln_shape shape = y->shape;
    for (int axis = 0; axis < 2; axis++) {
        shape.dims[2 + axis] = kiln_ceil_div(shape.dims[2 + axis], sampler.stride[axis]);
        node->attrs.conv.window.stride[axis] *= sampler.stride[axis];
        for (int i = 0; i < y->readers.count; i++)
            y->readers.items[i]->attrs.conv.window.stride[axis] = 1;
    }
    KILN_TRY(kiln_renew_output(r, node, &shape));
    node->outputs[0]->stands_for = y;
    for (int axis = 0; axis < 2; axis++)
        node->outputs[0]->sampling[axis] = sampler.stride[axis];
    return node->inputs[KILN_CONV_RESIDUAL] ? sample_residual(r, node, sampler.stride) : NULL;
}

kiln_status kiln_optimize_strides(kiln_graph *graph) {
    KILN_TRY(kiln_graph_prune(graph));
    for (int round = 0; round < ROUNDS; round++)
        KILN_TRY(kiln_run_pass(graph, hoist_stride));
    return NULL;
}
