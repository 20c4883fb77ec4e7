/* The moves that compute. Each draw is a statement of its own: C leaves the order of a call's
 * arguments open, and a seed must give one graph under every compiler. */
#include "random_graphs/moves.h"

#include <math.h>

static const kiln_activation activations[] = {
    {KILN_ACT_RELU},
    {KILN_ACT_RELU},
    {KILN_ACT_RELU},
    {KILN_ACT_RELU},
    {KILN_ACT_LEAKY, 0.1f},
    {KILN_ACT_LEAKY, 0.1f},
    {KILN_ACT_LEAKY, -0.5f},
    {KILN_ACT_LINEAR, -0.75f, 0.25f},
    {KILN_ACT_CLIP, 0, 6},
    {KILN_ACT_CLIP, -0.25f, 0.5f},
    {KILN_ACT_SIGMOID},
    {KILN_ACT_TANH},
    {KILN_ACT_ELU, 1, 1},
    {KILN_ACT_SWISH, 1},
    {KILN_ACT_MISH},
    {KILN_ACT_HARD_SWISH},
    {KILN_ACT_GELU},
    {KILN_ACT_ABS},
    {KILN_ACT_GELU_TANH},
    {KILN_ACT_SIN},
    {KILN_ACT_HARD_SIGMOID, 0.2f, 0.5f},
};

static kiln_tensor *apply(kiln_generator *g, kiln_tensor *x, kiln_activation activation) {
    return kiln_emit_activation(kiln_next_layer(g, "activation"), x, activation);
}

static kiln_tensor *combine(kiln_generator *g, kiln_binary_kind kind, kiln_tensor *a,
                            kiln_tensor *b) {
    bool swaps = kiln_one_in(g, 2);
    return kiln_emit_binary(kiln_next_layer(g, "binary"), kind, swaps ? b : a, swaps ? a : b);
}

/* One value, or one for each index of one axis, which is mostly the channels. */
static kiln_shape draw_broadcast(kiln_generator *g, const kiln_tensor *x) {
    kiln_shape shape = {x->shape.rank, {1, 1, 1, 1, 1, 1}};
    int axis = kiln_one_in(g, 3) ? kiln_draw(g, 0, x->shape.rank - 1) : 1;
    if (!kiln_one_in(g, 3))
        shape.dims[axis] = x->shape.dims[axis];
    return shape;
}

static kiln_tensor *arithmetic(kiln_generator *g, kiln_tensor *x) {
    if (kiln_one_in(g, 2)) {
        kiln_shape channels = KILN_SHAPE(x->shape.dims[1]);
        kiln_tensor *scale = kiln_draw_constant(g, channels, kiln_one_in(g, 4) ? -1 : 0.5f, 1.25f);
        kiln_tensor *shift = kiln_draw_constant(g, channels, -0.5f, 0.5f);
        return kiln_emit_affine(kiln_next_layer(g, "affine"), x, scale, shift);
    }
    kiln_tensor *operand = kiln_draw_constant(g, draw_broadcast(g, x), 0.75f, 1.25f);
    kiln_binary_kind kind = kiln_draw(g, KILN_BINARY_ADD, KILN_BINARY_DIV);
    if (kind == KILN_BINARY_DIV)
        return kiln_emit_binary(kiln_next_layer(g, "binary"), kind, x, operand);
    return combine(g, kind, x, operand);
}

