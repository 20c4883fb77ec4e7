/* Checking an engine against the reference kernels, step by step. */
#ifndef KILN_MEASURE_VERIFY_H
#define KILN_MEASURE_VERIFY_H

#include "engine/engine.h"
#include "measure/agreement.h"

typedef enum kiln_verdict {
    KILN_VERDICT_OK,
    KILN_VERDICT_WRONG,
    KILN_VERDICT_OVERFLOW, /* a value does not fit FP16 */
    KILN_VERDICT_SPOILT,   /* its inputs are already infinite or NaN, so it cannot be judged */
    KILN_VERDICT_DEFERRED, /* no source layer has its result; the next step answers for both */
} kiln_verdict;

/* Errors are as kiln_disagreement gives them. */
typedef struct kiln_step_check {
    const char *name;
    const kiln_step *step;
    kiln_verdict verdict;
    double own_error;       /* against the reference kernels on the step's actual inputs */
    double inherited_error; /* of those inputs, against the reference's whole run */
    double total_error;     /* of its results, against the same */
    double largest;         /* the greatest magnitude among its true results */
} kiln_step_check;

/* What another framework says that a tensor of the imported graph holds. */
typedef struct kiln_expectation {
    const char *name;
    const kiln_tensor *tensor;
    kiln_shape shape;
    const float *values;
    /* The results. */
    bool has_right_shape, passed;
    double device_error, reference_error;
} kiln_expectation;

/* The caller fills the first group of fields, and kiln_verify the second. */
typedef struct kiln_verification {
    const kiln_engine *engine; /* its smallest batch is checked */
    const kiln_graph *graph;   /* the same import as the engine's, unoptimised */
    const void *const *inputs;
    double bound;
    kiln_expectation *expectations;
    int expectation_count;
    kiln_observer observer;

    kiln_step_check *steps;
    int step_count;
    int first_failure;      /* a step, or -1 */
    double *output_errors;  /* by port: a normal run, against the reference */
    double whole_run_error; /* a normal run, against the steps run one at a time */
    bool passed;
} kiln_verification;

/* The results live in `arena`, and point into the engine. */
kiln_status kiln_verify(kiln_verification *job, kiln_arena *arena);

#endif
