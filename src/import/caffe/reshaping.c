/* Layers that only move data. */
#include "import/caffe/caffe.h"

#include <limits.h>

kiln_tensor *kiln_caffe_split(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    (void)settings;
    for (int i = 0; i < c->layer->top_count; i++)
        c->tops[i] = x;
    return x;
}

static int axis_or_old(kiln_block settings, const char *old_key, const kiln_tensor *x) {
    return kiln_block_axis(settings, "axis", kiln_block_int(settings, old_key, 1, 0), x);
}

kiln_tensor *kiln_caffe_concat(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    return kiln_emit_concat(c->b, c->bottoms, c->layer->bottom_count,
                            axis_or_old(settings, "concat_dim", x));
}

kiln_tensor *kiln_caffe_slice(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int axis = axis_or_old(settings, "slice_dim", x), tops = c->layer->top_count;
    int points = kiln_block_count(settings, "slice_point");
    int64_t length = x->shape.dims[axis], start = 0;
    if (points && points != tops - 1)
        return kiln_builder_fail(c->b, "has %d slice points for %d tops", points, tops);
    if (!points && length % tops)
        return kiln_builder_fail(c->b, "cannot cut a length of %d into %d equal parts", (int)length,
                                 tops);
    const kiln_field *point = kiln_block_first(settings, "slice_point");
    for (int i = 0; i < tops; i++) {
        int64_t end = point ? kiln_field_int(settings, point, 1) : length * (i + 1) / tops;
        if (end <= start || end > length)
            return kiln_builder_fail(c->b, "its slice points must rise, and stay below %d",
                                     (int)length);
        c->tops[i] = kiln_emit_slice(c->b, x, axis, start, end - start);
        start = end;
        point = point ? kiln_field_next(point) : NULL;
    }
    return c->tops[0];
}

kiln_tensor *kiln_caffe_crop(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    const kiln_shape *reference = &c->bottoms[1]->shape;
    int first = kiln_block_axis(settings, "axis", 2, x), rank = x->shape.rank;
    int offsets = kiln_block_count(settings, "offset");
    if (reference->rank != rank)
        return kiln_builder_fail(c->b, "its bottoms differ in rank");
    if (offsets > 1 && offsets != rank - first)
        return kiln_builder_fail(c->b, "has %d offsets for %d axes", offsets, rank - first);
    kiln_attrs attrs = {.slice = {x->shape, .step = {1, 1, 1, 1, 1, 1}}};
    const kiln_field *offset = kiln_block_first(settings, "offset");
    for (int axis = first; axis < rank; axis++) {
        int64_t start = offset ? kiln_field_int(settings, offset, 0) : 0;
        if (start + reference->dims[axis] > x->shape.dims[axis])
            return kiln_builder_fail(c->b, "cannot crop %s to %s at offset %d on axis %d",
                                     kiln_shape_name(&x->shape).text,
                                     kiln_shape_name(reference).text, (int)start, axis);
        attrs.slice.start[axis] = start;
        attrs.slice.shape.dims[axis] = reference->dims[axis];
        if (offset && offsets > 1)
            offset = kiln_field_next(offset);
    }
    return kiln_emit(c->b, KILN_OP_SLICE, &attrs, &x, 1);
}

/* `shape` with its axes from `first` to `end` - 1 replaced. */
static kiln_shape splice(kiln_builder *b, const kiln_shape *shape, int first, int end,
                         const kiln_shape *middle) {
    kiln_shape result = {0};
    if (shape->rank - (end - first) + middle->rank > KILN_MAX_RANK) {
        kiln_builder_fail(b, "its top is past the limit of %d dimensions", KILN_MAX_RANK);
        return result;
    }
    for (int i = 0; i < first; i++)
        result.dims[result.rank++] = shape->dims[i];
    for (int i = 0; i < middle->rank; i++)
        result.dims[result.rank++] = middle->dims[i];
    for (int i = end; i < shape->rank; i++)
        result.dims[result.rank++] = shape->dims[i];
    return result;
}