/* x * gate(x), as exporters spell it; sometimes with a constant that makes it something else. */
static kiln_tensor *gated(kiln_generator *g, kiln_tensor *x) {
    float one = kiln_one_in(g, 5) ? 0.9f : 1;
    kiln_tensor *gate;
    switch (kiln_draw(g, 0, 4)) {
    case 0:
        gate = apply(g, apply(g, x, (kiln_activation){KILN_ACT_LINEAR, one}),
                     (kiln_activation){KILN_ACT_SIGMOID});
        break;
    case 1:
        gate = apply(g, x, (kiln_activation){KILN_ACT_LINEAR, 1, 3 * one});
        gate = apply(g, gate, (kiln_activation){KILN_ACT_CLIP, 0, 6});
        gate = apply(g, gate, (kiln_activation){KILN_ACT_LINEAR, 1.0f / 6});
        break;
    case 2:
        gate = apply(g, x, (kiln_activation){KILN_ACT_LINEAR, (float)M_SQRT1_2});
        gate = apply(g, gate, (kiln_activation){KILN_ACT_ERF});
        gate = apply(g, gate, (kiln_activation){KILN_ACT_LINEAR, 1, one});
        return apply(g, combine(g, KILN_BINARY_MUL, x, gate),
                     (kiln_activation){KILN_ACT_LINEAR, 0.5f});
    case 3:
        gate = apply(g, apply(g, x, (kiln_activation){KILN_ACT_POWER, 3}),
                     (kiln_activation){KILN_ACT_LINEAR, 0.044715f});
        gate = apply(g, combine(g, KILN_BINARY_ADD, x, gate),
                     (kiln_activation){KILN_ACT_LINEAR, sqrtf((float)M_2_PI)});
        gate = apply(g, apply(g, gate, (kiln_activation){KILN_ACT_TANH}),
                     (kiln_activation){KILN_ACT_LINEAR, 0.5f, 0.5f * one});
        break;
    default:
        gate = apply(g, x, (kiln_activation){KILN_ACT_SOFTPLUS});
        gate = apply(g, gate, (kiln_activation){KILN_ACT_TANH});
    }
    return combine(g, KILN_BINARY_MUL, x, gate);
}

static kiln_tensor *activate(kiln_generator *g, kiln_tensor *x) {
    int choice = kiln_draw(g, 0, 11);
    if (choice == 0)
        return gated(g, x);
    if (choice == 1) {
        kiln_tensor *slope = kiln_draw_constant(g, KILN_SHAPE(x->shape.dims[1]), -0.5f, 0.5f);
        return kiln_emit_prelu(kiln_next_layer(g, "prelu"), x, slope);
    }
    if (choice == 2) {
        kiln_tensor *slope = kiln_draw_constant(g, draw_broadcast(g, x), -0.5f, 0.5f);
        return kiln_emit_binary(kiln_next_layer(g, "prelu"), KILN_BINARY_PRELU, x, slope);
    }
    return apply(g, x, activations[kiln_draw(g, 0, KILN_COUNT_OF(activations) - 1)]);
}

/* Suits any rank from 2 up. Now and then a tensor in the middle gets a second reader. */
kiln_tensor *kiln_move_epilogue(kiln_generator *g, kiln_tensor *x) {
    for (int left = kiln_draw(g, 0, 2); left > 0; left--) {
        if (x->shape.rank == 4 && kiln_one_in(g, 12))
            kiln_keep(g, x);
        x = arithmetic(g, x);
    }
    if (kiln_one_in(g, 30))
        kiln_make_output(g, x);
    x = kiln_one_in(g, 4) ? x : activate(g, x);
    return kiln_one_in(g, 10) ? arithmetic(g, x) : x;
}

static kiln_tensor *draw_weights(kiln_generator *g, kiln_shape shape, int64_t taps) {
    float limit = sqrtf(3.0f / (float)taps);
    return kiln_draw_constant(g, shape, -limit, limit);
}

static kiln_tensor *draw_bias(kiln_generator *g, int64_t filters) {
    return kiln_one_in(g, 2) ? kiln_draw_constant(g, KILN_SHAPE(filters), -0.5f, 0.5f) : NULL;
}

static kiln_tensor *convolve(kiln_generator *g, kiln_tensor *x, int64_t filters, kiln_window window,
                             int groups) {
    kiln_shape shape =
        KILN_SHAPE(filters, x->shape.dims[1] / groups, window.size[0], window.size[1]);
    kiln_tensor *weights = draw_weights(g, shape, kiln_shape_span(&shape, 1, 4));
    kiln_tensor *bias = draw_bias(g, filters);
    return kiln_emit_conv(kiln_next_layer(g, "conv"), x, weights, bias, window, groups);
}

