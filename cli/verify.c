/* kiln verify: a device against the reference, step by step, and against another framework. */
#include "arrays.h"

#include "base/half.h"
#include "measure/inputs.h"
#include "measure/table.h"
#include "measure/verify.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct verify_settings {
    kiln_input_files inputs;
    const char *expected_folder;
    double tolerance;
} verify_settings;

static const struct {
    const char *name;
    kiln_color color;
} verdicts[] = {
    [KILN_VERDICT_OK] = {"ok", KILN_GREEN},
    [KILN_VERDICT_WRONG] = {"wrong", KILN_RED},
    [KILN_VERDICT_OVERFLOW] = {"overflow", KILN_RED},
    [KILN_VERDICT_SPOILT] = {"spoilt", KILN_YELLOW},
    [KILN_VERDICT_DEFERRED] = {"deferred", KILN_DIM},
};

/* ---- Another framework's results ---- */

typedef KILN_LIST(kiln_expectation) expectation_list;

/* Leaves the path NULL if the folder has no such file. */
static kiln_status find_file(kiln_call *call, const char *prefix, const char *name,
                             const char **out_path) {
    const verify_settings *settings = call->settings;
    char *path =
        kiln_arena_printf(&call->arena, "%s/%s%s.npy", settings->expected_folder, prefix, name);
    *out_path = path && access(path, F_OK) == 0 ? path : NULL;
    return path ? NULL : kiln_no_memory();
}

static kiln_status adopt_folder_input(kiln_call *call) {
    verify_settings *settings = call->settings;
    if (access(settings->expected_folder, X_OK) != 0)
        return kiln_fail(KILN_BAD_INPUT, "%s: cannot open the folder: %s",
                         settings->expected_folder, strerror(errno));
    if (settings->inputs.count)
        return NULL;
    kiln_input_file file = {0};
    KILN_TRY(find_file(call, "", "input", &file.path));
    if (!file.path)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "--expect needs the input that gave those results: --input X.npy, or "
                         "input.npy in %s",
                         settings->expected_folder);
    return KILN_APPEND(&call->arena, settings->inputs, file);
}

static kiln_status expect_if_present(kiln_call *call, kiln_port port, const char *file_name,
                                     expectation_list *list) {
    const char *path;
    KILN_TRY(find_file(call, "expected.", file_name, &path));
    if (!path)
        KILN_TRY(find_file(call, "", file_name, &path));
    if (!path)
        return NULL;
    kiln_npy array;
    kiln_blob *values;
    KILN_TRY(kiln_call_read_array(call, path, &array));
    KILN_TRY(kiln_npy_values(&array, KILN_FLOAT32, &values));
    KILN_TRY(kiln_call_keep(call, values));
    return KILN_APPEND(&call->arena, *list,
                       (kiln_expectation){port.name, port.tensor, array.shape, values->data});
}

static int compare_expectations(const void *a, const void *b) {
    const kiln_expectation *left = a, *right = b;
    int order = left->tensor->id - right->tensor->id;
    return order ? order : strverscmp(left->name, right->name);
}

static kiln_status expect_inner_tensors(kiln_call *call, const kiln_graph *graph,
                                        expectation_list *list) {
    for (size_t i = 0; i < graph->tensors_by_name.capacity; i++) {
        kiln_map_entry entry = graph->tensors_by_name.slots[i];
        kiln_tensor *tensor = entry.key ? entry.value : NULL;
        /* One with no readers may have been pruned. */
        if (!tensor || !tensor->producer || tensor->is_output || !tensor->readers.count)
            continue;
        const char *file_name = kiln_safe_file_name(&call->arena, entry.key);
        if (!file_name)
            return kiln_no_memory();
        KILN_TRY(expect_if_present(call, (kiln_port){entry.key, tensor}, file_name, list));
    }
    return NULL;
}

