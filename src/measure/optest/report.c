/* The results of cases as a table, as JSON and as JUnit XML. */
#include "measure/report.h"

#include "base/utf8.h"
#include "measure/optest/runner.h"
#include "measure/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const verdict_names[] = {
    [KILN_CASE_PASSED] = "pass",
    [KILN_CASE_WRONG] = "wrong",
    [KILN_CASE_OVERRUN] = "overrun",
    [KILN_CASE_ERROR] = "error",
};

static int count_verdict(const kiln_case_report *report, kiln_case_verdict verdict) {
    int count = 0;
    for (int i = 0; i < report->count; i++)
        count += report->results[i].verdict == verdict;
    return count;
}

int kiln_case_failures(const kiln_case_report *report) {
    return report->count - count_verdict(report, KILN_CASE_PASSED);
}

/* A result's case and the command that repeats it. Both are "" if memory ran out. */
typedef struct wording {
    kiln_text arguments, command;
} wording;

static wording word(const kiln_case_settings *settings, const kiln_case_result *result) {
    wording w = {0};
    kiln_case_arguments(result->tested, &w.arguments);
    kiln_text_printf(&w.command, "kiln optest ");
    kiln_case_arguments(result->tested, &w.command);
    kiln_text_printf(&w.command, " --seed %" PRIu32 " --device %s --precision %s",
                     result->tested->seed, settings->device->id,
                     kiln_precision_name(settings->build.precision));
    if (settings->build.threads)
        kiln_text_printf(&w.command, " --threads %d", settings->build.threads);
    if (settings->build.skip_tuning)
        kiln_text_printf(&w.command, " --no-tune");
    if (settings->build.without_winograd)
        kiln_text_printf(&w.command, " --no-winograd");
    if (settings->tolerance >= 0)
        kiln_text_printf(&w.command, " --tolerance %.9g", settings->tolerance);
    return w;
}

static const char *text_of(const kiln_text *text) {
    return text->failed || !text->data ? "" : text->data;
}

/* Returns whether memory ran out. */
static bool forget(wording *w) {
    bool failed = w->arguments.failed || w->command.failed;
    kiln_text_free(&w->arguments);
    kiln_text_free(&w->command);
    return failed;
}

/* NaN for a case that was not timed, here and in the rates. */
static double time_of(const kiln_case_result *result) {
    return result->latency.sample_count ? result->latency.median : NAN;
}

static double billions_per_second(int64_t amount, const kiln_case_result *result) {
    return isnan(time_of(result)) ? NAN : kiln_per_second((double)amount, time_of(result)) / 1e9;
}

/* The precision that ran: the one asked for, unless no case could use it. */
static kiln_precision overall_precision(const kiln_case_report *report) {
    for (int i = 0; i < report->count; i++)
        if (report->results[i].precision == KILN_PRECISION_FP16)
            return KILN_PRECISION_FP16;
    return KILN_PRECISION_FP32;
}

/* ---- Text ---- */

static const kiln_column columns[] = {
    {"Case", KILN_COLUMN_TEXT},
    {"Verdict", KILN_COLUMN_TEXT},
    {"Error"},
    {"Bound"},
    {"Time"},
    {"GFLOP/s"},
    {"GB/s"},
    {"From", KILN_COLUMN_TEXT},
    {0},
};

/* Short forms of the commonest options, which keep a case on one line. The last fits any. */
static const struct {
    const char *option, *short_form;
} short_forms[] = {
    {"--shape ", ""},   {"--filters ", "f"},  {"--kernel ", "k"},
    {"--stride ", "s"}, {"--dilation ", "d"}, {"--pad ", "p"},
    {"--groups ", "g"}, {"--sampling ", ""},  {"--", ""},
};

