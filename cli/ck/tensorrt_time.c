/* kiln ck tensorrt-time: that program's variables, lines and files, over a kiln profile. */
#include "command.h"
#include "variables.h"

#include "base/utf8.h"
#include "measure/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TAG "[tensorrt-time]"

typedef enum variable {
    MODEL,
    WEIGHTS,
    INPUT_BLOB,
    OUTPUT_BLOB,
    BATCH,
    FP16,
    CACHE,
    PROFILE_PATH,
    LOG_PATH,
    VARIABLE_COUNT
} variable;

static const struct {
    const char *name, *fallback;
} variables[] = {
    [MODEL] = {"CK_CAFFE_MODEL"},
    [WEIGHTS] = {"CK_ENV_MODEL_CAFFE_WEIGHTS"},
    [INPUT_BLOB] = {"CK_CAFFE_MODEL_INPUT_BLOB_NAME", "data"},
    [OUTPUT_BLOB] = {"CK_CAFFE_MODEL_OUTPUT_BLOB_NAME", "prob"},
    [BATCH] = {"CK_CAFFE_BATCH_SIZE"},
    [FP16] = {"CK_TENSORRT_ENABLE_FP16"},
    [CACHE] = {"CK_TENSORRT_ENABLE_CACHE"},
    [PROFILE_PATH] = {"CK_TENSORRT_CJSON_PATH"},
    [LOG_PATH] = {"CK_TENSORRT_INFO_LOG"},
};

static const char *text_of(variable which) {
    return kiln_ck_text(variables[which].name, variables[which].fallback);
}

/* Each of the numbers is 1 by default. */
static int number_of(variable which) {
    return kiln_ck_int(variables[which].name, 1);
}

static void append_setting(kiln_text *out, const char *name, const char *value) {
    kiln_text_printf(out, "     %s=\"", name);
    kiln_text_append_printable(out, value ? value : "?");
    kiln_text_printf(out, "\"\n");
}

static kiln_status echo_settings(void) {
    kiln_text text = {0};
    kiln_text_printf(&text, "\n" TAG " CK settings detected:\n");
    for (int i = 0; i < VARIABLE_COUNT; i++)
        append_setting(&text, variables[i].name, getenv(variables[i].name));
    kiln_text_printf(&text, "\n" TAG " TensorRT settings inferred:\n");
    append_setting(&text, "TENSORRT_INPUT_BLOB_NAME", text_of(INPUT_BLOB));
    append_setting(&text, "TENSORRT_OUTPUT_BLOB_NAME", text_of(OUTPUT_BLOB));
    kiln_text_printf(&text, "     TENSORRT_BATCH_SIZE=%d\n", number_of(BATCH));
    kiln_text_printf(&text, "     TENSORRT_ENABLE_FP16=%d\n", number_of(FP16) != 0);
    kiln_text_printf(&text, "     TENSORRT_ENABLE_CACHE=%d\n", number_of(CACHE) != 0);
    return kiln_call_write("-", &text);
}

static void log_notice(void *log, const char *message) {
    kiln_text_printf(log, "%s\n", message);
    kiln_text line = {0};
    kiln_text_append_printable(&line, message);
    kiln_text_printf(&line, "\n");
    kiln_status_free(kiln_call_write("-", &line));
}

/* The input is all zeros, as the original's was. */
static kiln_status profile_engine(kiln_call *call, const kiln_engine *engine,
                                  kiln_profile **out_profile) {
    kiln_engine_info info = kiln_engine_describe(engine);
    kiln_array input = kiln_engine_input(engine, 0, 0);
    if (info.input_count != 1)
        return kiln_fail(KILN_BAD_INPUT, "%s has %d inputs, and tensorrt-time takes one",
                         info.model, info.input_count);
    if (strcmp(input.name, text_of(INPUT_BLOB)) != 0)
        return kiln_fail(KILN_BAD_ARGUMENT, "%s: the input is named '%s', not '%s'; set %s",
                         info.model, input.name, text_of(INPUT_BLOB), variables[INPUT_BLOB].name);
    const void *zeros = kiln_arena_alloc(&call->arena, input.bytes, 1);
    if (!zeros)
        return kiln_no_memory();
    kiln_profile_options options = {
        .inputs = &zeros, .skip_ceilings = true, .observer = call->build.observer};
    return kiln_engine_profile(engine, &options, out_profile);
}

static kiln_status measure(kiln_call *call, kiln_text *log, kiln_profile **out_profile) {
    const char *model_path, *weights_path;
    KILN_TRY(kiln_ck_require(variables[MODEL].name, &model_path));
    KILN_TRY(kiln_ck_require(variables[WEIGHTS].name, &weights_path));
    int batch = number_of(BATCH);
    if (batch < 1)
        return kiln_fail(KILN_BAD_ARGUMENT, "%s must be a whole number from 1 up, not '%s'",
                         variables[BATCH].name, text_of(BATCH));
    const char *output = text_of(OUTPUT_BLOB);
    kiln_build_options build = call->build;
    build.precision = number_of(FP16) ? KILN_PRECISION_AUTO : KILN_PRECISION_FP32;
    build.batches = &batch;
    build.outputs = &output;
    build.batch_count = build.output_count = 1;
    build.observer.notice = log_notice;
    build.observer.user = log;

    kiln_model *model;
    kiln_engine *engine = NULL;
    KILN_TRY(kiln_model_open(model_path, weights_path, &model));
    /* kiln caches kernels by their source, so the cache cannot be stale. No folder can be made
     * under /dev/null, which turns it off. */
    if (!number_of(CACHE))
        setenv("KILN_CACHE_DIR", "/dev/null", true);
    kiln_status status = kiln_engine_build(model, &build, &engine);
    kiln_model_close(model);
    if (!status)
        status = profile_engine(call, engine, out_profile);
    kiln_engine_destroy(engine);
    return status;
}

