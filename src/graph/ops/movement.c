/* Operators that only move elements, of any type. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

#include <string.h>

static kiln_status copy_infer(kiln_node *node) {
    node->outputs[0]->is_ragged = node->inputs[0]->is_ragged;
    return kiln_set_output(node, node->inputs[0]->dtype, node->inputs[0]->shape);
}

static kiln_status copy_reference(const kiln_node *node, const kiln_operands *operands) {
    memmove(operands->outputs[0], operands->inputs[0], kiln_tensor_bytes(node->outputs[0]));
    return NULL;
}

const kiln_op_info kiln_copy_op = {
    .name = "copy",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = copy_infer,
    .separate_axes = kiln_every_axis,
    .reference = copy_reference,
    .is_serial = true,
};

static kiln_status reshape_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0];
    const kiln_shape *shape = &node->attrs.shape;
    KILN_TRY(kiln_shape_check(shape));
    KILN_REQUIRE(kiln_shape_elements(shape) == kiln_shape_elements(&x->shape),
                 "shape %s cannot be reshaped to %s", KILN_SHAPE_OF(x),
                 kiln_shape_name(shape).text);
    return kiln_set_output(node, x->dtype, *shape);
}

const kiln_op_info kiln_reshape_op = {
    .name = "reshape",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = reshape_infer,
    .reference = copy_reference,
    .is_serial = true,
};

/* Fills output elements from a strided view of the input. */
static void copy_view(const kiln_node *node, const kiln_operands *operands, int64_t offset,
                      const kiln_strides *strides, int64_t first, int64_t end) {
    size_t size = kiln_dtype_size(node->outputs[0]->dtype);
    KILN_FOR_EACH_RUN (at, &node->outputs[0]->shape, first, end) {
        kiln_run run = kiln_run_in(&at, strides);
        for (int64_t k = 0, length = kiln_run_length(&at, end); k < length; k++)
            kiln_copy_element(size, operands->outputs[0], at.position + k, operands->inputs[0],
                              offset + run.start + k * run.step);
    }
}

static kiln_status transpose_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0];
    kiln_shape shape = x->shape;
    unsigned seen = 0;
    for (int i = 0; i < shape.rank; i++) {
        int axis = node->attrs.order[i];
        KILN_TRY(kiln_require_axis(x, axis));
        KILN_REQUIRE(!(seen >> axis & 1), "axis %d appears twice in the order", axis);
        seen |= 1U << axis;
        shape.dims[i] = x->shape.dims[axis];
    }
    return kiln_set_output(node, x->dtype, shape);
}

static void transpose_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                            int64_t end) {
    kiln_strides source = kiln_broadcast_strides(&node->inputs[0]->shape), strides = {0};
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        strides.along[i] = source.along[node->attrs.order[i]];
    copy_view(node, operands, 0, &strides, first, end);
}

static kiln_status transpose_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, transpose_range);
}

const kiln_op_info kiln_transpose_op = {
    .name = "transpose",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = transpose_infer,
    .reference = transpose_reference,
};

static bool is_range_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    if (count == 0)
        return true;
    if (start < 0 || start >= size || step < -KILN_MAX_ELEMENTS || step > KILN_MAX_ELEMENTS)
        return false;
    int64_t last = start + (count - 1) * step;
    return last >= 0 && last < size;
}

static kiln_status slice_infer(kiln_node *node) {
    const kiln_slice_attrs *slice = &node->attrs.slice;
    const kiln_tensor *x = node->inputs[0];
    KILN_TRY(kiln_shape_check(&slice->shape));
    KILN_REQUIRE(slice->shape.rank == x->shape.rank, "a slice of shape %s cannot be %s",
                 KILN_SHAPE_OF(x), KILN_SHAPE_OF(slice));
    for (int i = 0; i < x->shape.rank; i++)
        KILN_REQUIRE(is_range_inside(slice->start[i], slice->step[i], slice->shape.dims[i],
                                     x->shape.dims[i]),
                     "%" PRId64 " values from position %" PRId64 " do not fit axis %d of shape %s",
                     slice->shape.dims[i], slice->start[i], i, KILN_SHAPE_OF(x));
    return kiln_set_output(node, x->dtype, slice->shape);
}

static void slice_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                        int64_t end) {
    const kiln_slice_attrs *slice = &node->attrs.slice;
    kiln_strides strides = kiln_broadcast_strides(&node->inputs[0]->shape);
    int64_t offset = 0;
    for (int i = 0; i < slice->shape.rank; i++) {
        offset += slice->start[i] * strides.along[i];
        strides.along[i] *= slice->step[i];
    }
    copy_view(node, operands, offset, &strides, first, end);
}

static kiln_status slice_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, slice_range);
}

static unsigned slice_separate_axes(const kiln_node *node) {
    unsigned axes = kiln_unchanged_axes(node);
    for (int axis = 0; axis < node->outputs[0]->shape.rank; axis++)
        if (node->attrs.slice.step[axis] != 1)
            axes &= ~(1U << axis);
    return axes;
}

const kiln_op_info kiln_slice_op = {
    .name = "slice",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = slice_infer,
    .separate_axes = slice_separate_axes,
    .reference = slice_reference,
};

static kiln_status concat_infer(kiln_node *node) {
    const kiln_tensor *first = node->inputs[0];
    int axis = node->attrs.axis;
    KILN_TRY(kiln_require_axis(first, axis));
    kiln_shape shape = first->shape;
    for (int i = 1; i < node->input_count; i++) {
        const kiln_tensor *part = node->inputs[i];
        kiln_shape expected = first->shape;
        expected.dims[axis] = part->shape.dims[axis];
        KILN_TRY(kiln_require_type(part, first->dtype));
        KILN_REQUIRE(kiln_shape_equal(&expected, &part->shape),
                     "shapes %s and %s cannot be joined along axis %d", KILN_SHAPE_OF(first),
                     KILN_SHAPE_OF(part), axis);
        shape.dims[axis] += part->shape.dims[axis];
    }
    return kiln_set_output(node, first->dtype, shape);
}