static kiln_status gather_expectations(kiln_call *call, kiln_verification *job) {
    const verify_settings *settings = call->settings;
    const kiln_graph *graph = job->graph;
    expectation_list list = {0};
    const char *const *names;
    KILN_TRY(kiln_output_file_names(&call->arena, graph, &names));
    KILN_TRY(expect_inner_tensors(call, graph, &list));
    const char *missing = NULL;
    for (int i = 0; i < graph->outputs.count; i++) {
        int before = list.count;
        KILN_TRY(expect_if_present(call, graph->outputs.items[i], names[i], &list));
        missing = !missing && list.count == before ? names[i] : missing;
    }
    if (!list.count)
        return kiln_fail(KILN_BAD_INPUT, "%s has no file named after a tensor, such as %s.npy",
                         settings->expected_folder, missing ? missing : "NAME");
    if (missing)
        kiln_say("%s has no %s.npy, so not every output is compared with it",
                 settings->expected_folder, missing);
    qsort(list.items, list.count, sizeof *list.items, compare_expectations);
    job->expectations = list.items;
    job->expectation_count = list.count;
    return NULL;
}

/* ---- Reports ---- */

static double headroom(const kiln_step_check *check) {
    return KILN_HALF_MAX / check->largest;
}

static void add_error_cell(kiln_table *table, double error, bool is_known) {
    if (is_known && error != 0)
        kiln_table_cell(table, "%.1e", error);
    else
        kiln_table_cell(table, is_known ? "0" : "-");
}

static void append_steps(const kiln_verification *job, kiln_text *out) {
    static const kiln_column columns[] = {
        {"#"},
        {"Verdict", KILN_COLUMN_TEXT},
        {"Own error"},
        {"Inherited"},
        {"Total"},
        {"Largest"},
        {"FP16 headroom"},
        {"Layers", KILN_COLUMN_WRAPPED},
        {0},
    };
    kiln_table table = {.columns = columns, .uses_color = kiln_wants_color()};
    for (int i = 0; i < job->step_count; i++) {
        const kiln_step_check *check = &job->steps[i];
        bool is_seen = check->verdict != KILN_VERDICT_DEFERRED;
        kiln_table_cell(&table, "%d", i);
        kiln_table_cell(&table, "%s", verdicts[check->verdict].name);
        kiln_table_color(&table, verdicts[check->verdict].color);
        add_error_cell(&table, check->own_error, is_seen && check->verdict != KILN_VERDICT_SPOILT);
        add_error_cell(&table, check->inherited_error, true);
        add_error_cell(&table, check->total_error, is_seen);
        kiln_table_cell(&table, is_seen ? "%.3g" : "-", check->largest);
        kiln_table_cell(&table, headroom(check) < 1e9 ? "%sx" : "-",
                        kiln_number_text(headroom(check)).text);
        kiln_table_color(&table, headroom(check) < 4 ? KILN_YELLOW : KILN_PLAIN);
        kiln_table_cell(&table, "%s", check->name);
    }
    kiln_table_finish(&table, out);
}

static void append_expectations(const kiln_verification *job, kiln_text *out) {
    static const kiln_column columns[] = {
        {"Expected", KILN_COLUMN_WRAPPED},
        {"Verdict", KILN_COLUMN_TEXT},
        {"Device error"},
        {"Reference error"},
        {0},
    };
    kiln_table table = {.columns = columns, .uses_color = kiln_wants_color()};
    for (int i = 0; i < job->expectation_count; i++) {
        const kiln_expectation *item = &job->expectations[i];
        kiln_table_cell(&table, "%s", item->name);
        kiln_table_cell(&table, item->passed ? "ok" : "differs");
        kiln_table_color(&table, item->passed ? KILN_GREEN : KILN_RED);
        add_error_cell(&table, item->device_error, item->has_right_shape);
        add_error_cell(&table, item->reference_error, item->has_right_shape);
        if (!item->has_right_shape)
            kiln_table_note(&table, "the file has shape %s, and the tensor %s",
                            kiln_shape_name(&item->shape).text,
                            kiln_shape_name(&item->tensor->shape).text);
    }
    kiln_table_finish(&table, out);
}

