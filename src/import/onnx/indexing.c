/* Operators that take parts of a tensor, pad it or shift it. */
#include "import/onnx/onnx.h"

/* A negative position counts from the end. */
static int64_t clamp_position(int64_t position, int64_t size, int64_t low, int64_t high) {
    return kiln_min(kiln_max(position < 0 ? position + size : position, low), high);
}

static void cut_axis(kiln_slice_attrs *slice, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = slice->shape.dims[axis], last = step > 0 ? size : size - 1;
    start = clamp_position(start, size, 0, last);
    end = clamp_position(end, size, step > 0 ? 0 : -1, last);
    int64_t distance = kiln_max(step > 0 ? end - start : start - end, 0);
    int64_t stride = step > 0 ? kiln_min(step, size + 1) : -kiln_max(step, -size - 1);
    slice->shape.dims[axis] = kiln_ceil_div(distance, stride);
    slice->start[axis] = start;
    slice->step[axis] = slice->shape.dims[axis] < 2 ? 1 : step;
}

static kiln_tensor *slice(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_onnx_list starts = kiln_onnx_ints(n, "starts", 1), ends = kiln_onnx_ints(n, "ends", 2);
    kiln_onnx_list axes = kiln_onnx_ints(n, "axes", 3), steps = kiln_onnx_ints(n, "steps", 4);
    if (!starts.is_given || ends.count != starts.count ||
        (axes.is_given && axes.count != starts.count) ||
        (steps.is_given && steps.count != starts.count))
        return kiln_builder_fail(n->b, "its starts, ends, axes and steps must be equally many");
    kiln_onnx_axes(n->b, axes, x->shape.rank);
    kiln_slice_attrs attrs = kiln_whole_slice(&x->shape);
    for (int i = 0; i < starts.count && !n->b->status; i++) {
        int axis = kiln_onnx_axis(n->b, axes.is_given ? axes.ints[i] : i, x->shape.rank);
        int64_t step = steps.is_given ? steps.ints[i] : 1;
        if (step == 0)
            return kiln_builder_fail(n->b, "a step of 0 is impossible");
        cut_axis(&attrs, axis, starts.ints[i], ends.ints[i], step);
    }
    return kiln_emit_strided_slice(n->b, x, &attrs);
}

/* With no sizes the parts are equal, though from opset 18 on the last may be shorter. */
static kiln_tensor *split(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", 0), x->shape.rank);
    int count = n->output_count;
    kiln_onnx_list sizes = kiln_onnx_ints(n, "split", 1);
    int64_t size = x->shape.dims[axis], start = 0;
    bool fits = sizes.count ? sizes.count == count : n->onnx->opset >= 18 || size % count == 0;
    fits &= kiln_onnx_int(n, "num_outputs", count) == count;
    for (int i = 0; fits && i < count; i++) {
        int64_t length =
            sizes.count ? sizes.ints[i] : kiln_min(kiln_ceil_div(size, count), size - start);
        n->outputs[i] = kiln_emit_slice(n->b, x, axis, start, length);
        start += n->b->status ? 0 : length;
    }
    if (!fits || start != size)
        return kiln_builder_fail(n->b, "axis %d of shape %s cannot be split into these %d parts",
                                 axis, kiln_shape_name(&x->shape).text, count);
    return n->outputs[0];
}

static kiln_pad_attrs pad_mode(kiln_onnx_node *n) {
    kiln_pad_attrs pad = {KILN_PAD_CONSTANT, .value = kiln_onnx_float(n, "value", 0)};
    if (kiln_onnx_string_is(n, "mode", "edge"))
        pad.kind = KILN_PAD_EDGE;
    else if (kiln_onnx_string_is(n, "mode", "reflect"))
        pad.kind = KILN_PAD_REFLECT;
    else if (kiln_onnx_string_is(n, "mode", "wrap"))
        pad.kind = KILN_PAD_WRAP;
    const kiln_tensor *value = kiln_onnx_constant_input(n, 2);
    if (value && kiln_shape_elements(&value->shape) > 0 && !kiln_onnx_is_number(value, &pad.value))
        kiln_builder_fail(n->b, "its value must be one number");
    return pad;
}

