/* Moves a transpose past the activations and constant arithmetic after it. Those can then join the
 * convolution before it, and the transposes between channels-last layers meet and cancel. */
#include "optimize/affine_map.h"

/* The constant of a map, for a tensor that has not been transposed yet. */
static kiln_status restore_operand(kiln_graph *graph, const kiln_affine_map *map, const int *order,
                                   kiln_tensor **out_operand) {
    kiln_shape shape = map->operand->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[order[axis]] = map->operand->shape.dims[axis];
    KILN_TRY(kiln_graph_add_tensor(graph, KILN_FLOAT32, &shape, out_operand));
    (*out_operand)->is_constant = true;
    (*out_operand)->values = kiln_blob_retain(map->operand->values);
    return NULL;
}

kiln_status kiln_delay_transpose(kiln_rewriter *r, kiln_node *node) {
    if (node->op == KILN_OP_TRANSPOSE)
        return kiln_merge_views(r, node);
    kiln_affine_map map = {.x = node->inputs[0]};
    if (node->op != KILN_OP_ACTIVATION && !kiln_find_constant_operand(node, &map))
        return NULL;
    kiln_node *transpose = kiln_private_producer(map.x), *early;
    if (!transpose || transpose->op != KILN_OP_TRANSPOSE)
        return NULL;

    kiln_tensor *inputs[2];
    int x_slot = node->inputs[0] == map.x ? 0 : 1;
    inputs[x_slot] = transpose->inputs[0];
    if (map.operand)
        KILN_TRY(restore_operand(r->graph, &map, transpose->attrs.order, &inputs[1 - x_slot]));
    KILN_TRY(
        kiln_graph_make_node(r->graph, node->op, &node->attrs, inputs, node->input_count, &early));
    early->activation = node->activation;
    KILN_TRY(kiln_node_inherit_layers(r->graph, early, node));
    KILN_TRY(kiln_place_node(r, early));

    KILN_TRY(kiln_recast_node(r, node, KILN_OP_TRANSPOSE, early->outputs, 1));
    node->attrs = transpose->attrs;
    node->layers = transpose->layers; /* it has no reader left, and is pruned */
    return NULL;
}
