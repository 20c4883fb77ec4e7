/* Appends nodes to a graph, for importers and tests.
 *
 * The first failure is kept in `status`. From then on every call does nothing and returns a
 * placeholder of shape 1x1x1x1, never NULL, so a layer reads as a formula and is checked once. A
 * node whose inputs are all constants is computed at once and yields constants, which await seeding
 * if an input does. Past a budget that grows with the model's size, such a node stays in the graph.
 * An empty result is always a constant, so no node reads or writes an empty tensor. */
#ifndef KILN_GRAPH_BUILDER_H
#define KILN_GRAPH_BUILDER_H

#include "graph/graph.h"

/* Starts as {.graph = graph}. */
typedef struct kiln_builder {
    kiln_graph *graph;
    kiln_status status; /* owned; see kiln_builder_take_status */
    kiln_tensor placeholder;
    int64_t constant_bytes, folding_cost; /* what sets the budget for folding, and what is spent */
    int64_t generated_values;             /* see import/compose.h */
} kiln_builder;

/* Keeps `status` if it is the first failure, else frees it. True while nothing has failed. */
bool kiln_builder_check(kiln_builder *b, kiln_status status);
/* Records a KILN_BAD_INPUT failure and returns the placeholder. */
kiln_tensor *kiln_builder_fail(kiln_builder *b, const char *format, ...) KILN_PRINTF(2);
/* For a function that finds that the builder has already failed. */
kiln_tensor *kiln_builder_placeholder(kiln_builder *b);
kiln_status kiln_builder_take_status(kiln_builder *b);

/* Starts a source layer, which the nodes made from here on stand for. Strings are copied, here and
 * below. The result is valid until the next layer starts, and NULL after a failure. */
kiln_layer *kiln_begin_layer(kiln_builder *b, const char *name, const char *type);
/* Records the current layer's operands, for the layer table. */
void kiln_end_layer(kiln_builder *b, kiln_tensor *const *inputs, int input_count,
                    kiln_tensor *const *outputs, int output_count);

kiln_tensor *kiln_add_input(kiln_builder *b, const char *name, kiln_dtype dtype, kiln_shape shape);
void kiln_add_output(kiln_builder *b, const char *name, kiln_tensor *tensor);
void kiln_name_tensor(kiln_builder *b, const char *name, kiln_tensor *tensor);

/* Copies `values`. */
kiln_tensor *kiln_add_constant(kiln_builder *b, kiln_dtype dtype, kiln_shape shape,
                               const void *values);
/* Retains `values`. NULL leaves a float32 constant for kiln_graph_seed_weights. */
kiln_tensor *kiln_add_weights(kiln_builder *b, kiln_dtype dtype, kiln_shape shape,
                              kiln_blob *values);

/* Any operator. Fills as many outputs as it has. */
void kiln_emit_node(kiln_builder *b, kiln_op op, const kiln_attrs *attrs,
                    kiln_tensor *const *inputs, int input_count,
                    kiln_tensor *out_outputs[KILN_MAX_NODE_OUTPUTS]);
/* Any operator; returns its first output. */
kiln_tensor *kiln_emit(kiln_builder *b, kiln_op op, const kiln_attrs *attrs,
                       kiln_tensor *const *inputs, int input_count);
/* An operator whose row has `takes_activation`. */
kiln_tensor *kiln_emit_activated(kiln_builder *b, kiln_op op, const kiln_attrs *attrs,
                                 kiln_activation activation, kiln_tensor *const *inputs,
                                 int input_count);

/* Short forms. One that would change nothing returns its input. */
kiln_tensor *kiln_emit_conv(kiln_builder *b, kiln_tensor *x, kiln_tensor *weights,
                            kiln_tensor *bias_or_null, kiln_window window, int groups);
/* Flattens x from `axis` on and multiplies by weights of N * K values, stored [N][K]. The result
 * has x's dimensions before `axis`, then N. */
kiln_tensor *kiln_emit_dense(kiln_builder *b, kiln_tensor *x, int axis, kiln_tensor *weights,
                             kiln_tensor *bias_or_null);
kiln_tensor *kiln_emit_pool(kiln_builder *b, kiln_tensor *x, kiln_pool_attrs pool);
kiln_tensor *kiln_emit_activation(kiln_builder *b, kiln_tensor *x, kiln_activation activation);
/* An absent scale is 1, and an absent shift 0. */
kiln_tensor *kiln_emit_affine(kiln_builder *b, kiln_tensor *x, kiln_tensor *scale_or_null,
                              kiln_tensor *shift_or_null);
/* `slope` is a constant of shape [C]. */
kiln_tensor *kiln_emit_prelu(kiln_builder *b, kiln_tensor *x, kiln_tensor *slope);
/* Adds leading dimensions of 1 until x has at least this rank. */
kiln_tensor *kiln_emit_raise_rank(kiln_builder *b, kiln_tensor *x, int rank);
/* The operand of lower rank gains leading dimensions of 1. */
kiln_tensor *kiln_emit_binary(kiln_builder *b, kiln_binary_kind kind, kiln_tensor *left,
                              kiln_tensor *right);
kiln_tensor *kiln_emit_reduce(kiln_builder *b, kiln_reduce_kind kind, kiln_tensor *x,
                              unsigned axes);
kiln_tensor *kiln_emit_softmax(kiln_builder *b, kiln_tensor *x, int axis);
kiln_tensor *kiln_emit_cast(kiln_builder *b, kiln_tensor *x, kiln_dtype dtype);
/* Reshaping a constant shares its values, and works before seeding too. */
kiln_tensor *kiln_emit_reshape(kiln_builder *b, kiln_tensor *x, kiln_shape shape);
kiln_tensor *kiln_emit_transpose(kiln_builder *b, kiln_tensor *x, const int *order);
kiln_tensor *kiln_emit_slice(kiln_builder *b, kiln_tensor *x, int axis, int64_t start,
                             int64_t length);
kiln_tensor *kiln_emit_strided_slice(kiln_builder *b, kiln_tensor *x,
                                     const kiln_slice_attrs *slice);
kiln_tensor *kiln_emit_concat(kiln_builder *b, kiln_tensor *const *inputs, int count, int axis);
/* Nearest neighbour, by whole factors. */
kiln_tensor *kiln_emit_upsample(kiln_builder *b, kiln_tensor *x, int factor_h, int factor_w);

/* A slice that keeps everything. */
kiln_slice_attrs kiln_whole_slice(const kiln_shape *shape);

/* A square window with equal padding on all sides. */
kiln_window kiln_square_window(int size, int stride, int pad);

#endif