static void add_label(kiln_table *table, const char *arguments) {
    kiln_text label = {0};
    for (const char *dashes; (dashes = strstr(arguments, "--"));) {
        int i = 0;
        while (strncmp(dashes, short_forms[i].option, strlen(short_forms[i].option)) != 0)
            i++;
        kiln_text_printf(&label, "%.*s%s", (int)(dashes - arguments), arguments,
                         short_forms[i].short_form);
        arguments = dashes + strlen(short_forms[i].option);
    }
    kiln_text_printf(&label, "%s", arguments);
    kiln_table_text(table, &label);
}

static void add_row(kiln_table *table, const kiln_case_result *result, const char *arguments) {
    double gflops = result->flops ? billions_per_second(result->flops, result) : NAN;
    double gbytes = billions_per_second(result->bytes, result);
    add_label(table, arguments);
    kiln_table_cell(table, "%s", verdict_names[result->verdict]);
    kiln_table_color(table, result->verdict == KILN_CASE_PASSED ? KILN_GREEN : KILN_RED);
    kiln_table_error(table, result->error);
    kiln_table_error(table, result->bound);
    kiln_table_cell(table, "%s", kiln_duration_text(time_of(result)).text);
    kiln_table_cell(table, "%s", kiln_number_text(gflops).text);
    kiln_table_cell(table, "%s", kiln_number_text(gbytes).text);
    kiln_table_cell(table, "%s", result->tested->name ? result->tested->name : "");
}

void kiln_case_report_text(const kiln_case_report *report, bool uses_color, kiln_text *out) {
    const kiln_device *device = report->settings->device;
    kiln_paragraph(out, 2, "%s (%s), %s", device->id, device->description,
                   kiln_precision_name(overall_precision(report)));
    kiln_text_printf(out, "\n");
    kiln_table table = {.columns = columns, .uses_color = uses_color};
    kiln_text failures = {0};
    for (int i = 0; i < report->count; i++) {
        const kiln_case_result *result = &report->results[i];
        wording w = word(report->settings, result);
        add_row(&table, result, text_of(&w.arguments));
        if (result->verdict != KILN_CASE_PASSED) {
            kiln_text_printf(&failures, "\n");
            kiln_paragraph(&failures, 2, "FAILED: %s", result->problem);
            kiln_text_printf(&failures, "  %s\n", text_of(&w.command));
        }
        out->failed |= forget(&w);
    }
    kiln_table_finish(&table, out);
    int failed = kiln_case_failures(report);
    kiln_text_printf(out, "%s\n%d passed, %d failed\n", text_of(&failures), report->count - failed,
                     failed);
    out->failed |= failures.failed;
    kiln_text_free(&failures);
}

/* ---- JSON ---- */

static void add_case(kiln_json *json, cJSON *row, const kiln_case_result *result,
                     const wording *w) {
    const kiln_op_case *c = result->tested;
    kiln_json_string(json, row, "name", c->name ? c->name : text_of(&w->arguments));
    kiln_json_string(json, row, "operator", kiln_case_op_names[c->op]);
    kiln_json_string(json, row, "case", text_of(&w->arguments));
    kiln_json_number(json, row, "batch", (double)c->input.dims[0]);
    kiln_json_number(json, row, "seed", c->seed);
    kiln_json_shape(json, row, "input_shape", &c->input);
    kiln_json_shape(json, row, "output_shape", &result->output);
    kiln_json_string(json, row, "precision", kiln_precision_name(result->precision));
    kiln_json_string(json, row, "kernels", result->kernels);
    kiln_json_string(json, row, "verdict", verdict_names[result->verdict]);
    kiln_json_bool(json, row, "passed", result->verdict == KILN_CASE_PASSED);
    if (result->problem)
        kiln_json_string(json, row, "problem", result->problem);
    kiln_json_number(json, row, "error", result->error);
    kiln_json_number(json, row, "bound", result->bound);
    if (!isnan(result->error)) {
        cJSON *worst = kiln_json_object(json, row, "worst");
        kiln_json_number(json, worst, "index", (double)result->worst_index);
        kiln_json_number(json, worst, "actual", result->worst_actual);
        kiln_json_number(json, worst, "expected", result->worst_expected);
    }
    kiln_json_number(json, row, "time_ms", time_of(result));
    kiln_json_number(json, row, "runs", result->latency.sample_count);
    kiln_json_number(json, row, "flops", (double)result->flops);
    kiln_json_number(json, row, "bytes", (double)result->bytes);
    kiln_json_number(json, row, "gflop_per_s", billions_per_second(result->flops, result));
    kiln_json_number(json, row, "gb_per_s", billions_per_second(result->bytes, result));
    kiln_json_string(json, row, "command", text_of(&w->command));
}

