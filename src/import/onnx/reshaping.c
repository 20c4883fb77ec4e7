/* Operators that rearrange or repeat all of a tensor. */
#include "import/onnx/onnx.h"

kiln_tensor *kiln_onnx_drop_axes(kiln_builder *b, kiln_tensor *x, unsigned axes) {
    kiln_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1))
            shape.dims[shape.rank++] = x->shape.dims[axis];
    return kiln_emit_reshape(b, x, shape);
}

kiln_tensor *kiln_onnx_fill(kiln_builder *b, kiln_tensor *x, kiln_shape shape) {
    x = kiln_emit_raise_rank(b, x, shape.rank);
    if (kiln_shape_equal(&x->shape, &shape))
        return x;
    return kiln_emit(b, KILN_OP_TILE, &(kiln_attrs){.shape = shape}, &x, 1);
}

/* A 0 copies the input's dimension, unless `allowzero` is set, and one -1 is inferred. */
static kiln_tensor *reshape(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_shape shape = kiln_onnx_shape(n->b, kiln_onnx_ints(n, "shape", 1));
    bool copies_zero = !kiln_onnx_int(n, "allowzero", 0);
    int inferred = -1;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == 0 && copies_zero && i < x->shape.rank) {
            shape.dims[i] = x->shape.dims[i];
        } else if (shape.dims[i] == -1 && inferred < 0) {
            shape.dims[i] = 1;
            inferred = i;
        }
    }
    if (kiln_builder_check(n->b, kiln_shape_check(&shape)) && inferred >= 0)
        shape.dims[inferred] =
            kiln_shape_elements(&x->shape) / kiln_max(kiln_shape_elements(&shape), 1);
    return kiln_emit_reshape(n->b, x, shape);
}

static kiln_tensor *flatten(kiln_onnx_node *n) {
    const kiln_shape *x = &n->inputs[0]->shape;
    int64_t given = kiln_onnx_int(n, "axis", 1);
    int axis = given == x->rank ? x->rank : kiln_onnx_axis(n->b, given, x->rank);
    return kiln_emit_reshape(
        n->b, n->inputs[0],
        KILN_SHAPE(kiln_shape_span(x, 0, axis), kiln_shape_span(x, axis, x->rank)));
}

static kiln_tensor *squeeze(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_onnx_list listed = kiln_onnx_ints(n, "axes", 1);
    unsigned axes = kiln_onnx_axes(n->b, listed, x->shape.rank);
    for (int axis = 0; listed.count == 0 && axis < x->shape.rank; axis++)
        axes |= (unsigned)(x->shape.dims[axis] == 1) << axis;
    return kiln_onnx_drop_axes(n->b, x, axes);
}

static kiln_tensor *unsqueeze(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_onnx_list listed = kiln_onnx_ints(n, "axes", 1);
    kiln_shape shape = {.rank = x->shape.rank + listed.count};
    if (!listed.is_given || !kiln_builder_check(n->b, kiln_shape_check(&shape)))
        return kiln_builder_fail(n->b, "it has no axes");
    unsigned axes = kiln_onnx_axes(n->b, listed, shape.rank);
    for (int axis = 0, source = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axes >> axis & 1 ? 1 : x->shape.dims[source++];
    return kiln_emit_reshape(n->b, x, shape);
}

/* Whether an order moves only axes of size 1, if it is valid. Gives the shape that it leads to. */
static bool keeps_elements_in_place(const kiln_shape *x, const int *order, kiln_shape *out_shape) {
    unsigned seen = 0;
    int latest = -1;
    out_shape->rank = x->rank;
    for (int i = 0; i < x->rank; i++) {
        out_shape->dims[i] = x->dims[order[i]];
        if (seen >> order[i] & 1 || (out_shape->dims[i] != 1 && order[i] < latest))
            return false;
        seen |= 1U << order[i];
        latest = out_shape->dims[i] != 1 ? order[i] : latest;
    }
    return true;
}

static kiln_tensor *transpose(kiln_onnx_node *n) {
    int rank = n->inputs[0]->shape.rank, order[KILN_MAX_RANK] = {0};
    kiln_onnx_list listed = kiln_onnx_ints(n, "perm", KILN_ONNX_NO_SLOT);
    if (listed.is_given && listed.count != rank)
        return kiln_builder_fail(n->b, "perm has %d items for %d dimensions", listed.count, rank);
    for (int i = 0; i < rank; i++)
        order[i] = listed.is_given ? kiln_onnx_axis(n->b, listed.ints[i], rank) : rank - 1 - i;
    kiln_shape shape = {0};
    if (rank != 4 && keeps_elements_in_place(&n->inputs[0]->shape, order, &shape))
        return kiln_emit_reshape(n->b, n->inputs[0], shape); /* which fusions see through */
    return kiln_emit_transpose(n->b, n->inputs[0], order);
}

static kiln_tensor *concat(kiln_onnx_node *n) {
    if (!kiln_onnx_attribute(n, "axis", KILN_ONNX_INT))
        return kiln_builder_fail(n->b, "it has no axis");
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", 0), n->inputs[0]->shape.rank);
    return kiln_emit_concat(n->b, n->inputs, n->input_count, axis);
}

static kiln_tensor *expand(kiln_onnx_node *n) {
    kiln_shape wanted = kiln_onnx_shape(n->b, kiln_onnx_ints(n, "shape", 1));
    kiln_tensor *x = kiln_emit_raise_rank(n->b, n->inputs[0], wanted.rank);
    kiln_shape shape = x->shape;
    for (int i = 0; i < wanted.rank && !n->b->status; i++) {
        int64_t *size = &shape.dims[shape.rank - wanted.rank + i];
        if (*size == 1)
            *size = wanted.dims[i];
        else if (wanted.dims[i] != 1 && wanted.dims[i] != *size)
            kiln_builder_fail(n->b, "shape %s cannot be expanded to %s",
                              kiln_shape_name(&x->shape).text, kiln_shape_name(&wanted).text);
    }
    return kiln_onnx_fill(n->b, x, shape);
}

static kiln_tensor *tile(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    kiln_shape shape = kiln_onnx_shape(n->b, kiln_onnx_ints(n, "repeats", 1));
    if (!kiln_builder_check(n->b, kiln_shape_check(&shape)) || shape.rank != x->shape.rank)
        return kiln_builder_fail(n->b, "it needs a count of repeats for each dimension");
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] *= x->shape.dims[i];
    return kiln_onnx_fill(n->b, x, shape);
}

