/* kiln compare: two profiles side by side. */
#include "command.h"

#include "measure/compare.h"
#include "measure/table.h"

#include <math.h>
#include <string.h>

/* A change is coloured once it is this many percent of its layers' time. */
#define NOTABLE_CHANGE 10

typedef struct compare_settings {
    double limit; /* percent; negative for none */
} compare_settings;

typedef struct comparison {
    const char *const *paths;
    kiln_saved_profile profiles[2];
    kiln_layer_groups groups;
    bool by_latency; /* the totals are latencies, and not sums of rows */
    double totals_ms[2], limit;
    bool passed;
} comparison;

/* In percent. */
static double change(const double times_ms[2]) {
    return times_ms[0] == times_ms[1] ? 0 : 100 * (times_ms[1] / times_ms[0] - 1);
}

static void add_group(kiln_table *table, const kiln_layer_group *group) {
    for (int side = 0; side < 2; side++)
        kiln_table_cell(table, group->row_counts[side] ? "%s" : "-",
                        kiln_duration_text(group->times_ms[side]).text);
    double difference = group->times_ms[1] - group->times_ms[0], percent = change(group->times_ms);
    kiln_table_cell(table, "%s%s", difference > 0 ? "+" : "", kiln_duration_text(difference).text);
    if (group->row_counts[0] && group->row_counts[1] && isfinite(percent)) {
        kiln_table_cell(table, "%+.1f%%", percent);
        if (fabs(percent) >= NOTABLE_CHANGE)
            kiln_table_color(table, percent > 0 ? KILN_RED : KILN_GREEN);
    } else {
        kiln_table_cell(table, "-");
    }
    kiln_table_cell(table, "%d:%d", group->row_counts[0], group->row_counts[1]);
    kiln_text names = {0};
    for (int i = 0; i < group->layers.count; i++)
        kiln_text_printf(&names, "%s%s", i ? " + " : "", group->layers.items[i]);
    kiln_table_text(table, &names);
}

static void append_text(const comparison *c, kiln_text *out) {
    static const kiln_column columns[] = {
        {"A"}, {"B"}, {"B - A"}, {"Change"}, {"Steps"}, {"Layers", KILN_COLUMN_WRAPPED}, {0},
    };
    for (int side = 0; side < 2; side++)
        kiln_paragraph(out, 3, "%c  %s: %s", 'A' + side, c->paths[side],
                       c->profiles[side].description);
    kiln_text_printf(out, "\n");
    kiln_table table = {.columns = columns, .uses_color = kiln_wants_color()};
    for (int i = 0; i < c->groups.count; i++)
        add_group(&table, &c->groups.items[i]);
    kiln_table_finish(&table, out);
    kiln_text_printf(out, "\n%s: %s in A, %s in B, %+.1f%%\n",
                     c->by_latency ? "Median latency" : "Sum of the steps",
                     kiln_duration_text(c->totals_ms[0]).text,
                     kiln_duration_text(c->totals_ms[1]).text, change(c->totals_ms));
    if (c->limit >= 0)
        kiln_text_printf(out, "%s  B is %smore than %g%% slower than A.\n",
                         c->passed ? "PASSED" : "FAILED", c->passed ? "not " : "", c->limit);
}

static void add_results(kiln_json *json, const comparison *c) {
    cJSON *root = kiln_json_object(json, NULL, NULL);
    kiln_json_string(json, root, "a", c->paths[0]);
    kiln_json_string(json, root, "b", c->paths[1]);
    kiln_json_string(json, root, "total", c->by_latency ? "latency" : "sum");
    kiln_json_number(json, root, "a_ms", c->totals_ms[0]);
    kiln_json_number(json, root, "b_ms", c->totals_ms[1]);
    kiln_json_number(json, root, "change_percent", change(c->totals_ms));
    kiln_json_bool(json, root, "passed", c->passed);
    cJSON *rows = kiln_json_array(json, root, "groups");
    for (int i = 0; i < c->groups.count; i++) {
        const kiln_layer_group *group = &c->groups.items[i];
        cJSON *row = kiln_json_object(json, rows, NULL);
        cJSON *layers = kiln_json_array(json, row, "layers");
        for (int k = 0; k < group->layers.count; k++)
            kiln_json_string(json, layers, NULL, group->layers.items[k]);
        kiln_json_number(json, row, "a_ms", group->row_counts[0] ? group->times_ms[0] : NAN);
        kiln_json_number(json, row, "b_ms", group->row_counts[1] ? group->times_ms[1] : NAN);
        kiln_json_number(json, row, "a_steps", group->row_counts[0]);
        kiln_json_number(json, row, "b_steps", group->row_counts[1]);
    }
}

static kiln_status read_profile(kiln_call *call, const char *path,
                                kiln_saved_profile *out_profile) {
    cJSON *root;
    KILN_TRY(kiln_json_read_file(path, &root));
    kiln_status status = kiln_read_saved_profile(root, &call->arena, out_profile);
    cJSON_Delete(root);
    return kiln_annotate(status, "%s", path);
}

static void mention_mismatches(const comparison *c) {
    const kiln_saved_profile *a = &c->profiles[0], *b = &c->profiles[1];
    if (a->batch && b->batch && a->batch != b->batch)
        kiln_say("the profiles are of different batch sizes, %d and %d", a->batch, b->batch);
    for (int i = 0; i < c->groups.count; i++)
        if (c->groups.items[i].row_counts[0] && c->groups.items[i].row_counts[1])
            return;
    kiln_say("the profiles have no layer's name in common");
}

static kiln_status compare(kiln_call *call) {
    const compare_settings *settings = call->settings;
    comparison c = {.paths = call->operands.items, .limit = settings->limit};
    for (int side = 0; side < 2; side++)
        KILN_TRY(read_profile(call, c.paths[side], &c.profiles[side]));
    KILN_TRY(kiln_line_up(c.profiles, &call->arena, &c.groups));
    mention_mismatches(&c);
    c.by_latency = c.profiles[0].latency_ms > 0 && c.profiles[1].latency_ms > 0;
    for (int side = 0; side < 2; side++)
        c.totals_ms[side] = c.by_latency ? c.profiles[side].latency_ms : c.profiles[side].sum_ms;
    c.passed = c.limit < 0 || change(c.totals_ms) <= c.limit + 1e-9; /* 1.1 is 10% above 1 */
    call->check_failed = !c.passed;

    kiln_text text = {0};
    kiln_json json = {0};
    append_text(&c, &text);
    add_results(&json, &c);
    return kiln_call_report(call, &text, &json);
}

static kiln_status parse_percent(kiln_call *call, const char *text, void *field) {
    size_t length = strlen(text);
    bool has_sign = length > 0 && text[length - 1] == '%';
    const char *number = kiln_arena_strndup(&call->arena, text, length - has_sign);
    return number ? kiln_option_nonnegative(call, number, field) : kiln_no_memory();
}

static const kiln_option options[] = {
    {"fail-above", "PERCENT", parse_percent, offsetof(compare_settings, limit),
     "exit with status 1 if B as a whole is more than this much slower than A"},
    {0},
};

const kiln_command kiln_compare_command = {
    .name = "compare",
    .usage = "A.json B.json",
    .summary = "Line two profiles up by source layer",
    .details = "Each file is from kiln time --json, from tensorrt-time, or from trtexec "
               "--exportProfile.",
    .min_operands = 2,
    .max_operands = 2,
    .shared = KILN_TAKES_JSON,
    .groups = {{options}},
    .settings_size = sizeof(compare_settings),
    .defaults = &(const compare_settings){.limit = -1},
    .run = compare,
};
