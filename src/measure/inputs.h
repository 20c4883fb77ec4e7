/* Inputs for timing and checking, where the user gives none. */
#ifndef KILN_MEASURE_INPUTS_H
#define KILN_MEASURE_INPUTS_H

#include "graph/graph.h"

/* One array for each input, in `arena`. Floats are uniform in [-1, 1], and bytes and booleans over
 * their range. Other integers may be indices, so they are zero. */
kiln_status kiln_seeded_inputs(const kiln_graph *graph, kiln_arena *arena,
                               const void *const **out_inputs);

#endif
