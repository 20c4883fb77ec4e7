/* Short forms for writing a small graph by hand. Each starts a source layer of its own. */
#ifndef KILN_TESTS_RANDOM_GRAPHS_SKETCH_H
#define KILN_TESTS_RANDOM_GRAPHS_SKETCH_H

#include "random_graphs/moves.h"

/* An empty graph with one input, which it returns. */
kiln_tensor *kiln_sketch_start(kiln_generator *g, kiln_shape input);
/* Makes `output` an output, and gives the graph away. Fails the test if a call has failed. */
kiln_graph *kiln_sketch_finish(kiln_generator *g, kiln_tensor *output);

/* With a padding of size / 2. */
kiln_tensor *kiln_sketch_conv(kiln_generator *g, kiln_tensor *x, int filters, int size, int stride);
/* Over the last axis, or over all but the first of a picture. */
kiln_tensor *kiln_sketch_dense(kiln_generator *g, kiln_tensor *x, int filters);
kiln_tensor *kiln_sketch_apply(kiln_generator *g, kiln_tensor *x, kiln_activation_kind kind);

/* Along axis 1: KILN_SKETCH_CONCAT(g, a, b, c). */
#define KILN_SKETCH_CONCAT(g, ...)                                                 \
    kiln_emit_concat(kiln_next_layer(g, "concat"), (kiln_tensor *[]){__VA_ARGS__}, \
                     KILN_COUNT_OF(((kiln_tensor *[]){__VA_ARGS__})), 1)

int kiln_count_nodes(const kiln_graph *graph, kiln_op op);

#endif
