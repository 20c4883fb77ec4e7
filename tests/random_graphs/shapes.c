/* The moves that the planner turns into views, and a few more that only move data. */
#include "random_graphs/moves.h"

static kiln_tensor *join(kiln_generator *g, kiln_tensor *const *parts, int count, int axis) {
    return kiln_emit_concat(kiln_next_layer(g, "concat"), parts, count, axis);
}

/* Any earlier pictures that fit: inputs, the same one twice, parts of other concats. */
kiln_tensor *kiln_move_concat(kiln_generator *g, kiln_tensor *x) {
    int axis = kiln_one_in(g, 4) ? kiln_draw(g, 0, 3) : 1, count = kiln_draw(g, 2, 3);
    kiln_tensor *parts[3];
    for (int i = 0; i < count; i++) {
        parts[i] = kiln_draw_match(g, x, axis);
        if (!parts[i] || kiln_one_in(g, 12))
            parts[i] = kiln_draw_constant(g, x->shape, -1, 1);
    }
    parts[kiln_draw(g, 0, count - 1)] = x;
    return join(g, parts, count, axis);
}

/* As in Inception. */
kiln_tensor *kiln_move_branches(kiln_generator *g, kiln_tensor *x) {
    int count = kiln_draw(g, 2, 4);
    kiln_tensor *parts[4];
    for (int i = 0; i < count; i++) {
        parts[i] = kiln_keep(g, kiln_same_conv(g, x, kiln_draw_channels(g)));
        if (kiln_one_in(g, 3))
            parts[i] = kiln_same_conv(g, parts[i], kiln_draw_channels(g));
    }
    return join(g, parts, count, 1);
}

/* Joins some of a tensor's halves, itself, and what is computed from them, as in CSP blocks. */
kiln_tensor *kiln_move_split(kiln_generator *g, kiln_tensor *x) {
    int64_t first = kiln_draw_channels(g), second = kiln_one_in(g, 3) ? kiln_draw(g, 1, 9) : first;
    kiln_tensor *whole = kiln_keep(g, kiln_same_conv(g, x, first + second));
    kiln_builder *b = kiln_next_layer(g, "split");
    kiln_tensor *low = kiln_emit_slice(b, whole, 1, 0, first);
    kiln_tensor *high = kiln_emit_slice(b, whole, 1, first, second);
    kiln_tensor *y = kiln_keep(g, kiln_same_conv(g, kiln_one_in(g, 3) ? whole : high, first));
    kiln_tensor *const forms[][3] = {{low, high, y}, {high, y}, {y, low},       {low, y},
                                     {whole, y},     {y, high}, {high, y, low}, {high, low, y}};
    kiln_tensor *const *parts = forms[kiln_draw(g, 0, KILN_COUNT_OF(forms) - 1)];
    return join(g, parts, parts[2] ? 3 : 2, 1);
}

/* DenseNet's concats: nested in either order, or each listing all its parts. */
kiln_tensor *kiln_move_dense_block(kiln_generator *g, kiln_tensor *x) {
    int form = kiln_draw(g, 0, 2), depth = kiln_draw(g, 2, 3);
    kiln_tensor *parts[4] = {x};
    for (int i = 1; i <= depth; i++) {
        parts[i] = kiln_same_conv(g, kiln_move_epilogue(g, x), kiln_draw_channels(g));
        kiln_tensor *pair[] = {form ? x : parts[i], form ? parts[i] : x};
        x = kiln_keep(g, form == 2 ? join(g, parts, i + 1, 1) : join(g, pair, 2, 1));
    }
    return x;
}

kiln_tensor *kiln_move_slice(kiln_generator *g, kiln_tensor *x) {
    kiln_attrs attrs = {.slice = {.shape = x->shape, .step = {1, 1, 1, 1}}};
    bool is_large = kiln_shape_elements(&x->shape) > KILN_MAX_GROWING_ELEMENTS;
    for (int axis = 0; axis < 4; axis++) {
        if (!is_large && !kiln_one_in(g, axis == 1 ? 2 : 3))
            continue;
        int64_t size = x->shape.dims[axis], step = kiln_one_in(g, 3) ? 2 : 1;
        int64_t start = kiln_draw(g, 0, size / 2);
        if (axis == 1 && g->has_round_channels)
            start -= start % 8;
        int64_t room = kiln_ceil_div(size - start, step);
        int64_t length = kiln_one_in(g, 2) ? room : kiln_draw(g, (room + 1) / 2, room);
        bool reverses = kiln_one_in(g, 6);
        attrs.slice.shape.dims[axis] = length;
        attrs.slice.start[axis] = reverses ? start + (length - 1) * step : start;
        attrs.slice.step[axis] = reverses ? -step : step;
    }
    return kiln_emit(kiln_next_layer(g, "slice"), KILN_OP_SLICE, &attrs, &x, 1);
}

static int64_t draw_factor(kiln_generator *g, int64_t number) {
    int64_t factor = kiln_draw(g, 1, kiln_min(number, 8));
    while (number % factor)
        factor--;
    return factor;
}

