/* Moves a transpose past the activations and the arithmetic after it. Those can then join the
 * convolution before it, and the transposes between channels-last layers meet and cancel. */
#include "optimize/affine_map.h"

#include <string.h>

static kiln_node *private_transpose(const kiln_tensor *tensor) {
    kiln_node *producer = kiln_private_producer(tensor);
    return producer && producer->op == KILN_OP_TRANSPOSE ? producer : NULL;
}

/* The slot of a sum's term that is a convolution's result, perhaps activated, and transposed;
 * or -1. */
static int convolved_term(const kiln_node *node) {
    if (!kiln_is_float_binary(node, KILN_BINARY_ADD) || node->inputs[0]->is_constant ||
        node->inputs[1]->is_constant ||
        !kiln_shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape))
        return -1;
    for (int slot = 1; slot >= 0; slot--) {
        const kiln_node *transpose = private_transpose(node->inputs[slot]);
        const kiln_node *source = transpose ? transpose->inputs[0]->producer : NULL;
        if (source && source->op == KILN_OP_ACTIVATION)
            source = source->inputs[0]->producer;
        if (source && kiln_has_conv_slots(source))
            return slot;
    }
    return -1;
}

/* The slot of the input whose transpose may move past the node, or -1. */
static int movable_slot(const kiln_node *node) {
    kiln_affine_map map;
    if (node->op == KILN_OP_ACTIVATION)
        return 0;
    if (kiln_find_constant_operand(node, &map))
        return node->inputs[0] == map.x ? 0 : 1;
    return convolved_term(node);
}

/* Replaces *operand with what `transpose` would turn into it. A constant varies along one axis at
 * most, so its values stay in order. */
static kiln_status restore_operand(kiln_rewriter *r, const kiln_node *transpose,
                                   kiln_tensor **operand) {
    kiln_attrs inverse = {.order = {0}};
    kiln_shape shape = (*operand)->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        inverse.order[transpose->attrs.order[axis]] = axis;
        shape.dims[transpose->attrs.order[axis]] = (*operand)->shape.dims[axis];
    }
    if ((*operand)->is_constant)
        return kiln_share_constant(r, *operand, &shape, operand);
    return kiln_insert_node(r, KILN_OP_TRANSPOSE, &inverse, operand, 1, operand);
}

kiln_status kiln_delay_transpose(kiln_rewriter *r, kiln_node *node) {
    if (node->op == KILN_OP_TRANSPOSE)
        return kiln_merge_views(r, node);
    int slot = movable_slot(node);
    const kiln_node *transpose = slot < 0 ? NULL : private_transpose(node->inputs[slot]);
    if (!transpose)
        return NULL;

    kiln_tensor *inputs[2], *early;
    memcpy(inputs, node->inputs, node->input_count * sizeof *inputs);
    inputs[slot] = transpose->inputs[0];
    if (node->input_count == 2)
        KILN_TRY(restore_operand(r, transpose, &inputs[1 - slot]));
    KILN_TRY(kiln_insert_node(r, node->op, &node->attrs, inputs, node->input_count, &early));
    early->producer->activation = node->activation;
    KILN_TRY(kiln_node_inherit_layers(r->graph, early->producer, node));

    KILN_TRY(kiln_recast_node(r, node, KILN_OP_TRANSPOSE, &early, 1));
    node->attrs = transpose->attrs;
    node->layers = transpose->layers; /* it has no reader left, and is pruned */
    return NULL;
}