void kiln_case_report_json(const kiln_case_report *report, kiln_json *out) {
    cJSON *root = kiln_json_object(out, NULL, NULL);
    kiln_json_string(out, root, "device", report->settings->device->id);
    kiln_json_string(out, root, "device_description", report->settings->device->description);
    kiln_json_string(out, root, "precision", kiln_precision_name(overall_precision(report)));
    kiln_json_number(out, root, "passed", count_verdict(report, KILN_CASE_PASSED));
    kiln_json_number(out, root, "failed", kiln_case_failures(report));
    cJSON *rows = kiln_json_array(out, root, "cases");
    for (int i = 0; i < report->count; i++) {
        wording w = word(report->settings, &report->results[i]);
        add_case(out, kiln_json_object(out, rows, NULL), &report->results[i], &w);
        out->failed |= forget(&w);
    }
}

/* ---- JUnit ---- */

/* Safe in an attribute and in content. */
static void append_xml(kiln_text *out, const char *value) {
    kiln_text printable = {0};
    kiln_text_append_printable(&printable, value);
    out->failed |= printable.failed;
    for (const char *cursor = text_of(&printable); *cursor;) {
        uint32_t character = kiln_utf8_next(&cursor);
        if (character < 0x80 && !strchr("<>&\"'", (int)character))
            kiln_text_printf(out, "%c", (char)character);
        else /* XML has no U+FFFE or U+FFFF */
            kiln_text_printf(out, "&#%" PRIu32 ";", (character | 1) == 0xffff ? 0xfffd : character);
    }
    kiln_text_free(&printable);
}

static void append_test_case(kiln_text *out, const kiln_case_result *result, const wording *w) {
    kiln_text_printf(out, "    <testcase classname=\"optest.%s\" name=\"",
                     kiln_case_op_names[result->tested->op]);
    if (result->tested->name) {
        append_xml(out, result->tested->name);
        kiln_text_printf(out, ": ");
    }
    append_xml(out, text_of(&w->arguments));
    kiln_text_printf(out, "\" time=\"%.9f\"", result->latency.median / 1e3);
    if (result->verdict == KILN_CASE_PASSED) {
        kiln_text_printf(out, "/>\n");
        return;
    }
    const char *tag = result->verdict == KILN_CASE_ERROR ? "error" : "failure";
    kiln_text_printf(out, ">\n      <%s type=\"%s\" message=\"", tag,
                     verdict_names[result->verdict]);
    append_xml(out, result->problem);
    kiln_text_printf(out, "\">");
    append_xml(out, text_of(&w->command));
    kiln_text_printf(out, "</%s>\n    </testcase>\n", tag);
}

void kiln_case_report_junit(const kiln_case_report *report, kiln_text *out) {
    int errors = count_verdict(report, KILN_CASE_ERROR);
    kiln_text_printf(out,
                     "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite "
                     "name=\"kiln optest %s %s\" tests=\"%d\" failures=\"%d\" errors=\"%d\">\n",
                     report->settings->device->id, kiln_precision_name(overall_precision(report)),
                     report->count, kiln_case_failures(report) - errors, errors);
    for (int i = 0; i < report->count; i++) {
        wording w = word(report->settings, &report->results[i]);
        append_test_case(out, &report->results[i], &w);
        out->failed |= forget(&w);
    }
    kiln_text_printf(out, "  </testsuite>\n</testsuites>\n");
}