kiln_tensor *kiln_caffe_reshape(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int rank = x->shape.rank, first = kiln_block_int(settings, "axis", 0, -INT_MAX);
    int count = kiln_block_int(settings, "num_axes", -1, -1);
    first += first < 0 ? rank + 1 : 0;
    if (first < 0 || first > rank || count > rank - first)
        return kiln_builder_fail(c->b, "axis and num_axes run past its input, %s",
                                 kiln_shape_name(&x->shape).text);
    kiln_shape middle = kiln_block_dims(kiln_block_child(settings, "shape"), -1);
    kiln_shape shape = splice(c->b, &x->shape, first, count < 0 ? rank : first + count, &middle);
    int inferred = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && axis >= rank)
            return kiln_builder_fail(c->b, "dim: 0 copies axis %d, which its input lacks", axis);
        if (shape.dims[axis] == -1 && inferred >= 0)
            return kiln_builder_fail(c->b, "only one dim may be -1");
        if (shape.dims[axis] == -1)
            inferred = axis;
        if (shape.dims[axis] <= 0)
            shape.dims[axis] = axis == inferred ? 1 : x->shape.dims[axis];
    }
    if (inferred >= 0 && kiln_builder_check(c->b, kiln_shape_check(&shape)))
        shape.dims[inferred] = kiln_shape_elements(&x->shape) / kiln_shape_elements(&shape);
    return kiln_emit_reshape(c->b, x, shape);
}

kiln_tensor *kiln_caffe_flatten(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int first = kiln_block_axis(settings, "axis", 1, x);
    int last = kiln_block_axis(settings, "end_axis", -1, x);
    if (last < first)
        return kiln_builder_fail(c->b, "end_axis comes before axis");
    kiln_shape merged = KILN_SHAPE(kiln_shape_span(&x->shape, first, last + 1));
    return kiln_emit_reshape(c->b, x, splice(c->b, &x->shape, first, last + 1, &merged));
}

kiln_tensor *kiln_caffe_tile(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!kiln_block_has(settings, "tiles"))
        return kiln_builder_fail(c->b, "tiles is missing");
    kiln_attrs attrs = {.shape = x->shape};
    attrs.shape.dims[kiln_block_axis(settings, "axis", 1, x)] *=
        kiln_block_int(settings, "tiles", 1, 1);
    return kiln_emit(c->b, KILN_OP_TILE, &attrs, &x, 1);
}

kiln_tensor *kiln_caffe_permute(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int order[KILN_MAX_RANK] = {0}, count = 0;
    unsigned listed = 0;
    for (kiln_field *field = kiln_block_first(settings, "order"); field;
         field = kiln_field_next(field)) {
        int axis = kiln_field_int(settings, field, 0);
        if (axis >= x->shape.rank || listed >> axis & 1)
            return kiln_builder_fail(c->b, "order: %d is repeated, or is not an axis of %s", axis,
                                     kiln_shape_name(&x->shape).text);
        listed |= 1U << axis;
        order[count++] = axis;
    }
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(listed >> axis & 1))
            order[count++] = axis;
    return kiln_emit_transpose(c->b, x, order);
}

kiln_tensor *kiln_caffe_shuffle(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int groups = kiln_block_int(settings, "group", 1, 1);
    if (!kiln_caffe_require_image(c, x))
        return x;
    kiln_shape in = x->shape;
    if (in.dims[1] % groups)
        return kiln_builder_fail(c->b, "group: %d does not divide its %d channels", groups,
                                 (int)in.dims[1]);
    x = kiln_emit_reshape(
        c->b, x, KILN_SHAPE(in.dims[0], groups, in.dims[1] / groups, in.dims[2], in.dims[3]));
    return kiln_emit_reshape(c->b, kiln_emit_transpose(c->b, x, (int[]){0, 2, 1, 3, 4}), in);
}
