/* Runs graphs and compares their results. Failures are returned, so that a caller can go on to its
 * next case. Arrays are dense, listed by port, and live in the arena. */
#ifndef KILN_TESTS_SUPPORT_RUN_H
#define KILN_TESTS_SUPPORT_RUN_H

#include "backend/backend.h"

/* Floats are uniform in [-1, 1) and exact in FP16; int32 and int64 are from -5 to 4. */
kiln_status kiln_test_make_inputs(kiln_arena *arena, const kiln_graph *graph, uint32_t seed,
                                  void ***out_inputs);

/* Calls the reference kernels node by node, with no plan or back end. Gives every tensor, by id. */
kiln_status kiln_test_evaluate(kiln_arena *arena, const kiln_graph *graph, void *const *inputs,
                               void ***out_tensors);

/* Compiles a clone of the graph, optimised if the back end wants that, and runs it twice. Fails on
 * an FP16 overflow, a write next to an output, or a second run that differs from the first. */
kiln_status kiln_test_run(kiln_arena *arena, kiln_device *device, const kiln_graph *graph,
                          const kiln_compile_options *options, void *const *inputs,
                          void ***out_outputs);

/* The largest difference over the largest expected magnitude. Infinite if either holds a NaN. */
double kiln_test_disagreement(const float *expected, const float *actual, int64_t count);

/* Floats must agree within the precision's bound, and other types exactly. */
kiln_status kiln_test_compare(const kiln_tensor *tensor, const void *expected, const void *actual,
                              kiln_precision precision);

/* All of the above: a device against the reference kernels, on seeded inputs. */
kiln_status kiln_test_check(kiln_device *device, const kiln_graph *graph,
                            const kiln_compile_options *options);

/* `id` is as in --device, such as "cpu" or "opencl:1". An absent one is KILN_UNAVAILABLE. */
kiln_status kiln_test_open_device(const char *id, int threads, kiln_device **out_device);

#endif
