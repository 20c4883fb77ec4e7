/* Convolutions and pools. One spatial dimension is two with a height of 1. Over three, a pool is
 * two pools, and a convolution is a sum of flat ones. */
#include "import/onnx/onnx.h"

enum {
    MAX_AXES = 3,
    MAX_DEPTH_TAPS = 64,
    MAX_SETTING = 1 << 24,
};

/* A window along one spatial axis. */
typedef struct axis_window {
    int64_t input, size, stride, dilation, before, after, overhang;
} axis_window;

static const axis_window no_window = {.input = 1, .size = 1, .stride = 1, .dilation = 1};

static int64_t extent_of(const axis_window *w) {
    return w->dilation * (w->size - 1) + 1;
}

/* Item `index` of an attribute that must have `count`, none below `least`. */
static int64_t setting(kiln_onnx_node *n, const char *name, int index, int count, int least,
                       int64_t fallback) {
    kiln_onnx_list list = kiln_onnx_ints(n, name, KILN_ONNX_NO_SLOT);
    if (list.count && list.count != count)
        kiln_builder_fail(n->b, "%s has %d items where %d are needed", name, list.count, count);
    int64_t value = list.count == count ? list.ints[index] : fallback;
    if (value < least || value > MAX_SETTING)
        kiln_builder_fail(n->b, "%s is missing or out of range", name);
    return n->b->status ? 1 : value;
}

static bool pads_to_same(kiln_onnx_node *n) {
    return kiln_onnx_string_is(n, "auto_pad", "SAME_UPPER") ||
           kiln_onnx_string_is(n, "auto_pad", "SAME_LOWER");
}

static bool pads_itself(kiln_onnx_node *n) {
    return pads_to_same(n) || kiln_onnx_string_is(n, "auto_pad", "VALID");
}

/* An odd cell goes first, unless the mode is SAME_UPPER. What is missing is added at the end. */
static void share_padding(kiln_onnx_node *n, axis_window *w, int64_t total) {
    w->before = (kiln_max(total, 0) + !kiln_onnx_string_is(n, "auto_pad", "SAME_UPPER")) / 2;
    w->after = total - w->before;
}

/* A last window that would start in the padding is left out. */
static void round_size_up(axis_window *w) {
    int64_t room = w->input + w->before + w->after;
    int64_t last = kiln_ceil_div(kiln_max(room - extent_of(w), -w->stride + 1), w->stride);
    last -= last * w->stride >= w->input + w->before;
    int64_t missing = last * w->stride + extent_of(w) - room;
    if (room - extent_of(w) > -w->stride)
        w->overhang = kiln_max(missing, 0);
    if (missing <= -w->stride)
        w->after = kiln_max(w->after + missing, 0);
}

static axis_window read_axis(kiln_onnx_node *n, int axis, int count,
                             const kiln_tensor *weights_or_null) {
    axis_window w = {.input = n->inputs[0]->shape.dims[2 + axis]};
    w.size = setting(n, "kernel_shape", axis, count, 1,
                     weights_or_null ? weights_or_null->shape.dims[2 + axis] : 0);
    w.stride = setting(n, "strides", axis, count, 1, 1);
    w.dilation = setting(n, "dilations", axis, count, 1, 1);
    w.before = setting(n, "pads", axis, 2 * count, 0, 0);
    w.after = setting(n, "pads", count + axis, 2 * count, 0, 0);
    if (pads_itself(n) && (w.before || w.after))
        kiln_builder_fail(n->b, "it has both pads and auto_pad");
    return w;
}

static void pad_sliding(kiln_onnx_node *n, axis_window *w) {
    if (pads_to_same(n)) {
        int64_t reach = (kiln_ceil_div(w->input, w->stride) - 1) * w->stride + extent_of(w);
        share_padding(n, w, kiln_max(reach - w->input, 0));
    } else if (!pads_itself(n) && kiln_onnx_int(n, "ceil_mode", 0)) {
        round_size_up(w);
    }
}

static void pad_transposed(kiln_onnx_node *n, axis_window *w, int axis, int count) {
    int64_t extra = setting(n, "output_padding", axis, count, 0, 0);
    int64_t full = (w->input - 1) * w->stride + extent_of(w) + extra;
    kiln_onnx_list sizes = kiln_onnx_ints(n, "output_shape", KILN_ONNX_NO_SLOT);
    int leading = sizes.count == count + 2 ? 2 : 0; /* some exporters write N and C too */
    if (sizes.count)
        share_padding(n, w,
                      full - setting(n, "output_shape", leading + axis, leading + count, 1, 1));
    else if (pads_to_same(n))
        share_padding(n, w, full - w->input * w->stride);
    w->after -= extra;
}

