/* Drops the nodes that give their input back. */
#include "graph/ops.h"
#include "optimize/affine_map.h"

static bool is_whole_slice(const kiln_node *node) {
    for (int i = 0; i < node->outputs[0]->shape.rank; i++)
        if (node->outputs[0]->shape.dims[i] > 1 && node->attrs.slice.step[i] != 1)
            return false;
    return true;
}

static bool keeps_axes(const kiln_node *node) {
    for (int i = 0; i < node->outputs[0]->shape.rank; i++)
        if (node->attrs.order[i] != i)
            return false;
    return true;
}

static bool is_single_cell(const kiln_window *window) {
    for (int i = 0; i < 2; i++)
        if (window->size[i] != 1 || window->stride[i] != 1 || window->pad_before[i] != 0)
            return false;
    return true;
}

/* Such as an attention mask that hides nothing. */
static bool adds_zeros(const kiln_node *node) {
    if (!kiln_is_float_binary(node, KILN_BINARY_ADD) || !node->inputs[1]->is_constant)
        return false;
    for (int64_t i = 0; i < kiln_shape_elements(&node->inputs[1]->shape); i++)
        if (kiln_tensor_floats(node->inputs[1])[i] != 0)
            return false;
    return true;
}

static bool is_identity(const kiln_node *node) {
    const kiln_tensor *x = node->inputs[0], *y = node->outputs[0];
    if (!x || x->dtype != y->dtype || !kiln_shape_equal(&x->shape, &y->shape))
        return false;
    kiln_affine_map map;
    switch (node->op) {
    case KILN_OP_COPY:
    case KILN_OP_RESHAPE:
    case KILN_OP_CONCAT:
    case KILN_OP_PAD:
    case KILN_OP_TILE:
    case KILN_OP_CAST:
        return true;
    case KILN_OP_SLICE:
        return is_whole_slice(node);
    case KILN_OP_TRANSPOSE:
        return keeps_axes(node);
    case KILN_OP_POOL:
        return is_single_cell(&node->attrs.pool.window);
    default:
        return kiln_is_activation(node, KILN_ACT_NONE) || adds_zeros(node) ||
               (kiln_find_affine_map(node, &map) && map.x == x &&
                kiln_affine_map_activation(&map).kind == KILN_ACT_NONE &&
                kiln_affine_map_is_identity(&map));
    }
}

kiln_status kiln_drop_identity(kiln_rewriter *r, kiln_node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const kiln_node *producer = node->inputs[slot] ? node->inputs[slot]->producer : NULL;
        if (producer && producer->index == KILN_NODE_REMOVED)
            node->inputs[slot] = producer->inputs[0];
    }
    if (node->outputs[0]->is_output || !is_identity(node))
        return NULL;
    kiln_node *producer = node->inputs[0]->producer;
    bool does_work = kiln_node_flops(node) > 0;
    if (does_work && (!producer || kiln_node_flops(producer) == 0))
        return NULL; /* its layer needs a node that will stay */
    kiln_remove_node(r, node);
    return does_work ? kiln_node_inherit_layers(r->graph, producer, node) : NULL;
}
