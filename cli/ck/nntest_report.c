/* The files that an nntest program and CK leave behind together, and CK's checks of them. */
#include "ck/nntest.h"

#include "base/file.h"
#include "ck/variables.h"
#include "import/paths.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define OUTPUT_JSON "tmp-ck-output.json"

enum {
    MAX_SAMPLES = 100000,
    MAX_LISTED_FAILURES = 100,
};

static const char *raw_output_path(void) {
    return kiln_ck_text("CK_OUT_RAW_DATA", "tmp-ck-output.bin");
}

static const char *timer_path(void) {
    return kiln_ck_text("XOPENME_TIME_FILE", "tmp-ck-timer.json");
}

kiln_status kiln_nntest_print(const char *title, const kiln_shape *shape, const float *values) {
    kiln_text text = {0};
    kiln_text_printf(&text, "%s %s:\n", title, kiln_shape_name(shape).text);
    int64_t width = shape->dims[shape->rank - 1];
    for (int64_t i = 0, count = kiln_shape_elements(shape); i < count; i++)
        kiln_text_printf(&text, "%f%c", values[i], (i + 1) % width ? ' ' : '\n');
    return kiln_call_write("-", &text);
}

/* What CK keeps of an output. Its repeated addition decides whether a large one gives 100,000
 * values or one more, and so must not become a multiplication. */
static kiln_status take_samples(kiln_arena *arena, const float *values, int64_t count,
                                kiln_nntest_values *out_samples) {
    *out_samples = (kiln_nntest_values){KILN_NEW(arena, double, kiln_min(count, MAX_SAMPLES + 1))};
    if (!out_samples->items)
        return kiln_no_memory();
    double step = fmax((double)count / MAX_SAMPLES, 1), position = 0;
    while (position < (double)count && out_samples->count <= MAX_SAMPLES) {
        out_samples->items[out_samples->count++] = values[(int64_t)position];
        position += step;
    }
    return NULL;
}

/* ---- The reference output ---- */

static kiln_status copy_numbers(kiln_arena *arena, const cJSON *array, kiln_nntest_values *values) {
    if (!cJSON_IsArray(array))
        return kiln_fail(KILN_BAD_INPUT, "expected one flat array of numbers");
    values->items = KILN_NEW(arena, double, cJSON_GetArraySize(array));
    if (!values->items)
        return kiln_no_memory();
    for (const cJSON *item = array->child; item; item = item->next) {
        if (!cJSON_IsNumber(item))
            return kiln_fail(KILN_BAD_INPUT, "element %" PRId64 " is not a number", values->count);
        values->items[values->count++] = item->valuedouble;
    }
    return NULL;
}

kiln_status kiln_nntest_read_expected(kiln_nntest_run *run) {
    kiln_call *call = run->call;
    const char *path = ((const kiln_nntest_settings *)call->settings)->expected_path;
    if (!path)
        return NULL;
    if (kiln_is_same_file(path, OUTPUT_JSON) || kiln_is_same_file(path, raw_output_path()) ||
        kiln_is_same_file(path, timer_path()))
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "%s would be overwritten by this run; copy it to another name first",
                         path);
    if (kiln_has_extension(path, "bin")) {
        kiln_blob *file;
        KILN_TRY(kiln_blob_map_file(path, &file));
        KILN_TRY(kiln_call_keep(call, file));
        if (file->size % sizeof(float))
            return kiln_fail(KILN_BAD_INPUT, "%s: %zu bytes are no whole number of floats", path,
                             file->size);
        return take_samples(&call->arena, file->data, (int64_t)(file->size / sizeof(float)),
                            &run->expected);
    }
    cJSON *root;
    KILN_TRY(kiln_json_read_file(path, &root));
    kiln_status status = copy_numbers(&call->arena, root, &run->expected);
    cJSON_Delete(root);
    return kiln_annotate(status, "%s", path);
}

/* ---- Files ---- */

/* As a JSON array. cJSON would round away a double's last digit. */
static void append_samples(kiln_text *out, const kiln_nntest_values *samples) {
    for (int64_t i = 0; i < samples->count; i++) {
        kiln_text_printf(out, i ? ", " : "[");
        kiln_text_printf(out, isfinite(samples->items[i]) ? "%.17g" : "null", samples->items[i]);
    }
    kiln_text_printf(out, "]");
}

static void add_shape(kiln_json *json, cJSON *state, const char *side, const kiln_shape *shape) {
    for (int i = 0; i < 4; i++) {
        char key[16];
        snprintf(key, sizeof key, "%s_shape_%c", side, "NCHW"[i]);
        kiln_json_number(json, state, key, (double)shape->dims[i]);
    }
}

/* Only CK's own variables: the rest of an environment may hold secrets. */
static void add_environment(kiln_arena *arena, kiln_json *json) {
    cJSON *variables = kiln_json_object(json, json->root, "env");
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || (strncmp(*entry, "CK_", 3) != 0 && strncmp(*entry, "XOPENME_", 8) != 0))
            continue;
        const char *name = kiln_arena_strndup(arena, *entry, equals - *entry);
        json->failed |= !name;
        if (name)
            kiln_json_string(json, variables, name, equals + 1);
    }
}

/* With six decimals, and never zero. */
static double as_seconds(double ms) {
    return fmax(round(ms * 1e3), 1) / 1e6;
}