static kiln_window join(axis_window h, axis_window w) {
    return (kiln_window){{kiln_onnx_narrow(h.size), kiln_onnx_narrow(w.size)},
                         {kiln_onnx_narrow(h.stride), kiln_onnx_narrow(w.stride)},
                         {kiln_onnx_narrow(h.dilation), kiln_onnx_narrow(w.dilation)},
                         {kiln_onnx_narrow(h.before), kiln_onnx_narrow(w.before)},
                         {kiln_onnx_narrow(h.after), kiln_onnx_narrow(w.after)}};
}

/* The count of spatial axes, or 0 after a failure. */
static int spatial_count(kiln_onnx_node *n) {
    const kiln_shape *x = &n->inputs[0]->shape;
    if (x->rank < 3)
        kiln_builder_fail(n->b, "shape %s has no spatial dimension", kiln_shape_name(x).text);
    else if (x->rank - 2 > MAX_AXES)
        kiln_onnx_refuse(n->b, "%d spatial dimensions are not supported", x->rank - 2);
    return n->b->status ? 0 : x->rank - 2;
}

static kiln_tensor *with_height(kiln_builder *b, kiln_tensor *x) {
    const int64_t *dims = x->shape.dims;
    return x->shape.rank == 3 ? kiln_emit_reshape(b, x, KILN_SHAPE(dims[0], dims[1], 1, dims[2]))
                              : x;
}

/* Along axis 1 of 5, a transposed convolution is a plain one with its taps reversed, over the input
 * with zeros between its cells. Gives that input, and that window. */
static kiln_tensor *spread_depth(kiln_builder *b, kiln_tensor *x, axis_window *w) {
    const int64_t *in = x->shape.dims;
    x = kiln_emit_reshape(b, x, KILN_SHAPE(in[0], in[1], 1, in[2], in[3], in[4]));
    x = kiln_onnx_pad(b, x, (kiln_pad_attrs){.after = {0, 0, w->stride - 1}});
    x = kiln_emit_reshape(b, x, KILN_SHAPE(in[0], in[1] * w->stride, in[2], in[3], in[4]));
    w->before = extent_of(w) - 1 - w->before;
    w->after = extent_of(w) - w->stride - w->after;
    w->stride = 1;
    return x;
}

/* For each tap of the depth, the slices that it meets are a batch of pictures. */
static kiln_tensor *convolve_volume(kiln_onnx_node *n, kiln_op op, const kiln_attrs *flat,
                                    axis_window depth) {
    static const int swap[] = {0, 2, 1, 3, 4};
    kiln_builder *b = n->b;
    kiln_tensor *x = kiln_emit_transpose(b, n->inputs[0], swap), *sum = NULL;
    if (op == KILN_OP_DECONV)
        x = spread_depth(b, x, &depth);
    x = kiln_onnx_pad(b, x,
                      (kiln_pad_attrs){.before = {0, depth.before}, .after = {0, depth.after}});
    const int64_t *in = x->shape.dims;
    if (depth.size > MAX_DEPTH_TAPS)
        return kiln_onnx_refuse(b, "its kernel is past the limit of %d in depth", MAX_DEPTH_TAPS);
    if (b->status || depth.size < 1 || depth.size != n->inputs[1]->shape.dims[2] ||
        in[1] < extent_of(&depth))
        return kiln_builder_fail(b,
                                 "its kernel does not fit the depth of its weights or its input");
    kiln_slice_attrs slices = kiln_whole_slice(&x->shape);
    int64_t count = slices.shape.dims[1] = (in[1] - extent_of(&depth)) / depth.stride + 1;
    slices.step[1] = depth.stride;
    for (int64_t tap = 0; tap < depth.size; tap++) {
        slices.start[1] = (op == KILN_OP_CONV ? tap : depth.size - 1 - tap) * depth.dilation;
        kiln_tensor *inputs[3] = {[KILN_CONV_BIAS] = tap == 0 ? n->inputs[2] : NULL};
        inputs[KILN_CONV_X] = kiln_emit_reshape(b, kiln_emit_strided_slice(b, x, &slices),
                                                KILN_SHAPE(in[0] * count, in[2], in[3], in[4]));
        inputs[KILN_CONV_WEIGHTS] =
            kiln_onnx_drop_axes(b, kiln_emit_slice(b, n->inputs[1], 2, tap, 1), 1U << 2);
        kiln_tensor *term = kiln_emit(b, op, flat, inputs, 3);
        sum = sum ? kiln_emit_binary(b, KILN_BINARY_ADD, sum, term) : term;
    }
    const int64_t *out = sum->shape.dims;
    sum = kiln_emit_reshape(b, sum, KILN_SHAPE(in[0], count, out[1], out[2], out[3]));
    return kiln_emit_transpose(b, sum, swap);
}

