/* kiln time: latency and the per-step profile, at one batch size and precision or over a sweep. */
#include "arrays.h"

#include "measure/ceilings.h"
#include "measure/report.h"

#include <string.h>
#include <strings.h>

typedef struct time_settings {
    kiln_profile_options profile;
    kiln_text_style style;
    bool checks;
    kiln_input_files inputs;
    const char *html_path, *csv_path, *trace_path, *trtexec_path;
} time_settings;

typedef struct bench {
    kiln_call *call;
    const kiln_model *model;
    kiln_device *device;
} bench;

static kiln_status profile_point(const bench *b, const kiln_build_options *build,
                                 kiln_profile **out_profile) {
    const time_settings *settings = b->call->settings;
    kiln_profile_options options = settings->profile;
    options.observer = build->observer;
    options.skip_ceilings = true;
    kiln_engine *engine;
    KILN_TRY(kiln_engine_build_on(b->device, b->model, build, &engine));
    kiln_status status = NULL;
    if (settings->inputs.count)
        status = kiln_call_load_inputs(b->call, &settings->inputs,
                                       engine->variants->program->plan->graph, &options.inputs);
    if (!status)
        status = kiln_engine_profile(engine, &options, out_profile);
    if (!status && settings->checks)
        status = kiln_engine_check(engine, b->model, options.inputs, &(*out_profile)->check);
    if (!status && !kiln_spot_check_passed(&(*out_profile)->check))
        b->call->check_failed = true;
    kiln_engine_destroy(engine);
    /* With the engine gone, measuring the device adds nothing to the peak of memory. */
    if (!status && !settings->profile.skip_ceilings)
        status = kiln_profile_add_ceilings(*out_profile, b->device, &build->observer);
    return status;
}

static kiln_status write_profile(const kiln_call *call, const kiln_profile *profile) {
    const time_settings *settings = call->settings;
    const struct {
        const char *path;
        void (*write)(const kiln_profile *, kiln_text *);
    } reports[] = {
        {call->json_path, kiln_report_json},           {settings->html_path, kiln_report_html},
        {settings->csv_path, kiln_report_csv},         {settings->trace_path, kiln_report_trace},
        {settings->trtexec_path, kiln_report_trtexec},
    };
    kiln_text text = {0};
    kiln_status status = NULL; /* one file that cannot be written does not cost the others */
    for (size_t i = 0; i < KILN_COUNT_OF(reports); i++) {
        if (reports[i].path)
            reports[i].write(profile, &text);
        status = kiln_first_failure(status, kiln_call_write(reports[i].path, &text));
    }
    kiln_report_text(profile, settings->style, &text);
    return kiln_first_failure(status, kiln_call_print(call, &text));
}

static kiln_status time_once(const bench *b) {
    kiln_build_options build;
    KILN_TRY(kiln_call_single_build(b->call, b->model, &build));
    kiln_profile *profile = NULL;
    kiln_status status = profile_point(b, &build, &profile);
    if (!status) {
        kiln_mention_seeded_weights(b->model);
        status = write_profile(b->call, profile);
    }
    kiln_profile_free(profile);
    return status;
}

static kiln_status write_sweep(const kiln_call *call, const kiln_sweep *sweep) {
    const time_settings *settings = call->settings;
    const struct {
        const char *path;
        void (*write)(const kiln_sweep *, kiln_text *);
    } reports[] = {
        {call->json_path, kiln_sweep_json},
        {settings->html_path, kiln_sweep_html},
        {settings->csv_path, kiln_sweep_csv},
    };
    kiln_text text = {0};
    kiln_status status = NULL;
    for (size_t i = 0; i < KILN_COUNT_OF(reports); i++) {
        if (reports[i].path)
            reports[i].write(sweep, &text);
        status = kiln_first_failure(status, kiln_call_write(reports[i].path, &text));
    }
    kiln_sweep_text(sweep, settings->style.uses_color, &text);
    return kiln_first_failure(status, kiln_call_print(call, &text));
}

/* Fills a point that has its batch, if one was asked for, and its precision. */
static kiln_status time_point(const bench *b, kiln_sweep_point *point) {
    kiln_call *call = b->call;
    kiln_build_options build = call->build;
    if (call->build.batch_count > 1)
        KILN_TRY(kiln_options_for_batch(&build, &point->batch, &call->arena, &build));
    else
        KILN_TRY(kiln_call_single_build(call, b->model, &build));
    build.precision = point->precision;
    kiln_profile *profile = NULL;
    kiln_status status = profile_point(b, &build, &profile);
    point->profile = profile;
    if (profile)
        point->batch = profile->batch;
    return status;
}

/* Gives the first failure if no point could be timed. */
static kiln_status time_points(const bench *b, kiln_sweep_point *points, int count) {
    kiln_call *call = b->call;
    kiln_status first_failure = NULL;
    bool any_timed = false;
    for (kiln_sweep_point *point = points; point < points + count; point++) {
        if (call->precisions.count > 1 && point->precision == KILN_PRECISION_FP16 &&
            !b->device->has_fp16) {
            point->failure = "skipped: the device has no FP16";
            continue;
        }
        kiln_status status = time_point(b, point);
        any_timed |= point->profile != NULL;
        if (!status)
            continue;
        call->check_failed = true;
        point->failure = kiln_arena_printf(&call->arena, "%s", kiln_status_message(status));
        point->failure = point->failure ? point->failure : "out of memory";
        first_failure = kiln_first_failure(first_failure, status);
    }
    if (!any_timed)
        return first_failure;
    kiln_status_free(first_failure);
    return NULL;
}

