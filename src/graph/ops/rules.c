#include "graph/ops/rules.h"

/* Keeps every coordinate that a window reaches well inside an int. */
enum {
    MAX_WINDOW_EXTENT = 1 << 24
};

kiln_status kiln_require_type(const kiln_tensor *tensor, kiln_dtype dtype) {
    KILN_REQUIRE(tensor->dtype == dtype, "an input is %s where %s is needed",
                 kiln_dtype_name(tensor->dtype), kiln_dtype_name(dtype));
    return NULL;
}

kiln_status kiln_require_feature_map(const kiln_tensor *tensor) {
    KILN_REQUIRE(tensor->shape.rank == 4 && kiln_shape_elements(&tensor->shape) > 0,
                 "the input has shape %s where NxCxHxW is needed", KILN_SHAPE_OF(tensor));
    return kiln_require_type(tensor, KILN_FLOAT32);
}

kiln_status kiln_require_axis(const kiln_tensor *tensor, int axis) {
    KILN_REQUIRE(axis >= 0 && axis < tensor->shape.rank, "shape %s has no axis %d",
                 KILN_SHAPE_OF(tensor), axis);
    return NULL;
}

kiln_status kiln_require_parameter(const kiln_tensor *tensor_or_null, const char *role,
                                   kiln_shape shape) {
    if (!tensor_or_null)
        return NULL;
    if (!tensor_or_null->is_constant)
        return kiln_fail(KILN_UNSUPPORTED, "the %s must be constant", role);
    KILN_REQUIRE(kiln_shape_equal(&tensor_or_null->shape, &shape),
                 "expected %s of shape %s, found %s", role, kiln_shape_name(&shape).text,
                 KILN_SHAPE_OF(tensor_or_null));
    return kiln_require_type(tensor_or_null, KILN_FLOAT32);
}

kiln_status kiln_broadcast_shape(kiln_shape *shape, const kiln_shape *other) {
    kiln_shape result = *shape;
    bool fits = shape->rank == other->rank;
    for (int i = 0; fits && i < shape->rank; i++) {
        if (result.dims[i] == 1)
            result.dims[i] = other->dims[i];
        fits = other->dims[i] == 1 || other->dims[i] == result.dims[i];
    }
    KILN_REQUIRE(fits, "shapes %s and %s do not match", kiln_shape_name(shape).text,
                 kiln_shape_name(other).text);
    *shape = result;
    return NULL;
}

int64_t kiln_window_extent(const kiln_window *window, int axis) {
    return (int64_t)window->dilation[axis] * (window->size[axis] - 1) + 1;
}

static bool is_moderate(int64_t value) {
    return value >= -MAX_WINDOW_EXTENT && value <= MAX_WINDOW_EXTENT;
}

kiln_status kiln_check_window(const kiln_window *window) {
    for (int axis = 0; axis < 2; axis++) {
        KILN_REQUIRE(window->size[axis] > 0, "a kernel size of %d is impossible",
                     window->size[axis]);
        KILN_REQUIRE(window->stride[axis] > 0, "a stride of %d is impossible",
                     window->stride[axis]);
        KILN_REQUIRE(window->dilation[axis] > 0, "a dilation of %d is impossible",
                     window->dilation[axis]);
        if (!is_moderate(kiln_window_extent(window, axis)) || !is_moderate(window->stride[axis]) ||
            !is_moderate(window->dilation[axis]) || !is_moderate(window->pad_before[axis]) ||
            !is_moderate(window->pad_after[axis]))
            return kiln_fail(KILN_UNSUPPORTED,
                             "a kernel, stride, dilation or padding is past the limit of %d",
                             MAX_WINDOW_EXTENT);
    }
    return NULL;
}

kiln_status kiln_slide_window(const kiln_tensor *x, const kiln_window *window,
                              const int overhang[2], kiln_shape *out_shape) {
    KILN_TRY(kiln_require_feature_map(x));
    KILN_TRY(kiln_check_window(window));
    *out_shape = x->shape;
    for (int axis = 0; axis < 2; axis++) {
        int before = window->pad_before[axis], after = window->pad_after[axis];
        KILN_REQUIRE(before >= 0 && after >= 0, "the padding is negative");
        KILN_REQUIRE(overhang[axis] >= 0 && is_moderate(overhang[axis]),
                     "an overhang of %d is impossible", overhang[axis]);
        int64_t room = x->shape.dims[2 + axis] + before + after + overhang[axis];
        KILN_REQUIRE(room >= kiln_window_extent(window, axis) && room <= KILN_MAX_ELEMENTS,
                     "a window of %" PRId64 "x%" PRId64 " does not fit an input of shape %s",
                     kiln_window_extent(window, 0), kiln_window_extent(window, 1),
                     KILN_SHAPE_OF(x));
        out_shape->dims[2 + axis] =
            (room - kiln_window_extent(window, axis)) / window->stride[axis] + 1;
    }
    return NULL;
}

kiln_status kiln_set_output(kiln_node *node, kiln_dtype dtype, kiln_shape shape) {
    node->outputs[0]->dtype = dtype;
    node->outputs[0]->shape = shape;
    return NULL;
}

kiln_status kiln_infer_float_map(kiln_node *node) {
    KILN_TRY(kiln_require_type(node->inputs[0], KILN_FLOAT32));
    return kiln_set_output(node, KILN_FLOAT32, node->inputs[0]->shape);
}

unsigned kiln_every_axis(const kiln_node *node) {
    (void)node;
    return ~0U;
}

unsigned kiln_image_axis(const kiln_node *node) {
    (void)node;
    return 1U;
}

unsigned kiln_unchanged_axes(const kiln_node *node) {
    const kiln_shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    unsigned axes = 0;
    for (int axis = 0; axis < to->rank; axis++)
        axes |= (unsigned)(from->dims[axis] == to->dims[axis]) << axis;
    return axes;
}

int64_t kiln_flops_each(const kiln_tensor *tensor, int64_t operations) {
    int64_t total;
    bool overflows =
        __builtin_mul_overflow(kiln_shape_elements(&tensor->shape), operations, &total);
    return overflows ? INT64_MAX : total;
}

int64_t kiln_one_flop_per_output(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 1);
}

int64_t kiln_one_flop_per_input(const kiln_node *node) {
    return kiln_flops_each(node->inputs[0], 1);
}
