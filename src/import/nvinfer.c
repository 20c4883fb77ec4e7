/* nvinfer reads GLib's key files, in which `;` separates a list's items. An INI library would take
 * that for a comment, and cut long paths short. */
#include "import/nvinfer.h"

#include "base/shape.h"
#include "base/text.h"
#include "import/limits.h"
#include "import/lines.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct key {
    const char *name;
    enum {
        IGNORED,
        OFF, /* a switch that must be 0 */
        TEXT,
        WHOLE,
        NUMBER,
        NUMBERS
    } type;
    unsigned offset;
    int maximum; /* of a WHOLE */
} key;

#define PROPERTY(field) offsetof(kiln_nvinfer, field)
#define RULE(field) offsetof(kiln_class_rule, field)

enum {
    MAX_COUNT = 1 << 20,
    MAX_LINES = 100000,
};

/* Both tables end with a NULL name. The ignored keys wire a pipeline, tune TensorRT, or belong to
 * kinds of model that are not read. */
static const key property_keys[] = {
    {"custom-network-config", TEXT, PROPERTY(darknet_path)},
    {"proto-file", TEXT, PROPERTY(caffe_path)},
    {"onnx-file", TEXT, PROPERTY(onnx_path)},
    {"model-file", TEXT, PROPERTY(weights_path)},
    {"labelfile-path", TEXT, PROPERTY(labels_path)},
    {"mean-file", TEXT, PROPERTY(mean_path)},
    {"output-blob-names", TEXT, PROPERTY(output_names)},
    {"parse-bbox-func-name", TEXT, PROPERTY(box_parser)},
    {"net-scale-factor", NUMBER, PROPERTY(scale)},
    {"classifier-threshold", NUMBER, PROPERTY(classifier_threshold)},
    {"offsets", NUMBERS, PROPERTY(offsets)},
    {"infer-dims", NUMBERS, PROPERTY(input_dims)},
    {"filter-out-class-ids", NUMBERS, PROPERTY(dropped_classes)},
    {"model-color-format", WHOLE, PROPERTY(color_format), 2},
    {"network-input-order", WHOLE, PROPERTY(input_order), 2},
    {"network-mode", WHOLE, PROPERTY(network_mode), 2},
    {"batch-size", WHOLE, PROPERTY(batch), MAX_COUNT},
    {"num-detected-classes", WHOLE, PROPERTY(class_count), MAX_COUNT},
    {"cluster-mode", WHOLE, PROPERTY(cluster_mode), 4},
    {"maintain-aspect-ratio", WHOLE, PROPERTY(keeps_aspect_ratio), 1},
    {"symmetric-padding", WHOLE, PROPERTY(pads_symmetrically), 1},
    {"crop-objects-to-roi-boundary", WHOLE, PROPERTY(crops_to_offsets), 1},
    {"enable-dbscan", WHOLE, PROPERTY(uses_dbscan), 1},
    {"input-tensor-from-meta", OFF},
    {"output-instance-mask", OFF},
    {"overwrite-input-tensor", OFF},
    {"overwrite-output-tensor", OFF},
    {"auto-inc-mem"},
    {"classifier-async-mode"},
    {"classifier-type"},
    {"config-file-path"},
    {"custom-lib-path"},
    {"disable-output-host-copy"},
    {"dump-input-tensor"},
    {"dump-output-tensor"},
    {"dynamic-properties"},
    {"enable"},
    {"enable-dla"},
    {"engine-create-func-name"},
    {"force-implicit-batch-dim"},
    {"gie-unique-id"},
    {"gpu-id"},
    {"input-object-max-height"},
    {"input-object-max-width"},
    {"input-object-min-height"},
    {"input-object-min-width"},
    {"int8-calib-file"},
    {"interval"},
    {"ip-tensor-file"},
    {"is-classifier"},
    {"layer-device-precision"},
    {"max-gpu-mem-per"},
    {"model-engine-file"},
    {"network-type"},
    {"op-tensor-files"},
    {"operate-on-class-ids"},
    {"operate-on-gie-id"},
    {"output-io-formats"},
    {"output-tensor-meta"},
    {"process-mode"},
    {"raw-output-file-write"},
    {"scaling-compute-hw"},
    {"scaling-filter"},
    {"secondary-reinfer-interval"},
    {"segmentation-output-order"},
    {"segmentation-threshold"},
    {"stabilize-buffer-count"},
    {"strongly-typed"},
    {"tensor-meta-pool-size"},
    {"tlt-encoded-model"},
    {"tlt-model-key"},
    {"uff-file"},
    {"uff-input-blob-name"},
    {"uff-input-dims"},
    {"uff-input-order"},
    {"use-dla-core"},
    {"warmup-engine"},
    {"workspace-size"},
    {0},
};

