/* A network at one input shape: tensors, the nodes that compute them, and the user's layers that
 * those nodes stand for. A graph owns all that it points to. */
#ifndef KILN_GRAPH_GRAPH_H
#define KILN_GRAPH_GRAPH_H

#include "base/blob.h"
#include "base/map.h"
#include "base/shape.h"
#include "graph/attrs.h"
#include "graph/metadata.h"

#define KILN_MAX_NODE_OUTPUTS 2

typedef struct kiln_node kiln_node;

/* A value, written once. Where and how it lies in memory is the plan's choice. */
typedef struct kiln_tensor {
    /* Its place in graph->tensors. A clone keeps ids, and no pass changes what an id means: a
     * tensor of the optimised graph holds the values of the imported tensor with its id, if there
     * is one. */
    int id;
    kiln_dtype dtype;
    kiln_shape shape;
    kiln_node *producer; /* NULL for inputs and constants */
    bool is_constant;
    /* Rows (the last axis but one) past the real ones start with -1, and are cut from results. */
    bool is_ragged;
    /* A constant's elements, in C order and aligned for their type. NULL before seeding fills it,
     * or once a back end has packed and dropped it. */
    kiln_blob *values;
    /* Lets `verify` judge a tensor that a pass made. It holds the elements of this one in another
     * shape or, where `sampling` is above 0, every so many of its rows and columns. Else NULL. */
    const struct kiln_tensor *stands_for;
    int sampling[2];
    KILN_LIST(kiln_node *) readers; /* one entry per input slot; see kiln_graph_link */
    bool is_output;                 /* likewise */
} kiln_tensor;

struct kiln_node {
    int index; /* its place in graph->nodes; see kiln_graph_link */
    kiln_op op;
    kiln_attrs attrs;
    kiln_activation activation; /* applied last, by operators whose row has `takes_activation` */
    kiln_tensor **inputs;       /* the operator's full count of slots; an absent one is NULL */
    int input_count;
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    int output_count;
    KILN_LIST(int) layers; /* the source layers that it stands for, ascending */
};

/* A layer as the user's file has it. */
typedef struct kiln_layer {
    const char *name, *type;
    KILN_LIST(kiln_shape) input_shapes, output_shapes;
    int64_t parameters;    /* values that the weights file stores for it */
    int64_t weight_offset; /* Darknet: values stored up to the end of this layer; else -1 */
} kiln_layer;

/* An input or an output. One tensor may be several outputs, and an input or a constant too. */
typedef struct kiln_port {
    const char *name;
    kiln_tensor *tensor;
} kiln_port;

typedef struct kiln_graph {
    kiln_arena arena;
    KILN_LIST(kiln_tensor *) tensors; /* never shrinks */
    KILN_LIST(kiln_node *) nodes;     /* producers before readers */
    KILN_LIST(kiln_layer) layers;
    KILN_LIST(kiln_port) inputs, outputs;
    kiln_map tensors_by_name; /* the user's names; an in-place blob means its last value */
    kiln_metadata metadata;
    bool has_seeded_weights;
} kiln_graph;

kiln_status kiln_graph_create(kiln_graph **out_graph);
/* The clone shares constants' values with the original and nothing else. */
kiln_status kiln_graph_clone(const kiln_graph *graph, kiln_graph **out_clone);
void kiln_graph_destroy(kiln_graph *graph);

kiln_status kiln_graph_add_tensor(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape,
                                  kiln_tensor **out_tensor);

/* A zeroed constant, for the caller to fill. */
kiln_status kiln_graph_add_constant(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape,
                                    kiln_tensor **out_tensor);

/* Checks the inputs and makes a node with new outputs. The caller puts it in graph->nodes. Slots
 * past `input_count` are absent. */
kiln_status kiln_graph_make_node(kiln_graph *graph, kiln_op op, const kiln_attrs *attrs,
                                 kiln_tensor *const *inputs, int input_count, kiln_node **out_node);

/* Adds the layers of `from` to those that `node` stands for. */
kiln_status kiln_node_inherit_layers(kiln_graph *graph, kiln_node *node, const kiln_node *from);

/* Brings node->index, tensor->readers and tensor->is_output up to date, in linear time. */
kiln_status kiln_graph_link(kiln_graph *graph);

/* Replaces the outputs with the named tensors. */
kiln_status kiln_graph_select_outputs(kiln_graph *graph, const char *const *names, int count);

/* Drops the nodes and the constants' values that no output needs, and links the graph. */
kiln_status kiln_graph_prune(kiln_graph *graph);

/* Fills the constants that have no values, so that activations stay near unit size at any depth. */
kiln_status kiln_graph_seed_weights(kiln_graph *graph, uint32_t seed);

/* The size of its elements, dense. */
static inline size_t kiln_tensor_bytes(const kiln_tensor *tensor) {
    return (size_t)kiln_shape_elements(&tensor->shape) * kiln_dtype_size(tensor->dtype);
}

/* A float32 constant's elements, or NULL for an absent input. */
static inline const float *kiln_tensor_floats(const kiln_tensor *tensor) {
    return tensor ? tensor->values->data : NULL;
}

#endif
