/* Weights as the tensor-core kernels read them.
 *
 * Each column is scaled by a power of two that puts its largest weight near 1000, and the epilogue
 * scales the FP32 sum back. So no weight is too large for FP16, and none that matters too small. */
#include "backend/cuda/conv.h"

#include "base/half.h"
#include "base/vectors.h"

#include <math.h>

typedef struct recipe {
    kiln_cuda_conv conv;
    kiln_cuda_weight_layout layout;
} recipe;

typedef struct packing_job {
    const recipe *recipe;
    float *table;
    uint16_t *weights;
} packing_job;

static float value_or(const kiln_tensor *tensor, int64_t index, float fallback) {
    return tensor ? kiln_tensor_floats(tensor)[index] : fallback;
}

/* Siblings whose activations differ share one with a slope per column. */
static float slope_of(const kiln_node *node, int64_t channel) {
    kiln_activation activation = node->activation;
    float slope =
        activation.kind == KILN_ACT_LEAKY ? activation.alpha : activation.kind == KILN_ACT_NONE;
    return value_or(node->inputs[KILN_CONV_SLOPE], channel, slope);
}

static void fill_table(float *table, int columns, int column, const kiln_node *node,
                       int64_t channel, float scale) {
    table[column] = scale;
    table[columns + column] = value_or(node->inputs[KILN_CONV_BIAS], channel, 0);
    table[2 * columns + column] = slope_of(node, channel);
}

/* The exponent of the largest magnitude, found on the bits so that the loop vectorises. */
KILN_WIDEST_VECTORS static int largest_exponent(const float *values, int64_t count) {
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)((kiln_float_bits){.value = values[i]}.bits & INT32_MAX);
        largest = magnitude > largest ? magnitude : largest;
    }
    return (int)kiln_max((largest >> 23) - 127, -100);
}

/* The place among the matrix products whose results land in the lane that stores `channel`. Each
 * product gives a lane two channels: neighbouring columns, or rows eight apart. */
static int product_place(const kiln_cuda_weight_layout *layout, int channel) {
    int lanes = layout->pixels_are_rows ? 4 : 8, within = channel % (lanes * layout->lane_channels);
    int lane = within / layout->lane_channels, product = within % layout->lane_channels / 2;
    int in_product = layout->pixels_are_rows ? 2 * lane + within % 2 : lane + within % 2 * 8;
    return channel - within + 2 * lanes * product + in_product;
}

/* Writes one filter, given as [channel][tap], whose first channel is `first` of its group's. */
static void place_filter(const recipe *r, const float *filter, const kiln_shape *shape, int first,
                         float factor, int column, uint16_t *tile) {
    enum {
        PIECE = 1024
    };
    const kiln_cuda_weight_layout *layout = &r->layout;
    int channels = (int)shape->dims[1], taps = (int)(shape->dims[2] * shape->dims[3]);
    bool is_flattened = taps != kiln_cuda_tap_count(&r->conv);
    for (int tap = 0; tap < taps; tap++) {
        for (int start = 0; start < channels; start += PIECE) {
            uint16_t halves[PIECE];
            int count = (int)kiln_min(PIECE, channels - start);
            for (int i = 0; i < count; i++)
                halves[i] = kiln_float_to_half(filter[(int64_t)(start + i) * taps + tap] * factor);
            int channel = first + start + (is_flattened ? tap * channels : 0);
            for (int i = 0, run; i < count; i += run) {
                int into_vector = (channel + i) & (layout->vector - 1);
                run = (int)kiln_min(layout->vector - into_vector, count - i);
                int64_t place = layout->place(&r->conv, layout, column, is_flattened ? 0 : tap,
                                              channel + i - into_vector);
                for (int j = into_vector; j < into_vector + run; j++)
                    tile[place + layout->spread[j]] = halves[i + j - into_vector];
            }
        }
    }
}