/* Mostly the windows that real networks use. */
static kiln_window draw_window(kiln_generator *g, const kiln_tensor *x) {
    static const int sizes[] = {1, 1, 1, 2, 3, 3, 3, 3, 5, 7};
    int size = sizes[kiln_draw(g, 0, KILN_COUNT_OF(sizes) - 1)];
    int stride = kiln_one_in(g, 3) ? 2 : 1;
    kiln_window window = kiln_square_window(size, stride, kiln_one_in(g, 5) ? 0 : size / 2);
    bool is_odd = kiln_one_in(g, 4);
    for (int i = 0; i < 2; i++) {
        if (is_odd) {
            window.size[i] = kiln_draw(g, 1, 4);
            window.stride[i] = kiln_draw(g, 1, 3);
            window.dilation[i] = kiln_one_in(g, 3) ? 2 : 1;
            window.pad_before[i] = kiln_draw(g, 0, window.size[i] - 1);
            window.pad_after[i] = kiln_draw(g, 0, window.size[i] - 1);
        }
        int64_t room = x->shape.dims[2 + i] + window.pad_before[i] + window.pad_after[i];
        if (window.dilation[i] * (window.size[i] - 1) + 1 > room) {
            window.size[i] = 1;
            window.pad_before[i] = window.pad_after[i] = 0;
        }
    }
    return window;
}

static int draw_groups(kiln_generator *g, const kiln_tensor *x, int *out_filters) {
    int channels = (int)x->shape.dims[1], groups = 1;
    *out_filters = kiln_draw_channels(g);
    if (kiln_one_in(g, 4)) {
        *out_filters = kiln_one_in(g, 5) ? 2 * channels : channels;
        return channels;
    }
    if (kiln_one_in(g, 5))
        for (groups = kiln_draw(g, 2, 4); channels % groups;)
            groups--;
    *out_filters = (int)kiln_round_up(*out_filters, groups);
    return groups;
}

kiln_tensor *kiln_move_conv(kiln_generator *g, kiln_tensor *x) {
    int filters, groups = draw_groups(g, x, &filters);
    kiln_window window = draw_window(g, x);
    if (kiln_one_in(g, 20)) { /* as in atrous pyramid pooling */
        int rate = kiln_draw(g, 2, 12);
        window = kiln_square_window(3, 1, rate);
        window.dilation[0] = window.dilation[1] = rate;
    }
    return kiln_move_epilogue(g, convolve(g, x, filters, window, groups));
}

kiln_tensor *kiln_same_conv(kiln_generator *g, kiln_tensor *x, int64_t filters) {
    int size = kiln_one_in(g, 2) ? 1 : 3;
    int groups = filters == x->shape.dims[1] && kiln_one_in(g, 4) ? (int)filters : 1;
    kiln_window window = kiln_square_window(size, 1, size / 2);
    return kiln_move_epilogue(g, convolve(g, x, filters, window, groups));
}

kiln_tensor *kiln_move_deconv(kiln_generator *g, kiln_tensor *x) {
    int filters, groups = draw_groups(g, x, &filters);
    int size = kiln_draw(g, 1, 4);
    int stride = kiln_draw(g, 1, 2);
    kiln_window window = kiln_square_window(size, stride, kiln_draw(g, 0, (size - 1) / 2));
    kiln_shape shape = KILN_SHAPE(x->shape.dims[1], filters / groups, size, size);
    kiln_tensor *weights = draw_weights(g, shape, x->shape.dims[1] / groups * size * size);
    kiln_tensor *bias = draw_bias(g, filters);
    kiln_attrs attrs = {.conv = {.window = window, .groups = groups}};
    kiln_tensor *y = kiln_emit(kiln_next_layer(g, "deconv"), KILN_OP_DECONV, &attrs,
                               (kiln_tensor *[]){x, weights, bias}, 3);
    y = kiln_move_epilogue(g, y);
    if (!kiln_one_in(g, 3))
        return y;
    kiln_tensor *skip = kiln_emit(kiln_next_layer(g, "deconv"), KILN_OP_DECONV, &attrs,
                                  (kiln_tensor *[]){x, weights}, 2);
    return combine(g, KILN_BINARY_ADD, y, skip);
}

static kiln_tensor *dense(kiln_generator *g, kiln_tensor *x, int axis, int64_t filters) {
    int64_t depth = kiln_shape_span(&x->shape, axis, x->shape.rank);
    kiln_tensor *weights = draw_weights(g, KILN_SHAPE(filters, depth), depth);
    kiln_tensor *bias = draw_bias(g, filters);
    return kiln_move_epilogue(g,
                              kiln_emit_dense(kiln_next_layer(g, "dense"), x, axis, weights, bias));
}