static kiln_tensor *convolve(kiln_onnx_node *n, kiln_op op) {
    kiln_builder *b = n->b;
    int count = spatial_count(n);
    if (!kiln_onnx_constant_input(n, 1) || n->inputs[1]->shape.rank != count + 2)
        return kiln_builder_fail(b, "weights of shape %s do not fit an input of shape %s",
                                 kiln_shape_name(&n->inputs[1]->shape).text,
                                 kiln_shape_name(&n->inputs[0]->shape).text);
    axis_window axes[MAX_AXES] = {no_window, no_window, no_window};
    for (int axis = 0; axis < count; axis++) {
        axis_window *w = &axes[MAX_AXES - count + axis];
        *w = read_axis(n, axis, count, n->inputs[1]);
        if (op == KILN_OP_CONV)
            pad_sliding(n, w);
        else
            pad_transposed(n, w, axis, count);
    }
    kiln_attrs attrs = {
        .conv = {join(axes[1], axes[2]), kiln_onnx_narrow(kiln_onnx_int(n, "group", 1))}};
    if (count == MAX_AXES)
        return convolve_volume(n, op, &attrs, axes[0]);
    kiln_tensor *inputs[3] = {[KILN_CONV_BIAS] = n->inputs[2]};
    inputs[KILN_CONV_X] = with_height(b, n->inputs[0]);
    inputs[KILN_CONV_WEIGHTS] = with_height(b, n->inputs[1]);
    return kiln_onnx_drop_axes(b, kiln_emit(b, op, &attrs, inputs, 3), count == 1 ? 1U << 2 : 0);
}

static kiln_tensor *conv(kiln_onnx_node *n) {
    return convolve(n, KILN_OP_CONV);
}

static kiln_tensor *conv_transpose(kiln_onnx_node *n) {
    return convolve(n, KILN_OP_DECONV);
}

/* Where each tap of each window lies, plus its offset, as a grid [maps][tap and row][column][2].
 * `offsets` is [maps][tap][down or across][row][column]. */
static kiln_tensor *deformed_grid(kiln_builder *b, kiln_tensor *offsets, axis_window h,
                                  axis_window w) {
    const int64_t *dims = offsets->shape.dims;
    kiln_tensor *rows, *columns;
    float *downs = kiln_add_floats(b, KILN_SHAPE(dims[1], dims[3], 1, 2), &rows);
    float *acrosses = kiln_add_floats(b, KILN_SHAPE(dims[1], 1, dims[4], 2), &columns);
    for (int64_t tap = 0; downs && acrosses && tap < dims[1]; tap++) {
        int64_t top = tap / w.size * h.dilation - h.before;
        int64_t left = tap % w.size * w.dilation - w.before;
        for (int64_t i = 0; i < dims[3]; i++, downs += 2)
            downs[1] = (float)(top + i * h.stride);
        for (int64_t i = 0; i < dims[4]; i++, acrosses += 2)
            acrosses[0] = (float)(left + i * w.stride);
    }
    kiln_slice_attrs across_first = kiln_whole_slice(&offsets->shape);
    across_first.start[2] = 1;
    across_first.step[2] = -1;
    kiln_tensor *grid = kiln_emit_strided_slice(b, offsets, &across_first);
    grid = kiln_emit_transpose(b, grid, (int[]){0, 1, 3, 4, 2});
    grid = kiln_emit_binary(b, KILN_BINARY_ADD, grid, rows);
    grid = kiln_emit_binary(b, KILN_BINARY_ADD, grid, columns);
    /* From cells to GRID_SAMPLE's -1 to 1. */
    const float sizes[] = {(float)w.input, (float)h.input};
    grid = kiln_emit_binary(b, KILN_BINARY_DIV, kiln_emit_linear(b, grid, 2, 1),
                            kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(2), sizes));
    grid = kiln_emit_linear(b, grid, 1, -1);
    return kiln_emit_reshape(b, grid, KILN_SHAPE(dims[0], dims[1] * dims[3], dims[4], 2));
}

