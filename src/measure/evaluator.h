/* Computes tensors of an unoptimised graph on demand, with the reference kernels. A value is kept
 * until all its readers have run, so that memory follows the graph's width and not its depth. */
#ifndef KILN_MEASURE_EVALUATOR_H
#define KILN_MEASURE_EVALUATOR_H

#include "graph/ops.h"

typedef struct kiln_evaluator {
    const kiln_graph *graph;
    pthreadpool_t threads;
    kiln_blob **values; /* by tensor id */
    int *holds;         /* by tensor id: the reasons left to keep its value */
    bool *has_run;      /* by node index, like the next */
    bool *is_queued;
    const kiln_node **queue;
    const void **operands;
} kiln_evaluator;

/* Borrows its arguments. `inputs` is by port. Call kiln_evaluator_stop after a failure too. */
kiln_status kiln_evaluator_start(kiln_evaluator *e, const kiln_graph *graph,
                                 const void *const *inputs, pthreadpool_t threads,
                                 kiln_arena *arena);
/* Accepts a zeroed evaluator. */
void kiln_evaluator_stop(kiln_evaluator *e);

/* Keeps the tensor's value to the end. */
void kiln_evaluator_hold(kiln_evaluator *e, const kiln_tensor *tensor);

/* Runs the nodes between the values at hand and `tensor`. The result lasts until the next call. */
kiln_status kiln_evaluate(kiln_evaluator *e, const kiln_tensor *tensor, const void **out_values);

/* Retains `values`, which later nodes then read in place of the tensor's own. */
void kiln_evaluator_replace(kiln_evaluator *e, const kiln_tensor *tensor, kiln_blob *values);

#endif