/* The numbers come first. DeepStream no longer uses group-threshold either. */
static const key class_keys[] = {
    {"pre-cluster-threshold", NUMBER, RULE(threshold)},
    {"threshold", NUMBER, RULE(threshold)},
    {"post-cluster-threshold", NUMBER, RULE(post_threshold)},
    {"nms-iou-threshold", NUMBER, RULE(nms)},
    {"eps", NUMBER, RULE(eps)},
    {"minBoxes", NUMBER, RULE(min_boxes)},
    {"dbscan-min-score", NUMBER, RULE(min_score)},
    {"topk", NUMBER, RULE(top_k)},
    {"detected-min-w", NUMBER, RULE(min_width)},
    {"detected-min-h", NUMBER, RULE(min_height)},
    {"detected-max-w", NUMBER, RULE(max_width)},
    {"detected-max-h", NUMBER, RULE(max_height)},
    {"roi-top-offset", NUMBER, RULE(top_offset)},
    {"roi-bottom-offset", NUMBER, RULE(bottom_offset)},
    {"bg-color"},
    {"border-color"},
    {"group-threshold"},
    {0},
};

bool kiln_is_nvinfer(const kiln_blob *bytes) {
    static const char heading[] = "[property]";
    const char *text = bytes->data, *end = text + kiln_min((int64_t)bytes->size, 1 << 16);
    bool starts_line = true;
    for (text += kiln_bom_length(text, bytes->size); end - text >= (int)sizeof heading - 1 && *text;
         text++) {
        if (starts_line && strncasecmp(text, heading, sizeof heading - 1) == 0)
            return true;
        starts_line =
            *text == '\n' || *text == '\r' || (starts_line && (*text == ' ' || *text == '\t'));
    }
    return false;
}

static bool parse_number(char *text, double *out_value) {
    char *end;
    *out_value = kiln_parse_double(text, &end);
    return end != text && !*kiln_trim(end) && fabs(*out_value) <= 1e9;
}

static kiln_status parse_numbers(kiln_arena *arena, char *text, kiln_numbers *out_numbers) {
    double *items = KILN_NEW(arena, double, strlen(text) / 2 + 1);
    if (!items)
        return kiln_no_memory();
    *out_numbers = (kiln_numbers){items};
    for (char *item; (item = strsep(&text, ";"));)
        if (*kiln_trim(item) && !parse_number(item, &items[out_numbers->count++]))
            return kiln_fail(KILN_BAD_INPUT, "expected numbers between semicolons, found '%.60s'",
                             item);
    return NULL;
}

static kiln_status store(kiln_arena *arena, const key *row, char *value, void *field) {
    double number;
    if (row->type == TEXT)
        *(const char **)field = *value ? value : NULL;
    if (row->type == OFF && strcmp(value, "0") != 0 && strcasecmp(value, "false") != 0)
        return kiln_fail(KILN_UNSUPPORTED, "only 0 is supported");
    if (row->type == NUMBERS)
        return parse_numbers(arena, value, field);
    if (row->type == NUMBER && !parse_number(value, field))
        return kiln_fail(KILN_BAD_INPUT, "expected a number, found '%.60s'", value);
    if (row->type != WHOLE)
        return NULL;
    if (row->maximum == 1 && (strcasecmp(value, "true") == 0 || strcasecmp(value, "false") == 0))
        number = strcasecmp(value, "true") == 0;
    else if (!parse_number(value, &number) || number != floor(number) || number < 0 ||
             number > row->maximum)
        return kiln_fail(KILN_BAD_INPUT, "expected a whole number from 0 to %d, found '%.60s'",
                         row->maximum, value);
    *(int *)field = (int)number;
    return NULL;
}

/* Where the keys of the current section go. */
typedef struct section {
    const key *keys; /* NULL before the first */
    void *fields;
} section;

static kiln_status read_setting(kiln_arena *arena, section current, char *line) {
    char *equals = strchr(line, '=');
    if (!equals || !current.keys)
        return kiln_fail(KILN_BAD_INPUT,
                         "expected a section, or key=value inside one; found '%.60s'", line);
    *equals = '\0';
    const char *name = kiln_trim(line);
    for (const key *row = current.keys; row->name; row++)
        if (strcasecmp(row->name, name) == 0)
            return kiln_annotate(
                store(arena, row, kiln_trim(equals + 1), (char *)current.fields + row->offset),
                "%s", name);
    return kiln_fail(KILN_UNSUPPORTED,
                     "the key '%.60s' is not supported here, and may change the results", name);
}

static double *value_of(kiln_class_rule *rule, const key *row) {
    return (double *)((char *)rule + row->offset);
}

static kiln_status open_section(kiln_arena *arena, const char *heading, kiln_nvinfer *config,
                                section *out_section) {
    static const char prefix[] = "[class-attrs-";
    if (strcasecmp(heading, "[property]") == 0) {
        *out_section = (section){property_keys, config};
        return NULL;
    }
    if (strcasecmp(heading, "[class-attrs-all]") == 0) {
        *out_section = (section){class_keys, &config->all_classes};
        return NULL;
    }
    const char *digits =
        strncasecmp(heading, prefix, sizeof prefix - 1) == 0 ? heading + sizeof prefix - 1 : "";
    char *end;
    long class_id = strtol(digits, &end, 10);
    if (end == digits || strcmp(end, "]") != 0 || class_id < 0 || class_id > MAX_COUNT)
        return kiln_fail(KILN_UNSUPPORTED, "the section %.60s is not supported", heading);
    /* NaN stands for what an earlier section of the class says, or else [class-attrs-all], wherever
     * in the file that is. */
    kiln_nvinfer_class own = {(int)class_id};
    for (const key *row = class_keys; row->type == NUMBER; row++)
        *value_of(&own.rule, row) = NAN;
    KILN_TRY(KILN_APPEND(arena, config->classes, own));
    *out_section = (section){class_keys, &config->classes.items[config->classes.count - 1].rule};
    return NULL;
}