kiln_tensor *kiln_move_dense(kiln_generator *g, kiln_tensor *x) {
    kiln_tensor *y = dense(g, x, 1, kiln_draw_channels(g));
    if (kiln_one_in(g, 2))
        y = dense(g, y, 1, kiln_draw_channels(g));
    if (kiln_one_in(g, 3))
        y = kiln_emit_softmax(kiln_next_layer(g, "softmax"), y, 1);
    kiln_shape shape = KILN_SHAPE(y->shape.dims[0], y->shape.dims[1], 1, 1);
    return kiln_emit_reshape(kiln_next_layer(g, "reshape"), y, shape);
}

kiln_tensor *kiln_move_residual(kiln_generator *g, kiln_tensor *x) {
    int64_t channels = kiln_one_in(g, 3) ? kiln_draw_channels(g) : x->shape.dims[1];
    kiln_tensor *y = x, *shortcut = x;
    for (int left = kiln_draw(g, 0, 2); left > 0; left--)
        y = kiln_same_conv(g, y, kiln_one_in(g, 2) ? y->shape.dims[1] : kiln_draw_channels(g));
    y = kiln_same_conv(g, y, channels);
    if (channels != x->shape.dims[1])
        shortcut = kiln_same_conv(g, x, channels);
    else if (kiln_one_in(g, 4))
        shortcut = activate(g, x); /* computed after the convolution that will add it */
    y = combine(g, KILN_BINARY_ADD, y, shortcut);
    return kiln_one_in(g, 3) ? y : activate(g, y);
}

/* The end of one stage of Caffe's ResNet, and the start of the next. */
kiln_tensor *kiln_move_bottleneck(kiln_generator *g, kiln_tensor *x) {
    x = kiln_move_residual(g, x);
    int filters = kiln_draw_channels(g);
    kiln_window window = kiln_square_window(1, kiln_one_in(g, 4) ? 3 : 2, 0);
    kiln_tensor *shortcut = convolve(g, x, filters, window, 1);
    kiln_tensor *y = activate(g, convolve(g, x, kiln_draw_channels(g), window, 1));
    return combine(g, KILN_BINARY_ADD, kiln_same_conv(g, y, filters), shortcut);
}

static kiln_tensor *pool(kiln_generator *g, kiln_tensor *x, int kind, kiln_window window) {
    return kiln_emit_pool(kiln_next_layer(g, "pool"), x, (kiln_pool_attrs){kind, window});
}

static kiln_tensor *pool_whole(kiln_generator *g, kiln_tensor *x, int kind) {
    kiln_window window = kiln_square_window(1, 1, 0);
    window.size[0] = (int)x->shape.dims[2];
    window.size[1] = (int)x->shape.dims[3];
    return pool(g, x, kind, window);
}

/* Squeeze and excitation. */
kiln_tensor *kiln_move_excite(kiln_generator *g, kiln_tensor *x) {
    kiln_window cell = kiln_square_window(1, 1, 0);
    kiln_tensor *y = pool_whole(g, x, KILN_POOL_MEAN_INSIDE);
    y = activate(g, convolve(g, y, kiln_draw_channels(g), cell, 1));
    y = apply(g, convolve(g, y, x->shape.dims[1], cell, 1), (kiln_activation){KILN_ACT_SIGMOID});
    return combine(g, KILN_BINARY_MUL, x, y);
}

kiln_tensor *kiln_move_pool(kiln_generator *g, kiln_tensor *x) {
    int kind = kiln_one_in(g, 2) ? KILN_POOL_MAX : kiln_draw(g, 0, KILN_POOL_MEAN_PADDED);
    if (kiln_one_in(g, 2))
        x = kiln_same_conv(g, x, kiln_draw_channels(g));
    if (kiln_one_in(g, 5))
        return pool_whole(g, x, kind);
    kiln_window window = draw_window(g, x);
    if (kiln_one_in(g, 3) && x->shape.dims[2] > 1 && x->shape.dims[3] > 1)
        window = kiln_square_window(2, 2, 0);
    window.dilation[0] = window.dilation[1] = 1; /* so that no window misses the picture */
    return pool(g, x, kind, window);
}

kiln_tensor *kiln_move_pyramid(kiln_generator *g, kiln_tensor *x) {
    kiln_tensor *parts[4] = {x};
    for (int i = 1; i < 4; i++) {
        int size = kiln_draw(g, 2, 9);
        kiln_window window = kiln_square_window(size, 1, size / 2);
        window.pad_before[0] = window.pad_before[1] = (size - 1) / 2;
        parts[i] = pool(g, x, KILN_POOL_MAX, window);
    }
    return kiln_emit_concat(kiln_next_layer(g, "concat"), parts, 4, 1);
}

