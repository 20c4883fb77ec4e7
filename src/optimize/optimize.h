/* Rewrites of a graph that do not depend on the device. */
#ifndef KILN_OPTIMIZE_OPTIMIZE_H
#define KILN_OPTIMIZE_OPTIMIZE_H

#include "graph/graph.h"

/* The passes that pay on every device. Rewrites the graph in place and leaves it linked. Outputs
 * keep their values, and every node still knows its source layers. */
kiln_status kiln_optimize(kiln_graph *graph);

/* Where a convolution's result is read only by strided 1x1 convolutions, computes just the pixels
 * that they read. Its residual becomes a strided SLICE, which may cost a copy, so a back end calls
 * this on an optimised graph if it gains by it. */
kiln_status kiln_optimize_strides(kiln_graph *graph);

#endif
