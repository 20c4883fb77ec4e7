/* Profiles as text and files. Each function appends to `out`, and leaves a failure there. */
#ifndef KILN_MEASURE_REPORT_H
#define KILN_MEASURE_REPORT_H

#include "base/json.h"

#include <kiln/profile.h>

/* One batch size and precision of a sweep. */
typedef struct kiln_sweep_point {
    int batch;
    kiln_precision precision; /* as asked for */
    const kiln_profile *profile;
    const char *failure; /* why there is no profile */
} kiln_sweep_point;

typedef struct kiln_sweep {
    const char *model, *device, *device_description;
    const kiln_sweep_point *points;
    int count;
} kiln_sweep;

typedef enum kiln_step_order {
    KILN_BY_INDEX,
    KILN_BY_TIME, /* this and the next three put the largest first */
    KILN_BY_FLOPS,
    KILN_BY_BYTES,
    KILN_BY_SLACK, /* time above the step's ceiling */
    KILN_BY_NAME,
} kiln_step_order;

typedef struct kiln_text_style {
    kiln_step_order order;
    bool is_brief; /* leave out each step's kernel and shapes */
    bool uses_color;
} kiln_text_style;

void kiln_report_text(const kiln_profile *profile, kiln_text_style style, kiln_text *out);
void kiln_report_json(const kiln_profile *profile, kiln_text *out);
void kiln_report_csv(const kiln_profile *profile, kiln_text *out);
void kiln_report_html(const kiln_profile *profile, kiln_text *out);
void kiln_report_trace(const kiln_profile *profile, kiln_text *out);
void kiln_report_trtexec(const kiln_profile *profile, kiln_text *out);

void kiln_sweep_text(const kiln_sweep *sweep, bool uses_color, kiln_text *out);
void kiln_sweep_json(const kiln_sweep *sweep, kiln_text *out);
void kiln_sweep_csv(const kiln_sweep *sweep, kiln_text *out);
void kiln_sweep_html(const kiln_sweep *sweep, kiln_text *out);

/* Figures that several reports derive. */
typedef struct kiln_step_totals {
    double time_ms, flops, bytes;
} kiln_step_totals;
kiln_step_totals kiln_profile_totals(const kiln_profile *profile);

static inline double kiln_per_second(double amount, double ms) {
    return ms > 0 ? amount / ms * 1e3 : 0;
}

static inline double kiln_percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

static inline bool kiln_spot_check_passed(const kiln_spot_check *check) {
    return check->error <= check->bound;
}

static inline double kiln_profile_throughput(const kiln_profile *profile) {
    return kiln_per_second(profile->batch, profile->latency.median);
}

#endif
