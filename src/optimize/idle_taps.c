/* On a small map, the outer taps of a widely dilated convolution only ever meet padding. This drops
 * them, which turns the widest branches of atrous pyramid pooling into 1x1 convolutions. */
#include "graph/ops.h"
#include "optimize/rewrite.h"

/* Cuts the window along H (axis 0) or W (1), and returns how many taps went from its start. */
static int trim_axis(const kiln_node *node, int axis, kiln_window *window) {
    int64_t in = node->inputs[KILN_CONV_X]->shape.dims[2 + axis];
    int64_t travel = (node->outputs[0]->shape.dims[2 + axis] - 1) * window->stride[axis];
    int dilation = window->dilation[axis], size = window->size[axis];
    int64_t first = kiln_ceil_div(kiln_max(window->pad_before[axis] - travel, 0), dilation);
    int64_t end = kiln_ceil_div(in + window->pad_before[axis], dilation);
    /* Padding shrinks by as much as the window, and must not go below zero. */
    int before = (int)kiln_min(first, window->pad_before[axis] / dilation);
    int after = (int)kiln_min(kiln_max(size - end, 0), window->pad_after[axis] / dilation);
    if (before + after >= size)
        return 0;
    window->size[axis] -= before + after;
    window->pad_before[axis] -= before * dilation;
    window->pad_after[axis] -= after * dilation;
    window->dilation[axis] = window->size[axis] > 1 ? dilation : 1;
    return before;
}

static kiln_status slice_constant(kiln_graph *graph, const kiln_attrs *attrs,
                                  kiln_tensor **constant) {
    kiln_node *slice;
    KILN_TRY(kiln_graph_make_node(graph, KILN_OP_SLICE, attrs, constant, 1, &slice));
    kiln_tensor *part = slice->outputs[0];
    part->producer = NULL;
    part->is_constant = true;
    KILN_TRY(kiln_blob_create(kiln_tensor_bytes(part), &part->values));
    kiln_operands operands = {(const void *[]){(*constant)->values->data}, &part->values->data};
    *constant = part;
    return kiln_op_info_of(KILN_OP_SLICE)->reference(slice, &operands);
}

kiln_status kiln_drop_idle_taps(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_CONV)
        return NULL;
    const kiln_shape *whole = &node->inputs[KILN_CONV_WEIGHTS]->shape;
    kiln_window window = node->attrs.conv.window;
    kiln_attrs attrs = {.slice = {*whole, .step = {1, 1, 1, 1}}};
    for (int axis = 0; axis < 2; axis++) {
        attrs.slice.start[2 + axis] = trim_axis(node, axis, &window);
        attrs.slice.shape.dims[2 + axis] = window.size[axis];
    }
    /* A small saving is not worth a window that has no fast kernel. */
    if (2 * kiln_shape_elements(&attrs.slice.shape) > kiln_shape_elements(whole))
        return NULL;
    node->attrs.conv.window = window;
    return slice_constant(r->graph, &attrs, &node->inputs[KILN_CONV_WEIGHTS]);
}