static int64_t output_size(axis_window w) {
    return kiln_floor_div(w.input + w.before + w.after - extent_of(&w), w.stride) + 1;
}

/* Each group of channels is sampled at its own places, and the taps then join the channels of a 1x1
 * convolution. */
static kiln_tensor *deformable_conv(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *x = n->inputs[0], *weights = n->inputs[1], *offsets = n->inputs[2];
    kiln_tensor *bias = n->inputs[3], *mask = n->inputs[4];
    const int64_t *in = x->shape.dims, *filter = weights->shape.dims;
    if (x->shape.rank != 4 || weights->shape.rank != 4 || kiln_shape_elements(&x->shape) == 0)
        return kiln_onnx_refuse(b, "only pictures are supported");
    axis_window h = read_axis(n, 0, 2, weights), w = read_axis(n, 1, 2, weights);
    int64_t groups = kiln_onnx_int(n, "offset_group", 1), taps = filter[2] * filter[3];
    int64_t rows = output_size(h), columns = output_size(w);
    if (rows < 1 || columns < 1 || h.size != filter[2] || w.size != filter[3] || filter[0] == 0)
        return kiln_builder_fail(b, "its kernel does not fit its weights or its input");
    if (groups < 1 || in[1] % groups ||
        !kiln_shape_equal(&offsets->shape, &KILN_SHAPE(in[0], groups * taps * 2, rows, columns)))
        return kiln_builder_fail(b, "offsets of shape %s do not fit its window and its groups",
                                 kiln_shape_name(&offsets->shape).text);
    if (mask && !kiln_shape_equal(&mask->shape, &KILN_SHAPE(in[0], groups * taps, rows, columns)))
        return kiln_builder_fail(b, "a mask of shape %s does not fit its offsets",
                                 kiln_shape_name(&mask->shape).text);
    int64_t maps = in[0] * groups;
    offsets = kiln_emit_reshape(b, offsets, KILN_SHAPE(maps, taps, 2, rows, columns));
    kiln_tensor *inputs[2];
    inputs[0] = kiln_emit_reshape(b, x, KILN_SHAPE(maps, in[1] / groups, in[2], in[3]));
    inputs[1] = deformed_grid(b, offsets, h, w);
    x = kiln_emit(b, KILN_OP_GRID_SAMPLE, NULL, inputs, 2);
    if (mask)
        x = kiln_emit_binary(b, KILN_BINARY_MUL, x,
                             kiln_emit_reshape(b, mask, KILN_SHAPE(maps, 1, taps * rows, columns)));
    x = kiln_emit_reshape(b, x, KILN_SHAPE(in[0], in[1] * taps, rows, columns));
    weights = kiln_emit_reshape(b, weights, KILN_SHAPE(filter[0], filter[1] * taps, 1, 1));
    return kiln_emit_conv(b, x, weights, bias, kiln_square_window(1, 1, 0),
                          kiln_onnx_narrow(kiln_onnx_int(n, "group", 1)));
}

static kiln_pool_attrs pool_over(int kind, axis_window h, axis_window w) {
    return (kiln_pool_attrs){
        kind, join(h, w), {kiln_onnx_narrow(h.overhang), kiln_onnx_narrow(w.overhang)}};
}

/* Each slice of the depth is pooled, and then the depth. */
static kiln_tensor *pool_volume(kiln_builder *b, kiln_tensor *x, int kind,
                                const axis_window *axes) {
    const int64_t *in = x->shape.dims;
    x = kiln_emit_reshape(b, x, KILN_SHAPE(in[0], in[1] * in[2], in[3], in[4]));
    x = kiln_emit_pool(b, x, pool_over(kind, axes[1], axes[2]));
    int64_t height = x->shape.dims[2], width = x->shape.dims[3];
    x = kiln_emit_reshape(b, x, KILN_SHAPE(in[0], in[1], in[2], height * width));
    x = kiln_emit_pool(b, x, pool_over(kind, axes[0], no_window));
    return kiln_emit_reshape(b, x, KILN_SHAPE(in[0], in[1], x->shape.dims[2], height, width));
}

