#include "measure/verify_report.h"

#include "base/half.h"
#include "measure/table.h"

#include <math.h>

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

static double headroom(const kiln_step_check *check) {
    return KILN_HALF_MAX / check->largest;
}

static void add_error_cell(kiln_table *table, double error, bool is_known) {
    kiln_table_error(table, is_known ? error : NAN);
}

static void append_steps(const kiln_verification *job, bool uses_color, kiln_text *out) {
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
    kiln_table table = {.columns = columns, .uses_color = uses_color};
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

static void append_expectations(const kiln_verification *job, bool uses_color, kiln_text *out) {
    static const kiln_column columns[] = {
        {"Expected", KILN_COLUMN_WRAPPED},
        {"Verdict", KILN_COLUMN_TEXT},
        {"Device error"},
        {"Reference error"},
        {0},
    };
    kiln_table table = {.columns = columns, .uses_color = uses_color};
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

void kiln_verification_text(const kiln_verification *job, bool uses_color, kiln_text *out) {
    kiln_paragraph(out, 8, "Model   %s%s", job->engine->name,
                   job->graph->has_seeded_weights ? " (seeded weights)" : "");
    kiln_paragraph(out, 8, "Device  %s, %s: %s", job->engine->device->id,
                   kiln_precision_name(checked_precision(job)), job->engine->device->description);
    kiln_text_printf(out, "\n");
    append_steps(job, uses_color, out);
    kiln_text_printf(out, "\n");
    if (job->expectation_count) {
        append_expectations(job, uses_color, out);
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

void kiln_verification_json(const kiln_verification *job, kiln_json *json) {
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
