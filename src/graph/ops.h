/* The operator table: the one description of each operator, read by all later stages. */
#ifndef KILN_GRAPH_OPS_H
#define KILN_GRAPH_OPS_H

#include "graph/graph.h"

#include <pthreadpool.h>

/* A node's operands on the host, by slot: dense, in C order, of their tensors' types. */
typedef struct kiln_operands {
    const void *const *inputs;
    void *const *outputs;
    pthreadpool_t threads; /* may be NULL */
    void *scratch; /* `scratch_bytes`, aligned to 8; if NULL, the kernel allocates its own */
    /* For a caller with threads of its own: unless `share_count` is 0, only this one of that many
     * shares of the work is done. Not for an operator that `is_serial`. */
    int share, share_count;
} kiln_operands;

typedef struct kiln_op_info {
    const char *name;
    int required_inputs, input_slots; /* input_slots is 0 for any number */
    int output_count;
    bool takes_activation;
    bool is_serial;      /* `reference` does all its work on the calling thread */
    unsigned fp32_slots; /* bit i: FP16 is too coarse for input i, such as coordinates */
    /* Checks attributes and inputs, and sets the outputs' shapes and types. */
    kiln_status (*infer)(kiln_node *node);
    /* A multiply-add counts as two. NULL for operators that only move data. */
    int64_t (*flops)(const kiln_node *node);
    /* Bit i: along axis i, each index of the result depends only on the same index of the inputs.
     * That lets a small batch run padded. NULL for no axis. */
    unsigned (*separate_axes)(const kiln_node *node);
    /* The operator's definition: plain loops that sum in double. Includes the activation. */
    kiln_status (*reference)(const kiln_node *node, const kiln_operands *operands);
    /* The working memory of `reference`. NULL for none. */
    size_t (*scratch_bytes)(const kiln_node *node);
} kiln_op_info;

const kiln_op_info *kiln_op_info_of(kiln_op op);

/* No node has more, so the sum over any graph fits an int64_t. */
#define KILN_MAX_NODE_FLOPS INT64_C(50000000000000)

int64_t kiln_node_flops(const kiln_node *node);

/* Whether the operator has the slots of kiln_conv_slot, or at least the first two. */
static inline bool kiln_is_convolution(const kiln_node *node) {
    return node->op == KILN_OP_CONV || node->op == KILN_OP_DECONV || node->op == KILN_OP_LOCAL;
}

static inline bool kiln_needs_fp32(const kiln_node *node, int slot) {
    const kiln_op_info *info = kiln_op_info_of(node->op);
    return slot < info->input_slots && info->fp32_slots >> slot & 1;
}

/* Whether an activation turns a rounding error into a whole step. */
static inline bool kiln_activation_jumps(kiln_activation_kind kind) {
    return kind == KILN_ACT_THRESHOLD || kind == KILN_ACT_FLOOR || kind == KILN_ACT_CEIL ||
           kind == KILN_ACT_ROUND;
}

/* The definition of every activation. For KILN_ACT_PRELU, pass the slope as alpha. */
double kiln_activate(kiln_activation activation, double x);
const char *kiln_activation_name(kiln_activation_kind kind);

/* The one activation that a MATMUL may have is a linear one with no offset. */
static inline float kiln_matmul_scale(const kiln_node *node) {
    return node->activation.kind == KILN_ACT_LINEAR ? node->activation.alpha : 1;
}

/* What a GATHER gives: x with the indices' dimensions in place of one axis. */
kiln_status kiln_gathered_shape(const kiln_shape *x, const kiln_shape *indices, int axis,
                                kiln_shape *out_shape);

/* The input cells that a RESIZE node mixes into one output cell, along H (axis 0) or W (1). */
typedef struct kiln_resize_taps {
    int count;
    int64_t cell[4];
    double weight[4];
} kiln_resize_taps;

kiln_resize_taps kiln_resize_taps_of(const kiln_node *node, int axis, int64_t index);
/* What a linear or cubic resize gives a cell this far from the coordinate. */
double kiln_resize_weight(const kiln_resize_attrs *resize, double distance);

/* A GRID_SAMPLE's place along an axis of this size, in cells. It is at most two cells outside,
 * where nothing is read, and NaN counts as far before the first. */
double kiln_grid_coordinate(const kiln_grid_sample_attrs *attrs, double place, int64_t size);

#endif
