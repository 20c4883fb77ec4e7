#include "measure/timing.h"

#include "base/clock.h"
#include "base/sort.h"

#include <math.h>
#include <string.h>

enum {
    DEFAULT_WARMUP_MS = 200,
    DEFAULT_DURATION_MS = 1000,
    /* By default a slow network may take longer, to get this many samples. */
    WANTED_RUNS = 10,
    LONGEST_DEFAULT_MS = 12000,
    MAX_DEFAULT_RUNS = 20000,
    MAX_STEP_RUNS = 200,
    MAX_QUEUED_RUNS = 256,
    MIN_QUEUED_RUNS = 32, /* on a GPU, whose queue takes a few runs to fill */
};

kiln_latency kiln_summarize(double *samples, int count) {
    double median = kiln_median(samples, count), sum = 0;
    for (int i = 0; i < count; i++)
        sum += samples[i];
    return (kiln_latency){
        .median = median,
        .min = samples[0],
        .p90 = kiln_quantile(samples, count, 0.9),
        .p99 = kiln_quantile(samples, count, 0.99),
        .mean = sum / count,
        .max = samples[count - 1],
        .samples = samples,
        .sample_count = count,
    };
}

static int clamp_count(double count, int low, int high) {
    return (int)fmin(fmax(count, low), high);
}

kiln_status kiln_time_queued_runs(kiln_session *session, int count, double *out_ms) {
    const kiln_backend *backend = session->program->device->backend;
    for (int done = 0; done < count; done += MAX_QUEUED_RUNS)
        KILN_TRY(
            backend->time_runs(session, kiln_min(count - done, MAX_QUEUED_RUNS), &out_ms[done]));
    return NULL;
}

/* Improves `run_ms`, the estimate of one run's time. */
static kiln_status warm_up(kiln_session *session, const kiln_profile_options *options,
                           double *run_ms) {
    double samples[MAX_QUEUED_RUNS], spent_ms = *run_ms;
    for (int done = 1, count = 1;; done += count) {
        double left = options->warmup_runs ? (double)options->warmup_runs - done
                                           : (DEFAULT_WARMUP_MS - spent_ms) / *run_ms;
        /* A first run is no guide to a duration: a driver may compile during it. */
        bool needs_estimate = done == 1 && !options->runs;
        if ((left < 1 && !needs_estimate) || (!options->warmup_runs && done > MAX_DEFAULT_RUNS))
            return NULL;
        KILN_TRY(kiln_progress(&options->observer, "warming up", 0, 1));
        count = clamp_count(left, 1, kiln_min(2 * count, MAX_QUEUED_RUNS));
        double start_ms = kiln_now_ms();
        KILN_TRY(kiln_time_queued_runs(session, count, samples));
        double elapsed_ms = fmax(kiln_now_ms() - start_ms, 1e-6);
        spent_ms += elapsed_ms;
        *run_ms = elapsed_ms / count;
    }
}

/* How many samples of each kind to take. */
static kiln_samples plan_samples(const kiln_profile_options *options, double run_ms) {
    /* Each latency sample brings a run timed by steps, and half a run from the host. */
    double sample_ms = 2.5 * run_ms;
    int runs = options->runs;
    if (!runs && options->duration_ms > 0)
        runs = clamp_count(options->duration_ms / sample_ms, 1, KILN_MAX_TIMED_RUNS);
    if (!runs)
        runs = clamp_count(DEFAULT_DURATION_MS / sample_ms,
                           clamp_count(LONGEST_DEFAULT_MS / sample_ms, 1, WANTED_RUNS),
                           MAX_DEFAULT_RUNS);
    kiln_samples counts = {
        .queued_count = runs,
        .host_count = (runs + 1) / 2,
        .step_runs = kiln_min(runs, MAX_STEP_RUNS),
    };
    if (!options->runs) /* the time that the cap on step runs leaves over */
        counts.queued_count = kiln_min(2 * runs - counts.step_runs, KILN_MAX_TIMED_RUNS);
    return counts;
}

