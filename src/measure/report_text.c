/* Profiles for a terminal. */
#include "engine/device.h"
#include "measure/ceilings.h"
#include "measure/report.h"
#include "measure/table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ATTENTION_STEPS = 3,
    LABEL_WIDTH = 14
};

static double sort_key(const kiln_step_profile *step, kiln_step_order order) {
    switch (order) {
    case KILN_BY_TIME:
        return step->time_ms;
    case KILN_BY_FLOPS:
        return (double)step->flops;
    case KILN_BY_BYTES:
        return (double)step->bytes;
    case KILN_BY_SLACK:
        return fmin(step->time_ms, step->median_ms) - step->ideal_ms; /* a stall is no slack */
    default:
        return 0;
    }
}

static int compare_steps(const void *a, const void *b, void *order_pointer) {
    const kiln_step_profile *left = *(const kiln_step_profile *const *)a;
    const kiln_step_profile *right = *(const kiln_step_profile *const *)b;
    kiln_step_order order = *(const kiln_step_order *)order_pointer;
    double left_key = sort_key(left, order), right_key = sort_key(right, order);
    int result = order == KILN_BY_NAME ? strverscmp(left->name, right->name)
                                       : (left_key < right_key) - (left_key > right_key);
    return result ? result : (left > right) - (left < right);
}

static void append_heading(const kiln_profile *profile, kiln_text *out) {
    kiln_paragraph(out, LABEL_WIDTH, "Model         %s%s", profile->model,
                   profile->has_seeded_weights ? " (seeded weights)" : "");
    kiln_paragraph(out, LABEL_WIDTH, "Device        %s, %s: %s", profile->device,
                   kiln_precision_name(profile->precision), profile->device_description);
    for (int i = 0; i < profile->input_count; i++)
        kiln_paragraph(out, LABEL_WIDTH, "Input         %s %s", profile->inputs[i].name,
                       kiln_shape_name(&profile->inputs[i].shape).text);
}

static void note_kernel(kiln_table *table, const kiln_step_profile *step) {
    kiln_text note = {0};
    kiln_text_printf(&note, "%s, %s: ", step->kernel, kiln_precision_name(step->precision));
    kiln_text_shapes(&note, step->input_shapes, step->input_count);
    kiln_text_printf(&note, " -> ");
    kiln_text_shapes(&note, step->output_shapes, step->output_count);
    kiln_table_note_text(table, &note);
}

static void append_steps(const kiln_profile *profile, const kiln_step_profile *const *steps,
                         kiln_text_style style, kiln_text *out) {
    double total_ms = kiln_profile_totals(profile).time_ms;
    bool in_microseconds = total_ms < 10;
    const kiln_column columns[] = {
        {"#"},
        {in_microseconds ? "us" : "ms"},
        {"Share"},
        {"MFLOP"},
        {"MB"},
        {"GFLOP/s"},
        {"GB/s"},
        {"Bound", KILN_COLUMN_TEXT},
        {"Layers", KILN_COLUMN_WRAPPED},
        {0},
    };
    kiln_table table = {.columns = columns, .uses_color = style.uses_color};
    for (int i = 0; i < profile->step_count; i++) {
        const kiln_step_profile *step = steps[i];
        double share = kiln_percent(step->time_ms, total_ms);
        double flops = (double)step->flops, bytes = (double)step->bytes;
        kiln_table_cell(&table, "%d", (int)(step - profile->steps));
        kiln_table_cell(&table, "%.*f", in_microseconds ? 1 : 3,
                        step->time_ms * (in_microseconds ? 1e3 : 1));
        kiln_table_cell(&table, "%.1f%%", share);
        kiln_table_color(&table, share >= 10 ? KILN_RED : share >= 5 ? KILN_YELLOW : KILN_PLAIN);
        kiln_table_cell(&table, "%s", kiln_number_text(flops / 1e6).text);
        kiln_table_cell(&table, "%s", kiln_number_text(bytes / 1e6).text);
        kiln_table_cell(&table, "%s",
                        kiln_number_text(kiln_per_second(flops, step->time_ms) / 1e9).text);
        kiln_table_cell(&table, "%s",
                        kiln_number_text(kiln_per_second(bytes, step->time_ms) / 1e9).text);
        kiln_table_cell(&table, "%s", step->bound ? kiln_bound_name(step->bound) : "-");
        kiln_table_cell(&table, "%s", step->name);
        if (!style.is_brief)
            note_kernel(&table, step);
    }
    kiln_table_finish(&table, out);
}