kiln_tensor *kiln_move_binary(kiln_generator *g, kiln_tensor *x) {
    static const kiln_binary_kind kinds[] = {KILN_BINARY_ADD, KILN_BINARY_ADD, KILN_BINARY_SUB,
                                             KILN_BINARY_MUL, KILN_BINARY_MAX, KILN_BINARY_MIN};
    kiln_binary_kind kind = kinds[kiln_draw(g, 0, KILN_COUNT_OF(kinds) - 1)];
    kiln_tensor *other = kiln_draw_match(g, x, -1);
    if (!other || kiln_one_in(g, 6))
        other = kiln_draw_constant(g, x->shape, -1, 1);
    if (kind == KILN_BINARY_MUL) /* which keeps the product small */
        other = apply(g, other, (kiln_activation){KILN_ACT_TANH});
    return kiln_move_epilogue(g, combine(g, kind, x, other));
}

kiln_tensor *kiln_move_normalize(kiln_generator *g, kiln_tensor *x) {
    kiln_builder *b = kiln_next_layer(g, "normalize");
    unsigned axes = 2U * kiln_draw(g, 1, 7);
    kiln_attrs attrs;
    switch (kiln_draw(g, 0, 4)) {
    case 0:
        return kiln_emit_softmax(b, x, kiln_draw(g, 1, 3));
    case 1:
        return kiln_emit_reduce(b, kiln_draw(g, KILN_REDUCE_MEAN, KILN_REDUCE_MIN), x, axes);
    case 2:
        attrs.lrn = (kiln_lrn_attrs){2, 2, 0.1f, 0.75f, 1, -1};
        return kiln_emit(b, KILN_OP_LRN, &attrs, &x, 1);
    case 3:
        x = kiln_same_conv(g, x, 6 * kiln_draw(g, 1, 4));
        attrs.yolo = (kiln_yolo_attrs){6, ~0xcU, 3, 1.05f};
        return kiln_emit(kiln_next_layer(g, "yolo"), KILN_OP_YOLO, &attrs, &x, 1);
    default: /* a large epsilon, since dividing by a small deviation would magnify errors */
        attrs.normalize = (kiln_normalize_attrs){kiln_draw(g, 0, KILN_NORMALIZE_L2), axes, 0.5f};
        return kiln_emit(b, KILN_OP_NORMALIZE, &attrs, &x, 1);
    }
}

kiln_tensor *kiln_multiply(kiln_generator *g, kiln_tensor *a, kiln_tensor *b) {
    return kiln_emit(kiln_next_layer(g, "matmul"), KILN_OP_MATMUL, NULL, (kiln_tensor *[]){a, b},
                     2);
}

/* A transformer's block over the pixels. */
kiln_tensor *kiln_move_attention(kiln_generator *g, kiln_tensor *x) {
    static const int swap[] = {0, 2, 1};
    const kiln_shape shape = x->shape;
    int64_t pixels = shape.dims[2] * shape.dims[3], width = kiln_draw_channels(g);
    kiln_builder *b = kiln_next_layer(g, "tokens");
    kiln_tensor *tokens = kiln_emit_reshape(b, x, KILN_SHAPE(shape.dims[0], shape.dims[1], pixels));
    tokens = kiln_emit_transpose(b, tokens, swap);
    kiln_tensor *y = dense(g, tokens, 2, width);
    if (pixels <= 64) {
        kiln_tensor *keys = apply(g, dense(g, tokens, 2, width), (kiln_activation){KILN_ACT_TANH});
        kiln_tensor *scores = kiln_multiply(g, y, kiln_emit_transpose(b, keys, swap));
        scores = apply(g, scores, (kiln_activation){KILN_ACT_LINEAR, 1.0f / (float)width});
        y = kiln_multiply(g, kiln_emit_softmax(kiln_next_layer(g, "softmax"), scores, 2), y);
    }
    y = combine(g, KILN_BINARY_ADD, dense(g, y, 2, shape.dims[1]), tokens);
    return kiln_emit_reshape(b, kiln_emit_transpose(kiln_next_layer(g, "picture"), y, swap), shape);
}