/* A back end may need several runs to time the steps once. */
static kiln_status limit_step_runs(kiln_session *session, double budget_ms, kiln_arena *arena,
                                   int *count) {
    double *step_ms = KILN_NEW(arena, double, session->program->plan->steps.count);
    if (!step_ms)
        return kiln_no_memory();
    double cost_ms = INFINITY;
    for (int i = 0; i < 2; i++) { /* the first call may have things to set up */
        double start_ms = kiln_now_ms();
        KILN_TRY(session->program->device->backend->time_steps(session, step_ms));
        cost_ms = fmin(cost_ms, kiln_now_ms() - start_ms);
    }
    *count = clamp_count(budget_ms / cost_ms, WANTED_RUNS, *count);
    return NULL;
}

static int share(int count, int rounds_done, int rounds) {
    return (int)kiln_ceil_div((int64_t)count * rounds_done, rounds);
}

/* From and to the context's own buffers, which other measurements may have overwritten. */
static kiln_status time_host_runs(kiln_context *context, const kiln_request *request,
                                  const void **buffers, int count, double *out_ms) {
    const kiln_graph *graph = kiln_context_session(context, request->batch)->program->plan->graph;
    for (int i = 0; i < graph->inputs.count && count > 0; i++)
        buffers[i] = memcpy(kiln_context_input_buffer(context, i, request->batch),
                            request->inputs[i], kiln_tensor_bytes(graph->inputs.items[i].tensor));
    for (int i = 0; i < count; i++) {
        double start_ms = kiln_now_ms();
        KILN_TRY(kiln_context_run(context, &(kiln_request){buffers, .batch = request->batch}));
        out_ms[i] = kiln_now_ms() - start_ms;
    }
    return NULL;
}

static kiln_status time_round(kiln_context *context, const kiln_request *request,
                              const void **buffers, const kiln_samples *samples, int round,
                              int rounds) {
    kiln_session *session = kiln_context_session(context, request->batch);
    const kiln_backend *backend = session->program->device->backend;
    size_t step_count = session->program->plan->steps.count;

    int first = share(samples->queued_count, round, rounds);
    int end = share(samples->queued_count, round + 1, rounds);
    KILN_TRY(kiln_time_queued_runs(session, end - first, &samples->queued[first]));

    end = share(samples->step_runs, round + 1, rounds);
    for (int i = share(samples->step_runs, round, rounds); i < end; i++)
        KILN_TRY(backend->time_steps(session, &samples->steps[i * step_count]));

    first = share(samples->host_count, round, rounds);
    end = share(samples->host_count, round + 1, rounds);
    return time_host_runs(context, request, buffers, end - first, &samples->host[first]);
}

kiln_status kiln_take_samples(kiln_context *context, const kiln_request *request,
                              const kiln_profile_options *options, double first_run_ms,
                              kiln_arena *arena, kiln_samples *out_samples) {
    kiln_session *session = kiln_context_session(context, request->batch);
    const kiln_plan *plan = session->program->plan;
    for (int i = 0; i < plan->graph->inputs.count; i++)
        KILN_TRY(session->program->device->backend->write_input(session, i, request->inputs[i]));
    double run_ms = fmax(first_run_ms, 1e-6);
    KILN_TRY(warm_up(session, options, &run_ms));

    size_t step_count = plan->steps.count;
    kiln_samples samples = plan_samples(options, run_ms);
    if (!options->runs && samples.step_runs > WANTED_RUNS)
        KILN_TRY(
            limit_step_runs(session, samples.queued_count * run_ms, arena, &samples.step_runs));
    samples.queued = KILN_NEW(arena, double, samples.queued_count);
    samples.host = KILN_NEW(arena, double, samples.host_count);
    samples.steps = kiln_arena_alloc(arena, step_count * samples.step_runs, sizeof(double));
    const void **buffers = KILN_NEW(arena, const void *, plan->graph->inputs.count);
    if (!buffers || !samples.queued || !samples.host || !samples.steps)
        return kiln_no_memory();

    /* The three kinds of timing take turns, so that a drifting clock or a busy neighbour affects
     * them alike, and the steps still add up to the latency. */
    int per_round = session->program->device->is_gpu ? MIN_QUEUED_RUNS : 1;
    int rounds = kiln_max(1, kiln_min(samples.queued_count / per_round, samples.step_runs));
    for (int round = 0; round < rounds; round++) {
        KILN_TRY(kiln_progress(&options->observer, "timing", round, rounds));
        KILN_TRY(time_round(context, request, buffers, &samples, round, rounds));
    }
    *out_samples = samples;
    return NULL;
}
