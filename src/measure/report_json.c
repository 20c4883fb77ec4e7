/* The reports that are made of JSON: kiln's own, the HTML page, traces, and trtexec's format. */
#include "base/embedded.h"
#include "base/sort.h"
#include "engine/device.h"
#include "measure/ceilings.h"
#include "measure/report.h"

#include <math.h>
#include <string.h>

#define MAX_PLOTTED_SAMPLES 2000
#define DATA_MARK "/*DATA*/"
#define SCRIPT_MARK "/*SCRIPT*/"

extern const kiln_embedded_file kiln_report_files[];

/* No clock here resolves less than a nanosecond, and the further digits only fill the file. */
static void add_ms(kiln_json *json, cJSON *parent, const char *key, double ms) {
    kiln_json_number(json, parent, key, round(ms * 1e6) / 1e6);
}

static void add_latency(kiln_json *json, cJSON *parent, const char *key,
                        const kiln_latency *latency) {
    cJSON *object = kiln_json_object(json, parent, key);
    add_ms(json, object, "median", latency->median);
    add_ms(json, object, "min", latency->min);
    add_ms(json, object, "p90", latency->p90);
    add_ms(json, object, "p99", latency->p99);
    add_ms(json, object, "mean", latency->mean);
    add_ms(json, object, "max", latency->max);
}

static void add_step_facts(kiln_json *json, cJSON *row, const kiln_step_profile *step) {
    cJSON *layers = kiln_json_array(json, row, "layers");
    for (int i = 0; i < step->layer_count; i++)
        kiln_json_string(json, layers, NULL, step->layers[i]);
    kiln_json_string(json, row, "kernel", step->kernel);
    kiln_json_string(json, row, "precision", kiln_precision_name(step->precision));
    kiln_json_shapes(json, row, "input_shapes", step->input_shapes, step->input_count);
    kiln_json_shapes(json, row, "output_shapes", step->output_shapes, step->output_count);
    kiln_json_number(json, row, "flops", (double)step->flops);
    kiln_json_number(json, row, "bytes", (double)step->bytes);
    kiln_json_number(json, row, "flops_per_s",
                     round(kiln_per_second((double)step->flops, step->time_ms)));
    kiln_json_number(json, row, "bytes_per_s",
                     round(kiln_per_second((double)step->bytes, step->time_ms)));
    kiln_json_string(json, row, "bound", kiln_bound_name(step->bound));
    add_ms(json, row, "ideal_ms", step->ideal_ms);
}

static void add_steps(kiln_json *json, cJSON *parent, const kiln_profile *profile) {
    cJSON *rows = kiln_json_array(json, parent, "per_layer_info");
    for (int i = 0; i < profile->step_count; i++) {
        const kiln_step_profile *step = &profile->steps[i];
        cJSON *row = kiln_json_object(json, rows, NULL);
        kiln_json_number(json, row, "index", i);
        kiln_json_string(json, row, "name", step->name);
        add_ms(json, row, "time_ms", step->time_ms);
        add_step_facts(json, row, step);
        cJSON *sources = kiln_json_array(json, row, "sources");
        for (int k = 0; k < step->source_count; k++)
            kiln_json_number(json, sources, NULL, step->sources[k]);
    }
}

static void add_samples(kiln_json *json, cJSON *parent, const kiln_latency *latency) {
    cJSON *samples = kiln_json_array(json, parent, "samples_ms");
    int count = kiln_min(latency->sample_count, MAX_PLOTTED_SAMPLES);
    for (int i = 0; i < count; i++)
        add_ms(json, samples, NULL,
               kiln_quantile(latency->samples, latency->sample_count,
                             (double)i / kiln_max(count - 1, 1)));
}