static kiln_status time_sweep(const bench *b) {
    kiln_call *call = b->call;
    int batches = kiln_max(call->build.batch_count, 1);
    int count = batches * kiln_max(call->precisions.count, 1);
    kiln_sweep_point *points = KILN_NEW(&call->arena, kiln_sweep_point, count);
    if (!points)
        return kiln_no_memory();
    for (int i = 0; i < count; i++) {
        points[i].batch = call->build.batch_count ? call->build.batches[i % batches] : 1;
        if (call->precisions.count)
            points[i].precision = call->precisions.items[i / batches];
    }
    kiln_status status = time_points(b, points, count);
    if (!status) {
        kiln_mention_seeded_weights(b->model);
        status = write_sweep(call, &(kiln_sweep){b->model->name, b->device->id,
                                                 b->device->description, points, count});
    }
    for (int i = 0; i < count; i++)
        kiln_profile_free((kiln_profile *)points[i].profile);
    return status;
}

static kiln_status time_model(kiln_call *call) {
    time_settings *settings = call->settings;
    bool is_sweep = call->build.batch_count > 1 || call->precisions.count > 1;
    if (is_sweep && (settings->trace_path || settings->trtexec_path))
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "--trace and --export-profile hold one profile, so they cannot sweep");
    if (call->build.batch_count > 1 && settings->inputs.count)
        return kiln_fail(KILN_BAD_ARGUMENT, "--input sets the batch, so --batch cannot sweep it");
    KILN_TRY(kiln_call_open_inputs(call, &settings->inputs));
    settings->style.uses_color = kiln_wants_color();
    call->build.allow_seeded_weights = true;

    kiln_model *model;
    KILN_TRY(kiln_call_open_model(call, &model));
    bench b = {call, model};
    kiln_status status =
        kiln_device_open(call->build.device, call->build.threads, &call->build.observer, &b.device);
    if (!status)
        status = is_sweep ? time_sweep(&b) : time_once(&b);
    kiln_device_close(b.device);
    kiln_model_close(model);
    return status;
}

static kiln_status parse_warmup(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_whole(call, text, field));
    *(int *)field = kiln_max(*(int *)field, 1); /* the first run is never timed */
    return NULL;
}

static kiln_status parse_seconds(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_number(call, text, field));
    *(double *)field *= 1e3;
    return *(double *)field > 0 ? NULL : kiln_fail(KILN_BAD_ARGUMENT, "it must be above 0");
}

static kiln_status parse_order(kiln_call *call, const char *text, void *field) {
    static const char *const names[] = {
        [KILN_BY_INDEX] = "index", [KILN_BY_TIME] = "time",   [KILN_BY_FLOPS] = "flops",
        [KILN_BY_BYTES] = "bytes", [KILN_BY_SLACK] = "slack", [KILN_BY_NAME] = "name",
    };
    (void)call;
    for (size_t i = 0; i < KILN_COUNT_OF(names); i++) {
        *(kiln_step_order *)field = i;
        if (strcasecmp(text, names[i]) == 0)
            return NULL;
    }
    return kiln_fail(KILN_BAD_ARGUMENT,
                     "expected index, time, flops, bytes, slack or name, not '%s'", text);
}

#define FIELD(name) offsetof(time_settings, name)

static const kiln_option options[] = {
    {"runs", "N", kiln_option_count, FIELD(profile.runs), "take this many latency samples"},
    {"duration", "SECONDS", parse_seconds, FIELD(profile.duration_ms),
     "measure for about this long; by default 1, or more for a slow network"},
    {"warmup", "N", parse_warmup, FIELD(profile.warmup_runs),
     "untimed runs to start with; by default as many as fill 0.2 s"},
    {"input", "[NAME=]X.npy", kiln_option_input, FIELD(inputs),
     "time these values in place of seeded ones"},
    {"check", NULL, kiln_option_flag, FIELD(checks),
     "hold the timed engine's answers against those of the CPU in fp32"},
    {"sort", "KEY", parse_order, FIELD(style.order),
     "order the steps by index, time, flops, bytes, slack or name"},
    {"brief", NULL, kiln_option_flag, FIELD(style.is_brief),
     "leave out each step's kernel and shapes"},
    {"no-ceilings", NULL, kiln_option_flag, FIELD(profile.skip_ceilings),
     "do not measure the device's limits, nor say what bounds each step"},
    {"html", "FILE", kiln_option_result_file, FIELD(html_path), "write a self-contained report"},
    {"csv", "FILE", kiln_option_result_file, FIELD(csv_path), "write the table for a spreadsheet"},
    {"trace", "FILE", kiln_option_result_file, FIELD(trace_path),
     "write the steps in Chrome's trace format, for Perfetto"},
    {"export-profile", "FILE", kiln_option_result_file, FIELD(trtexec_path),
     "write the steps as trtexec's --exportProfile does"},
    {0},
};

const kiln_command kiln_time_command = {
    .name = "time",
    .usage = "MODEL [WEIGHTS]",
    .summary = "Measure a network's latency, and where the time goes",
    .details = "Without WEIGHTS it uses seeded ones. Lists make a sweep: --batch 1,2,4,8 "
               "--precision fp16,fp32.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_DEVICE | KILN_TAKES_PRECISION_LIST | KILN_TAKES_BATCH_LIST |
              KILN_TAKES_SHAPE | KILN_TAKES_OUTPUT | KILN_TAKES_KERNELS | KILN_TAKES_JSON,
    .groups = {{options}},
    .settings_size = sizeof(time_settings),
    .run = time_model,
};
