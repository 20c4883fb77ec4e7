#include "optimize/affine_map.h"

bool kiln_find_constant_operand(const kiln_node *node, kiln_affine_map *out_map) {
    if (node->op != KILN_OP_BINARY || node->outputs[0]->dtype != KILN_FLOAT32)
        return false;
    int slot = node->inputs[1]->is_constant ? 1 : 0;
    const kiln_tensor *operand = node->inputs[slot];
    *out_map = (kiln_affine_map){node, node->inputs[1 - slot], operand, KILN_NO_AXIS};
    if (!operand->is_constant || !kiln_shape_equal(&out_map->x->shape, &node->outputs[0]->shape))
        return false;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        if (operand->shape.dims[axis] == 1)
            continue;
        if (out_map->axis != KILN_NO_AXIS)
            return false;
        out_map->axis = axis;
    }
    return true;
}

bool kiln_find_affine_map(const kiln_node *node, kiln_affine_map *out_map) {
    if (node->op == KILN_OP_AFFINE || kiln_is_activation(node, KILN_ACT_LINEAR)) {
        int axis = node->op == KILN_OP_AFFINE ? 1 : KILN_NO_AXIS;
        *out_map = (kiln_affine_map){.node = node, .x = node->inputs[0], .axis = axis};
        return true;
    }
    if (!kiln_find_constant_operand(node, out_map))
        return false;
    kiln_binary_kind kind = node->attrs.binary;
    return kind == KILN_BINARY_ADD || kind == KILN_BINARY_SUB || kind == KILN_BINARY_MUL ||
           (kind == KILN_BINARY_DIV && out_map->x == node->inputs[0]);
}

bool kiln_find_uniform_map(const kiln_node *node, kiln_affine_map *out_map) {
    return kiln_find_affine_map(node, out_map) && out_map->axis == KILN_NO_AXIS &&
           kiln_affine_map_activation(out_map).kind == KILN_ACT_NONE;
}

kiln_linear kiln_affine_map_at(const kiln_affine_map *map, int64_t index) {
    const kiln_node *node = map->node;
    if (node->op == KILN_OP_ACTIVATION)
        return (kiln_linear){node->activation.alpha, node->activation.beta};
    if (node->op == KILN_OP_AFFINE)
        return (kiln_linear){kiln_tensor_floats(node->inputs[KILN_AFFINE_SCALE])[index],
                             kiln_tensor_floats(node->inputs[KILN_AFFINE_SHIFT])[index]};
    double value = kiln_tensor_floats(map->operand)[map->axis == KILN_NO_AXIS ? 0 : index];
    switch (node->attrs.binary) {
    case KILN_BINARY_ADD:
        return (kiln_linear){1, value};
    case KILN_BINARY_SUB:
        return map->x == node->inputs[0] ? (kiln_linear){1, -value} : (kiln_linear){-1, value};
    case KILN_BINARY_MUL:
        return (kiln_linear){value, 0};
    default:
        return (kiln_linear){1 / value, 0};
    }
}

int64_t kiln_affine_map_length(const kiln_affine_map *map) {
    return map->axis == KILN_NO_AXIS ? 1 : map->x->shape.dims[map->axis];
}

bool kiln_affine_map_is_identity(const kiln_affine_map *map) {
    for (int64_t i = 0; i < kiln_affine_map_length(map); i++) {
        kiln_linear value = kiln_affine_map_at(map, i);
        if (value.scale != 1 || value.shift != 0)
            return false;
    }
    return true;
}

kiln_activation kiln_affine_map_activation(const kiln_affine_map *map) {
    return map->node->op == KILN_OP_ACTIVATION ? (kiln_activation){KILN_ACT_NONE}
                                               : map->node->activation;
}

kiln_status kiln_own_vector(kiln_rewriter *r, kiln_tensor **vector, int64_t count, float fill) {
    if (*vector && (*vector)->id >= r->first_new_id)
        return NULL;
    const float *old = kiln_tensor_floats(*vector);
    kiln_tensor *fresh;
    KILN_TRY(kiln_graph_add_constant(r->graph, KILN_FLOAT32, &KILN_SHAPE(count), &fresh));
    float *values = fresh->values->data;
    for (int64_t i = 0; i < count; i++)
        values[i] = old ? old[i] : fill;
    *vector = fresh;
    return NULL;
}

kiln_status kiln_recast_as_affine(kiln_rewriter *r, kiln_node *node, kiln_tensor *x,
                                  kiln_linear value) {
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_AFFINE, &x, 1));
    int64_t channels = x->shape.dims[1];
    KILN_TRY(kiln_own_vector(r, &node->inputs[KILN_AFFINE_SCALE], channels, (float)value.scale));
    return kiln_own_vector(r, &node->inputs[KILN_AFFINE_SHIFT], channels, (float)value.shift);
}