static kiln_status print_layers(const kiln_profile *profile) {
    kiln_text text = {0};
    kiln_text_printf(&text, "\n" TAG " Running inference on %s in %s...\n", profile->device,
                     kiln_precision_name(profile->precision));
    for (int i = 0; i < profile->step_count; i++) {
        kiln_text_printf(&text, TAG " index: %d; name: ", i);
        kiln_text_append_printable(&text, profile->steps[i].name);
        kiln_text_printf(&text, "; time: %g (ms)\n", profile->steps[i].time_ms);
    }
    kiln_text_printf(&text, "\n" TAG " Total time: %g (ms)\n",
                     kiln_profile_totals(profile).time_ms);
    return kiln_call_write("-", &text);
}

static void add_layers(kiln_call *call, kiln_json *json, const kiln_profile *profile,
                       bool is_post_processed) {
    cJSON *rows = kiln_json_array(json, kiln_json_object(json, NULL, NULL), "per_layer_info");
    for (int i = 0; i < profile->step_count; i++) {
        const kiln_step_profile *step = &profile->steps[i];
        cJSON *row = kiln_json_object(json, rows, NULL);
        kiln_json_string(json, row, "name", step->name);
        kiln_json_number(json, row, "index", i);
        kiln_json_number(json, row, "time_ms", step->time_ms);
        if (!is_post_processed)
            continue;
        const char *label = kiln_arena_printf(&call->arena, "%02d: %s", i, step->name);
        json->failed |= !label;
        kiln_json_number(json, row, "time_s", step->time_ms / 1e3);
        kiln_json_string(json, row, "label", label ? label : "");
        kiln_json_string(json, row, "timestamp", "0101 00:00:00.000000");
        kiln_json_string(json, row, "direction", "forward");
    }
}

static kiln_status write_profiler_json(kiln_call *call, const kiln_profile *profile) {
    kiln_json json = {0};
    kiln_text text = {0};
    add_layers(call, &json, profile, false);
    kiln_json_finish(&json, &text);
    if (!text_of(PROFILE_PATH) && !text.failed) {
        kiln_clear_progress();
        fputs(text.data, stderr);
    }
    return kiln_call_write(text_of(PROFILE_PATH), &text);
}

static kiln_status write_results_json(kiln_call *call, const kiln_profile *profile) {
    static const struct {
        const char *key;
        double factor; /* of the total in milliseconds */
    } totals[] = {
        {"time_fw_ms", 1},        {"time_fwbw_ms", 1},
        {"time_total_ms", 1},     {"time_total_ms_kernel_0", 1},
        {"time_fw_s", 1e-3},      {"time_fwbw_s", 1e-3},
        {"time_total_s", 1e-3},   {"time_total_s_kernel_0", 1e-3},
        {"execution_time", 1e-3}, {"time_bw_ms", 0},
        {"time_bw_s", 0},         {"memory_bytes", 0},
        {"memory_kbytes", 0},     {"memory_mbytes", 0},
    };
    double total_ms = kiln_profile_totals(profile).time_ms;
    kiln_json json = {0};
    add_layers(call, &json, profile, true);
    for (size_t i = 0; i < KILN_COUNT_OF(totals); i++)
        kiln_json_number(&json, json.root, totals[i].key, total_ms * totals[i].factor);
    kiln_json_string(&json, json.root, "REAL_ENV_CK_CAFFE_MODEL", text_of(MODEL));
    kiln_json_string(&json, json.root, "post_processed", "yes");
    kiln_text text = {0};
    kiln_json_finish(&json, &text);
    return kiln_call_write("results.json", &text);
}

static kiln_status report(kiln_call *call, const kiln_profile *profile) {
    kiln_status status = write_profiler_json(call, profile);
    if (!status)
        status = write_results_json(call, profile);
    return kiln_first_failure(status, print_layers(profile));
}

static kiln_status tensorrt_time(kiln_call *call) {
    KILN_TRY(echo_settings());
    kiln_text log = {0};
    kiln_text_printf(&log, "kiln %s\n", kiln_version());
    kiln_profile *profile = NULL;
    kiln_status status = measure(call, &log, &profile);
    if (!status)
        status = report(call, profile);
    if (status)
        kiln_text_printf(&log, "%s\n", kiln_status_message(status));
    else
        kiln_report_text(profile, (kiln_text_style){0}, &log);
    kiln_profile_free(profile);
    return kiln_first_failure(status, kiln_call_write(text_of(LOG_PATH), &log));
}

const kiln_command kiln_ck_tensorrt_time = {
    .name = "tensorrt-time",
    .summary = "Time a Caffe model layer by layer",
    .details = "It reads CK_CAFFE_MODEL and CK_ENV_MODEL_CAFFE_WEIGHTS, and these, with their "
               "defaults:\n"
               "CK_CAFFE_MODEL_INPUT_BLOB_NAME (data), CK_CAFFE_MODEL_OUTPUT_BLOB_NAME (prob),\n"
               "CK_CAFFE_BATCH_SIZE (1), CK_TENSORRT_ENABLE_FP16 (1), CK_TENSORRT_ENABLE_CACHE "
               "(1),\nCK_TENSORRT_CJSON_PATH (standard error) and CK_TENSORRT_INFO_LOG (none).\n"
               "It writes results.json in the current folder.",
    .shared = KILN_TAKES_DEVICE,
    .run = tensorrt_time,
};