/* The other modes extend what the crop leaves. A constant border can itself be cropped. */
kiln_tensor *kiln_onnx_pad(kiln_builder *b, kiln_tensor *x, kiln_pad_attrs pad) {
    kiln_attrs border = {.pad = pad};
    bool grows = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        border.pad.before[axis] = kiln_max(pad.before[axis], 0);
        border.pad.after[axis] = kiln_max(pad.after[axis], 0);
        grows |= pad.before[axis] > 0 || pad.after[axis] > 0;
    }
    if (grows && pad.kind == KILN_PAD_CONSTANT)
        x = kiln_emit(b, KILN_OP_PAD, &border, &x, 1);
    kiln_slice_attrs crop = kiln_whole_slice(&x->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t size = x->shape.dims[axis];
        int64_t before = kiln_min(pad.before[axis], 0), after = kiln_min(pad.after[axis], 0);
        if (before < -size || after < -size - before)
            return kiln_builder_fail(b, "it crops more than there is along axis %d", axis);
        crop.start[axis] = -before;
        crop.shape.dims[axis] += before + after;
    }
    x = kiln_emit_strided_slice(b, x, &crop);
    return grows && pad.kind != KILN_PAD_CONSTANT ? kiln_emit(b, KILN_OP_PAD, &border, &x, 1) : x;
}

static kiln_tensor *pad(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_onnx_list pads = kiln_onnx_ints(n, "pads", 1), axes = kiln_onnx_ints(n, "axes", 3);
    int count = axes.is_given ? axes.count : x->shape.rank;
    kiln_onnx_axes(n->b, axes, x->shape.rank);
    if (n->b->status || pads.count != 2 * count)
        return kiln_builder_fail(n->b, "it has %d pads for %d axes", pads.count, count);
    kiln_pad_attrs attrs = pad_mode(n);
    for (int i = 0; i < count; i++) {
        int axis = axes.is_given ? kiln_onnx_axis(n->b, axes.ints[i], x->shape.rank) : i;
        attrs.before[axis] = pads.ints[i];
        attrs.after[axis] = pads.ints[count + i];
    }
    return kiln_onnx_pad(n->b, x, attrs);
}

/* Moves the elements along an axis, and fills in with zeros. */
static kiln_tensor *shifted(kiln_builder *b, kiln_tensor *x, int axis, int64_t distance) {
    kiln_pad_attrs pad = {KILN_PAD_CONSTANT};
    pad.before[axis] = distance;
    pad.after[axis] = -distance;
    return kiln_onnx_pad(b, x, pad);
}

/* Each round doubles the length of the sums. */
static kiln_tensor *cumulative_sum(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *x = n->inputs[0];
    kiln_onnx_list axes = kiln_onnx_ints(n, "axis", 1);
    if (axes.count != 1)
        return kiln_builder_fail(b, "it needs one axis");
    int axis = kiln_onnx_axis(b, axes.ints[0], x->shape.rank);
    int64_t size = x->shape.dims[axis], direction = kiln_onnx_int(n, "reverse", 0) ? -1 : 1;
    if (kiln_onnx_int(n, "exclusive", 0))
        x = shifted(b, x, axis, direction);
    for (int64_t length = 1; length < size; length *= 2)
        x = kiln_emit_binary(b, KILN_BINARY_ADD, x, shifted(b, x, axis, direction * length));
    return x;
}

/* Keeps what lies on one side of a diagonal of the last two axes, and the diagonal. */
static kiln_tensor *triangle(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0], *mask;
    kiln_onnx_list given = kiln_onnx_ints(n, "k", 1);
    if (x->shape.rank < 2 || given.count > 1)
        return kiln_builder_fail(n->b, "it needs matrices, and one diagonal");
    int64_t rows = x->shape.dims[x->shape.rank - 2], columns = x->shape.dims[x->shape.rank - 1];
    int64_t diagonal = given.count ? given.ints[0] : 0;
    bool is_upper = kiln_onnx_int(n, "upper", 1);
    uint8_t *is_kept = kiln_generate_constant(n->b, KILN_BOOL, KILN_SHAPE(rows, columns), &mask);
    for (int64_t i = 0; is_kept && i < rows * columns; i++) {
        int64_t own = i % columns - i / columns;
        is_kept[i] = is_upper ? own >= diagonal : own <= diagonal;
    }
    return kiln_onnx_where(n->b, mask, x, kiln_onnx_scalar(n->b, x->dtype, 0));
}

const kiln_onnx_operator kiln_onnx_indexing[] = {
    {"CumSum", cumulative_sum, 2, 2, "exclusive reverse"},
    {"Pad", pad, 1, 4, "mode=constant|edge|reflect|wrap pads value"},
    {"Slice", slice, 1, 5, "axes ends starts"},
    {"Split", split, 1, 2, "axis num_outputs split"},
    {"Trilu", triangle, 1, 2, "upper", .constant_slots = 1U << 1},
    {0},
};
