/* Operators that read at indices held in a tensor. An index that is out of range is clamped, which
 * every device can do. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

#include <string.h>

static kiln_status check_indices(const kiln_node *node) {
    const kiln_tensor *x = node->inputs[0], *indices = node->inputs[1];
    KILN_TRY(kiln_require_axis(x, node->attrs.axis));
    KILN_TRY(kiln_require_type(indices, indices->dtype == KILN_INT32 ? KILN_INT32 : KILN_INT64));
    KILN_REQUIRE(x->shape.dims[node->attrs.axis] > 0 || kiln_shape_elements(&indices->shape) == 0,
                 "there is nothing to gather from shape %s", KILN_SHAPE_OF(x));
    return NULL;
}

static int64_t load_index(const kiln_node *node, const kiln_operands *operands, int64_t position) {
    int64_t size = node->inputs[0]->shape.dims[node->attrs.axis];
    int64_t index = kiln_load_integer(node->inputs[1]->dtype, operands->inputs[1], position);
    return kiln_gathered_index(index, size);
}

kiln_status kiln_gathered_shape(const kiln_shape *x, const kiln_shape *indices, int axis,
                                kiln_shape *out_shape) {
    *out_shape = (kiln_shape){.rank = x->rank - 1 + indices->rank};
    KILN_TRY(kiln_shape_check(out_shape));
    for (int i = 0; i < out_shape->rank; i++) {
        if (i < axis)
            out_shape->dims[i] = x->dims[i];
        else if (i < axis + indices->rank)
            out_shape->dims[i] = indices->dims[i - axis];
        else
            out_shape->dims[i] = x->dims[i + 1 - indices->rank];
    }
    return NULL;
}

static kiln_status gather_infer(kiln_node *node) {
    kiln_shape shape;
    KILN_TRY(check_indices(node));
    KILN_TRY(kiln_gathered_shape(&node->inputs[0]->shape, &node->inputs[1]->shape, node->attrs.axis,
                                 &shape));
    return kiln_set_output(node, node->inputs[0]->dtype, shape);
}

static void gather_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    const kiln_shape *x = &node->inputs[0]->shape;
    int axis = node->attrs.axis;
    int64_t inner = kiln_shape_span(x, axis + 1, x->rank);
    kiln_shape shape = KILN_SHAPE(kiln_shape_span(x, 0, axis),
                                  kiln_shape_elements(&node->inputs[1]->shape), inner);
    size_t size = kiln_dtype_size(node->inputs[0]->dtype);
    KILN_FOR_EACH_RUN (at, &shape, first, end) {
        int64_t row = at.index[0] * x->dims[axis] + load_index(node, operands, at.index[1]);
        memcpy((char *)operands->outputs[0] + at.position * size,
               (const char *)operands->inputs[0] + (row * inner + at.index[2]) * size,
               kiln_run_length(&at, end) * size);
    }
}

static kiln_status gather_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, gather_range);
}

const kiln_op_info kiln_gather_op = {
    .name = "gather",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = gather_infer,
    .reference = gather_reference,
};

static kiln_status gather_elements_infer(kiln_node *node) {
    KILN_TRY(check_indices(node));
    const kiln_tensor *x = node->inputs[0], *indices = node->inputs[1];
    bool fits = indices->shape.rank == x->shape.rank;
    for (int i = 0; fits && i < x->shape.rank; i++)
        fits = i == node->attrs.axis || indices->shape.dims[i] <= x->shape.dims[i];
    KILN_REQUIRE(fits, "indices of shape %s do not fit an input of shape %s",
                 KILN_SHAPE_OF(indices), KILN_SHAPE_OF(x));
    return kiln_set_output(node, x->dtype, indices->shape);
}

static void gather_elements_range(const kiln_node *node, const kiln_operands *operands,
                                  int64_t first, int64_t end) {
    int axis = node->attrs.axis;
    kiln_strides strides = kiln_broadcast_strides(&node->inputs[0]->shape);
    size_t size = kiln_dtype_size(node->inputs[0]->dtype);
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        int64_t shift = load_index(node, operands, at.position) - at.index[axis];
        kiln_copy_element(size, operands->outputs[0], at.position, operands->inputs[0],
                          kiln_cursor_offset(&at, &strides) + shift * strides.along[axis]);
    }
}

static kiln_status gather_elements_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, gather_elements_range);
}

static unsigned gather_elements_separate_axes(const kiln_node *node) {
    return kiln_unchanged_axes(node) & ~(1U << node->attrs.axis);
}

const kiln_op_info kiln_gather_elements_op = {
    .name = "gather_elements",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = gather_elements_infer,
    .separate_axes = gather_elements_separate_axes,
    .reference = gather_elements_reference,
};