static void append_conclusion(const kiln_verification *job, kiln_text *out) {
    const kiln_step_check *first = job->first_failure < 0 ? NULL : &job->steps[job->first_failure];
    if (first && first->verdict == KILN_VERDICT_OVERFLOW)
        kiln_paragraph(out, 8,
                       "FAILED  FP16 first overflows in step %d, '%s'. A normal run notices that, "
                       "and falls back to FP32.",
                       job->first_failure, first->name);
    else if (first)
        kiln_paragraph(out, 8,
                       "FAILED  The first wrong step is %d, '%s' (%s): its own error is %.1e, past "
                       "the bound of %g.",
                       job->first_failure, first->name, first->step->kernel, first->own_error,
                       job->bound);
    else if (job->whole_run_error > job->bound)
        kiln_paragraph(out, 8, "FAILED  Each step is right alone, but a whole run differs by %.1e.",
                       job->whole_run_error);
    for (int i = 0; i < job->expectation_count; i++) {
        if (job->expectations[i].passed)
            continue;
        kiln_paragraph(out, 8, "FAILED  The first tensor that is not as expected is '%s'.",
                       job->expectations[i].name);
        break;
    }
    if (job->passed)
        kiln_paragraph(out, 8, "PASSED  Every step's own error is within %g.", job->bound);
}

static kiln_precision checked_precision(const kiln_verification *job) {
    return job->engine->variants->program->precision;
}

static void append_text(const kiln_verification *job, kiln_text *out) {
    kiln_paragraph(out, 8, "Model   %s%s", job->engine->name,
                   job->graph->has_seeded_weights ? " (seeded weights)" : "");
    kiln_paragraph(out, 8, "Device  %s, %s: %s", job->engine->device->id,
                   kiln_precision_name(checked_precision(job)), job->engine->device->description);
    kiln_text_printf(out, "\n");
    append_steps(job, out);
    kiln_text_printf(out, "\n");
    if (job->expectation_count) {
        append_expectations(job, out);
        kiln_text_printf(out, "\n");
    }
    for (int i = 0; i < job->graph->outputs.count; i++)
        kiln_paragraph(out, 8, "Output  %s: a whole run is %.1e from the reference",
                       job->graph->outputs.items[i].name, job->output_errors[i]);
    append_conclusion(job, out);
}

static void add_steps(kiln_json *json, const kiln_verification *job) {
    cJSON *rows = kiln_json_array(json, json->root, "steps");
    for (int i = 0; i < job->step_count; i++) {
        const kiln_step_check *check = &job->steps[i];
        cJSON *row = kiln_json_object(json, rows, NULL);
        kiln_json_number(json, row, "index", i);
        kiln_json_string(json, row, "name", check->name);
        cJSON *layers = kiln_json_array(json, row, "layers");
        for (int k = 0; k < check->step->layers.count; k++)
            kiln_json_string(json, layers, NULL,
                             job->graph->layers.items[check->step->layers.items[k]].name);
        kiln_json_string(json, row, "kernel", check->step->kernel);
        kiln_json_string(json, row, "verdict", verdicts[check->verdict].name);
        kiln_json_number(json, row, "own_error", check->own_error);
        kiln_json_number(json, row, "inherited_error", check->inherited_error);
        kiln_json_number(json, row, "total_error", check->total_error);
        kiln_json_number(json, row, "largest", check->largest);
        kiln_json_number(json, row, "fp16_headroom", headroom(check));
    }
}

