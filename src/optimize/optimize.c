#include "optimize/optimize.h"

kiln_status kiln_optimize(kiln_graph *graph) {
    return kiln_graph_prune(graph);
}