static void pack_column(const packing_job *job, int column) {
    const kiln_cuda_conv *conv = &job->recipe->conv;
    const kiln_cuda_weight_layout *layout = &job->recipe->layout;
    int group = column / layout->group_columns, within = column % layout->group_columns;
    if (within >= conv->out_c)
        return;
    int64_t channel = (int64_t)group * conv->out_c + within;
    const kiln_node *const *sibling = conv->siblings;
    while (channel >= (*sibling)->outputs[0]->shape.dims[1])
        channel -= (*sibling++)->outputs[0]->shape.dims[1];
    const kiln_tensor *weights = (*sibling)->inputs[KILN_CONV_WEIGHTS];
    int64_t length = kiln_shape_span(&weights->shape, 1, 4);
    const float *filter = kiln_tensor_floats(weights) + channel * length;

    /* The scale's sign goes into the weights: a fused max pool needs a positive scale. */
    int shift = 9 - largest_exponent(filter, length);
    float scale = value_or((*sibling)->inputs[KILN_CONV_SCALE], channel, 1);
    fill_table(job->table, conv->groups * layout->group_columns, column, *sibling, channel,
               ldexpf(fabsf(scale), -shift));
    int first = within / (conv->out_c / conv->merged_groups) * (int)weights->shape.dims[1];
    int in_tile = column % layout->tile_columns;
    place_filter(job->recipe, filter, &weights->shape, first, copysignf(ldexpf(1, shift), scale),
                 product_place(layout, in_tile),
                 job->weights + (int64_t)(column - in_tile) * layout->column_halves);
}

static void pack_columns(void *job, size_t first, size_t count) {
    for (size_t column = first; column < first + count; column++)
        pack_column(job, (int)column);
}

static void pack_conv(const void *context, pthreadpool_t threads, void *out) {
    const recipe *r = context;
    int columns = r->conv.groups * r->layout.group_columns;
    packing_job job = {r, out, (uint16_t *)((float *)out + KILN_CUDA_TABLE_ROWS * columns)};
    pthreadpool_parallelize_1d_tile_1d(threads, pack_columns, &job, columns, 16, 0);
}

static int window_taps(const kiln_node *window) {
    return window->attrs.conv.window.size[0] * window->attrs.conv.window.size[1];
}

/* Depthwise weights stay in FP32: the table, then a row per tap. */
static void pack_window(const void *context, pthreadpool_t threads, void *out) {
    (void)threads;
    const recipe *r = context;
    const kiln_node *node = r->conv.window;
    const float *weights = kiln_tensor_floats(node->inputs[KILN_CONV_WEIGHTS]);
    int columns = r->layout.group_columns, taps = window_taps(node);
    float *table = out;
    for (int channel = 0; channel < r->conv.out_c; channel++) {
        fill_table(table, columns, channel, node, channel,
                   value_or(node->inputs[KILN_CONV_SCALE], channel, 1));
        for (int tap = 0; tap < taps; tap++)
            table[(KILN_CUDA_TABLE_ROWS + tap) * columns + channel] = weights[channel * taps + tap];
    }
}

/* An affine prologue's scales, then its shifts. */
static void pack_prologue(const void *context, pthreadpool_t threads, void *out) {
    (void)threads;
    const kiln_cuda_conv *conv = &((const recipe *)context)->conv;
    kiln_tensor *const *inputs = conv->prologue->inputs;
    uint16_t *scales = out, *shifts = scales + conv->in_c;
    for (int channel = 0; channel < conv->in_c; channel++) {
        scales[channel] = kiln_float_to_half(value_or(inputs[KILN_AFFINE_SCALE], channel, 1));
        shifts[channel] = kiln_float_to_half(value_or(inputs[KILN_AFFINE_SHIFT], channel, 0));
    }
}

kiln_status kiln_cuda_conv_packings(kiln_arena *arena, const kiln_cuda_conv *conv,
                                    const kiln_cuda_weight_layout *layout,
                                    kiln_gpu_packing *out_conv, kiln_gpu_packing *out_extra) {
    const recipe *r = kiln_arena_copy(arena, &(recipe){*conv, *layout}, 1, sizeof *r);
    if (!r)
        return kiln_no_memory();
    size_t columns = (size_t)conv->groups * layout->group_columns;
    size_t table_bytes = KILN_CUDA_TABLE_ROWS * columns * sizeof(float);
    *out_conv = (kiln_gpu_packing){table_bytes + columns * layout->column_halves * sizeof(uint16_t),
                                   KILN_FLOAT16, pack_conv, r};
    *out_extra = (kiln_gpu_packing){0};
    if (conv->window && conv->window->op == KILN_OP_CONV)
        *out_extra =
            (kiln_gpu_packing){table_bytes + columns * window_taps(conv->window) * sizeof(float),
                               KILN_FLOAT32, pack_window, r};
    else if (conv->prologue && !conv->gate)
        *out_extra =
            (kiln_gpu_packing){2 * conv->in_c * sizeof(uint16_t), KILN_FLOAT16, pack_prologue, r};
    return NULL;
}
