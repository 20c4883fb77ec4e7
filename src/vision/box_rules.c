/* Decides each class's thresholds, and how its candidates become boxes. */
#include "vision/setup.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define DEFAULT_THRESHOLD 0.25f
#define DEFAULT_NMS 0.45f
/* What DeepStream runs in place of OpenCV's groupRectangles, whatever the file's own values. */
#define GROUPING_NMS 0.5
enum {
    GROUPING_TOP_K = 20,
    ULTRALYTICS_MOST_BOXES = 300,
    MAX_CLASSES = 1 << 20
};

static kiln_status check_box_parser(const char *parser) {
    static const char *const known[] = {"NvDsInferParseCustomYoloV", "NvDsInferParseYolo",
                                        "NvDsInferParseCustomSSD"};
    for (size_t i = 0; i < KILN_COUNT_OF(known); i++)
        if (!parser || strncmp(parser, known[i], strlen(known[i])) == 0)
            return NULL;
    return kiln_fail(KILN_UNSUPPORTED, "parse-bbox-func-name=%s is not supported", parser);
}

/* For a threshold that an equal score passes. */
static double just_below(double threshold) {
    return nextafterf((float)threshold, -INFINITY);
}

/* Each mode applies some of the values, and compares in its own way. */
static kiln_class_rule in_cluster_mode(kiln_class_rule rule, int mode) {
    rule.threshold = just_below(rule.threshold);
    rule.nms = fmax(rule.nms, 0);
    if (mode == KILN_NVINFER_GROUP_RECTANGLES) {
        rule.nms = GROUPING_NMS;
        rule.top_k = GROUPING_TOP_K;
    } else if (mode == KILN_NVINFER_DBSCAN) {
        rule.nms = 1;
        rule.post_threshold = just_below(rule.post_threshold);
    } else if (mode == KILN_NVINFER_NO_CLUSTERING) {
        rule.nms = 1;
        rule.post_threshold = -INFINITY;
    }
    return rule;
}

static void follow_nvinfer(const kiln_setup *setup, int classes, kiln_box_rules *rules) {
    const kiln_nvinfer *config = setup->nvinfer;
    for (int c = 0; c < classes; c++)
        rules->by_class[c] = in_cluster_mode(config->all_classes, config->cluster_mode);
    for (int i = 0; i < config->classes.count; i++) {
        const kiln_nvinfer_class *own = &config->classes.items[i];
        if (own->class_id < classes)
            rules->by_class[own->class_id] = in_cluster_mode(own->rule, config->cluster_mode);
    }
    if (config->cluster_mode == KILN_NVINFER_GROUP_RECTANGLES)
        kiln_notice(&setup->observer,
                    "cluster-mode=0, the default, is NMS at %g with topk=%d, as in DeepStream; "
                    "cluster-mode=2 takes those from the file",
                    GROUPING_NMS, GROUPING_TOP_K);
    *rules = (kiln_box_rules){.by_class = rules->by_class,
                              .clamps_first = true,
                              .crops_to_offsets = config->crops_to_offsets};
    if (config->cluster_mode == KILN_NVINFER_DBSCAN)
        rules->dbscan = KILN_DBSCAN_MERGES;
    else if (config->cluster_mode == KILN_NVINFER_DBSCAN_THEN_NMS)
        rules->dbscan = KILN_DBSCAN_DROPS;
}

static void drop_classes(const kiln_nvinfer *config, int classes, kiln_class_rule *by_class) {
    for (int c = config->class_count; c > 0 && c < classes; c++)
        by_class[c].threshold = INFINITY;
    for (int i = 0; i < config->dropped_classes.count; i++)
        if (config->dropped_classes.items[i] >= 0 && config->dropped_classes.items[i] < classes)
            by_class[(int)config->dropped_classes.items[i]].threshold = INFINITY;
}

static void follow_options(const kiln_vision_options *options, kiln_result_form form,
                           kiln_class_rule *rule) {
    if (options->has_threshold)
        rule->threshold = options->threshold;
    if (options->has_nms && (form != KILN_RESULT_SSD_ROWS || rule->nms < 1)) /* SSD has its own */
        rule->nms = options->nms;
}

kiln_status kiln_setup_box_rules(kiln_setup *setup, int classes, kiln_result_form form,
                                 float *out_threshold) {
    kiln_pipeline *pipeline = setup->pipeline;
    if (classes < 1)
        return kiln_fail(KILN_UNSUPPORTED, "has no classes, and boxes need one");
    if (classes > MAX_CLASSES)
        return kiln_fail(KILN_UNSUPPORTED, "has %d classes, past the limit of %d", classes,
                         MAX_CLASSES);
    pipeline->task = KILN_TASK_DETECT;
    pipeline->form = form;
    pipeline->info.class_count = classes;
    kiln_box_rules *rules = &pipeline->rules;
    *rules = (kiln_box_rules){.by_class = KILN_NEW(&pipeline->arena, kiln_class_rule, classes),
                              .distance_power = setup->builder.graph->metadata.nms_distance_power,
                              .most_boxes = setup->is_ultralytics ? ULTRALYTICS_MOST_BOXES : 0};
    if (!rules->by_class)
        return kiln_no_memory();
    for (int c = 0; c < classes; c++)
        rules->by_class[c] =
            (kiln_class_rule){.threshold = DEFAULT_THRESHOLD,
                              .post_threshold = -INFINITY,
                              .nms = form == KILN_RESULT_CANDIDATES ? DEFAULT_NMS : 1,
                              .top_k = -1};
    if (setup->nvinfer) {
        KILN_TRY(check_box_parser(setup->nvinfer->box_parser));
        follow_nvinfer(setup, classes, rules);
    }
    for (int c = 0; c < classes; c++)
        follow_options(&setup->options, form, &rules->by_class[c]);
    if (setup->nvinfer)
        drop_classes(setup->nvinfer, classes, rules->by_class);
    *out_threshold = FLT_MAX;
    for (int c = 0; c < classes; c++)
        *out_threshold = fminf(*out_threshold, (float)rules->by_class[c].threshold);
    return NULL;
}
