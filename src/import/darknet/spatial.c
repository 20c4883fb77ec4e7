/* Layers that pool or rearrange pixels. */
#include "import/darknet/darknet.h"

kiln_darknet_stride kiln_darknet_read_stride(kiln_darknet *d) {
    int both = kiln_darknet_int(d, "stride", 1, 1);
    kiln_darknet_stride stride = {
        .declared = {kiln_darknet_int(d, "stride_y", both, 1),
                     kiln_darknet_int(d, "stride_x", both, 1)},
        .antialiasing = kiln_darknet_int(d, "antialiasing", 0, 0),
    };
    for (int axis = 0; axis < 2; axis++)
        stride.own[axis] = stride.antialiasing ? 1 : stride.declared[axis];
    return stride;
}

kiln_tensor *kiln_darknet_antialias(kiln_darknet *d, kiln_tensor *x, kiln_darknet_stride stride) {
    if (!stride.antialiasing)
        return x;
    int size = stride.antialiasing == 2 ? 2 : 3;
    const float *taps =
        size == 2 ? (const float[]){0.5f, 0.5f} : (const float[]){0.25f, 0.5f, 0.25f};
    int64_t channels = x->shape.dims[1];
    kiln_tensor *blur;
    float *values = kiln_add_floats(d->b, KILN_SHAPE(channels, 1, size, size), &blur);
    for (int64_t i = 0; values && i < channels * size * size; i++)
        values[i] = taps[i % size] * taps[i / size % size];
    kiln_window window = kiln_square_window(size, 1, size - 2);
    window.stride[0] = stride.declared[0];
    window.stride[1] = stride.declared[1];
    return kiln_emit_conv(d->b, x, blur, NULL, window, (int)channels);
}

/* `padding` is the total of both sides. */
static kiln_tensor *pool(kiln_darknet *d, int kind) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    kiln_darknet_stride stride = kiln_darknet_read_stride(d);
    int size = kiln_darknet_int(d, "size", kiln_darknet_int(d, "stride", 1, 1), 1);
    int padding = kiln_darknet_int(d, "padding", size - 1, 0);
    kiln_pool_attrs attrs = {kind, kiln_square_window(size, 1, padding / 2)};
    for (int axis = 0; axis < 2; axis++) {
        attrs.window.stride[axis] = stride.own[axis];
        attrs.window.pad_after[axis] = padding - padding / 2;
    }
    return kiln_darknet_antialias(d, kiln_emit_pool(d->b, x, attrs), stride);
}

/* Output channel g is the maximum of channels g, g + out_channels, and so on. */
static kiln_tensor *pool_channels(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int out_channels = kiln_darknet_int(d, "out_channels", 1, 1);
    kiln_shape in = x->shape;
    if (out_channels > in.dims[1])
        return kiln_builder_fail(d->b, "out_channels=%d is more than its input's %d channels",
                                 out_channels, (int)in.dims[1]);
    int64_t rest = in.dims[1] % out_channels;
    if (rest) { /* repeating channels fills the last round, and changes no maximum */
        kiln_tensor *repeats = kiln_emit_slice(d->b, x, 1, rest, out_channels - rest);
        x = kiln_emit_concat(d->b, (kiln_tensor *[]){x, repeats}, 2, 1);
    }
    int64_t rounds = kiln_ceil_div(in.dims[1], out_channels);
    x = kiln_emit_reshape(d->b, x,
                          KILN_SHAPE(in.dims[0], rounds, out_channels * in.dims[2], in.dims[3]));
    x = kiln_emit_reduce(d->b, KILN_REDUCE_MAX, x, KILN_CHANNEL_AXIS);
    return kiln_emit_reshape(d->b, x, KILN_SHAPE(in.dims[0], out_channels, in.dims[2], in.dims[3]));
}

kiln_tensor *kiln_darknet_maxpool(kiln_darknet *d) {
    kiln_darknet_refuse(d, "maxpool_zero_nonmax");
    if (kiln_darknet_flag(d, "maxpool_depth"))
        return kiln_darknet_antialias(d, pool_channels(d), kiln_darknet_read_stride(d));
    return pool(d, KILN_POOL_MAX);
}

kiln_tensor *kiln_darknet_local_avgpool(kiln_darknet *d) {
    return pool(d, KILN_POOL_MEAN_INSIDE);
}

kiln_tensor *kiln_darknet_avgpool(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    return kiln_emit_reduce(d->b, KILN_REDUCE_MEAN, x, KILN_SPATIAL_AXES);
}

