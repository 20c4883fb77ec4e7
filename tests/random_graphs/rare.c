/* The operators that few networks have. Where one would jump with a rounding error, it decides by
 * an input of its own, which every device holds exactly. */
#include "random_graphs/moves.h"

#include <stdio.h>

static kiln_tensor *new_input(kiln_generator *g, kiln_dtype dtype, kiln_shape shape) {
    char name[24];
    snprintf(name, sizeof name, "x%d", g->builder.graph->inputs.count);
    return kiln_add_input(&g->builder, name, dtype, shape);
}

static kiln_tensor *emit_pair(kiln_generator *g, kiln_op op, kiln_attrs attrs, kiln_tensor *x,
                              kiln_tensor *other) {
    return kiln_emit(kiln_next_layer(g, "rare"), op, &attrs, (kiln_tensor *[]){x, other}, 2);
}

static kiln_tensor *unshared_conv(kiln_generator *g, kiln_tensor *x) {
    const int64_t *in = x->shape.dims;
    float limit = 0.5f / (float)in[1];
    kiln_shape shape = KILN_SHAPE(in[2], in[3], kiln_draw(g, 1, 5), in[1], 3, 3);
    kiln_attrs attrs = {.conv = {kiln_square_window(3, 1, 1), 1}};
    return emit_pair(g, KILN_OP_LOCAL, attrs, x, kiln_draw_constant(g, shape, -limit, limit));
}

static kiln_tensor *unpool(kiln_generator *g, kiln_tensor *x) {
    kiln_shape large = x->shape;
    large.dims[3] *= 2;
    kiln_attrs attrs = {.pool = {KILN_POOL_MAX, {{1, 2}, {1, 2}, {1, 1}}}};
    kiln_tensor *guide = new_input(g, KILN_FLOAT32, large);
    kiln_tensor *places =
        kiln_emit(kiln_next_layer(g, "places"), KILN_OP_POOL_INDEX, &attrs, &guide, 1);
    return emit_pair(g, KILN_OP_UNPOOL, (kiln_attrs){.shape = large}, x, places);
}

static kiln_tensor *mask(kiln_generator *g, kiln_tensor *x) {
    kiln_shape shape = x->shape;
    shape.dims[kiln_draw(g, 0, 3)] = 1;
    kiln_tensor *condition = new_input(g, KILN_BOOL, shape);
    kiln_builder *b = kiln_next_layer(g, "mask");
    kiln_tensor *inputs[] = {condition, x, kiln_emit_cast(b, condition, KILN_FLOAT32)};
    return kiln_emit(b, KILN_OP_WHERE, NULL, inputs, 3);
}

/* The best values are the same whichever of two near ones wins. */
static kiln_tensor *best(kiln_generator *g, kiln_tensor *x) {
    int axis = kiln_draw(g, 1, 3);
    kiln_attrs attrs = {.top_k = {axis, kiln_draw(g, 1, kiln_min(x->shape.dims[axis], 9))}};
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(kiln_next_layer(g, "best"), KILN_OP_TOP_K, &attrs, &x, 1, outputs);
    if (kiln_one_in(g, 2))
        return outputs[0];
    return emit_pair(g, KILN_OP_GATHER_ELEMENTS, (kiln_attrs){.axis = axis}, x, outputs[1]);
}

static kiln_tensor *gather(kiln_generator *g, kiln_tensor *x) {
    int axis = kiln_one_in(g, 2) ? 1 : kiln_draw(g, 2, 3), count = kiln_draw(g, 1, 8);
    int64_t indices[8];
    for (int i = 0; i < count; i++)
        indices[i] = kiln_draw(g, -x->shape.dims[axis], x->shape.dims[axis] - 1);
    kiln_tensor *list =
        kiln_one_in(g, 3) ? new_input(g, KILN_INT32, KILN_SHAPE(count))
                          : kiln_add_constant(&g->builder, KILN_INT64, KILN_SHAPE(count), indices);
    return emit_pair(g, KILN_OP_GATHER, (kiln_attrs){.axis = axis}, x, list);
}

static kiln_tensor *sample(kiln_generator *g, kiln_tensor *x) {
    kiln_attrs attrs = {.grid_sample = {.aligns_corners = kiln_one_in(g, 2)}};
    attrs.grid_sample.repeats_edge = kiln_one_in(g, 2);
    kiln_shape shape = KILN_SHAPE(x->shape.dims[0], kiln_draw(g, 1, 9), 5, 2);
    return emit_pair(g, KILN_OP_GRID_SAMPLE, attrs, x, new_input(g, KILN_FLOAT32, shape));
}

static kiln_tensor *align_boxes(kiln_generator *g, kiln_tensor *x) {
    kiln_attrs attrs = {.roi_align = {{2, 4}, .samples = kiln_draw(g, 0, 2), .scale = 8}};
    kiln_tensor *inputs[3] = {x, new_input(g, KILN_FLOAT32, KILN_SHAPE(x->shape.dims[0], 4))};
    inputs[2] = new_input(g, KILN_INT32, KILN_SHAPE(x->shape.dims[0]));
    return kiln_emit(kiln_next_layer(g, "align"), KILN_OP_ROI_ALIGN, &attrs, inputs, 3);
}

static kiln_tensor *interpolate(kiln_generator *g, kiln_tensor *x) {
    kiln_attrs attrs = {.resize = {kiln_draw(g, 0, KILN_RESIZE_CUBIC), .cubic_a = -0.75f}};
    for (int axis = 0; axis < 2; axis++) {
        int64_t from = x->shape.dims[2 + axis], to = attrs.resize.size[axis] = kiln_draw(g, 1, 12);
        attrs.resize.step[axis] = 2 * from;
        attrs.resize.origin[axis] = from - to;
        attrs.resize.denominator[axis] = 2 * to;
    }
    return kiln_emit(kiln_next_layer(g, "resize"), KILN_OP_RESIZE, &attrs, &x, 1);
}

static kiln_tensor *copy(kiln_generator *g, kiln_tensor *x) {
    return kiln_emit(kiln_next_layer(g, "copy"), KILN_OP_COPY, NULL, &x, 1);
}

kiln_tensor *kiln_move_rare(kiln_generator *g, kiln_tensor *x) {
    static kiln_move *const moves[] = {unshared_conv, unpool,      mask,        best, gather,
                                       sample,        align_boxes, interpolate, copy};
    x = moves[kiln_draw(g, 0, KILN_COUNT_OF(moves) - 1)](g, x);
    return kiln_one_in(g, 2) ? kiln_move_conv(g, x) : x;
}