static void add_profile(kiln_json *json, cJSON *object, const kiln_profile *profile,
                        bool with_samples) {
    kiln_json_string(json, object, "kiln", kiln_version());
    kiln_json_string(json, object, "model", profile->model);
    kiln_json_string(json, object, "device", profile->device);
    kiln_json_string(json, object, "device_description", profile->device_description);
    kiln_json_string(json, object, "precision", kiln_precision_name(profile->precision));
    kiln_json_number(json, object, "batch", profile->batch);
    cJSON *inputs = kiln_json_array(json, object, "inputs");
    for (int i = 0; i < profile->input_count; i++) {
        cJSON *input = kiln_json_object(json, inputs, NULL);
        kiln_json_string(json, input, "name", profile->inputs[i].name);
        kiln_json_shape(json, input, "shape", &profile->inputs[i].shape);
    }
    kiln_json_bool(json, object, "seeded_weights", profile->has_seeded_weights);
    add_ms(json, object, "build_ms", profile->build_ms);
    kiln_json_number(json, object, "runs", profile->latency.sample_count);
    add_latency(json, object, "latency_ms", &profile->latency);
    add_latency(json, object, "host_latency_ms", &profile->host_latency);
    kiln_json_number(json, object, "throughput", kiln_profile_throughput(profile));
    kiln_json_number(json, object, "flops", kiln_profile_totals(profile).flops);
    kiln_json_number(json, object, "weight_bytes", (double)profile->weight_bytes);
    kiln_json_number(json, object, "activation_bytes", (double)profile->activation_bytes);
    if (profile->ceilings.flops_per_second > 0) {
        cJSON *ceilings = kiln_json_object(json, object, "ceilings");
        kiln_json_number(json, ceilings, "flops_per_s", round(profile->ceilings.flops_per_second));
        kiln_json_number(json, ceilings, "bytes_per_s", round(profile->ceilings.bytes_per_second));
        add_ms(json, ceilings, "step_ms", profile->ceilings.step_ms);
    }
    if (profile->check.device) {
        cJSON *check = kiln_json_object(json, object, "check");
        kiln_json_string(json, check, "device", profile->check.device);
        kiln_json_number(json, check, "error", profile->check.error);
        kiln_json_number(json, check, "bound", profile->check.bound);
        kiln_json_bool(json, check, "passed", kiln_spot_check_passed(&profile->check));
    }
    if (with_samples)
        add_samples(json, object, &profile->latency);
    add_steps(json, object, profile);
}

void kiln_report_json(const kiln_profile *profile, kiln_text *out) {
    kiln_json json = {0};
    add_profile(&json, kiln_json_object(&json, NULL, NULL), profile, false);
    kiln_json_finish(&json, out);
}

static void append_sweep(const kiln_sweep *sweep, bool with_samples, kiln_text *out) {
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    kiln_json_string(&json, root, "model", sweep->model);
    kiln_json_string(&json, root, "device", sweep->device);
    kiln_json_string(&json, root, "device_description", sweep->device_description);
    cJSON *points = kiln_json_array(&json, root, "sweep");
    for (int i = 0; i < sweep->count; i++) {
        const kiln_sweep_point *point = &sweep->points[i];
        cJSON *object = kiln_json_object(&json, points, NULL);
        if (point->profile) {
            add_profile(&json, object, point->profile, with_samples);
            continue;
        }
        kiln_json_string(&json, object, "precision", kiln_precision_name(point->precision));
        kiln_json_number(&json, object, "batch", point->batch);
        kiln_json_string(&json, object, "error", point->failure);
    }
    kiln_json_finish(&json, out);
}

void kiln_sweep_json(const kiln_sweep *sweep, kiln_text *out) {
    append_sweep(sweep, false, out);
}

/* In JSON a '<' can only stand inside a string. Escaped, no name can end the script element. */
static void append_page_data(const kiln_sweep *sweep, kiln_text *out) {
    kiln_text data = {0};
    append_sweep(sweep, true, &data);
    out->failed |= data.failed;
    for (const char *rest = data.failed ? "" : data.data; *rest;) {
        size_t length = strcspn(rest, "<\t\n");
        kiln_text_append(out, rest, length);
        if (rest[length] == '<')
            kiln_text_printf(out, "\\u003c");
        rest += length + (rest[length] != '\0');
    }
    kiln_text_free(&data);
}