kiln_tensor *kiln_darknet_upsample(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int stride = kiln_darknet_int(d, "stride", 2, -KILN_DARKNET_MAX_SETTING);
    float scale = kiln_darknet_float(d, "scale", 1);
    if (stride == 0)
        return kiln_builder_fail(d->b, "stride=0 is impossible");
    if (stride > 0)
        return kiln_emit_upsample(d->b, kiln_emit_linear(d->b, x, scale, 0), stride, stride);
    kiln_pool_attrs mean = {KILN_POOL_MEAN_INSIDE, kiln_square_window(-stride, -stride, 0)};
    float block_cells = (float)stride * (float)stride;
    return kiln_emit_linear(d->b, kiln_emit_pool(d->b, x, mean), scale * block_cells, 0);
}

/* The shape after moving each block of stride x stride pixels into the channels, or back. */
static kiln_shape moved_shape(kiln_builder *b, kiln_shape in, int64_t stride, bool to_depth) {
    const int64_t *dims = in.dims;
    int64_t block = stride * stride;
    if (to_depth ? dims[2] % stride || dims[3] % stride : dims[1] % block) {
        kiln_builder_fail(b, "stride=%d does not divide the %s of %s", (int)stride,
                          to_depth ? "height and width" : "channels", kiln_shape_name(&in).text);
        return in;
    }
    return to_depth ? KILN_SHAPE(dims[0], dims[1] * block, dims[2] / stride, dims[3] / stride)
                    : KILN_SHAPE(dims[0], dims[1] / block, dims[2] * stride, dims[3] * stride);
}

/* On the deep side, the channels are [row in block][column in block][channel]. */
static kiln_tensor *move_blocks(kiln_builder *b, kiln_tensor *x, int stride, bool to_depth) {
    kiln_shape in = x->shape, out = moved_shape(b, in, stride, to_depth);
    if (to_depth) {
        x = kiln_emit_reshape(
            b, x, KILN_SHAPE(in.dims[0], in.dims[1], out.dims[2], stride, out.dims[3], stride));
        x = kiln_emit_transpose(b, x, (int[]){0, 3, 5, 1, 2, 4});
    } else {
        x = kiln_emit_reshape(
            b, x, KILN_SHAPE(in.dims[0], stride, stride, out.dims[1], in.dims[2], in.dims[3]));
        x = kiln_emit_transpose(b, x, (int[]){0, 3, 4, 1, 5, 2});
    }
    return kiln_emit_reshape(b, x, out);
}

/* In one direction, each of the two layers moves the blocks of a buffer that it has labelled with
 * the wrong shape. Trained weights depend on that. */
static kiln_tensor *reorganize(kiln_darknet *d, bool scrambles_to_depth) {
    kiln_darknet_refuse(d, "flatten");
    kiln_darknet_refuse(d, "extra");
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int stride = kiln_darknet_int(d, "stride", 1, 1);
    bool to_depth = !kiln_darknet_flag(d, "reverse");
    kiln_shape out = moved_shape(d->b, x->shape, stride, to_depth);
    if (to_depth == scrambles_to_depth)
        x = kiln_emit_reshape(d->b, x, to_depth ? moved_shape(d->b, x->shape, stride, false) : out);
    return kiln_emit_reshape(d->b, move_blocks(d->b, x, stride, to_depth), out);
}

kiln_tensor *kiln_darknet_reorg(kiln_darknet *d) {
    return reorganize(d, true);
}

kiln_tensor *kiln_darknet_reorg3d(kiln_darknet *d) {
    return reorganize(d, false);
}

kiln_tensor *kiln_darknet_crop(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int size[] = {kiln_darknet_int(d, "crop_height", 1, 1),
                  kiln_darknet_int(d, "crop_width", 1, 1)};
    if (size[0] > x->shape.dims[2] || size[1] > x->shape.dims[3])
        return kiln_builder_fail(d->b, "a crop of %dx%d is larger than its input, %s", size[0],
                                 size[1], kiln_shape_name(&x->shape).text);
    for (int axis = 2; axis < 4; axis++)
        x = kiln_emit_slice(d->b, x, axis, (x->shape.dims[axis] - size[axis - 2]) / 2,
                            size[axis - 2]);
    return kiln_darknet_flag(d, "noadjust") ? x : kiln_emit_linear(d->b, x, 2, -1);
}
