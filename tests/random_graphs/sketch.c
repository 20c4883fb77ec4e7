#include "random_graphs/sketch.h"

#include "support/expect.h"

kiln_tensor *kiln_sketch_start(kiln_generator *g, kiln_shape input) {
    *g = (kiln_generator){0};
    KILN_EXPECT_OK(kiln_graph_create(&g->builder.graph));
    return kiln_add_input(&g->builder, "x", KILN_FLOAT32, input);
}

kiln_graph *kiln_sketch_finish(kiln_generator *g, kiln_tensor *output) {
    kiln_make_output(g, output);
    KILN_EXPECT_OK(kiln_builder_take_status(&g->builder));
    KILN_EXPECT_OK(kiln_graph_prune(g->builder.graph));
    return g->builder.graph;
}

kiln_tensor *kiln_sketch_conv(kiln_generator *g, kiln_tensor *x, int filters, int size,
                              int stride) {
    kiln_shape shape = KILN_SHAPE(filters, x->shape.dims[1], size, size);
    kiln_tensor *weights = kiln_draw_constant(g, shape, -0.25f, 0.25f);
    return kiln_emit_conv(kiln_next_layer(g, "conv"), x, weights, NULL,
                          kiln_square_window(size, stride, size / 2), 1);
}

kiln_tensor *kiln_sketch_dense(kiln_generator *g, kiln_tensor *x, int filters) {
    int axis = x->shape.rank == 4 ? 1 : x->shape.rank - 1;
    kiln_shape shape = KILN_SHAPE(filters, kiln_shape_span(&x->shape, axis, x->shape.rank));
    kiln_tensor *weights = kiln_draw_constant(g, shape, -0.25f, 0.25f);
    return kiln_emit_dense(kiln_next_layer(g, "dense"), x, axis, weights, NULL);
}

kiln_tensor *kiln_sketch_apply(kiln_generator *g, kiln_tensor *x, kiln_activation_kind kind) {
    return kiln_emit_activation(kiln_next_layer(g, "activation"), x, (kiln_activation){kind, 0.5f});
}

int kiln_count_nodes(const kiln_graph *graph, kiln_op op) {
    int count = 0;
    for (int i = 0; i < graph->nodes.count; i++)
        count += graph->nodes.items[i]->op == op;
    return count;
}