void kiln_sweep_html(const kiln_sweep *sweep, kiln_text *out) {
    const char *page = kiln_embedded_find(kiln_report_files, "report.html")->data;
    const char *data_mark = strstr(page, DATA_MARK), *script_mark = strstr(page, SCRIPT_MARK);
    const char *after_data = data_mark + strlen(DATA_MARK);
    kiln_text_append(out, page, data_mark - page);
    append_page_data(sweep, out);
    kiln_text_append(out, after_data, script_mark - after_data);
    kiln_text_printf(out, "%s%s", kiln_embedded_find(kiln_report_files, "report.js")->data,
                     script_mark + strlen(SCRIPT_MARK));
}

void kiln_report_html(const kiln_profile *profile, kiln_text *out) {
    kiln_sweep_point point = {profile->batch, profile->precision, profile};
    kiln_sweep sweep = {profile->model, profile->device, profile->device_description, &point, 1};
    kiln_sweep_html(&sweep, out);
}

static cJSON *add_event(kiln_json *json, cJSON *events, const char *phase, const char *name) {
    cJSON *event = kiln_json_object(json, events, NULL);
    kiln_json_string(json, event, "name", name);
    kiln_json_string(json, event, "ph", phase);
    kiln_json_number(json, event, "pid", 1);
    kiln_json_number(json, event, "tid", 1);
    return event;
}

static void add_track_name(kiln_json *json, cJSON *events, const char *kind, const char *name) {
    cJSON *event = add_event(json, events, "M", kind);
    kiln_json_string(json, kiln_json_object(json, event, "args"), "name", name);
}

void kiln_report_trace(const kiln_profile *profile, kiln_text *out) {
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    cJSON *events = kiln_json_array(&json, root, "traceEvents");
    add_track_name(&json, events, "process_name", profile->model);
    add_track_name(&json, events, "thread_name", profile->device);
    /* Perfetto cuts each figure to whole nanoseconds, and drops a span that overlaps the one
     * before. So each ends a nanosecond early. */
    double start_ns = 0;
    for (int i = 0; i < profile->step_count; i++) {
        const kiln_step_profile *step = &profile->steps[i];
        double duration_ns = round(step->time_ms * 1e6);
        cJSON *event = add_event(&json, events, "X", step->name);
        kiln_json_string(&json, event, "cat", kiln_bound_name(step->bound));
        kiln_json_number(&json, event, "ts", start_ns / 1e3);
        kiln_json_number(&json, event, "dur", fmax(duration_ns - 1, 0) / 1e3);
        add_step_facts(&json, kiln_json_object(&json, event, "args"), step);
        start_ns += duration_ns;
    }
    kiln_json_finish(&json, out);
}

void kiln_report_trtexec(const kiln_profile *profile, kiln_text *out) {
    double total_ms = 0;
    for (int i = 0; i < profile->step_count; i++)
        total_ms += profile->steps[i].mean_ms;
    kiln_json json = {0};
    cJSON *rows = kiln_json_array(&json, NULL, NULL);
    kiln_json_number(&json, kiln_json_object(&json, rows, NULL), "count", profile->step_runs);
    for (int i = 0; i < profile->step_count; i++) {
        const kiln_step_profile *step = &profile->steps[i];
        cJSON *row = kiln_json_object(&json, rows, NULL);
        kiln_json_string(&json, row, "name", step->name);
        add_ms(&json, row, "timeMs", step->mean_ms * profile->step_runs);
        add_ms(&json, row, "averageMs", step->mean_ms);
        add_ms(&json, row, "medianMs", step->median_ms);
        kiln_json_number(&json, row, "percentage", kiln_percent(step->mean_ms, total_ms));
    }
    kiln_json_finish(&json, out);
}
