/* Turns transposed convolutions into ordinary ones, for drivers whose own kernels are those. */
#ifndef KILN_BACKEND_GPU_DECONV_H
#define KILN_BACKEND_GPU_DECONV_H

#include "graph/graph.h"

/* Whether the node is a DECONV that gains by it. */
bool kiln_gpu_can_unfold(const kiln_node *node);

/* Rewrites all such nodes of a linked graph. */
kiln_status kiln_gpu_unfold_deconvolutions(kiln_graph *graph);

#endif
