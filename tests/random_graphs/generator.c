#include "base/random.h"
#include "random_graphs/moves.h"

#include <stdio.h>

/* A move is as likely as the number of its entries. */
static kiln_move *const moves[] = {
    kiln_move_conv,          kiln_move_conv,          kiln_move_conv,
    kiln_move_conv,          kiln_move_conv,          kiln_move_conv,
    kiln_move_deconv,        kiln_move_dense,         kiln_move_residual,
    kiln_move_residual,      kiln_move_excite,        kiln_move_bottleneck,
    kiln_move_pool,          kiln_move_pool,          kiln_move_pyramid,
    kiln_move_epilogue,      kiln_move_epilogue,      kiln_move_binary,
    kiln_move_normalize,     kiln_move_attention,     kiln_move_concat,
    kiln_move_concat,        kiln_move_branches,      kiln_move_split,
    kiln_move_dense_block,   kiln_move_slice,         kiln_move_shuffle,
    kiln_move_shuffle,       kiln_move_transpose,     kiln_move_reshape,
    kiln_move_pad,           kiln_move_upsample,      kiln_move_heads,
    kiln_move_channels_last, kiln_move_shuffle_units, kiln_move_scaled_attention,
    kiln_move_expand,        kiln_move_rare,          kiln_move_rare,
    kiln_move_rare,
};

int kiln_draw(kiln_generator *g, int64_t low, int64_t high) {
    return (int)(low + kiln_random_bits(g->seed, g->draws++) % (high - low + 1));
}

bool kiln_one_in(kiln_generator *g, int times) {
    return kiln_draw(g, 1, times) == 1;
}

int kiln_draw_channels(kiln_generator *g) {
    if (g->has_round_channels || kiln_one_in(g, 4))
        return 8 * kiln_draw(g, 1, kiln_one_in(g, 4) ? 12 : 4);
    return kiln_draw(g, 1, kiln_one_in(g, 3) ? 70 : 13);
}

kiln_tensor *kiln_draw_constant(kiln_generator *g, kiln_shape shape, float low, float high) {
    kiln_blob *values = NULL;
    size_t count = kiln_shape_elements(&shape);
    if (kiln_builder_check(&g->builder, kiln_blob_create(count * sizeof(float), &values)))
        kiln_random_fill(kiln_draw(g, 0, INT32_MAX), low, high, values->data, count);
    kiln_tensor *constant = kiln_add_weights(&g->builder, KILN_FLOAT32, shape, values);
    kiln_blob_release(values);
    return constant;
}

kiln_tensor *kiln_draw_match(kiln_generator *g, const kiln_tensor *x, int free_axis) {
    int first = kiln_draw(g, 0, g->picture_count - 1);
    for (int i = 0; i < g->picture_count; i++) {
        kiln_tensor *other = g->pictures[(first + i) % g->picture_count];
        kiln_shape shape = other->shape;
        if (free_axis >= 0)
            shape.dims[free_axis] = x->shape.dims[free_axis];
        if (kiln_shape_equal(&shape, &x->shape))
            return other;
    }
    return NULL;
}

kiln_builder *kiln_next_layer(kiln_generator *g, const char *type) {
    kiln_begin_layer(&g->builder, type, type);
    return &g->builder;
}

kiln_tensor *kiln_keep(kiln_generator *g, kiln_tensor *picture) {
    if (g->picture_count < KILN_MAX_PICTURES && !g->builder.status)
        g->pictures[g->picture_count++] = picture;
    return picture;
}

void kiln_make_output(kiln_generator *g, kiln_tensor *tensor) {
    char name[24];
    snprintf(name, sizeof name, "y%d", g->builder.graph->outputs.count);
    kiln_add_output(&g->builder, name, tensor);
}

static kiln_tensor *add_inputs(kiln_generator *g) {
    kiln_shape shape = {.rank = 4};
    shape.dims[0] = kiln_one_in(g, 3) ? kiln_draw(g, 2, 3) : 1;
    shape.dims[1] = kiln_one_in(g, 2) ? kiln_draw(g, 1, 4) : kiln_draw_channels(g);
    int largest = shape.dims[1] <= 4 ? 30 : 14;
    shape.dims[2] = kiln_draw(g, 1, largest);
    shape.dims[3] = kiln_one_in(g, 2) ? shape.dims[2] : kiln_draw(g, 1, largest);
    if (kiln_one_in(g, 6))
        kiln_keep(g, kiln_add_input(&g->builder, "other", KILN_FLOAT32, shape));
    return kiln_keep(g, kiln_add_input(&g->builder, "x", KILN_FLOAT32, shape));
}

static kiln_tensor *draw_picture(kiln_generator *g) {
    return g->pictures[kiln_draw(g, 0, g->picture_count - 1)];
}

static void grow(kiln_generator *g) {
    kiln_tensor *newest = add_inputs(g);
    for (int left = kiln_draw(g, 1, 8); left > 0 && !g->builder.status; left--) {
        if (kiln_one_in(g, 5)) {
            if (kiln_one_in(g, 2))
                kiln_make_output(g, newest);
            newest = draw_picture(g);
        }
        kiln_move *move = moves[kiln_draw(g, 0, KILN_COUNT_OF(moves) - 1)];
        if (kiln_shape_elements(&newest->shape) > KILN_MAX_GROWING_ELEMENTS)
            move = kiln_move_slice;
        newest = kiln_keep(g, move(g, newest));
    }
    kiln_make_output(g, newest);
    if (!g->builder.status && kiln_one_in(g, 4))
        kiln_make_output(g, draw_picture(g));
}

kiln_status kiln_random_graph(uint32_t seed, kiln_graph **out_graph) {
    KILN_TRY(kiln_graph_create(out_graph));
    kiln_generator g = {.builder = {.graph = *out_graph}, .seed = seed};
    g.has_round_channels = kiln_one_in(&g, 2);
    grow(&g);
    kiln_status status = kiln_builder_take_status(&g.builder);
    if (!status)
        status = kiln_graph_prune(*out_graph);
    if (status) {
        kiln_graph_destroy(*out_graph);
        *out_graph = NULL;
    }
    return status;
}
