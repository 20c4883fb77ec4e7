/* Timing an engine, as a whole and step by step. kiln.h has the rules that all functions share. */
#ifndef KILN_PROFILE_H
#define KILN_PROFILE_H

#include <kiln/engine.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_profile_options {
    int batch;                 /* one of the engine's sizes; 0 for the largest */
    const void *const *inputs; /* host memory; NULL for seeded values, uniform in [-1, 1] */
    int runs;                  /* latency samples; 0 for as many as fit the duration */
    double duration_ms;        /* for all the measuring; 0 for about a second */
    int warmup_runs;           /* 0 for as many as fill 0.2 s */
    bool skip_ceilings;        /* leave the ceilings zero and the bounds unknown */
    kiln_observer observer;
} kiln_profile_options;

/* In milliseconds. */
typedef struct kiln_latency {
    double median, min, p90, p99, mean, max;
    const double *samples; /* ascending */
    int sample_count;
} kiln_latency;

/* The best that kiln's kernels reach on the device, at the profile's precision. */
typedef struct kiln_ceilings {
    double flops_per_second;
    double bytes_per_second;
    double step_ms; /* a step that does next to nothing */
} kiln_ceilings;

typedef enum kiln_bound {
    KILN_BOUND_UNKNOWN,
    KILN_BOUND_COMPUTE,
    KILN_BOUND_MEMORY,
    KILN_BOUND_LATENCY,
} kiln_bound;

/* One kernel launch, or one parallel loop. */
typedef struct kiln_step_profile {
    const char *name;
    const char *kernel;
    kiln_precision precision;
    const char *const *layers; /* the source layers that it stands for */
    int layer_count;
    const kiln_shape *input_shapes, *output_shapes;
    int input_count, output_count;
    const int *sources; /* the earlier steps whose results it reads */
    int source_count;

    /* From the previous step's end to its own. `time_ms` is the mean over the middle half of the
     * runs, ranked by their totals, so that the steps add up to a typical run. */
    double time_ms, mean_ms, median_ms;
    int64_t flops, bytes;
    kiln_bound bound; /* the ceiling that allows it the least speed */
    double ideal_ms;  /* its time at that ceiling */
} kiln_step_profile;

/* The timed engine's answers, held against another device's. kiln_engine_check fills it. */
typedef struct kiln_spot_check {
    const char *device; /* NULL if there was no check */
    double error, bound;
} kiln_spot_check;

/* It owns all that it points to, and does not need the engine. Fields may be added at the end. */
typedef struct kiln_profile {
    const char *model, *device, *device_description;
    kiln_precision precision; /* what ran */
    int batch;
    const kiln_named_shape *inputs;
    int input_count;
    bool has_seeded_weights;
    double build_ms;
    size_t weight_bytes, activation_bytes;
    kiln_latency latency;      /* between completions of queued runs, with data on the device */
    kiln_latency host_latency; /* one synchronous call, from and to the context's buffers */
    const kiln_step_profile *steps;
    int step_count;
    int step_runs; /* how many runs were timed step by step */
    kiln_ceilings ceilings;
    kiln_spot_check check;
} kiln_profile;

/* Measures on a context of its own. Any thread, though other work will disturb the times. */
KILN_API kiln_status kiln_engine_profile(const kiln_engine *engine,
                                         const kiln_profile_options *options,
                                         kiln_profile **out_profile);

/* Holds the first and last picture of the largest batch against `cpu` in FP32, or against
 * `reference` if the engine runs on `cpu`. `model` is the engine's own. NULL `inputs` are those
 * that a profile seeds. Outputs whose rows depend on the data are left out. Any thread. */
KILN_API kiln_status kiln_engine_check(const kiln_engine *engine, const kiln_model *model,
                                       const void *const *inputs, kiln_spot_check *out_check);

/* No other call may be using the profile. */
KILN_API void kiln_profile_free(kiln_profile *profile);

typedef enum kiln_report_format {
    KILN_REPORT_TEXT,    /* what `kiln time` prints */
    KILN_REPORT_JSON,    /* what its --json writes */
    KILN_REPORT_HTML,    /* a whole, self-contained page */
    KILN_REPORT_CSV,     /* a row for each step */
    KILN_REPORT_TRACE,   /* Chrome's trace format, for Perfetto */
    KILN_REPORT_TRTEXEC, /* the format of trtexec's --exportProfile */
} kiln_report_format;

/* Gives terminated UTF-8, which the caller releases with free(). Any thread. */
KILN_API kiln_status kiln_profile_report(const kiln_profile *profile, kiln_report_format format,
                                         char **out_text);

#ifdef __cplusplus
}
#endif

#endif
