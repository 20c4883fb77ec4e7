/* A network with all that surrounds it, from pixels to boxes or classes.
 *
 *   pipeline  the engine and the settings; immutable, and shared by threads
 *   lane      one thread's context and buffers, for a batch of pictures */
#ifndef KILN_VISION_PIPELINE_H
#define KILN_VISION_PIPELINE_H

#include "engine/engine.h"
#include "import/nvinfer.h"
#include "vision/sampling.h"

typedef enum kiln_task {
    KILN_TASK_DETECT,
    KILN_TASK_CLASSIFY,
    KILN_TASK_EITHER, /* whichever the model does */
} kiln_task;

/* What the engine's outputs hold. */
typedef enum kiln_result_form {
    KILN_RESULT_SCORES,     /* [N, classes] */
    KILN_RESULT_CANDIDATES, /* of KILN_OP_SELECT_BOXES */
    KILN_RESULT_SSD_ROWS,   /* of KILN_OP_DETECTION_OUTPUT */
    KILN_RESULT_CORNERS,    /* [N, rows, 6+]: left, top, right, bottom, score, class */
    KILN_RESULT_COVERAGE,   /* scores [N, classes, H, W], then edges [N, 4 * classes, H, W] */
} kiln_result_form;

/* How candidates become boxes. */
typedef struct kiln_box_rules {
    /* A score must exceed the thresholds. An `nms` of 1 and a `min_boxes` of 0 do nothing. */
    kiln_class_rule *by_class;
    float distance_power;
    bool clamps_first; /* to the network's input, before clustering */
    enum {
        KILN_DBSCAN_OFF,
        KILN_DBSCAN_DROPS, /* only the boxes with too few neighbours */
        KILN_DBSCAN_MERGES,
    } dbscan;
    bool crops_to_offsets; /* else a box that crosses one is dropped */
    int most_boxes;        /* or 0 */
} kiln_box_rules;

typedef struct kiln_pipeline {
    kiln_arena arena;
    kiln_task task;
    kiln_device *device;
    kiln_engine *engine;
    kiln_vision_info info;
    bool has_labels; /* else they are numbers */
    int lanes;       /* how many keep the device busy */

    /* The engine's inputs are pixels and taps, or else planes; then a page, for candidates. */
    kiln_sampler sampler;
    bool samples_on_device;

    kiln_result_form form;
    kiln_box_rules rules;
    int background; /* a class that is never reported, or -1 */
    int top;
    float class_threshold;
} kiln_pipeline;

/* `pictures` is how many are to come, which decides between latency and throughput. */
kiln_status kiln_pipeline_create(const kiln_model *model, const kiln_build_options *build,
                                 const kiln_vision_options *options, kiln_task task,
                                 int64_t pictures, kiln_pipeline **out_pipeline);
void kiln_pipeline_destroy(kiln_pipeline *pipeline);

/* The task's half is filled. */
typedef struct kiln_findings {
    kiln_boxes boxes;
    kiln_classes classes;
} kiln_findings;

typedef struct kiln_lane kiln_lane;

kiln_status kiln_lane_create(const kiln_pipeline *pipeline, kiln_lane **out_lane);
void kiln_lane_destroy(kiln_lane *lane);

/* Takes what it needs of the image, for a slot below the batch size. */
kiln_status kiln_lane_put(kiln_lane *lane, int slot, const kiln_image *image);
/* Runs the first `count` slots, and gives each one's findings, which live in `arena`. */
kiln_status kiln_lane_run(kiln_lane *lane, int count, kiln_arena *arena,
                          kiln_findings *out_findings);

#endif
