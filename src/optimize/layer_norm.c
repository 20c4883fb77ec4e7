/* Exporters spell layer norm as d / sqrt(mean(d * d) + epsilon), with d = x - mean(x), and then a
 * constant scale and shift. This makes all of that one NORMALIZE. */
#include "optimize/affine_map.h"

static bool is_mean(const kiln_node *node) {
    return node && node->op == KILN_OP_REDUCE && node->attrs.reduce.kind == KILN_REDUCE_MEAN;
}

static bool is_binary(const kiln_node *node, kiln_binary_kind kind) {
    return node && kiln_is_float_binary(node, kind);
}

/* The x of a tensor that is x - mean(x) over these axes, or NULL. */
static kiln_tensor *centred_source(const kiln_tensor *tensor, unsigned axes) {
    if (!is_binary(tensor->producer, KILN_BINARY_SUB))
        return NULL;
    kiln_tensor *x = tensor->producer->inputs[0];
    const kiln_node *mean = tensor->producer->inputs[1]->producer;
    return is_mean(mean) && mean->inputs[0] == x && mean->attrs.reduce.axes == axes ? x : NULL;
}

static kiln_status recognize(kiln_rewriter *r, kiln_node *division) {
    const kiln_node *root = kiln_private_producer(division->inputs[1]);
    const kiln_node *sum =
        kiln_is_activation(root, KILN_ACT_SQRT) ? root->inputs[0]->producer : NULL;
    kiln_affine_map map;
    if (!is_binary(sum, KILN_BINARY_ADD) || !kiln_find_uniform_map(sum, &map) ||
        !is_mean(map.x->producer))
        return NULL;
    const kiln_node *variance = map.x->producer, *square = variance->inputs[0]->producer;
    unsigned axes = variance->attrs.reduce.axes;
    kiln_tensor *x = centred_source(division->inputs[0], axes);
    if (!x || !is_binary(square, KILN_BINARY_MUL) || square->inputs[0] != square->inputs[1] ||
        centred_source(square->inputs[0], axes) != x)
        return NULL;

    const kiln_node *first = division->inputs[0]->producer, *second = square->inputs[0]->producer;
    const kiln_node *spelling[] = {
        first->inputs[1]->producer,
        first,
        second->inputs[1]->producer,
        second,
        square,
        variance,
        sum,
        root,
    };
    for (size_t i = 0; i < KILN_COUNT_OF(spelling); i++)
        KILN_TRY(kiln_node_inherit_layers(r->graph, division, spelling[i]));
    float epsilon = (float)kiln_affine_map_at(&map, 0).shift;
    KILN_TRY(kiln_recast_node(r, division, KILN_OP_NORMALIZE, &x, 1));
    division->attrs.normalize = (kiln_normalize_attrs){KILN_NORMALIZE_STANDARD, axes, epsilon};
    return NULL;
}

/* Moves a constant factor (slot 1) or term (slot 2) into the NORMALIZE before it. */
static kiln_status absorb_operand(kiln_rewriter *r, kiln_node *node, int slot) {
    int side = node->inputs[1]->is_constant;
    kiln_tensor *x = node->inputs[!side], *operand = node->inputs[side];
    kiln_node *host = kiln_private_producer(x);
    if (!host || host->op != KILN_OP_NORMALIZE || host->inputs[slot] || host->inputs[2] ||
        !operand->is_constant || !kiln_shape_equal(&x->shape, &node->outputs[0]->shape))
        return NULL;
    host->inputs[slot] = operand;
    return kiln_absorb(r, (kiln_host){host}, node);
}

kiln_status kiln_recognize_layer_norm(kiln_rewriter *r, kiln_node *node) {
    if (kiln_is_float_binary(node, KILN_BINARY_DIV))
        return recognize(r, node);
    if (kiln_is_float_binary(node, KILN_BINARY_MUL))
        return absorb_operand(r, node, 1);
    return kiln_is_float_binary(node, KILN_BINARY_ADD) ? absorb_operand(r, node, 2) : NULL;
}
