#include "measure/report.h"

kiln_step_totals kiln_profile_totals(const kiln_profile *profile) {
    kiln_step_totals totals = {0};
    for (int i = 0; i < profile->step_count; i++) {
        totals.time_ms += profile->steps[i].time_ms;
        totals.flops += (double)profile->steps[i].flops;
        totals.bytes += (double)profile->steps[i].bytes;
    }
    return totals;
}

static void report_plain_text(const kiln_profile *profile, kiln_text *out) {
    kiln_report_text(profile, (kiln_text_style){0}, out);
}

kiln_status kiln_profile_report(const kiln_profile *profile, kiln_report_format format,
                                char **out_text) {
    static void (*const writers[])(const kiln_profile *, kiln_text *) = {
        [KILN_REPORT_TEXT] = report_plain_text,  [KILN_REPORT_JSON] = kiln_report_json,
        [KILN_REPORT_HTML] = kiln_report_html,   [KILN_REPORT_CSV] = kiln_report_csv,
        [KILN_REPORT_TRACE] = kiln_report_trace, [KILN_REPORT_TRTEXEC] = kiln_report_trtexec,
    };
    KILN_NEED(out_text);
    *out_text = NULL;
    KILN_NEED(profile);
    if ((size_t)format >= KILN_COUNT_OF(writers))
        return kiln_fail(KILN_BAD_ARGUMENT, "unknown report format %d", (int)format);
    kiln_text text = {0};
    writers[format](profile, &text);
    if (text.failed) {
        kiln_text_free(&text);
        return kiln_no_memory();
    }
    *out_text = text.data;
    return NULL;
}
