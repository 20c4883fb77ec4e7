#include "measure/compare.h"

#include "engine/engine.h"

#include <math.h>
#include <string.h>

/* ---- Reading ---- */

static kiln_status add_layer(kiln_arena *arena, kiln_saved_row *row, const char *name,
                             size_t length) {
    const char *copy = kiln_arena_strndup(arena, name, length);
    return copy ? KILN_APPEND(arena, row->layers, copy) : kiln_no_memory();
}

static size_t prefix_length(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
}

static size_t suffix_length(const char *text, size_t length, const char *suffix) {
    size_t size = strlen(suffix);
    return length > size && strncmp(text + length - size, suffix, size) == 0 ? size : 0;
}

/* TensorRT names the copies and reshapes that it adds after the layer that needs them, or after its
 * output, which PyTorch calls LAYER_output_0. */
static kiln_status add_served_layer(kiln_arena *arena, kiln_saved_row *row, const char *name,
                                    size_t length) {
    static const char *const suffixes[] = {"_copy_input", "_copy_output", "_output_0 copy",
                                           " copy"};
    size_t prefix = prefix_length(name, "reshape_before_") + prefix_length(name, "reshape_after_");
    size_t suffix = 0;
    for (size_t i = 0; i < KILN_COUNT_OF(suffixes) && !suffix; i++)
        suffix = suffix_length(name, length, suffixes[i]);
    if (prefix + suffix >= length)
        prefix = suffix = 0;
    return add_layer(arena, row, name + prefix, length - prefix - suffix);
}

/* The length of what stands between two layers' names at `text`, or 0. */
static size_t separator_length(const char *text, int wrappers, int parentheses) {
    size_t length =
        prefix_length(text, " + ") + prefix_length(text, "||") + prefix_length(text, " || ");
    if (wrappers && !parentheses)
        length += prefix_length(text, ", ") + prefix_length(text, ")");
    return length;
}

/* TensorRT joins a fused chain with " + " and merged siblings with "||", and wraps point-wise
 * layers as PWN(a, b). Its changes of layout are named after a neighbour, and count with it. */
static kiln_status split_fused_name(kiln_arena *arena, const char *name, kiln_saved_row *row) {
    const char *to = prefix_length(name, "Reformatting CopyNode") ? strstr(name, " to ") : NULL;
    const char *start = to ? to + strlen(" to ") : name;
    const char *end = strstr(start, " input reformatter ");
    end = end ? end : strstr(start, " output reformatter ");
    end = end ? end : strstr(start, KILN_COPY_SUFFIX);
    end = end ? end : start + strlen(start);

    int wrappers = 0, parentheses = 0;
    for (const char *c = start; c <= end;) {
        size_t opening = c == start ? prefix_length(c, "PWN(") : 0;
        size_t separator = c == end ? 1 : separator_length(c, wrappers, parentheses);
        if (!opening && !separator) {
            parentheses += (*c == '(') - (*c == ')' && parentheses);
            c++;
            continue;
        }
        if (c > start)
            KILN_TRY(add_served_layer(arena, row, start, c - start));
        wrappers += opening ? 1 : -(*c == ')');
        start = c += opening ? opening : separator;
    }
    return NULL;
}

static kiln_status read_row(const cJSON *entry, kiln_arena *arena, kiln_saved_profile *profile) {
    static const char *const time_keys[] = {"time_ms", "medianMs", "averageMs"};
    const char *name = kiln_json_get_string(entry, "name");
    kiln_saved_row row = {.time_ms = NAN};
    for (size_t i = 0; i < KILN_COUNT_OF(time_keys) && isnan(row.time_ms); i++)
        row.time_ms = kiln_json_get_number(entry, time_keys[i]);
    if (!name || !(row.time_ms >= 0 && isfinite(row.time_ms)))
        return kiln_fail(KILN_BAD_INPUT, "row %d lacks a name or a time", profile->rows.count);

    const cJSON *layers = kiln_json_get_array(entry, "layers"), *layer;
    cJSON_ArrayForEach(layer, layers) {
        if (cJSON_IsString(layer))
            KILN_TRY(add_layer(arena, &row, layer->valuestring, strlen(layer->valuestring)));
    }
    if (!layers)
        KILN_TRY(split_fused_name(arena, name, &row));
    if (!row.layers.count)
        KILN_TRY(add_layer(arena, &row, name, strlen(name)));
    profile->sum_ms += row.time_ms;
    return KILN_APPEND(arena, profile->rows, row);
}

