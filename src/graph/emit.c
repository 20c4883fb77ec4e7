/* The builder's short forms. */
#include "graph/builder.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

static bool check_axis(kiln_builder *b, const kiln_tensor *x, int axis) {
    if (axis < 0 || axis >= x->shape.rank)
        kiln_builder_fail(b, "shape %s has no axis %d", kiln_shape_name(&x->shape).text, axis);
    return !b->status;
}

static kiln_tensor *unchanged(kiln_builder *b, kiln_tensor *x) {
    return b->status ? kiln_builder_placeholder(b) : x;
}

kiln_window kiln_square_window(int size, int stride, int pad) {
    return (kiln_window){{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

kiln_tensor *kiln_emit_conv(kiln_builder *b, kiln_tensor *x, kiln_tensor *weights,
                            kiln_tensor *bias_or_null, kiln_window window, int groups) {
    kiln_attrs attrs = {.conv = {.window = window, .groups = groups}};
    return kiln_emit(b, KILN_OP_CONV, &attrs, (kiln_tensor *[]){x, weights, bias_or_null}, 3);
}

kiln_tensor *kiln_emit_dense(kiln_builder *b, kiln_tensor *x, int axis, kiln_tensor *weights,
                             kiln_tensor *bias_or_null) {
    if (!check_axis(b, x, axis))
        return kiln_builder_placeholder(b);
    int64_t depth = kiln_shape_span(&x->shape, axis, x->shape.rank);
    int64_t weight_count = kiln_shape_elements(&weights->shape);
    if (depth == 0 || weight_count % depth != 0)
        return kiln_builder_fail(b, "weights of shape %s do not fit rows of %" PRId64 " values",
                                 kiln_shape_name(&weights->shape).text, depth);
    int64_t filters = weight_count / depth;
    kiln_shape result = x->shape;
    result.rank = axis + 1;
    result.dims[axis] = filters;

    /* A feature map keeps its shape, so that it need not change its layout. */
    if (x->shape.rank != 4 || axis != 1)
        x = kiln_emit_reshape(b, x, KILN_SHAPE(kiln_shape_span(&x->shape, 0, axis), depth, 1, 1));
    const int64_t *dims = x->shape.dims;
    kiln_window window = kiln_square_window(1, 1, 0);
    window.size[0] = (int)dims[2];
    window.size[1] = (int)dims[3];
    weights = kiln_emit_reshape(b, weights, KILN_SHAPE(filters, dims[1], dims[2], dims[3]));
    return kiln_emit_reshape(b, kiln_emit_conv(b, x, weights, bias_or_null, window, 1), result);
}

kiln_tensor *kiln_emit_pool(kiln_builder *b, kiln_tensor *x, kiln_pool_attrs pool) {
    return kiln_emit(b, KILN_OP_POOL, &(kiln_attrs){.pool = pool}, &x, 1);
}

kiln_tensor *kiln_emit_activation(kiln_builder *b, kiln_tensor *x, kiln_activation activation) {
    if (activation.kind == KILN_ACT_NONE ||
        (activation.kind == KILN_ACT_LINEAR && activation.alpha == 1 && activation.beta == 0))
        return unchanged(b, x);
    return kiln_emit_activated(b, KILN_OP_ACTIVATION, NULL, activation, &x, 1);
}

/* Made by folding, so that its size counts against the budget. */
static kiln_tensor *per_channel(kiln_builder *b, const kiln_tensor *x, float value) {
    if (!check_axis(b, x, 1))
        return kiln_builder_placeholder(b);
    kiln_tensor *number = kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(1), &value);
    kiln_attrs attrs = {.shape = KILN_SHAPE(x->shape.dims[1])};
    kiln_tensor *vector = kiln_emit(b, KILN_OP_TILE, &attrs, &number, 1);
    if (!vector->is_constant)
        return kiln_builder_fail(b, "%" PRId64 " channels are past the limit", x->shape.dims[1]);
    return vector;
}

kiln_tensor *kiln_emit_affine(kiln_builder *b, kiln_tensor *x, kiln_tensor *scale_or_null,
                              kiln_tensor *shift_or_null) {
    if (!scale_or_null && !shift_or_null)
        return unchanged(b, x);
    kiln_tensor *scale = scale_or_null ? scale_or_null : per_channel(b, x, 1);
    kiln_tensor *shift = shift_or_null ? shift_or_null : per_channel(b, x, 0);
    return kiln_emit(b, KILN_OP_AFFINE, NULL, (kiln_tensor *[]){x, scale, shift}, 3);
}

kiln_tensor *kiln_emit_prelu(kiln_builder *b, kiln_tensor *x, kiln_tensor *slope) {
    kiln_tensor *scale = per_channel(b, x, 1), *shift = per_channel(b, x, 0);
    return kiln_emit_activated(b, KILN_OP_AFFINE, NULL, (kiln_activation){KILN_ACT_PRELU},
                               (kiln_tensor *[]){x, scale, shift, slope}, 4);
}

kiln_tensor *kiln_emit_raise_rank(kiln_builder *b, kiln_tensor *x, int rank) {
    int added = rank - x->shape.rank;
    if (added <= 0)
        return unchanged(b, x);
    kiln_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i < added ? 1 : x->shape.dims[i - added];
    return kiln_emit_reshape(b, x, shape);
}

kiln_tensor *kiln_emit_binary(kiln_builder *b, kiln_binary_kind kind, kiln_tensor *left,
                              kiln_tensor *right) {
    left = kiln_emit_raise_rank(b, left, right->shape.rank);
    right = kiln_emit_raise_rank(b, right, left->shape.rank);
    return kiln_emit(b, KILN_OP_BINARY, &(kiln_attrs){.binary = kind},
                     (kiln_tensor *[]){left, right}, 2);
}

kiln_tensor *kiln_emit_reduce(kiln_builder *b, kiln_reduce_kind kind, kiln_tensor *x,
                              unsigned axes) {
    return kiln_emit(b, KILN_OP_REDUCE, &(kiln_attrs){.reduce = {kind, axes}}, &x, 1);
}

kiln_tensor *kiln_emit_softmax(kiln_builder *b, kiln_tensor *x, int axis) {
    return kiln_emit(b, KILN_OP_SOFTMAX, &(kiln_attrs){.softmax = {.axis = axis}}, &x, 1);
}

kiln_tensor *kiln_emit_cast(kiln_builder *b, kiln_tensor *x, kiln_dtype dtype) {
    if (x->dtype == dtype)
        return unchanged(b, x);
    return kiln_emit(b, KILN_OP_CAST, &(kiln_attrs){.cast = dtype}, &x, 1);
}

kiln_tensor *kiln_emit_reshape(kiln_builder *b, kiln_tensor *x, kiln_shape shape) {
    if (kiln_shape_equal(&x->shape, &shape))
        return unchanged(b, x);
    return kiln_emit(b, KILN_OP_RESHAPE, &(kiln_attrs){.shape = shape}, &x, 1);
}

kiln_tensor *kiln_emit_transpose(kiln_builder *b, kiln_tensor *x, const int *order) {
    if (b->status)
        return kiln_builder_placeholder(b);
    kiln_attrs attrs = {.order = {0}};
    bool moves = false;
    for (int i = 0; i < x->shape.rank; i++) {
        attrs.order[i] = order[i];
        moves |= order[i] != i;
    }
    return moves ? kiln_emit(b, KILN_OP_TRANSPOSE, &attrs, &x, 1) : x;
}

kiln_slice_attrs kiln_whole_slice(const kiln_shape *shape) {
    return (kiln_slice_attrs){.shape = *shape, .step = {1, 1, 1, 1, 1, 1}};
}

kiln_tensor *kiln_emit_strided_slice(kiln_builder *b, kiln_tensor *x,
                                     const kiln_slice_attrs *slice) {
    bool is_whole = kiln_shape_equal(&x->shape, &slice->shape);
    for (int axis = 0; axis < x->shape.rank; axis++)
        is_whole &= slice->start[axis] == 0 && slice->step[axis] == 1;
    return is_whole ? unchanged(b, x)
                    : kiln_emit(b, KILN_OP_SLICE, &(kiln_attrs){.slice = *slice}, &x, 1);
}

kiln_tensor *kiln_emit_slice(kiln_builder *b, kiln_tensor *x, int axis, int64_t start,
                             int64_t length) {
    if (!check_axis(b, x, axis))
        return kiln_builder_placeholder(b);
    kiln_slice_attrs slice = kiln_whole_slice(&x->shape);
    slice.shape.dims[axis] = length;
    slice.start[axis] = start;
    return kiln_emit_strided_slice(b, x, &slice);
}

kiln_tensor *kiln_emit_concat(kiln_builder *b, kiln_tensor *const *inputs, int count, int axis) {
    if (count < 1)
        return kiln_builder_fail(b, "there is nothing to concatenate");
    if (!check_axis(b, inputs[0], axis))
        return kiln_builder_placeholder(b);
    kiln_tensor **parts = calloc(count, sizeof *parts);
    if (!parts) {
        kiln_builder_check(b, kiln_no_memory());
        return kiln_builder_placeholder(b);
    }
    int part_count = 0;
    for (int i = 0; i < count; i++)
        if (inputs[i]->shape.rank <= axis || inputs[i]->shape.dims[axis] > 0)
            parts[part_count++] = inputs[i];
    kiln_tensor *result = part_count ? parts[0] : inputs[0];
    if (part_count > 1)
        result = kiln_emit(b, KILN_OP_CONCAT, &(kiln_attrs){.axis = axis}, parts, part_count);
    free(parts);
    return result;
}

kiln_tensor *kiln_emit_upsample(kiln_builder *b, kiln_tensor *x, int factor_h, int factor_w) {
    if (!check_axis(b, x, 3) || (factor_h == 1 && factor_w == 1))
        return unchanged(b, x);
    int64_t height = x->shape.dims[2] * factor_h, width = x->shape.dims[3] * factor_w;
    if (factor_h < 1 || factor_w < 1 || height > INT_MAX || width > INT_MAX)
        return kiln_builder_fail(b, "shape %s cannot be enlarged %dx%d times",
                                 kiln_shape_name(&x->shape).text, factor_h, factor_w);
    kiln_attrs attrs = {.resize = {.kind = KILN_RESIZE_FLOOR,
                                   .size = {(int)height, (int)width},
                                   .step = {1, 1},
                                   .denominator = {factor_h, factor_w}}};
    return kiln_emit(b, KILN_OP_RESIZE, &attrs, &x, 1);
}
