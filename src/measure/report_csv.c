/* Profiles for a spreadsheet, as RFC 4180 lays them out. */
#include "base/utf8.h"
#include "engine/device.h"
#include "measure/ceilings.h"
#include "measure/report.h"
#include "measure/table.h"

#include <inttypes.h>
#include <string.h>

static bool starts_formula(const char *text) {
    char first = text[strspn(text, " \"")];
    return first && strchr("=+-@", first);
}

/* A leading apostrophe keeps a spreadsheet from reading the text as a formula. One that expects
 * semicolons between cells starts a cell at each, whatever the quotes. */
static void append_field(kiln_text *out, const char *value) {
    kiln_text printable = {0};
    kiln_text_append_printable(&printable, value);
    out->failed |= printable.failed;
    kiln_text_printf(out, ",\"");
    for (const char *c = printable.failed ? "" : printable.data; *c; c++) {
        if ((c == printable.data || c[-1] == ';') && starts_formula(c))
            kiln_text_append(out, "'", 1);
        kiln_text_append(out, *c == '"' ? "\"\"" : c, *c == '"' ? 2 : 1);
    }
    kiln_text_printf(out, "\"");
    kiln_text_free(&printable);
}

static void append_shapes(kiln_text *out, const kiln_shape *shapes, int count) {
    kiln_text_printf(out, ",\"");
    kiln_text_shapes(out, shapes, count);
    kiln_text_printf(out, "\"");
}

void kiln_report_csv(const kiln_profile *profile, kiln_text *out) {
    double total_ms = kiln_profile_totals(profile).time_ms;
    kiln_text_printf(out, "index,name,time_ms,percentage,kernel,precision,input_shapes,"
                          "output_shapes,flops,bytes,flops_per_s,bytes_per_s,bound,ideal_ms\r\n");
    for (int i = 0; i < profile->step_count; i++) {
        const kiln_step_profile *step = &profile->steps[i];
        kiln_text_printf(out, "%d", i);
        append_field(out, step->name);
        kiln_text_printf(out, ",%.6f,%.3f", step->time_ms, kiln_percent(step->time_ms, total_ms));
        append_field(out, step->kernel);
        kiln_text_printf(out, ",%s", kiln_precision_name(step->precision));
        append_shapes(out, step->input_shapes, step->input_count);
        append_shapes(out, step->output_shapes, step->output_count);
        kiln_text_printf(out, ",%" PRId64 ",%" PRId64 ",%.0f,%.0f,%s,%.6f\r\n", step->flops,
                         step->bytes, kiln_per_second((double)step->flops, step->time_ms),
                         kiln_per_second((double)step->bytes, step->time_ms),
                         kiln_bound_name(step->bound), step->ideal_ms);
    }
}

void kiln_sweep_csv(const kiln_sweep *sweep, kiln_text *out) {
    kiln_text_printf(out, "batch,precision,median_ms,min_ms,p90_ms,p99_ms,host_median_ms,"
                          "throughput,build_ms,error\r\n");
    for (int i = 0; i < sweep->count; i++) {
        const kiln_sweep_point *point = &sweep->points[i];
        const kiln_profile *profile = point->profile;
        kiln_text_printf(out, "%d,%s", point->batch,
                         kiln_precision_name(profile ? profile->precision : point->precision));
        if (profile)
            kiln_text_printf(out, ",%.6f,%.6f,%.6f,%.6f,%.6f,%.3f,%.3f", profile->latency.median,
                             profile->latency.min, profile->latency.p90, profile->latency.p99,
                             profile->host_latency.median, kiln_profile_throughput(profile),
                             profile->build_ms);
        else
            kiln_text_printf(out, ",,,,,,,");
        append_field(out, profile ? "" : point->failure);
        kiln_text_printf(out, "\r\n");
    }
}
