/* Layers that pool or resize an image. */
#include "import/caffe/caffe.h"

#include <float.h>
#include <limits.h>
#include <stdio.h>

bool kiln_caffe_require_image(kiln_caffe *c, const kiln_tensor *x) {
    if (x->shape.rank != 4)
        kiln_builder_fail(c->b, "needs an input of shape NxCxHxW, not %s",
                          kiln_shape_name(&x->shape).text);
    return !c->b->status;
}

void kiln_caffe_read_pair(kiln_block settings, const char *key, const char *stem, int fallback,
                          int out_pair[2]) {
    int minimum = fallback != 0, count = kiln_block_count(settings, key);
    if (count > 2)
        kiln_builder_check(
            settings.b, kiln_fail(KILN_UNSUPPORTED,
                                  "%s is given for %d axes, and only 2 are supported", key, count));
    const kiln_field *field = kiln_block_first(settings, key);
    for (int axis = 0; axis < 2; axis++) {
        char own_key[32];
        snprintf(own_key, sizeof own_key, "%s_%c", stem, "hw"[axis]);
        int shared = field ? kiln_field_int(settings, field, minimum) : fallback;
        out_pair[axis] = kiln_block_int(settings, own_key, shared, minimum);
        if (field && count > 1)
            field = kiln_field_next(field);
    }
}

/* ---- Pooling ---- */

/* Rounding up is room past the padding, unless the last window would start beyond the image. */
static int overhang(const kiln_window *window, int axis, int64_t in) {
    int64_t pad = window->pad_before[axis], stride = window->stride[axis];
    int64_t travel = in + 2 * pad - window->size[axis];
    int64_t last_start = travel > 0 ? kiln_round_up(travel, stride) : 0;
    if (travel <= -stride)
        return 0; /* no window fits, which the operator reports */
    if ((window->pad_before[0] || window->pad_before[1]) && last_start >= in + pad)
        return 0;
    return (int)(last_start - travel);
}

typedef enum pool_method {
    MAX,
    AVE,
    STOCHASTIC
} pool_method;

static kiln_pool_attrs read_pool(kiln_block settings, pool_method method, const kiln_shape *in) {
    kiln_pool_attrs pool = {method == MAX ? KILN_POOL_MAX : KILN_POOL_MEAN_PADDED,
                            .window.dilation = {1, 1}};
    kiln_window *window = &pool.window;
    kiln_caffe_read_pair(settings, "kernel_size", "kernel", 0, window->size);
    kiln_caffe_read_pair(settings, "stride", "stride", 1, window->stride);
    kiln_caffe_read_pair(settings, "pad", "pad", 0, window->pad_before);
    bool is_global = kiln_block_bool(settings, "global_pooling", false);
    bool rounds_down = kiln_block_enum(settings, "round_mode", "CEIL FLOOR", 0);
    rounds_down |= !kiln_block_bool(settings, "ceil_mode", true);
    if (is_global && (window->pad_before[0] || window->pad_before[1]))
        kiln_builder_fail(settings.b, "global pooling takes no padding");
    for (int axis = 0; axis < 2 && !settings.b->status; axis++) {
        if (is_global)
            window->size[axis] = (int)in->dims[2 + axis];
        if (window->pad_before[axis] >= window->size[axis])
            kiln_builder_fail(settings.b, window->size[axis]
                                              ? "its padding must be smaller than its kernel"
                                              : "kernel_size is missing or 0");
        window->pad_after[axis] = window->pad_before[axis];
        pool.overhang[axis] = rounds_down ? 0 : overhang(window, axis, in->dims[2 + axis]);
    }
    return pool;
}

/* At inference, each value counts by its share of the window's sum. */
static kiln_tensor *pool_by_share(kiln_builder *b, kiln_tensor *x, kiln_pool_attrs mean) {
    kiln_tensor *squares = kiln_emit_pool(b, kiln_emit_binary(b, KILN_BINARY_MUL, x, x), mean);
    kiln_tensor *values = kiln_emit_linear(b, kiln_emit_pool(b, x, mean), 1, FLT_MIN);
    return kiln_emit_binary(b, KILN_BINARY_DIV, squares, values);
}