/* The places of the maxima in the whole of x; with storage_order, planes count column by column. */
static kiln_tensor *maximum_places(kiln_onnx_node *n, kiln_tensor *x, kiln_pool_attrs pool) {
    kiln_builder *b = n->b;
    const int64_t *in = x->shape.dims;
    kiln_tensor *places = kiln_emit(b, KILN_OP_POOL_INDEX, &(kiln_attrs){.pool = pool}, &x, 1);
    kiln_tensor *starts;
    places = kiln_emit_cast(b, places, KILN_INT64);
    if (kiln_onnx_int(n, "storage_order", 0)) {
        kiln_tensor *rows = kiln_onnx_with_number(b, places, KILN_BINARY_DIV, (double)in[3]);
        kiln_tensor *columns = kiln_onnx_with_number(b, places, KILN_BINARY_MOD, (double)in[3]);
        places = kiln_emit_binary(b, KILN_BINARY_ADD,
                                  kiln_onnx_with_number(b, columns, KILN_BINARY_MUL, (double)in[2]),
                                  rows);
    }
    int64_t *values =
        kiln_generate_constant(n->b, KILN_INT64, KILN_SHAPE(in[0], in[1], 1, 1), &starts);
    for (int64_t plane = 0; values && plane < in[0] * in[1]; plane++)
        values[plane] = plane * in[2] * in[3];
    return kiln_emit_binary(b, KILN_BINARY_ADD, places, starts);
}

static kiln_tensor *pool(kiln_onnx_node *n, int kind) {
    kiln_builder *b = n->b;
    int count = spatial_count(n);
    axis_window axes[MAX_AXES] = {no_window, no_window, no_window};
    for (int axis = 0; axis < count; axis++) {
        axis_window *w = &axes[MAX_AXES - count + axis];
        *w = read_axis(n, axis, count, NULL);
        pad_sliding(n, w);
        /* So ONNX's own tests have it. No framework has a dilated average of its own. */
        if (kind == KILN_POOL_MEAN_PADDED && w->dilation > 1 &&
            !kiln_onnx_attribute(n, "pads", KILN_ONNX_INTS)) {
            w->after += w->overhang;
            w->overhang = 0;
        }
    }
    kiln_dtype dtype = n->inputs[0]->dtype == KILN_UINT8 ? KILN_UINT8 : KILN_FLOAT32;
    kiln_tensor *x =
        dtype == KILN_UINT8 ? kiln_emit_cast(b, n->inputs[0], KILN_FLOAT32) : n->inputs[0];
    if (count == MAX_AXES)
        return kiln_emit_cast(b, pool_volume(b, x, kind, axes), dtype);

    x = with_height(b, x);
    kiln_pool_attrs attrs = pool_over(kind, axes[1], axes[2]);
    unsigned added = count == 1 ? 1U << 2 : 0;
    if (kind == KILN_POOL_MAX && kiln_onnx_wants_output(n, 1))
        n->outputs[1] = kiln_onnx_drop_axes(b, maximum_places(n, x, attrs), added);
    return kiln_emit_cast(b, kiln_onnx_drop_axes(b, kiln_emit_pool(b, x, attrs), added), dtype);
}

static kiln_tensor *max_pool(kiln_onnx_node *n) {
    return pool(n, KILN_POOL_MAX);
}

static kiln_tensor *average_pool(kiln_onnx_node *n) {
    return pool(n, kiln_onnx_int(n, "count_include_pad", 0) ? KILN_POOL_MEAN_PADDED
                                                            : KILN_POOL_MEAN_INSIDE);
}

#define WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides "
#define WEIGHTS (1U << 1) /* these and the bias must be constants */

const kiln_onnx_operator kiln_onnx_windowed[] = {
    {"Conv", conv, 2, 3, WINDOW "group", MAX_AXES, WEIGHTS | 1U << 2},
    {"ConvTranspose", conv_transpose, 2, 3, WINDOW "group output_padding output_shape", MAX_AXES,
     WEIGHTS | 1U << 2},
    {"DeformConv", deformable_conv, 3, 5, "dilations group kernel_shape offset_group pads strides",
     2, WEIGHTS | 1U << 3},
    {"MaxPool", max_pool, 1, 1, WINDOW "ceil_mode storage_order", MAX_AXES},
    {"AveragePool", average_pool, 1, 1, WINDOW "ceil_mode count_include_pad", MAX_AXES},
    {0},
};
