/* What the passes share. A pass is a function that is shown each node once, in graph order, while
 * the list of nodes is built anew. A node that the pass neither places nor removes keeps its turn.
 *
 * Tensors' readers are as they were when the pass began. A rewrite never changes what a tensor id
 * means: a node that comes to compute something else gets a new output. */
#ifndef KILN_OPTIMIZE_REWRITE_H
#define KILN_OPTIMIZE_REWRITE_H

#include "graph/graph.h"

/* During a pass, node->index is one of these or the node's place in the new list. */
enum {
    KILN_NODE_PENDING = -1,
    KILN_NODE_REMOVED = -2,
};

typedef struct kiln_rewriter {
    kiln_graph *graph;
    kiln_arena scratch;
    KILN_LIST(kiln_node *) placed; /* with NULL where a node was moved or removed */
    int first_new_id;              /* tensors from here on were made by this pass */
    const void *user;
} kiln_rewriter;

typedef kiln_status kiln_pass(kiln_rewriter *r, kiln_node *node);

/* Takes a linked graph, and leaves it pruned and linked. */
kiln_status kiln_run_pass(kiln_graph *graph, kiln_pass *pass);
kiln_status kiln_run_pass_with(kiln_graph *graph, kiln_pass *pass, const void *user);

/* Those of kiln_optimize, in order, and then NULL. */
extern kiln_pass *const kiln_passes[];

kiln_pass kiln_drop_identity;          /* identities.c */
kiln_pass kiln_merge_views;            /* views.c */
kiln_pass kiln_drop_expansion;         /* broadcasts.c */
kiln_pass kiln_fold_padding;           /* padding.c */
kiln_pass kiln_drop_idle_taps;         /* idle_taps.c */
kiln_pass kiln_reduce_whole_pool;      /* global_pool.c */
kiln_pass kiln_cascade_pools;          /* cascade.c */
kiln_pass kiln_recognize_gate;         /* gates.c */
kiln_pass kiln_recognize_hard_sigmoid; /* gates.c */
kiln_pass kiln_recognize_layer_norm;   /* layer_norm.c */
kiln_pass kiln_scale_product;          /* products.c */
kiln_pass kiln_drop_nan_guard;         /* nan_guard.c */
kiln_pass kiln_delay_transpose;        /* transposes.c */
kiln_pass kiln_fold_arithmetic;        /* fold.c */
kiln_pass kiln_fuse_activation;        /* activations.c */
kiln_pass kiln_fuse_residual;          /* residuals.c */
kiln_pass kiln_recognize_shuffle;      /* shuffles.c */
kiln_pass kiln_split_picks;            /* channel_picks.c */
kiln_pass kiln_reorder_weights;        /* channel_picks.c */
kiln_pass kiln_widen_concat;           /* channel_picks.c */

/* Puts a node next in the new order, wherever it was. */
kiln_status kiln_place_node(kiln_rewriter *r, kiln_node *node);
void kiln_remove_node(kiln_rewriter *r, kiln_node *node);

/* Makes a node and puts it next. `out_output` may point at one of the inputs. */
kiln_status kiln_insert_node(kiln_rewriter *r, kiln_op op, const kiln_attrs *attrs,
                             kiln_tensor *const *inputs, int input_count, kiln_tensor **out_output);

/* A constant with the values of another, in a shape of as many elements. */
kiln_status kiln_share_constant(kiln_rewriter *r, const kiln_tensor *constant,
                                const kiln_shape *shape, kiln_tensor **out_constant);

/* Gives a node another operator and other inputs. Its output stays, and its activation goes. */
kiln_status kiln_recast_node(kiln_rewriter *r, kiln_node *node, kiln_op op,
                             kiln_tensor *const *inputs, int input_count);

/* Gives a node a new output of this shape, with the readers of the old one. They read it too. */
kiln_status kiln_renew_output(kiln_rewriter *r, kiln_node *node, const kiln_shape *shape);

/* The producer of a tensor that has one reader and is no output; else NULL. */
kiln_node *kiln_private_producer(const kiln_tensor *tensor);

/* The node that could take on the work of a tensor's only reader. */
typedef struct kiln_host {
    kiln_node *node;    /* or NULL */
    kiln_node *reshape; /* between the two, as after a dense layer; or NULL */
} kiln_host;

kiln_host kiln_find_host(const kiln_tensor *tensor);

/* Whether an axis of the tensor that led to the host runs along the host's axis 1. */
bool kiln_host_has_channels_on(kiln_host host, int axis);

/* Removes `reader`, whose work the host now does. The host takes its output and its layers. */
kiln_status kiln_absorb(kiln_rewriter *r, kiln_host host, kiln_node *reader);

static inline bool kiln_has_conv_slots(const kiln_node *node) {
    return node->op == KILN_OP_CONV || node->op == KILN_OP_DECONV;
}

static inline bool kiln_is_activation(const kiln_node *node, kiln_activation_kind kind) {
    return node && node->op == KILN_OP_ACTIVATION && node->activation.kind == kind;
}

/* A BINARY of this kind on floats, with no activation. */
static inline bool kiln_is_float_binary(const kiln_node *node, kiln_binary_kind kind) {
    return node->op == KILN_OP_BINARY && node->attrs.binary == kind &&
           node->outputs[0]->dtype == KILN_FLOAT32 && node->activation.kind == KILN_ACT_NONE;
}

#endif
