/* A graph in Graphviz's language. */
#ifndef KILN_MEASURE_DOT_H
#define KILN_MEASURE_DOT_H

#include "base/text.h"
#include "graph/graph.h"

/* Appends to `out`, and leaves a failure there. Constants are not drawn. */
void kiln_graph_dot(const kiln_graph *graph, kiln_text *out);

#endif
