#include "plan/view.h"

#include "base/half.h"

#include <stdlib.h>
#include <string.h>

static bool is_empty(const kiln_view *view) {
    return kiln_shape_elements(&view->shape) == 0;
}

/* `order` lists the axes from the outermost in. The innermost is padded to `alignment`. */
static kiln_view in_order(kiln_dtype dtype, const kiln_shape *shape, const int *order,
                          int alignment) {
    kiln_view view = {.dtype = dtype, .shape = *shape};
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        view.strides[order[i]] = stride;
        stride = kiln_round_up(stride * kiln_max(shape->dims[order[i]], 1), alignment);
    }
    return view;
}

kiln_view kiln_view_dense(kiln_dtype dtype, const kiln_shape *shape) {
    return in_order(dtype, shape, (const int[KILN_MAX_RANK]){0, 1, 2, 3, 4, 5}, 1);
}

kiln_view kiln_view_channels_last(kiln_dtype dtype, const kiln_shape *shape, int alignment) {
    return in_order(dtype, shape, (const int[KILN_MAX_RANK]){0, 2, 3, 1}, alignment);
}

kiln_view kiln_view_like(const kiln_view *model, kiln_dtype dtype, const kiln_shape *shape,
                         int alignment) {
    int order[KILN_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        int place = axis;
        while (place > 0 && llabs(model->strides[order[place - 1]]) < llabs(model->strides[axis])) {
            order[place] = order[place - 1];
            place--;
        }
        order[place] = axis;
    }
    bool is_channels_last = shape->rank == 4 && order[3] == 1;
    return in_order(dtype, shape, order, is_channels_last ? alignment : 1);
}

/* Walks both shapes from the innermost axis out. A run is a stretch of old axes that one stride
 * describes, and each new axis must be cut from within one run. */
static bool reshape(const kiln_view *view, const kiln_shape *shape, kiln_view *out_view) {
    kiln_view result = *view;
    result.shape = *shape;
    memset(result.strides, 0, sizeof result.strides);
    int old_axis = view->shape.rank - 1;
    int64_t run_length = 1, stride = 1;
    bool has_elements = !is_empty(view);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t size = has_elements ? shape->dims[axis] : 1;
        for (; run_length % size != 0; old_axis--) {
            int64_t old_size = view->shape.dims[old_axis];
            if (old_size == 1)
                continue;
            if (run_length == 1)
                stride = view->strides[old_axis];
            else if (view->strides[old_axis] != stride * run_length)
                return false;
            run_length *= old_size;
        }
        result.strides[axis] = stride;
        stride *= size;
        run_length /= size;
    }
    *out_view = result;
    return true;
}

static kiln_view transpose(const kiln_view *view, const int *order, bool backward) {
    kiln_view result = *view;
    for (int i = 0; i < view->shape.rank; i++) {
        int to = backward ? order[i] : i, from = backward ? i : order[i];
        result.shape.dims[to] = view->shape.dims[from];
        result.strides[to] = view->strides[from];
    }
    return result;
}

static kiln_view slice(const kiln_view *view, const kiln_slice_attrs *attrs) {
    kiln_view result = *view;
    result.shape = attrs->shape;
    if (is_empty(&result))
        return result;
    for (int i = 0; i < result.shape.rank; i++) {
        result.offset += attrs->start[i] * view->strides[i];
        if (result.shape.dims[i] > 1)
            result.strides[i] *= attrs->step[i];
    }
    return result;
}

bool kiln_view_forward(const kiln_node *node, const kiln_view *input, kiln_view *out_output) {
    if (node->op == KILN_OP_TRANSPOSE)
        *out_output = transpose(input, node->attrs.order, false);
    else if (node->op == KILN_OP_SLICE)
        *out_output = slice(input, &node->attrs.slice);
    else if (!reshape(input, &node->outputs[0]->shape, out_output))
        return false;
    out_output->has_neighbour = false; /* no kernel writes through it */
    return true;
}

bool kiln_view_backward(const kiln_node *node, const kiln_view *output, kiln_view *out_input) {
    if (node->op != KILN_OP_TRANSPOSE)
        return node->op == KILN_OP_RESHAPE && reshape(output, &node->inputs[0]->shape, out_input);
    *out_input = transpose(output, node->attrs.order, true);
    return true;
}

kiln_view kiln_view_part(const kiln_view *whole, int axis, int64_t start, int64_t length,
                         int alignment) {
    kiln_view part = *whole;
    part.shape.dims[axis] = length;
    part.offset += start * whole->strides[axis];
    /* Another part can follow within a row, or in the next row if rows are not padded. */
    if (whole->strides[axis] == 1 && start + length < whole->shape.dims[axis])
        part.has_neighbour = true;
    for (int i = 0; i < whole->shape.rank; i++)
        if (whole->shape.dims[i] > 1 && whole->strides[i] != 1 && whole->strides[i] % alignment)
            part.has_neighbour = true;
    return part;
}

