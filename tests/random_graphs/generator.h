/* Seeded random graphs: odd shapes, branches, views, and every pattern that a pass or a back end
 * fuses. All their functions are continuous, so that rounding errors stay small. */
#ifndef KILN_TESTS_RANDOM_GRAPHS_GENERATOR_H
#define KILN_TESTS_RANDOM_GRAPHS_GENERATOR_H

#include "graph/builder.h"

/* A linked graph in which every node is needed. */
kiln_status kiln_random_graph(uint32_t seed, kiln_graph **out_graph);

/* For each tensor id, the largest magnitude in it or in any tensor that it was computed from, which
 * is what its rounding errors follow. `values` are kiln_test_evaluate's. */
kiln_status kiln_find_magnitudes(kiln_arena *arena, const kiln_graph *graph, void *const *values,
                                 double **out_magnitudes);

/* Holds a float tensor to the precision's bound, relative to `magnitude`. */
kiln_status kiln_judge_tensor(const kiln_tensor *tensor, const float *expected, const float *actual,
                              double magnitude, kiln_precision precision);

/* One line for each node, on standard error. */
void kiln_print_graph(const kiln_graph *graph);

#endif
