/* Convolutions: plain, transposed and unshared. */
#include "base/vectors.h"
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

/* The convolution works on tiles of this many filters and pixels, a few taps at a time. */
enum {
    TILE_FILTERS = 64,
    TILE_PIXELS = 64,
    TILE_TAPS = 8,
};

static kiln_status check_groups(const kiln_node *node) {
    const kiln_tensor *weights = node->inputs[KILN_CONV_WEIGHTS];
    int64_t channels = node->inputs[KILN_CONV_X]->shape.dims[1];
    int groups = node->attrs.conv.groups;
    KILN_REQUIRE(groups > 0 && channels % groups == 0,
                 "%" PRId64 " input channels cannot be split into %d groups", channels, groups);
    KILN_REQUIRE(weights->shape.rank == 4 && kiln_shape_elements(&weights->shape) > 0,
                 "weights of shape %s are impossible", KILN_SHAPE_OF(weights));
    return NULL;
}

/* Checks the optional inputs against the output's shape, and sets that. */
static kiln_status finish_infer(kiln_node *node, kiln_shape shape) {
    kiln_shape filters = KILN_SHAPE(shape.dims[1]);
    KILN_TRY(kiln_require_parameter(node->inputs[KILN_CONV_BIAS], "bias", filters));
    KILN_TRY(kiln_require_parameter(node->inputs[KILN_CONV_SCALE], "scale", filters));
    KILN_TRY(kiln_require_parameter(node->inputs[KILN_CONV_SLOPE], "slope", filters));
    const kiln_tensor *residual = node->inputs[KILN_CONV_RESIDUAL];
    if (residual) {
        KILN_TRY(kiln_require_type(residual, KILN_FLOAT32));
        KILN_REQUIRE(kiln_shape_equal(&residual->shape, &shape),
                     "a residual of shape %s does not match the output's %s",
                     KILN_SHAPE_OF(residual), kiln_shape_name(&shape).text);
    }
    return kiln_set_output(node, KILN_FLOAT32, shape);
}

/* Applies the epilogue to a sum, and stores it as element `index` of the output. */
static void store_sum(const kiln_node *node, const kiln_operands *operands, int64_t filter,
                      int64_t index, double sum) {
    const float *bias = operands->inputs[KILN_CONV_BIAS];
    const float *scale = operands->inputs[KILN_CONV_SCALE];
    const float *slope = operands->inputs[KILN_CONV_SLOPE];
    const float *residual = operands->inputs[KILN_CONV_RESIDUAL];
    double value = sum * (scale ? scale[filter] : 1) + (bias ? bias[filter] : 0);
    if (residual)
        value = kiln_activate_channel(node->attrs.conv.before_residual, slope, filter, value) +
                residual[index];
    float *y = operands->outputs[0];
    y[index] = (float)kiln_activate_channel(node->activation, slope, filter, value);
}

static kiln_status conv_infer(kiln_node *node) {
    const kiln_conv_attrs *conv = &node->attrs.conv;
    const kiln_tensor *x = node->inputs[KILN_CONV_X], *weights = node->inputs[KILN_CONV_WEIGHTS];
    kiln_shape shape;
    KILN_TRY(kiln_slide_window(x, &conv->window, (int[]){0, 0}, &shape));
    KILN_TRY(check_groups(node));
    int64_t filters = weights->shape.dims[0];
    KILN_REQUIRE(filters % conv->groups == 0, "%" PRId64 " filters cannot be split into %d groups",
                 filters, conv->groups);
    KILN_TRY(kiln_require_parameter(weights, "weights",
                                    KILN_SHAPE(filters, x->shape.dims[1] / conv->groups,
                                               conv->window.size[0], conv->window.size[1])));
    shape.dims[1] = filters;
    return finish_infer(node, shape);
}

/* The weights for each index of their first axis. */
static int64_t taps_of(const kiln_node *node) {
    return kiln_shape_span(&node->inputs[KILN_CONV_WEIGHTS]->shape, 1, 4);
}

static int64_t conv_flops(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 2 * taps_of(node));
}

/* Some filters of one group, at some pixels of one image. */
typedef struct conv_tile {
    int64_t image, group, first_filter, first_pixel;
    int filters, pixels;
    int top[TILE_PIXELS], left[TILE_PIXELS]; /* where each pixel's window starts */
    double sums[TILE_FILTERS][TILE_PIXELS];
} conv_tile;

