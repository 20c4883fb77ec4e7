/* Changes to a linked graph that pay only on a GPU. */
#ifndef KILN_BACKEND_GPU_REWRITES_H
#define KILN_BACKEND_GPU_REWRITES_H

#include "optimize/rewrite.h"

/* For those below: puts a new node before `whole`, to do a part of its work for the same layers. */
kiln_status kiln_gpu_place_part(kiln_rewriter *r, const kiln_node *whole, kiln_op op,
                                const kiln_attrs *attrs, kiln_tensor *const *inputs,
                                int input_count, kiln_node **out_part);

/* deconv.c: whether the node is a DECONV that gains by becoming an ordinary convolution, on a
 * driver whose own kernels are those; and the rewrite of all such nodes. */
bool kiln_gpu_can_unfold(const kiln_node *node);
kiln_status kiln_gpu_unfold_deconvolutions(kiln_graph *graph);

/* long_reductions.c: spreads a few long sums, or the statistics of a normalisation, over more
 * groups. */
kiln_status kiln_gpu_split_long_reductions(kiln_graph *graph);

/* wide_layers.c: cuts up convolutions whose weights, once packed, might not fit in one allocation.
 */
kiln_status kiln_gpu_split_wide_layers(kiln_graph *graph, size_t max_allocation);

/* Turns each DETECTION_OUTPUT into SUPPRESS_BOXES and MERGE_BOXES, since the groups of one kernel
 * cannot wait for each other. */
kiln_status kiln_gpu_split_detection_outputs(kiln_graph *graph);

#endif