static kiln_status describe(const cJSON *root, kiln_arena *arena, kiln_saved_profile *profile) {
    const char *model = kiln_json_get_string(root, "model");
    const char *device = kiln_json_get_string(root, "device");
    const char *precision = kiln_json_get_string(root, "precision");
    double batch = kiln_json_get_number(root, "batch");
    profile->batch = batch >= 1 && batch <= INT32_MAX ? (int)batch : 0;
    profile->latency_ms =
        kiln_json_get_number(cJSON_GetObjectItemCaseSensitive(root, "latency_ms"), "median");
    if (model && device && precision)
        profile->description = kiln_arena_printf(arena, "%s on %s, %s, batch %d", model, device,
                                                 precision, profile->batch);
    else
        profile->description = cJSON_IsArray(root) ? "trtexec's format" : "tensorrt-time's format";
    return profile->description ? NULL : kiln_no_memory();
}

kiln_status kiln_read_saved_profile(const cJSON *root, kiln_arena *arena,
                                    kiln_saved_profile *out_profile) {
    *out_profile = (kiln_saved_profile){0};
    if (kiln_json_get_array(root, "sweep"))
        return kiln_fail(KILN_BAD_INPUT, "holds a sweep; time one batch size and precision");
    const cJSON *rows = cJSON_IsArray(root) ? root : kiln_json_get_array(root, "per_layer_info");
    const cJSON *entry;
    cJSON_ArrayForEach(entry, rows) {
        bool is_run_count =
            !kiln_json_get_string(entry, "name") && cJSON_HasObjectItem(entry, "count");
        if (!is_run_count)
            KILN_TRY(read_row(entry, arena, out_profile));
    }
    if (!out_profile->rows.count)
        return kiln_fail(
            KILN_BAD_INPUT,
            "holds no profile from kiln time, tensorrt-time or trtexec --exportProfile");
    return describe(root, arena, out_profile);
}

/* ---- Lining up ---- */

/* A layer in a union-find forest. Layers that share a row in either profile share a root. */
typedef struct member {
    struct member *parent;
    int group; /* of a root: one more than its place in the result, or 0 */
    bool is_listed;
} member;

static member *root_of(member *layer) {
    for (; layer->parent != layer; layer = layer->parent)
        layer->parent = layer->parent->parent;
    return layer;
}

static kiln_status join_row(kiln_arena *arena, kiln_map *members, const kiln_saved_row *row) {
    for (int i = 0; i < row->layers.count; i++) {
        member *layer = kiln_map_get(members, row->layers.items[i]);
        if (!layer) {
            if (!(layer = KILN_NEW(arena, member, 1)))
                return kiln_no_memory();
            layer->parent = layer;
            KILN_TRY(kiln_map_put(arena, members, row->layers.items[i], layer));
        }
        member *first = root_of(kiln_map_get(members, row->layers.items[0]));
        root_of(layer)->parent = first;
    }
    return NULL;
}

static kiln_status count_row(kiln_arena *arena, const kiln_map *members, const kiln_saved_row *row,
                             int side, kiln_layer_groups *groups) {
    member *root = root_of(kiln_map_get(members, row->layers.items[0]));
    if (!root->group) {
        KILN_TRY(KILN_APPEND(arena, *groups, (kiln_layer_group){0}));
        root->group = groups->count;
    }
    kiln_layer_group *group = &groups->items[root->group - 1];
    group->row_counts[side]++;
    group->times_ms[side] += row->time_ms;
    for (int i = 0; i < row->layers.count; i++) {
        member *layer = kiln_map_get(members, row->layers.items[i]);
        if (!layer->is_listed)
            KILN_TRY(KILN_APPEND(arena, group->layers, row->layers.items[i]));
        layer->is_listed = true;
    }
    return NULL;
}

kiln_status kiln_line_up(const kiln_saved_profile profiles[2], kiln_arena *arena,
                         kiln_layer_groups *out_groups) {
    kiln_map members = {0};
    *out_groups = (kiln_layer_groups){0};
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < profiles[side].rows.count; i++)
            KILN_TRY(join_row(arena, &members, &profiles[side].rows.items[i]));
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < profiles[side].rows.count; i++)
            KILN_TRY(count_row(arena, &members, &profiles[side].rows.items[i], side, out_groups));
    return NULL;
}