kiln_tensor *kiln_caffe_pooling(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!kiln_caffe_require_image(c, x))
        return x;
    pool_method method = kiln_block_enum(settings, "pool", "MAX AVE STOCHASTIC", MAX);
    kiln_pool_attrs pool = read_pool(settings, method, &x->shape);
    if (c->layer->top_count == 2) {
        if (pool.kind != KILN_POOL_MAX)
            return kiln_builder_fail(c->b, "only MAX pooling has a second top");
        kiln_tensor *mask = kiln_emit(c->b, KILN_OP_POOL_INDEX, &(kiln_attrs){.pool = pool}, &x, 1);
        c->tops[1] = kiln_emit_cast(c->b, mask, KILN_FLOAT32);
    }
    if (method == STOCHASTIC)
        return pool_by_share(c->b, x, pool);
    bool covers_image = true;
    for (int axis = 0; axis < 2; axis++)
        covers_image &=
            pool.window.size[axis] == x->shape.dims[2 + axis] && !pool.window.pad_before[axis];
    if (!covers_image)
        return kiln_emit_pool(c->b, x, pool);
    return kiln_emit_reduce(c->b, pool.kind == KILN_POOL_MAX ? KILN_REDUCE_MAX : KILN_REDUCE_MEAN,
                            x, KILN_SPATIAL_AXES);
}

/* ---- Resizing ---- */

/* SegNet's layer: each value goes back to where a Pooling's mask found it. */
static kiln_tensor *unpool(kiln_caffe *c, kiln_block settings, kiln_tensor *x, kiln_tensor *mask) {
    int scale[2];
    int size[2];
    int trim[2] = {kiln_block_bool(settings, "pad_out_h", false),
                   kiln_block_bool(settings, "pad_out_w", false)};
    kiln_caffe_read_pair(settings, "scale", "scale", 2, scale);
    kiln_caffe_read_pair(settings, "upsample", "upsample", 0, size);
    kiln_attrs attrs = {.shape = x->shape};
    for (int axis = 0; axis < 2; axis++)
        attrs.shape.dims[2 + axis] =
            size[axis] ? size[axis] : x->shape.dims[2 + axis] * scale[axis] - trim[axis];
    /* The integers behind the mask, since half precision cannot hold them. */
    if (mask->producer && mask->producer->op == KILN_OP_CAST)
        mask = mask->producer->inputs[0];
    kiln_tensor *inputs[] = {x, kiln_emit_cast(c->b, mask, KILN_INT32)};
    return kiln_emit(c->b, KILN_OP_UNPOOL, &attrs, inputs, 2);
}

kiln_tensor *kiln_caffe_upsample(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!kiln_caffe_require_image(c, x))
        return x;
    if (c->layer->bottom_count == 2)
        return unpool(c, settings, x, c->bottoms[1]);
    /* Some forks write the factor as a float. */
    float scale = kiln_block_float(settings, "scale", 1);
    if (!(scale >= 1 && scale <= 1 << 16) || scale != (float)(int)scale)
        return kiln_builder_fail(c->b, "scale: %g is not a whole factor", scale);
    return kiln_emit_upsample(c->b, x, (int)scale, (int)scale);
}

/* Which keys are present decides. */
static int64_t interp_size(kiln_caffe *c, kiln_block settings, int axis, int64_t in) {
    int shrink = kiln_block_int(settings, "shrink_factor", 0, 1);
    int zoom = kiln_block_int(settings, "zoom_factor", 0, 1);
    int stated[] = {kiln_block_int(settings, "height", 0, 0),
                    kiln_block_int(settings, "width", 0, 0)};
    if (c->layer->bottom_count == 2)
        return kiln_caffe_require_image(c, c->bottoms[1]) ? c->bottoms[1]->shape.dims[2 + axis] : 1;
    if (!shrink == !zoom && stated[0] && stated[1])
        return stated[axis];
    if (!shrink && !zoom)
        kiln_builder_fail(c->b, "needs zoom_factor, shrink_factor, or height and width");
    return (in - 1) / kiln_max(shrink, 1) * kiln_max(zoom, 1) + 1;
}

kiln_tensor *kiln_caffe_interp(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int64_t cut_before = -kiln_block_int(settings, "pad_beg", 0, -INT_MAX);
    int64_t cut_after = -kiln_block_int(settings, "pad_end", 0, -INT_MAX);
    if (!kiln_caffe_require_image(c, x))
        return x;
    kiln_attrs attrs = {.resize = {KILN_RESIZE_LINEAR}};
    for (int axis = 0; axis < 2; axis++) {
        int64_t in = x->shape.dims[2 + axis] - cut_before - cut_after;
        if (cut_before < 0 || cut_after < 0 || in < 1)
            return kiln_builder_fail(c->b,
                                     "pad_beg and pad_end may only crop, and must leave something");
        x = kiln_emit_slice(c->b, x, 2 + axis, cut_before, in);
        int64_t out = kiln_min(interp_size(c, settings, axis, in), INT_MAX);
        attrs.resize.size[axis] = (int)out;
        attrs.resize.step[axis] = in - 1; /* corners aligned */
        attrs.resize.denominator[axis] = kiln_max(out - 1, 1);
    }
    return kiln_emit(c->b, KILN_OP_RESIZE, &attrs, &x, 1);
}