static bool has_strides(const kiln_view *view, const int64_t *strides) {
    for (int i = 0; i < view->shape.rank; i++)
        if (view->shape.dims[i] > 1 && view->strides[i] != strides[i])
            return false;
    return true;
}

bool kiln_view_equal(const kiln_view *a, const kiln_view *b) {
    return a->buffer == b->buffer && a->dtype == b->dtype && a->offset == b->offset &&
           kiln_shape_equal(&a->shape, &b->shape) && has_strides(a, b->strides);
}

int64_t kiln_view_extent(const kiln_view *view) {
    if (is_empty(view))
        return 0;
    int64_t last = view->offset;
    for (int i = 0; i < view->shape.rank; i++)
        last += (view->shape.dims[i] - 1) * kiln_max(view->strides[i], 0);
    return last + 1;
}

int64_t kiln_view_pitch(const kiln_view *view) {
    const int64_t *dims = view->shape.dims;
    if (dims[3] > 1)
        return view->strides[3];
    if (dims[2] > 1)
        return view->strides[2];
    return dims[0] > 1 ? view->strides[0] : kiln_max(view->strides[3], dims[1]);
}

/* Gives the strides of KILN_LAYOUT_PIXELS, if the view can be read in that layout. */
static bool pixel_strides(const kiln_plan *plan, const kiln_view *view, int64_t out_strides[4]) {
    if (view->shape.rank != 4 || view->dtype != plan->rules.float_type)
        return false;
    const int64_t *dims = view->shape.dims;
    int alignment = plan->rules.channel_alignment;
    int64_t padded = kiln_round_up(dims[1], alignment);
    bool has_pitch = dims[0] * dims[2] * dims[3] > 1 && !is_empty(view);
    int64_t pitch = has_pitch ? kiln_view_pitch(view) : padded;
    out_strides[0] = dims[2] * dims[3] * pitch;
    out_strides[1] = 1;
    out_strides[2] = dims[3] * pitch;
    out_strides[3] = pitch;
    if (is_empty(view))
        return true;
    if (pitch < padded || pitch % alignment || view->offset % alignment ||
        !has_strides(view, out_strides))
        return false;
    size_t end = (kiln_view_extent(view) + padded - dims[1]) * kiln_dtype_size(view->dtype);
    return !view->buffer || end <= view->buffer->bytes;
}

bool kiln_view_reads_as(const kiln_plan *plan, const kiln_view *view, kiln_layout layout) {
    int64_t strides[KILN_MAX_RANK] = {0};
    if (layout == KILN_LAYOUT_PIXELS)
        return pixel_strides(plan, view, strides);
    if (layout == KILN_LAYOUT_ANY || is_empty(view))
        return true;
    kiln_shape_strides(&view->shape, strides);
    return has_strides(view, strides);
}

bool kiln_view_has_layout(const kiln_plan *plan, const kiln_view *view, kiln_layout layout) {
    if (layout == KILN_LAYOUT_PIXELS && view->has_neighbour &&
        view->shape.dims[1] % plan->rules.channel_alignment)
        return false;
    return kiln_view_reads_as(plan, view, layout);
}

void kiln_view_normalize(const kiln_plan *plan, kiln_view *view) {
    int64_t strides[4];
    if (pixel_strides(plan, view, strides))
        memcpy(view->strides, strides, sizeof strides);
}

/* Returns the end of what it wrote. */
static char *gather_row(const kiln_view *view, const char *first, int64_t count, int64_t stride,
                        char *out_row) {
    int64_t size = (int64_t)kiln_dtype_size(view->dtype);
    if (view->dtype == KILN_FLOAT16) {
        for (int64_t i = 0; i < count; i++)
            ((float *)out_row)[i] = kiln_half_to_float(((const uint16_t *)first)[i * stride]);
        return out_row + count * sizeof(float);
    }
    if (stride == 1)
        memcpy(out_row, first, count * size);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(out_row + i * size, first + i * stride * size, size);
    return out_row + count * size;
}

void kiln_view_gather(const kiln_view *view, const void *buffer_bytes, void *out_dense) {
    if (is_empty(view))
        return;
    int last = view->shape.rank - 1;
    int64_t length = last < 0 ? 1 : view->shape.dims[last];
    int64_t stride = last < 0 ? 1 : view->strides[last];
    int64_t rows = kiln_shape_elements(&view->shape) / length;
    char *to = out_dense;
    for (int64_t row = 0; row < rows; row++) {
        int64_t offset = view->offset, rest = row;
        for (int axis = last - 1; axis >= 0; axis--) {
            offset += rest % view->shape.dims[axis] * view->strides[axis];
            rest /= view->shape.dims[axis];
        }
        const char *first = (const char *)buffer_bytes + offset * kiln_dtype_size(view->dtype);
        to = gather_row(view, first, length, stride, to);
    }
}