/* ShuffleNet's channel shuffle, or depth to space. */
kiln_tensor *kiln_move_shuffle(kiln_generator *g, kiln_tensor *x) {
    const int64_t *dims = x->shape.dims;
    int64_t groups = draw_factor(g, dims[1]), rest = dims[1] / groups;
    kiln_builder *b = kiln_next_layer(g, "shuffle");
    kiln_tensor *y = kiln_emit_reshape(b, x, KILN_SHAPE(dims[0], groups, rest, dims[2], dims[3]));
    if (!kiln_one_in(g, 3)) {
        y = kiln_emit_reshape(b, kiln_emit_transpose(b, y, (int[]){0, 2, 1, 3, 4}), x->shape);
        return kiln_one_in(g, 3) ? y : kiln_move_conv(g, y);
    }
    y = kiln_emit_transpose(b, y, (int[]){0, 2, 3, 4, 1});
    return kiln_emit_reshape(b, y, KILN_SHAPE(dims[0], rest, dims[2], dims[3] * groups));
}

kiln_tensor *kiln_move_transpose(kiln_generator *g, kiln_tensor *x) {
    for (int left = kiln_draw(g, 1, 2); left > 0; left--) {
        int order[4] = {0, 1, 2, 3};
        for (int i = kiln_one_in(g, 6) ? 0 : 1; i < 3; i++) {
            int other = kiln_draw(g, i, 3), axis = order[i];
            order[i] = order[other];
            order[other] = axis;
        }
        x = kiln_emit_transpose(kiln_next_layer(g, "transpose"), x, order);
    }
    return x;
}

/* Moves a factor from one axis to another. */
kiln_tensor *kiln_move_reshape(kiln_generator *g, kiln_tensor *x) {
    for (int left = kiln_draw(g, 1, 2); left > 0; left--) {
        kiln_shape shape = x->shape;
        int from = kiln_draw(g, 0, 3);
        int64_t factor = draw_factor(g, shape.dims[from]);
        shape.dims[from] /= factor;
        shape.dims[kiln_draw(g, 1, 3)] *= factor;
        x = kiln_emit_reshape(kiln_next_layer(g, "reshape"), x, shape);
    }
    return x;
}

kiln_tensor *kiln_move_pad(kiln_generator *g, kiln_tensor *x) {
    kiln_attrs attrs = {.pad = {.kind = kiln_one_in(g, 4)
                                            ? kiln_draw(g, KILN_PAD_EDGE, KILN_PAD_WRAP)
                                            : KILN_PAD_CONSTANT}};
    attrs.pad.value = kiln_one_in(g, 6) ? 0.5 : 0;
    for (int axis = kiln_one_in(g, 6) ? 1 : 2; axis < 4; axis++) {
        attrs.pad.before[axis] = kiln_draw(g, 0, 1);
        attrs.pad.after[axis] = kiln_draw(g, 0, 2);
    }
    x = kiln_emit(kiln_next_layer(g, "pad"), KILN_OP_PAD, &attrs, &x, 1);
    return kiln_one_in(g, 3) ? kiln_move_pool(g, x) : kiln_move_conv(g, x);
}

/* As in a feature pyramid: mostly after a convolution, and often joined to a finer picture. */
kiln_tensor *kiln_move_upsample(kiln_generator *g, kiln_tensor *x) {
    if (!kiln_one_in(g, 3))
        x = kiln_same_conv(g, x, kiln_draw_channels(g));
    int factor = kiln_one_in(g, 5) ? 3 : 2;
    x = kiln_emit_upsample(kiln_next_layer(g, "upsample"), x, 2, factor);
    kiln_tensor *finer = kiln_draw_match(g, x, 1);
    return finer ? join(g, (kiln_tensor *[]){x, finer}, 2, 1) : x;
}

/* SSD's heads: convolutions of several pictures, flattened pixel by pixel into one output. */
kiln_tensor *kiln_move_heads(kiln_generator *g, kiln_tensor *x) {
    int64_t batch = x->shape.dims[0], classes = kiln_draw(g, 1, 6);
    kiln_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        kiln_tensor *source = g->pictures[kiln_draw(g, 0, g->picture_count - 1)];
        if (source->shape.dims[0] != batch)
            source = x;
        kiln_tensor *y = kiln_same_conv(g, source, classes * kiln_draw(g, 1, 4));
        kiln_builder *b = kiln_next_layer(g, "flatten");
        y = kiln_one_in(g, 5) ? y : kiln_emit_transpose(b, y, (int[]){0, 2, 3, 1});
        parts[i] = kiln_emit_reshape(b, y, KILN_SHAPE(batch, kiln_shape_span(&y->shape, 1, 4)));
        if (kiln_one_in(g, 4))
            parts[i] = kiln_move_epilogue(g, parts[i]);
    }
    kiln_tensor *all = join(g, parts, 3, 1);
    kiln_builder *b = kiln_next_layer(g, "scores");
    all = kiln_emit_reshape(b, all, KILN_SHAPE(batch, all->shape.dims[1] / classes, classes));
    kiln_make_output(g, kiln_one_in(g, 2) ? kiln_emit_softmax(b, all, 2) : all);
    return x;
}
