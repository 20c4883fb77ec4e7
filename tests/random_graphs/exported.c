/* Layers as exporters spell them, which the passes should recognise. */
#include "random_graphs/moves.h"

static kiln_tensor *binary(kiln_generator *g, kiln_binary_kind kind, kiln_tensor *a,
                           kiln_tensor *b) {
    return kiln_emit_binary(kiln_next_layer(g, "binary"), kind, a, b);
}

static kiln_tensor *transpose(kiln_generator *g, kiln_tensor *x, const int *order) {
    return kiln_emit_transpose(kiln_next_layer(g, "transpose"), x, order);
}

static kiln_tensor *reshape(kiln_generator *g, kiln_tensor *x, kiln_shape shape) {
    return kiln_emit_reshape(kiln_next_layer(g, "reshape"), x, shape);
}

static kiln_tensor *number(kiln_generator *g, float value) {
    return kiln_add_constant(&g->builder, KILN_FLOAT32, (kiln_shape){0}, &value);
}

/* Over the last axis of four, with a large epsilon: a small deviation would magnify errors. */
static kiln_tensor *layer_norm(kiln_generator *g, kiln_tensor *x) {
    kiln_tensor *y = kiln_emit_reduce(kiln_next_layer(g, "mean"), KILN_REDUCE_MEAN, x, 1U << 3);
    x = binary(g, KILN_BINARY_SUB, x, y);
    y = binary(g, KILN_BINARY_MUL, x, x);
    y = kiln_emit_reduce(kiln_next_layer(g, "mean"), KILN_REDUCE_MEAN, y, 1U << 3);
    y = binary(g, KILN_BINARY_ADD, y, number(g, 0.5f));
    y = kiln_emit_activation(kiln_next_layer(g, "root"), y, (kiln_activation){KILN_ACT_SQRT});
    x = binary(g, KILN_BINARY_DIV, x, y);
    x = binary(g, KILN_BINARY_MUL, x, kiln_draw_constant(g, KILN_SHAPE(x->shape.dims[3]), 0.5f, 1));
    return binary(g, KILN_BINARY_ADD, x,
                  kiln_draw_constant(g, KILN_SHAPE(x->shape.dims[3]), -1, 1));
}

/* Residual blocks on a channels-last picture, with transposes around each convolution. */
kiln_tensor *kiln_move_channels_last(kiln_generator *g, kiln_tensor *x) {
    static const int to_last[] = {0, 2, 3, 1}, to_first[] = {0, 3, 1, 2};
    int64_t channels = x->shape.dims[1];
    x = transpose(g, x, to_last);
    for (int left = kiln_draw(g, 1, 2); left > 0; left--) {
        kiln_tensor *y = transpose(g, kiln_one_in(g, 2) ? layer_norm(g, x) : x, to_first);
        y = transpose(g, kiln_same_conv(g, y, channels), to_last);
        x = binary(g, KILN_BINARY_ADD, x, kiln_one_in(g, 2) ? kiln_move_epilogue(g, y) : y);
    }
    return transpose(g, x, to_first);
}

/* Interleaves the halves and cuts the result in two, or takes the even and the odd channels. */
static void shuffle_in_two(kiln_generator *g, kiln_tensor *x, bool interleaves,
                           kiln_tensor **out_halves) {
    kiln_shape half = x->shape;
    const int64_t *dims = half.dims, count = half.dims[1] /= 2;
    if (interleaves) {
        kiln_tensor *y = reshape(g, x, KILN_SHAPE(dims[0], 2, count, dims[2], dims[3]));
        x = reshape(g, transpose(g, y, (int[]){0, 2, 1, 3, 4}), x->shape);
    } else {
        x = reshape(g, x, KILN_SHAPE(dims[0] * count, 2, dims[2] * dims[3]));
        x = transpose(g, x, (int[]){1, 0, 2});
    }
    for (int i = 0; i < 2; i++) {
        kiln_builder *b = kiln_next_layer(g, "half");
        kiln_tensor *part = interleaves ? kiln_emit_slice(b, x, 1, i * count, count)
                                        : kiln_emit_slice(b, x, 0, i, 1);
        out_halves[i] = kiln_emit_reshape(b, part, half);
    }
}

/* A stage of ShuffleNetV2. */
kiln_tensor *kiln_move_shuffle_units(kiln_generator *g, kiln_tensor *x) {
    int channels = kiln_draw_channels(g);
    bool interleaves = kiln_one_in(g, 2);
    kiln_tensor *halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] = kiln_same_conv(g, x, channels);
    for (int left = kiln_draw(g, 1, 3); left > 0; left--) {
        x = kiln_emit_concat(kiln_next_layer(g, "concat"), halves, 2, 1);
        shuffle_in_two(g, kiln_one_in(g, 8) ? kiln_keep(g, x) : x, interleaves, halves);
        halves[1] = kiln_same_conv(g, halves[1], channels);
    }
    return kiln_emit_concat(kiln_next_layer(g, "concat"), halves, 2, 1);
}

static kiln_tensor *zero_if_nan(kiln_generator *g, kiln_tensor *x) {
    kiln_tensor *no = kiln_add_constant(&g->builder, KILN_BOOL, (kiln_shape){0}, &(uint8_t){0});
    kiln_tensor *is_nan = binary(g, KILN_BINARY_EQUAL, no, binary(g, KILN_BINARY_EQUAL, x, x));
    kiln_tensor *zero = kiln_emit_raise_rank(&g->builder, number(g, 0), x->shape.rank);
    return kiln_emit(kiln_next_layer(g, "where"), KILN_OP_WHERE, NULL,
                     (kiln_tensor *[]){is_nan, zero, x}, 3);
}

/* PyTorch's attention, with the channels as heads and the rows as tokens. */
kiln_tensor *kiln_move_scaled_attention(kiln_generator *g, kiln_tensor *x) {
    int64_t tokens = x->shape.dims[2];
    if (tokens > 32)
        return x;
    kiln_tensor *bounded =
        kiln_emit_activation(kiln_next_layer(g, "tanh"), x, (kiln_activation){KILN_ACT_TANH});
    kiln_tensor *queries = binary(g, KILN_BINARY_DIV, bounded, number(g, (float)x->shape.dims[3]));
    kiln_tensor *keys = transpose(g, bounded, (int[]){0, 1, 3, 2});
    kiln_tensor *y = kiln_multiply(g, queries, binary(g, KILN_BINARY_MUL, keys, number(g, 1.3f)));
    if (kiln_one_in(g, 2))
        y = binary(g, KILN_BINARY_ADD, y,
                   kiln_draw_constant(g, KILN_SHAPE(tokens, tokens), 0, (float)kiln_draw(g, 0, 1)));
    y = kiln_emit_softmax(kiln_next_layer(g, "softmax"), y, 3);
    return kiln_multiply(g, kiln_one_in(g, 2) ? zero_if_nan(g, y) : y, x);
}

/* A mean that is expanded to the picture's shape again. */
kiln_tensor *kiln_move_expand(kiln_generator *g, kiln_tensor *x) {
    kiln_tensor *y =
        kiln_emit_reduce(kiln_next_layer(g, "mean"), KILN_REDUCE_MEAN, x, 2U * kiln_draw(g, 1, 7));
    y = kiln_emit(kiln_next_layer(g, "expand"), KILN_OP_TILE, &(kiln_attrs){.shape = x->shape}, &y,
                  1);
    return binary(g, KILN_BINARY_SUB, kiln_one_in(g, 4) ? number(g, 1) : x, y);
}