static kiln_status concat_reference(const kiln_node *node, const kiln_operands *operands) {
    int64_t rows = kiln_shape_span(&node->outputs[0]->shape, 0, node->attrs.axis);
    size_t pitch = kiln_tensor_bytes(node->outputs[0]) / rows;
    char *column = operands->outputs[0];
    for (int i = 0; i < node->input_count; i++) {
        size_t width = kiln_tensor_bytes(node->inputs[i]) / rows;
        for (int64_t row = 0; width && row < rows; row++)
            memcpy(column + row * pitch, (const char *)operands->inputs[i] + row * width, width);
        column += width;
    }
    return NULL;
}

const kiln_op_info kiln_concat_op = {
    .name = "concat",
    .required_inputs = 1,
    .input_slots = 0,
    .output_count = 1,
    .infer = concat_infer,
    .separate_axes = kiln_unchanged_axes,
    .reference = concat_reference,
    .is_serial = true,
};

static kiln_status pad_infer(kiln_node *node) {
    const kiln_pad_attrs *pad = &node->attrs.pad;
    const kiln_tensor *x = node->inputs[0];
    KILN_REQUIRE((unsigned)pad->kind <= KILN_PAD_WRAP, "unknown kind of padding");
    KILN_TRY(kiln_require_type(x, x->dtype == KILN_FLOAT16 ? KILN_FLOAT32 : x->dtype));
    KILN_REQUIRE(pad->kind == KILN_PAD_CONSTANT || kiln_shape_elements(&x->shape) > 0,
                 "an empty tensor has no edge to extend");
    kiln_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) {
        KILN_REQUIRE(kiln_min(pad->before[i], pad->after[i]) >= 0 &&
                         kiln_max(pad->before[i], pad->after[i]) <= KILN_MAX_ELEMENTS,
                     "padding of %" PRId64 " and %" PRId64 " is impossible", pad->before[i],
                     pad->after[i]);
        shape.dims[i] += pad->before[i] + pad->after[i];
    }
    return kiln_set_output(node, x->dtype, shape);
}

static int64_t wrap(int64_t index, int64_t period) {
    return index - kiln_floor_div(index, period) * period;
}

/* The cell that stands for `index`, which may lie outside 0 to size - 1; or -1 for the constant. */
static int64_t padded_index(const kiln_pad_attrs *pad, int64_t index, int64_t size) {
    if (index >= 0 && index < size)
        return index;
    if (pad->kind == KILN_PAD_CONSTANT)
        return -1;
    if (pad->kind == KILN_PAD_EDGE || size == 1)
        return kiln_clamp_index(index, size);
    if (pad->kind == KILN_PAD_WRAP)
        return wrap(index, size);
    int64_t period = 2 * (size - 1), phase = wrap(index, period);
    return phase < size ? phase : period - phase;
}

static void pad_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                      int64_t end) {
    const kiln_pad_attrs *pad = &node->attrs.pad;
    const kiln_tensor *x = node->inputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        int64_t source = 0;
        for (int i = 0; i < x->shape.rank && source >= 0; i++) {
            int64_t index = padded_index(pad, at.index[i] - pad->before[i], x->shape.dims[i]);
            source = index < 0 ? -1 : source * x->shape.dims[i] + index;
        }
        if (source < 0)
            kiln_store_real(x->dtype, operands->outputs[0], at.position, pad->value);
        else
            kiln_copy_element(kiln_dtype_size(x->dtype), operands->outputs[0], at.position,
                              operands->inputs[0], source);
    }
}

static kiln_status pad_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, pad_range);
}

const kiln_op_info kiln_pad_op = {
    .name = "pad",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = pad_infer,
    .separate_axes = kiln_unchanged_axes,
    .reference = pad_reference,
};

static kiln_status tile_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0];
    const kiln_shape *shape = &node->attrs.shape;
    KILN_TRY(kiln_shape_check(shape));
    bool fits = shape->rank == x->shape.rank;
    for (int i = 0; fits && i < shape->rank; i++)
        fits = x->shape.dims[i] ? shape->dims[i] % x->shape.dims[i] == 0 : shape->dims[i] == 0;
    KILN_REQUIRE(fits, "shape %s cannot be repeated to fill %s", KILN_SHAPE_OF(x),
                 kiln_shape_name(shape).text);
    return kiln_set_output(node, x->dtype, *shape);
}

static void tile_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                       int64_t end) {
    const kiln_tensor *x = node->inputs[0];
    size_t size = kiln_dtype_size(x->dtype);
    int64_t width = x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
    KILN_FOR_EACH_RUN (at, &node->outputs[0]->shape, first, end) {
        int64_t source = 0;
        for (int i = 0; i < x->shape.rank; i++)
            source = source * x->shape.dims[i] + at.index[i] % x->shape.dims[i];
        int64_t row_end = kiln_round_up(source + 1, width);
        for (int64_t k = 0, length = kiln_run_length(&at, end); k < length; k++) {
            kiln_copy_element(size, operands->outputs[0], at.position + k, operands->inputs[0],
                              source);
            source += source + 1 < row_end ? 1 : 1 - width;
        }
    }
}

static kiln_status tile_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, tile_range);
}

const kiln_op_info kiln_tile_op = {
    .name = "tile",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = tile_infer,
    .separate_axes = kiln_unchanged_axes,
    .reference = tile_reference,
};