static void add_results(kiln_json *json, const kiln_verification *job) {
    cJSON *root = kiln_json_object(json, NULL, NULL);
    kiln_json_string(json, root, "model", job->engine->name);
    kiln_json_string(json, root, "device", job->engine->device->id);
    kiln_json_string(json, root, "precision", kiln_precision_name(checked_precision(job)));
    kiln_json_number(json, root, "bound", job->bound);
    kiln_json_bool(json, root, "passed", job->passed);
    kiln_json_number(json, root, "first_failure",
                     job->first_failure < 0 ? NAN : job->first_failure);
    kiln_json_number(json, root, "whole_run_error", job->whole_run_error);
    add_steps(json, job);
    cJSON *outputs = kiln_json_array(json, root, "outputs");
    for (int i = 0; i < job->graph->outputs.count; i++) {
        cJSON *row = kiln_json_object(json, outputs, NULL);
        kiln_json_string(json, row, "name", job->graph->outputs.items[i].name);
        kiln_json_number(json, row, "error", job->output_errors[i]);
    }
    cJSON *expected = kiln_json_array(json, root, "expected");
    for (int i = 0; i < job->expectation_count; i++) {
        const kiln_expectation *item = &job->expectations[i];
        cJSON *row = kiln_json_object(json, expected, NULL);
        kiln_json_string(json, row, "name", item->name);
        kiln_json_bool(json, row, "passed", item->passed);
        kiln_json_number(json, row, "device_error",
                         item->has_right_shape ? item->device_error : NAN);
        kiln_json_number(json, row, "reference_error",
                         item->has_right_shape ? item->reference_error : NAN);
    }
}

/* ---- The command ---- */

static kiln_status verify_model(kiln_call *call, const kiln_model *model, kiln_graph **graph,
                                kiln_engine **engine) {
    const verify_settings *settings = call->settings;
    kiln_build_options build;
    call->build.allow_seeded_weights = !settings->expected_folder;
    KILN_TRY(kiln_call_single_build(call, model, &build));
    KILN_TRY(kiln_model_import(model, &build, KILN_IMPORT_TO_RUN, graph));
    kiln_verification job = {.graph = *graph, .observer = build.observer};
    if (settings->inputs.count)
        KILN_TRY(kiln_call_load_inputs(call, &settings->inputs, *graph, &job.inputs));
    else
        KILN_TRY(kiln_seeded_inputs(*graph, &call->arena, &job.inputs));
    if (settings->expected_folder)
        KILN_TRY(gather_expectations(call, &job));
    KILN_TRY(kiln_engine_build(model, &build, engine));
    kiln_mention_seeded_weights(model);

    job.engine = *engine;
    job.bound =
        settings->tolerance >= 0 ? settings->tolerance : kiln_tolerance(checked_precision(&job));
    KILN_TRY(kiln_verify(&job, &call->arena));
    call->check_failed = !job.passed;
    kiln_text text = {0};
    kiln_json json = {0};
    append_text(&job, &text);
    add_results(&json, &job);
    return kiln_call_report(call, &text, &json);
}

static kiln_status verify(kiln_call *call) {
    verify_settings *settings = call->settings;
    if (settings->expected_folder)
        KILN_TRY(adopt_folder_input(call));
    KILN_TRY(kiln_call_open_inputs(call, &settings->inputs));
    kiln_model *model;
    kiln_graph *graph = NULL;
    kiln_engine *engine = NULL;
    KILN_TRY(kiln_call_open_model(call, &model));
    kiln_status status = verify_model(call, model, &graph, &engine);
    kiln_engine_destroy(engine);
    kiln_graph_destroy(graph);
    kiln_model_close(model);
    return status;
}

static const kiln_option options[] = {
    {"input", "[NAME=]X.npy", kiln_option_input, offsetof(verify_settings, inputs),
     "check these values in place of seeded ones"},
    {"expect", "DIR", kiln_option_string, offsetof(verify_settings, expected_folder),
     "also compare with each DIR/NAME.npy, from another framework"},
    {"tolerance", "BOUND", kiln_option_nonnegative, offsetof(verify_settings, tolerance),
     "the error allowed; by default 2e-4 in fp32 and 2e-2 in fp16"},
    {0},
};

const kiln_command kiln_verify_command = {
    .name = "verify",
    .usage = "MODEL [WEIGHTS]",
    .summary = "Check a device against the reference, step by step",
    .details = "An error is the largest difference divided by the tensor's largest magnitude. A "
               "step's own error is what it adds to the inputs that it really got. The exit "
               "status is 1 if one is past the bound.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_OUTPUT | KILN_TAKES_JSON,
    .groups = {{options}},
    .settings_size = sizeof(verify_settings),
    .defaults = &(const verify_settings){.tolerance = -1},
    .run = verify,
};