static void add_gemm_rates(kiln_json *json, const kiln_op_case *c, double seconds) {
    double outputs = (double)c->input.dims[2] * c->filters;
    int extra_steps = (c->alpha != 1) + (c->beta != 0) + (c->beta != 0 && c->beta != 1);
    double flops = outputs * (2 * (double)c->input.dims[3] + extra_steps);
    kiln_json_number(json, json->root, "flops", flops);
    kiln_json_number(json, json->root, "Gflops", flops / 1e9);
    kiln_json_number(json, json->root, "GFLOPS", flops / 1e9 / seconds);
}

static void describe_run(const kiln_nntest_run *run, const kiln_text *samples, kiln_json *json) {
    double setup = as_seconds(run->setup_ms), test = as_seconds(run->test_ms);
    double total = as_seconds((setup + test) * 1e3);
    cJSON *root = kiln_json_object(json, NULL, NULL);
    kiln_json_number(json, root, "execution_time", total);
    kiln_json_number(json, root, "execution_time_kernel_0", total);
    kiln_json_number(json, root, "execution_time_kernel_1", test);
    cJSON *state = kiln_json_object(json, root, "run_time_state");
    add_shape(json, state, "out", &run->output_shape);
    if (run->tested.op == KILN_CASE_GEMM)
        add_gemm_rates(json, &run->tested, test);
    else
        add_shape(json, state, "in", &run->tested.input);
    kiln_json_number(json, state, "rnd_seed", run->tested.seed);
    kiln_json_number(json, state, "data_bits", 32);
    kiln_json_number(json, state, "time_setup", setup);
    kiln_json_number(json, state, "time_test", test);
    kiln_json_string(json, root, "device", run->device);
    add_environment(&run->call->arena, json);
    kiln_json_string(json, root, "post_processed", "yes");
    if (strcasecmp(kiln_ck_text("CK_ADD_RAW_NNTEST_OUTPUT", ""), "yes") == 0)
        json->failed |= samples->failed || !cJSON_AddRawToObject(root, "output", samples->data);
}

static kiln_status write_files(const kiln_nntest_run *run, const kiln_nntest_values *samples) {
    KILN_TRY(kiln_write_file(raw_output_path(), run->output,
                             kiln_shape_elements(&run->output_shape) * sizeof(float)));
    kiln_text output = {0}, timer = {0};
    kiln_json json = {0};
    append_samples(&output, samples);
    describe_run(run, &output, &json);
    kiln_json_finish(&json, &timer);
    kiln_text_printf(&output, "\n");
    kiln_status status = kiln_call_write(OUTPUT_JSON, &output);
    if (!status)
        status = kiln_call_write(timer_path(), &timer);
    kiln_text_free(&timer);
    return status;
}

/* ---- Checks. Each appends its findings, and returns whether it passed. NaN never does. ---- */

static bool check_expected(const kiln_nntest_run *run, const kiln_nntest_values *samples,
                           kiln_text *out) {
    if (samples->count != run->expected.count) {
        kiln_text_printf(
            out, "Validation failed: %" PRId64 " values, and %" PRId64 " in the reference\n",
            samples->count, run->expected.count);
        return false;
    }
    int64_t failures = 0;
    for (int64_t i = 0; i < samples->count; i++) {
        double actual = samples->items[i], expected = run->expected.items[i];
        if (!(fabs(actual - expected) <= run->threshold) && failures++ < MAX_LISTED_FAILURES)
            kiln_text_printf(out, "%" PRId64 ") %.9g vs %.9g\n", i, actual, expected);
    }
    kiln_text_printf(out,
                     "Validation %s: %" PRId64 " of %" PRId64 " values differ by more than %g\n",
                     failures ? "failed" : "passed", failures, samples->count, run->threshold);
    return failures == 0;
}

static bool check_softmax(const kiln_nntest_run *run, kiln_text *out) {
    int64_t classes = run->output_shape.dims[1];
    for (int64_t row = 0; row < run->output_shape.dims[0]; row++) {
        double sum = 0;
        bool is_in_range = true;
        for (const float *p = run->output + row * classes; p < run->output + (row + 1) * classes;
             p++) {
            sum += *p;
            is_in_range &= *p >= 0 && *p <= run->row_sum;
        }
        if (is_in_range && fabs(sum - run->row_sum) <= run->threshold)
            continue;
        kiln_text_printf(out,
                         "Validation failed: row %" PRId64 " sums to %.9g, and must hold "
                         "values from 0 up that sum to %g\n",
                         row, sum, run->row_sum);
        return false;
    }
    return true;
}

kiln_status kiln_nntest_report(kiln_nntest_run *run) {
    kiln_call *call = run->call;
    kiln_nntest_values samples;
    KILN_TRY(
        take_samples(&call->arena, run->output, kiln_shape_elements(&run->output_shape), &samples));
    KILN_TRY(write_files(run, &samples));
    kiln_text text = {0};
    kiln_text_printf(&text, "%s on %s: %s -> %s, setup %.6f s, test %.6f s\n", call->command->name,
                     run->device, kiln_shape_name(&run->tested.input).text,
                     kiln_shape_name(&run->output_shape).text, as_seconds(run->setup_ms),
                     as_seconds(run->test_ms));
    if (!isnan(run->row_sum) && !check_softmax(run, &text))
        call->check_failed = true;
    if (run->expected.items && !check_expected(run, &samples, &text))
        call->check_failed = true;
    return kiln_call_write("-", &text);
}
