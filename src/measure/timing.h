/* Taking the samples of a profile, and their statistics. */
#ifndef KILN_MEASURE_TIMING_H
#define KILN_MEASURE_TIMING_H

#include "engine/engine.h"

#include <kiln/profile.h>

#define KILN_MAX_TIMED_RUNS 1000000

/* In milliseconds, and in the order taken. */
typedef struct kiln_samples {
    double *queued, *host;
    double *steps; /* [run][step] */
    int queued_count, host_count, step_runs;
} kiln_samples;

/* Warms up, and times `request` in all three ways. The context has already run it once, which took
 * `first_run_ms` and settled which program is timed. */
kiln_status kiln_take_samples(kiln_context *context, const kiln_request *request,
                              const kiln_profile_options *options, double first_run_ms,
                              kiln_arena *arena, kiln_samples *out_samples);

/* The interval before the completion of each of `count` runs, queued back to back. */
kiln_status kiln_time_queued_runs(kiln_session *session, int count, double *out_ms);

/* Sorts the samples, of which there is at least one. The result borrows them. */
kiln_latency kiln_summarize(double *samples, int count);

#endif