static void inherit(kiln_class_rule from, kiln_class_rule *rule) {
    for (const key *row = class_keys; row->type == NUMBER; row++)
        if (isnan(*value_of(rule, row)))
            *value_of(rule, row) = *value_of(&from, row);
}

/* A section that comes again adds to itself, as in GLib. */
static kiln_status complete_classes(kiln_arena *arena, kiln_nvinfer *config) {
    kiln_nvinfer_class *classes = config->classes.items;
    int highest = 0;
    for (int i = 0; i < config->classes.count; i++)
        highest = (int)kiln_max(highest, classes[i].class_id);
    const kiln_class_rule **latest = KILN_NEW(arena, const kiln_class_rule *, highest + 1);
    if (!latest)
        return kiln_no_memory();
    for (int i = 0; i < config->classes.count; i++) {
        const kiln_class_rule *earlier = latest[classes[i].class_id];
        inherit(earlier ? *earlier : config->all_classes, &classes[i].rule);
        latest[classes[i].class_id] = &classes[i].rule;
    }
    return NULL;
}

static kiln_status check(const kiln_nvinfer *config) {
    if (!config->onnx_path && !config->caffe_path && !config->darknet_path)
        return kiln_fail(KILN_UNSUPPORTED, "names no model that kiln reads: it needs "
                                           "custom-network-config, proto-file or onnx-file");
    if (config->offsets.count && config->offsets.count != (config->color_format == 2 ? 1 : 3))
        return kiln_fail(KILN_BAD_INPUT, "offsets has %d values, and needs one for each channel",
                         config->offsets.count);
    if (config->input_dims.count && config->input_dims.count != 3)
        return kiln_fail(KILN_BAD_INPUT, "infer-dims has %d values, and needs 3",
                         config->input_dims.count);
    for (int i = 0; i < config->input_dims.count; i++) {
        double size = config->input_dims.items[i];
        if (size < 1 || size != floor(size))
            return kiln_fail(KILN_BAD_INPUT, "infer-dims has %g, and needs whole numbers from 1 up",
                             size);
    }
    if (config->scale == 0)
        return kiln_fail(KILN_BAD_INPUT, "net-scale-factor is 0");
    return NULL;
}

/* A `#` that follows white space starts a comment too. */
static char *without_comment(char *line) {
    for (char *mark = strchr(line, '#'); mark; mark = strchr(mark + 1, '#'))
        if (mark == line || mark[-1] == ' ' || mark[-1] == '\t') {
            *mark = '\0';
            break;
        }
    return line[0] == ';' ? line + strlen(line) : kiln_trim(line);
}

kiln_status kiln_nvinfer_parse(kiln_arena *arena, const kiln_blob *bytes,
                               kiln_nvinfer *out_config) {
    *out_config = (kiln_nvinfer){
        .scale = 1, .cluster_mode = -1, .all_classes = {.threshold = 0.2, .nms = 0.3, .top_k = -1}};
    if (bytes->size > KILN_MAX_TEXT_BYTES)
        return kiln_fail(KILN_UNSUPPORTED, "is past the limit of %d MB", KILN_MAX_TEXT_BYTES >> 20);
    kiln_lines lines;
    KILN_TRY(kiln_lines_start(arena, bytes, &lines));
    section current = {0};
    int settings = 0;
    for (char *line; (line = kiln_lines_next(&lines));) {
        line = without_comment(line);
        if (!line[0])
            continue;
        KILN_TRY(kiln_count_within(&settings, MAX_LINES, "settings"));
        kiln_status status = line[0] == '[' ? open_section(arena, line, out_config, &current)
                                            : read_setting(arena, current, line);
        KILN_TRY(kiln_annotate(status, "line %d", lines.number));
    }
    if (out_config->cluster_mode < 0)
        out_config->cluster_mode =
            out_config->uses_dbscan ? KILN_NVINFER_DBSCAN : KILN_NVINFER_GROUP_RECTANGLES;
    KILN_TRY(complete_classes(arena, out_config));
    return check(out_config);
}

kiln_precision kiln_nvinfer_precision(const kiln_nvinfer *config, const kiln_observer *observer) {
    if (!config)
        return KILN_PRECISION_AUTO;
    if (config->network_mode == KILN_NVINFER_INT8)
        kiln_notice(observer, "network-mode=1 asks for INT8, which runs as FP16");
    return config->network_mode == KILN_NVINFER_FP32 ? KILN_PRECISION_FP32 : KILN_PRECISION_FP16;
}
