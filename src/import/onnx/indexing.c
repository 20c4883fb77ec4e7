/* Operators that take parts of a tensor, or pad it. */
#include "import/onnx/onnx.h"

static kiln_slice_attrs whole_of(const kiln_tensor *x) {
    return (kiln_slice_attrs){.shape = x->shape, .step = {1, 1, 1, 1, 1, 1}};
}

static kiln_tensor *emit_slice(kiln_builder *b, kiln_tensor *x, const kiln_slice_attrs *slice) {
    bool is_whole = kiln_shape_equal(&x->shape, &slice->shape);
    for (int axis = 0; axis < x->shape.rank; axis++)
        is_whole &= slice->start[axis] == 0 && slice->step[axis] == 1;
    return is_whole ? x : kiln_emit(b, KILN_OP_SLICE, &(kiln_attrs){.slice = *slice}, &x, 1);
}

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
    kiln_slice_attrs attrs = whole_of(x);
    for (int i = 0; i < starts.count && !n->b->status; i++) {
        int axis = kiln_onnx_axis(n->b, axes.is_given ? axes.ints[i] : i, x->shape.rank);
        int64_t step = steps.is_given ? steps.ints[i] : 1;
        if (step == 0)
            return kiln_builder_fail(n->b, "a step of 0 is impossible");
        cut_axis(&attrs, axis, starts.ints[i], ends.ints[i], step);
    }
    return emit_slice(n->b, x, &attrs);
}

/* With no sizes the parts are equal, though from opset 18 on the last may be shorter. */
static kiln_tensor *split(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", 0), x->shape.rank),
        count = n->output_count;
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

/* Constant indices that are evenly spaced make a slice, which needs no copy. */
static bool find_slice(const kiln_tensor *indices, int axis, kiln_slice_attrs *slice) {
    int64_t count = kiln_shape_elements(&indices->shape), size = slice->shape.dims[axis];
    if (!indices->is_constant || indices->shape.rank > 1 || indices->dtype == KILN_FLOAT32)
        return false;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = kiln_load_integer(indices->dtype, indices->values->data, i);
        index += index < 0 ? size : 0;
        if (index < 0 || index >= size)
            return false;
        if (i == 0)
            slice->start[axis] = index;
        else if (i == 1)
            slice->step[axis] = index - slice->start[axis];
        if (slice->step[axis] == 0 || index != slice->start[axis] + i * slice->step[axis])
            return false;
    }
    slice->shape.dims[axis] = count;
    return true;
}

static kiln_tensor *gather(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0], *indices = n->inputs[1];
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", 0), x->shape.rank);
    kiln_slice_attrs attrs = whole_of(x);
    if (n->op->variant != KILN_OP_GATHER || !find_slice(indices, axis, &attrs))
        return kiln_emit(n->b, n->op->variant, &(kiln_attrs){.axis = axis}, n->inputs, 2);
    return kiln_onnx_drop_axes(n->b, emit_slice(n->b, x, &attrs),
                               indices->shape.rank ? 0 : 1U << axis);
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

/* Negative padding crops first. */
static kiln_tensor *pad(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_onnx_list pads = kiln_onnx_ints(n, "pads", 1), axes = kiln_onnx_ints(n, "axes", 3);
    int count = axes.is_given ? axes.count : x->shape.rank;
    kiln_onnx_axes(n->b, axes, x->shape.rank);
    if (n->b->status || pads.count != 2 * count)
        return kiln_builder_fail(n->b, "it has %d pads for %d axes", pads.count, count);
    kiln_attrs attrs = {.pad = pad_mode(n)};
    kiln_slice_attrs crop = whole_of(x);
    bool grows = false;
    for (int i = 0; i < count; i++) {
        int axis = axes.is_given ? kiln_onnx_axis(n->b, axes.ints[i], x->shape.rank) : i;
        int64_t before = pads.ints[i], after = pads.ints[count + i];
        if (kiln_min(before, after) < -x->shape.dims[axis])
            return kiln_builder_fail(n->b, "it crops more than there is along axis %d", axis);
        crop.start[axis] = -kiln_min(before, 0);
        crop.shape.dims[axis] += kiln_min(before, 0) + kiln_min(after, 0);
        attrs.pad.before[axis] = kiln_max(before, 0);
        attrs.pad.after[axis] = kiln_max(after, 0);
        grows |= before > 0 || after > 0;
    }
    x = emit_slice(n->b, x, &crop);
    return grows ? kiln_emit(n->b, KILN_OP_PAD, &attrs, &x, 1) : x;
}

const kiln_onnx_operator kiln_onnx_indexing[] = {
    {"Gather", gather, 2, 2, "axis", KILN_OP_GATHER},
    {"GatherElements", gather, 2, 2, "axis", KILN_OP_GATHER_ELEMENTS},
    {"Pad", pad, 1, 4, "mode=constant|edge|reflect|wrap pads value"},
    {"Slice", slice, 1, 5, "axes ends starts"},
    {"Split", split, 1, 2, "axis num_outputs split"},
    {0},
};