static void append_latency(const char *label, const kiln_latency *latency, kiln_text *out) {
    kiln_text_printf(out, "%-*s%s median, %s min, %s p90, %s p99 (%d run%s)\n", LABEL_WIDTH, label,
                     kiln_duration_text(latency->median).text,
                     kiln_duration_text(latency->min).text, kiln_duration_text(latency->p90).text,
                     kiln_duration_text(latency->p99).text, latency->sample_count,
                     latency->sample_count == 1 ? "" : "s");
}

static void append_check(const kiln_spot_check *check, kiln_text *out) {
    kiln_text_printf(out, "%s: the answers are %.1e from those of %s, and the bound is %g",
                     kiln_spot_check_passed(check) ? "passed" : "FAILED", check->error,
                     check->device, check->bound);
}

/* Delays that land on a different step in every run raise the rows, but not the steps' medians. */
static bool is_disturbed(const kiln_profile *profile, double total_ms) {
    double medians_ms = 0;
    for (int i = 0; i < profile->step_count; i++)
        medians_ms += profile->steps[i].median_ms;
    return total_ms > 1.1 * medians_ms;
}

static void append_summary(const kiln_profile *profile, kiln_text *out) {
    kiln_step_totals totals = kiln_profile_totals(profile);
    double median = profile->latency.median;
    append_latency("Latency", &profile->latency, out);
    append_latency("Host to host", &profile->host_latency, out);
    if (strncmp(profile->device, "cuda", 4) == 0 || strncmp(profile->device, "opencl", 6) == 0)
        kiln_text_printf(out, "%*swith both copies, from and to page-locked memory\n", LABEL_WIDTH,
                         "");
    kiln_text_printf(out, "Throughput    %s inferences/s at batch %d, %s\n",
                     kiln_number_text(kiln_profile_throughput(profile)).text, profile->batch,
                     kiln_count_text(kiln_per_second(totals.flops, median), "FLOP/s").text);
    kiln_text_printf(out, "Steps         %d, adding up to %s (%.0f%% of the latency)\n",
                     profile->step_count, kiln_duration_text(totals.time_ms).text,
                     kiln_percent(totals.time_ms, median));
    if (is_disturbed(profile, totals.time_ms))
        kiln_text_printf(out, "%*sthey vary from run to run: is something else using the device?\n",
                         LABEL_WIDTH, "");
    kiln_text_printf(out, "Build         %s\n", kiln_duration_text(profile->build_ms).text);
    kiln_text_printf(out, "Memory        %s of weights, %s of activations\n",
                     kiln_count_text((double)profile->weight_bytes, "B").text,
                     kiln_count_text((double)profile->activation_bytes, "B").text);
    if (profile->check.device) {
        kiln_text_printf(out, "Check         ");
        append_check(&profile->check, out);
        kiln_text_printf(out, "\n");
    }
    const kiln_ceilings *ceilings = &profile->ceilings;
    if (ceilings->flops_per_second > 0)
        kiln_text_printf(out, "Ceilings      %s, %s, %s a step\n",
                         kiln_count_text(ceilings->flops_per_second, "FLOP/s").text,
                         kiln_count_text(ceilings->bytes_per_second, "B/s").text,
                         kiln_duration_text(ceilings->step_ms).text);
}