/* Gives 0 after a failure. */
static int64_t block_size(kiln_onnx_node *n) {
    int64_t size = kiln_onnx_int(n, "blocksize", 0);
    if (size < 1 || size > INT16_MAX || n->inputs[0]->shape.rank != 4)
        kiln_builder_fail(n->b, "shape %s cannot be cut into blocks of %" PRId64,
                          kiln_shape_name(&n->inputs[0]->shape).text, size);
    return n->b->status ? 0 : size;
}

static kiln_tensor *depth_to_space(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    const int64_t *in = x->shape.dims, block = block_size(n);
    if (!block)
        return kiln_builder_placeholder(n->b);
    int64_t channels = in[1] / (block * block);
    if (kiln_onnx_string_is(n, "mode", "CRD")) {
        x = kiln_emit_reshape(n->b, x, KILN_SHAPE(in[0], channels, block, block, in[2], in[3]));
        x = kiln_emit_transpose(n->b, x, (int[]){0, 1, 4, 2, 5, 3});
    } else {
        x = kiln_emit_reshape(n->b, x, KILN_SHAPE(in[0], block, block, channels, in[2], in[3]));
        x = kiln_emit_transpose(n->b, x, (int[]){0, 3, 4, 1, 5, 2});
    }
    return kiln_emit_reshape(n->b, x, KILN_SHAPE(in[0], channels, in[2] * block, in[3] * block));
}

static kiln_tensor *space_to_depth(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    const int64_t *in = x->shape.dims, block = block_size(n);
    if (!block)
        return kiln_builder_placeholder(n->b);
    int64_t height = in[2] / block, width = in[3] / block;
    x = kiln_emit_reshape(n->b, x, KILN_SHAPE(in[0], in[1], height, block, width, block));
    bool is_channel_first = kiln_onnx_string_is(n, "mode", "CRD");
    x = kiln_emit_transpose(
        n->b, x, is_channel_first ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
    return kiln_emit_reshape(n->b, x, KILN_SHAPE(in[0], in[1] * block * block, height, width));
}

const kiln_onnx_operator kiln_onnx_reshaping[] = {
    {"Concat", concat, 1, KILN_ONNX_ANY_INPUTS, "axis"},
    {"DepthToSpace", depth_to_space, 1, 1, "blocksize mode=DCR|CRD"},
    {"Expand", expand, 2, 2},
    {"Flatten", flatten, 1, 1, "axis"},
    {"Reshape", reshape, 2, 2, "allowzero"},
    {"SpaceToDepth", space_to_depth, 1, 1, "blocksize mode=DCR|CRD"},
    {"Squeeze", squeeze, 1, 2, "axes"},
    {"Tile", tile, 2, 2},
    {"Transpose", transpose, 1, 1, "perm"},
    {"Unsqueeze", unsqueeze, 1, 2, "axes"},
    {0},
};
