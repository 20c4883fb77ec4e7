/* The passes that pay on every device. */
#ifndef KILN_OPTIMIZE_OPTIMIZE_H
#define KILN_OPTIMIZE_OPTIMIZE_H

#include "graph/graph.h"

/* Rewrites the graph in place and leaves it linked. Outputs keep their values, and every node still
 * knows its source layers. */
kiln_status kiln_optimize(kiln_graph *graph);

#endif