/* `steps` are by slack: where the most time could be won. */
static void append_attention(const kiln_profile *profile, const kiln_step_profile *const *steps,
                             kiln_text *out) {
    double total_ms = kiln_profile_totals(profile).time_ms;
    for (int i = 0; i < kiln_min(profile->step_count, ATTENTION_STEPS); i++) {
        const kiln_step_profile *step = steps[i];
        if (i == 0)
            kiln_text_printf(out, "\nMost worth attention\n");
        kiln_paragraph(out, 6, "  #%d %s", (int)(step - profile->steps), step->name);
        kiln_text_printf(out, "      %s, %.1f%% of the time",
                         kiln_duration_text(step->time_ms).text,
                         kiln_percent(step->time_ms, total_ms));
        if (step->bound)
            kiln_text_printf(out, "; at the %s ceiling it would take %s",
                             kiln_bound_name(step->bound), kiln_duration_text(step->ideal_ms).text);
        kiln_text_printf(out, "\n");
    }
}

void kiln_report_text(const kiln_profile *profile, kiln_text_style style, kiln_text *out) {
    const kiln_step_profile **steps = calloc(profile->step_count + 1, sizeof *steps);
    if (!steps) {
        out->failed = true;
        return;
    }
    for (int i = 0; i < profile->step_count; i++)
        steps[i] = &profile->steps[i];
    qsort_r(steps, profile->step_count, sizeof *steps, compare_steps, &style.order);
    append_heading(profile, out);
    kiln_text_printf(out, "\n");
    append_steps(profile, steps, style, out);
    kiln_text_printf(out, "\n");
    append_summary(profile, out);
    style.order = KILN_BY_SLACK;
    qsort_r(steps, profile->step_count, sizeof *steps, compare_steps, &style.order);
    append_attention(profile, steps, out);
    free(steps);
}

static void add_point(kiln_table *table, const kiln_sweep_point *point) {
    const kiln_profile *profile = point->profile;
    kiln_table_cell(table, "%d", point->batch);
    if (!profile) {
        kiln_table_cell(table, "%s", kiln_precision_name(point->precision));
        for (int i = 2; table->columns[i].title; i++)
            kiln_table_cell(table, "-");
        kiln_table_note(table, "%s", point->failure);
        return;
    }
    kiln_table_cell(table, "%s", kiln_precision_name(profile->precision));
    const double times[] = {profile->latency.median, profile->latency.min, profile->latency.p99,
                            profile->host_latency.median};
    for (size_t i = 0; i < KILN_COUNT_OF(times); i++)
        kiln_table_cell(table, "%s", kiln_duration_text(times[i]).text);
    kiln_table_cell(table, "%s", kiln_number_text(kiln_profile_throughput(profile)).text);
    double bytes = (double)(profile->weight_bytes + profile->activation_bytes);
    kiln_table_cell(table, "%s", kiln_count_text(bytes, "B").text);
    kiln_table_cell(table, "%s", kiln_duration_text(profile->build_ms).text);
    if (profile->check.device) {
        kiln_text note = {0};
        kiln_text_printf(&note, "check ");
        append_check(&profile->check, &note);
        kiln_table_note_text(table, &note);
    }
}

void kiln_sweep_text(const kiln_sweep *sweep, bool uses_color, kiln_text *out) {
    static const kiln_column columns[] = {
        {"Batch"},        {"Precision", KILN_COLUMN_TEXT},
        {"Median"},       {"Min"},
        {"p99"},          {"Host to host"},
        {"Inferences/s"}, {"Memory"},
        {"Build"},        {0},
    };
    kiln_table table = {.columns = columns, .uses_color = uses_color};
    bool is_seeded = false;
    for (int i = 0; i < sweep->count; i++) {
        add_point(&table, &sweep->points[i]);
        is_seeded |= sweep->points[i].profile && sweep->points[i].profile->has_seeded_weights;
    }
    kiln_paragraph(out, 8, "Model   %s%s", sweep->model, is_seeded ? " (seeded weights)" : "");
    kiln_paragraph(out, 8, "Device  %s: %s", sweep->device, sweep->device_description);
    kiln_text_printf(out, "\n");
    kiln_table_finish(&table, out);
}