/* Image, group, tile of filters, tile of pixels. */
static kiln_shape conv_tiling(const kiln_node *node) {
    const int64_t *out = node->outputs[0]->shape.dims;
    int groups = node->attrs.conv.groups;
    return KILN_SHAPE(out[0], groups, kiln_ceil_div(out[1] / groups, TILE_FILTERS),
                      kiln_ceil_div(out[2] * out[3], TILE_PIXELS));
}

static void start_tile(const kiln_node *node, const int64_t *place, conv_tile *tile) {
    const kiln_window *window = &node->attrs.conv.window;
    const int64_t *out = node->outputs[0]->shape.dims;
    int64_t group_filters = out[1] / node->attrs.conv.groups;
    tile->image = place[0];
    tile->group = place[1];
    tile->first_filter = place[1] * group_filters + place[2] * TILE_FILTERS;
    tile->filters = (int)kiln_min(TILE_FILTERS, group_filters - place[2] * TILE_FILTERS);
    tile->first_pixel = place[3] * TILE_PIXELS;
    tile->pixels = (int)kiln_min(TILE_PIXELS, out[2] * out[3] - tile->first_pixel);
    for (int p = 0; p < tile->pixels; p++) {
        int64_t pixel = tile->first_pixel + p;
        tile->top[p] = (int)(pixel / out[3] * window->stride[0] - window->pad_before[0]);
        tile->left[p] = (int)(pixel % out[3] * window->stride[1] - window->pad_before[1]);
        for (int f = 0; f < tile->filters; f++)
            tile->sums[f][p] = 0;
    }
}

/* The input under one tap (channel of the group, row, column) at each of the tile's pixels. */
static void gather_tap(const kiln_node *node, const float *x, const conv_tile *tile,
                       const int64_t *tap, double *out_cells) {
    const kiln_window *window = &node->attrs.conv.window;
    const int64_t *in = node->inputs[KILN_CONV_X]->shape.dims;
    int64_t channel = tile->group * node->inputs[KILN_CONV_WEIGHTS]->shape.dims[1] + tap[0];
    const float *plane = x + (tile->image * in[1] + channel) * in[2] * in[3];
    for (int p = 0; p < tile->pixels; p++) {
        int64_t row = tile->top[p] + tap[1] * window->dilation[0];
        int64_t column = tile->left[p] + tap[2] * window->dilation[1];
        bool is_inside = row >= 0 && row < in[2] && column >= 0 && column < in[3];
        out_cells[p] = is_inside ? plane[row * in[3] + column] : 0;
    }
}

/* Adds `taps` taps to the sums. Filters lie `depth` apart in `weights`. */
/* Products of floats are exact in double, so every vector width gives the same bits. */
KILN_WIDEST_VECTORS static void accumulate(conv_tile *restrict tile, const float *restrict weights,
                                           int64_t depth, int taps,
                                           double cells[restrict TILE_TAPS][TILE_PIXELS]) {
    for (int f = 0; f < tile->filters; f++) {
        const float *filter = weights + f * depth;
        if (taps == TILE_TAPS) { /* unrolled, which saves loads and stores of the sums */
            for (int p = 0; p < tile->pixels; p++)
                for (int t = 0; t < TILE_TAPS; t++)
                    tile->sums[f][p] += filter[t] * cells[t][p];
        } else {
            for (int t = 0; t < taps; t++)
                for (int p = 0; p < tile->pixels; p++)
                    tile->sums[f][p] += filter[t] * cells[t][p];
        }
    }
}

static void sum_tile(const kiln_node *node, const kiln_operands *operands, conv_tile *tile) {
    const int64_t *dims = node->inputs[KILN_CONV_WEIGHTS]->shape.dims;
    kiln_shape filter_shape = KILN_SHAPE(dims[1], dims[2], dims[3]);
    int64_t depth = taps_of(node);
    const float *weights = operands->inputs[KILN_CONV_WEIGHTS];
    for (kiln_cursor tap = kiln_cursor_at(&filter_shape, 0); tap.position < depth;) {
        const float *first_weight = weights + tile->first_filter * depth + tap.position;
        int taps = (int)kiln_min(TILE_TAPS, depth - tap.position);
        double cells[TILE_TAPS][TILE_PIXELS];
        for (int t = 0; t < taps; t++, kiln_cursor_advance(&tap))
            gather_tap(node, operands->inputs[KILN_CONV_X], tile, tap.index, cells[t]);
        accumulate(tile, first_weight, depth, taps, cells);
    }
}

