/* Runs a case on a device, checks every element against the reference kernels, and times it. */
#ifndef KILN_MEASURE_OPTEST_RUNNER_H
#define KILN_MEASURE_OPTEST_RUNNER_H

#include "base/json.h"
#include "engine/engine.h"
#include "measure/optest/case.h"

#include <kiln/profile.h>
#include <pthreadpool.h>

typedef struct kiln_case_settings {
    kiln_device *device;
    kiln_build_options build;
    pthreadpool_t threads; /* for the reference kernels; may be NULL */
    double tolerance;      /* absolute; below 0, the bound follows the size of the sums */
    int runs;              /* timed; 0 for as many as a short while holds */
} kiln_case_settings;

typedef enum kiln_case_verdict {
    KILN_CASE_PASSED,
    KILN_CASE_WRONG,   /* an element is past the bound, or is NaN */
    KILN_CASE_OVERRUN, /* bytes next to the output were written */
    KILN_CASE_ERROR,   /* the device could not build or run it */
} kiln_case_verdict;

typedef struct kiln_case_result {
    const kiln_op_case *tested;
    kiln_case_verdict verdict;
    const char *problem; /* in words, unless it passed */
    const char *kernels; /* those that ran, with " + " between */
    kiln_precision precision;
    kiln_shape output;
    double error, bound; /* the worst element's; infinite for NaN */
    int64_t worst_index;
    float worst_actual, worst_expected;
    int64_t flops, bytes;
    kiln_latency latency; /* with no samples unless it passed */
} kiln_case_result;

/* Fails only if the case is impossible or memory runs out. The result lives in `arena`. */
kiln_status kiln_run_case(const kiln_case_settings *settings, const kiln_op_case *c,
                          kiln_arena *arena, kiln_case_result *out_result);

/* Times warm runs on the device, of inputs that stay there. `runs` is as in the settings. */
kiln_status kiln_time_case(kiln_context *context, const void *const *inputs, int runs,
                           kiln_arena *arena, kiln_latency *out_latency);

/* ---- Reports. Each leaves a failure in `out`. ---- */

typedef struct kiln_case_report {
    const kiln_case_settings *settings;
    const kiln_case_result *results;
    int count;
} kiln_case_report;

int kiln_case_failures(const kiln_case_report *report);
void kiln_case_report_text(const kiln_case_report *report, bool uses_color, kiln_text *out);
void kiln_case_report_json(const kiln_case_report *report, kiln_json *out);
void kiln_case_report_junit(const kiln_case_report *report, kiln_text *out);

#endif
