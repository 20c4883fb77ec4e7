#include "engine/batch_axis.h"

#include "graph/ops.h"

/* In place of an axis: the tensor's elements draw on several pictures. */
#define MIXED (-2)

/* `tensor` is NULL for an absent input. */
static int axis_of(const kiln_tensor *tensor, const int *axes) {
    return tensor ? axes[tensor->id] : KILN_NO_BATCH_AXIS;
}

/* The output axis that starts where the input's batch axis did. */
static int axis_after_reshape(const kiln_node *node, int axis, int batch) {
    const kiln_shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    int64_t outer = kiln_shape_span(from, 0, axis);
    for (int i = 0; i < to->rank; i++)
        if (kiln_shape_span(to, 0, i) == outer && to->dims[i] % batch == 0)
            return i;
    return MIXED;
}

static int axis_after_transpose(const kiln_node *node, int axis) {
    int position = 0;
    while (node->attrs.order[position] != axis)
        position++;
    return position;
}

static int axis_after_gather(const kiln_node *node, const int *axes) {
    int values = axes[node->inputs[0]->id], indices = axis_of(node->inputs[1], axes);
    int gathered = node->attrs.axis;
    if (values == KILN_NO_BATCH_AXIS)
        return gathered + indices;
    if (indices != KILN_NO_BATCH_AXIS || values == gathered)
        return MIXED;
    int added = node->outputs[0]->shape.rank - node->inputs[0]->shape.rank;
    return values < gathered ? values : values + added;
}

/* For operators that keep their axes in place: whether they work across this one. */
static bool works_across(const kiln_node *node, const int *axes, int axis) {
    const kiln_op_info *info = kiln_op_info_of(node->op);
    bool is_summed_over = node->op == KILN_OP_MATMUL &&
                          axis_of(node->inputs[1], axes) == node->inputs[1]->shape.rank - 2;
    return is_summed_over || !info->separate_axes || !(info->separate_axes(node) >> axis & 1);
}

static int axis_of_result(const kiln_node *node, const int *axes, int batch) {
    int axis = axes[node->inputs[0]->id];
    for (int i = 1; i < node->input_count; i++) {
        int own = axis_of(node->inputs[i], axes);
        if (own == KILN_NO_BATCH_AXIS)
            continue;
        if (own == MIXED || (axis != KILN_NO_BATCH_AXIS && own != axis))
            return MIXED;
        axis = own;
    }
    if (axis < 0)
        return axis;
    if (node->op == KILN_OP_RESHAPE)
        return axis_after_reshape(node, axis, batch);
    if (node->op == KILN_OP_TRANSPOSE)
        return axis_after_transpose(node, axis);
    if (node->op == KILN_OP_GATHER)
        return axis_after_gather(node, axes);
    if (works_across(node, axes, axis))
        return MIXED;
    /* Ragged rows are sorted by picture, so those of a smaller batch come first. */
    const kiln_tensor *result = node->outputs[0];
    return result->is_ragged ? result->shape.rank - 2 : axis;
}

kiln_status kiln_find_batch_axes(const kiln_graph *graph, int batch, kiln_arena *arena,
                                 kiln_batch_axes *out_axes) {
    int *axes = KILN_NEW(arena, int, graph->tensors.count);
    *out_axes = (kiln_batch_axes){
        .inputs = KILN_NEW(arena, int, graph->inputs.count),
        .outputs = KILN_NEW(arena, int, graph->outputs.count),
    };
    if (!axes || !out_axes->inputs || !out_axes->outputs)
        return kiln_no_memory();

    for (int i = 0; i < graph->tensors.count; i++)
        axes[i] = KILN_NO_BATCH_AXIS;
    for (int i = 0; i < graph->inputs.count; i++) {
        const kiln_tensor *input = graph->inputs.items[i].tensor;
        if (batch > 1 && input->shape.rank > 0 && input->shape.dims[0] == batch)
            axes[input->id] = 0;
        out_axes->inputs[i] = axes[input->id];
    }
    for (int i = 0; i < graph->nodes.count; i++) {
        const kiln_node *node = graph->nodes.items[i];
        int axis = axis_of_result(node, axes, batch);
        for (int slot = 0; slot < node->output_count; slot++)
            axes[node->outputs[slot]->id] = axis;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        int axis = axes[graph->outputs.items[i].tensor->id];
        out_axes->mixes_pictures |= axis == MIXED;
        out_axes->outputs[i] = axis == MIXED ? KILN_NO_BATCH_AXIS : axis;
    }
    return NULL;
}