static void conv_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                       int64_t end) {
    const int64_t *out = node->outputs[0]->shape.dims;
    kiln_shape tiling = conv_tiling(node);
    conv_tile tile;
    KILN_FOR_EACH (at, &tiling, first, end) {
        start_tile(node, at.index, &tile);
        sum_tile(node, operands, &tile);
        for (int f = 0; f < tile.filters; f++) {
            int64_t filter = tile.first_filter + f;
            int64_t start = (tile.image * out[1] + filter) * out[2] * out[3] + tile.first_pixel;
            for (int p = 0; p < tile.pixels; p++)
                store_sum(node, operands, filter, start + p, tile.sums[f][p]);
        }
    }
}

static kiln_status conv_reference(const kiln_node *node, const kiln_operands *operands) {
    kiln_shape tiling = conv_tiling(node);
    return kiln_run_ranges(node, operands, kiln_shape_elements(&tiling), conv_range);
}

const kiln_op_info kiln_conv_op = {
    .name = "conv",
    .required_inputs = 2,
    .input_slots = KILN_CONV_SLOTS,
    .output_count = 1,
    .takes_activation = true,
    .infer = conv_infer,
    .flops = conv_flops,
    .separate_axes = kiln_image_axis,
    .reference = conv_reference,
};

static kiln_status deconv_infer(kiln_node *node) {
    const kiln_window *window = &node->attrs.conv.window;
    const kiln_tensor *x = node->inputs[KILN_CONV_X], *weights = node->inputs[KILN_CONV_WEIGHTS];
    KILN_TRY(kiln_require_feature_map(x));
    KILN_TRY(kiln_check_window(window));
    KILN_TRY(check_groups(node));
    KILN_TRY(kiln_require_parameter(
        weights, "weights",
        KILN_SHAPE(x->shape.dims[1], weights->shape.dims[1], window->size[0], window->size[1])));
    kiln_shape shape = x->shape;
    shape.dims[1] = weights->shape.dims[1] * node->attrs.conv.groups;
    for (int axis = 0; axis < 2; axis++) {
        shape.dims[2 + axis] = (x->shape.dims[2 + axis] - 1) * window->stride[axis] +
                               kiln_window_extent(window, axis) - window->pad_before[axis] -
                               window->pad_after[axis];
        KILN_REQUIRE(shape.dims[2 + axis] > 0, "the padding leaves nothing of an input of shape %s",
                     KILN_SHAPE_OF(x));
    }
    return finish_infer(node, shape);
}

static int64_t deconv_flops(const kiln_node *node) {
    return kiln_flops_each(node->inputs[KILN_CONV_X], 2 * taps_of(node));
}

/* The input cells, along H (axis 0) or W (1), whose windows span one output cell. Cell i reaches it
 * at `reach` - i * stride into its window. */
typedef struct sources {
    int64_t first, last, reach;
} sources;

static sources sources_of(const kiln_node *node, int axis, int64_t output_index) {
    const kiln_window *window = &node->attrs.conv.window;
    int64_t reach = output_index + window->pad_before[axis], stride = window->stride[axis];
    int64_t first = kiln_floor_div(reach - kiln_window_extent(window, axis), stride) + 1;
    int64_t size = node->inputs[KILN_CONV_X]->shape.dims[2 + axis];
    return (sources){kiln_max(first, 0), kiln_min(kiln_floor_div(reach, stride), size - 1), reach};
}

static double deconv_sum(const kiln_node *node, const kiln_operands *operands, const int64_t *at) {
    const kiln_window *window = &node->attrs.conv.window;
    const int64_t *in = node->inputs[KILN_CONV_X]->shape.dims;
    int64_t group_filters = node->inputs[KILN_CONV_WEIGHTS]->shape.dims[1];
    int64_t channels = in[1] / node->attrs.conv.groups, plane = in[2] * in[3], taps = taps_of(node);
    int64_t first_channel = at[1] / group_filters * channels;
    const float *x = operands->inputs[KILN_CONV_X], *weights = operands->inputs[KILN_CONV_WEIGHTS];
    x += (at[0] * in[1] + first_channel) * plane;
    weights += first_channel * taps + at[1] % group_filters * window->size[0] * window->size[1];

    sources rows = sources_of(node, 0, at[2]), columns = sources_of(node, 1, at[3]);
    double sum = 0;
    for (int64_t row = rows.first; row <= rows.last; row++) {
        for (int64_t column = columns.first; column <= columns.last; column++) {
            int down = (int)(rows.reach - row * window->stride[0]);
            int across = (int)(columns.reach - column * window->stride[1]);
            if (down % window->dilation[0] != 0 || across % window->dilation[1] != 0)
                continue;
            int64_t tap =
                down / window->dilation[0] * window->size[1] + across / window->dilation[1];
            for (int64_t c = 0; c < channels; c++)
                sum += (double)x[c * plane + row * in[3] + column] * weights[c * taps + tap];
        }
    }
    return sum;
}

static void deconv_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end)
        store_sum(node, operands, at.index[1], at.position, deconv_sum(node, operands, at.index));
}

static kiln_status deconv_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, deconv_range);
}

const kiln_op_info kiln_deconv_op = {
    .name = "deconv",
    .required_inputs = 2,
    .input_slots = KILN_CONV_SLOTS,
    .output_count = 1,
    .takes_activation = true,
    .infer = deconv_infer,
    .flops = deconv_flops,
    .separate_axes = kiln_image_axis,
    .reference = deconv_reference,
};

static kiln_status local_infer(kiln_node *node) {
    const kiln_window *window = &node->attrs.conv.window;
    const kiln_tensor *x = node->inputs[0], *weights = node->inputs[1];
    kiln_shape shape;
    KILN_TRY(kiln_slide_window(x, window, (int[]){0, 0}, &shape));
    KILN_REQUIRE(node->attrs.conv.groups == 1, "an unshared convolution has one group");
    shape.dims[1] = weights->shape.rank == 6 ? kiln_max(weights->shape.dims[2], 1) : 1;
    KILN_TRY(
        kiln_require_parameter(weights, "weights",
                               KILN_SHAPE(shape.dims[2], shape.dims[3], shape.dims[1],
                                          x->shape.dims[1], window->size[0], window->size[1])));
    return kiln_set_output(node, KILN_FLOAT32, shape);
}

static int64_t local_flops(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 2 * kiln_shape_span(&node->inputs[1]->shape, 3, 6));
}

static double local_sum(const kiln_node *node, const kiln_operands *operands, const int64_t *at) {
    const kiln_window *window = &node->attrs.conv.window;
    const int64_t *in = node->inputs[0]->shape.dims, *out = node->outputs[0]->shape.dims;
    kiln_shape filter_shape = KILN_SHAPE(in[1], window->size[0], window->size[1]);
    int64_t depth = kiln_shape_elements(&filter_shape);
    const float *x = operands->inputs[0], *weights = operands->inputs[1];
    weights += ((at[2] * out[3] + at[3]) * out[1] + at[1]) * depth;
    int64_t top = at[2] * window->stride[0] - window->pad_before[0];
    int64_t left = at[3] * window->stride[1] - window->pad_before[1];
    double sum = 0;
    KILN_FOR_EACH (tap, &filter_shape, 0, depth) {
        int64_t row = top + tap.index[1] * window->dilation[0];
        int64_t column = left + tap.index[2] * window->dilation[1];
        if (row >= 0 && row < in[2] && column >= 0 && column < in[3])
            sum += (double)weights[tap.position] *
                   x[((at[0] * in[1] + tap.index[0]) * in[2] + row) * in[3] + column];
    }
    return sum;
}

static void local_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                        int64_t end) {
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end)
        y[at.position] = (float)local_sum(node, operands, at.index);
}

static kiln_status local_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, local_range);
}

const kiln_op_info kiln_local_op = {
    .name = "local",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = local_infer,
    .flops = local_flops,
    .separate_axes = kiln_image_axis,
    .reference = local_reference,
};
