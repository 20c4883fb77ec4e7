/* The public detector and classifier: each one lane of a pipeline. */
#include "vision/pipeline.h"

#include <stdlib.h>

typedef struct runner {
    kiln_pipeline *pipeline;
    bool borrows_pipeline;
    kiln_lane *lane;
    kiln_arena results; /* of the last run */
} runner;

struct kiln_detector {
    runner base;
};

struct kiln_classifier {
    runner base;
};

static void destroy(runner *self) {
    if (!self)
        return;
    kiln_lane_destroy(self->lane);
    if (!self->borrows_pipeline)
        kiln_pipeline_destroy(self->pipeline);
    kiln_arena_free(&self->results);
    free(self);
}

/* On failure, a pipeline that is not borrowed is destroyed. */
static kiln_status add_lane(kiln_pipeline *pipeline, bool borrows, runner **out_runner) {
    *out_runner = NULL;
    runner *self = calloc(1, sizeof *self);
    if (!self) {
        kiln_pipeline_destroy(borrows ? NULL : pipeline);
        return kiln_no_memory();
    }
    *self = (runner){.pipeline = pipeline, .borrows_pipeline = borrows};
    kiln_status status = kiln_lane_create(pipeline, &self->lane);
    if (status)
        destroy(self);
    else
        *out_runner = self;
    return status;
}

static kiln_status create(const kiln_model *model, const kiln_build_options *build,
                          const kiln_vision_options *options, kiln_task task, runner **out_runner) {
    *out_runner = NULL;
    kiln_pipeline *pipeline;
    KILN_TRY(kiln_pipeline_create(model, build, options, task, 1, &pipeline));
    return add_lane(pipeline, false, out_runner);
}

static kiln_status run(runner *self, const kiln_image *const *images, int count,
                       kiln_findings **out_findings) {
    kiln_arena_free(&self->results);
    if (count < 0)
        return kiln_fail(KILN_BAD_ARGUMENT, "a count of %d images is impossible", count);
    for (int i = 0; i < count; i++)
        if (!images || !images[i])
            return kiln_fail(KILN_BAD_ARGUMENT, "image %d is NULL", i);
    KILN_TRY(kiln_device_check_not_lost(self->pipeline->device));
    if (!(*out_findings = KILN_NEW(&self->results, kiln_findings, count)))
        return kiln_no_memory();
    for (int first = 0, slots; first < count; first += slots) {
        slots = (int)kiln_min(count - first, self->pipeline->info.batch);
        for (int slot = 0; slot < slots; slot++)
            KILN_TRY(kiln_annotate(kiln_lane_put(self->lane, slot, images[first + slot]),
                                   "image %d", first + slot));
        KILN_TRY(kiln_lane_run(self->lane, slots, &self->results, *out_findings + first));
    }
    return NULL;
}

kiln_status kiln_detector_create(const kiln_model *model, const kiln_build_options *build,
                                 const kiln_vision_options *options, kiln_detector **out_detector) {
    KILN_NEED(out_detector);
    *out_detector = NULL;
    KILN_NEED(model);
    runner *self;
    kiln_status status = create(model, build, options, KILN_TASK_DETECT, &self);
    *out_detector = (kiln_detector *)self;
    return status;
}

kiln_status kiln_detector_share(const kiln_detector *original, kiln_detector **out_detector) {
    KILN_NEED(out_detector);
    *out_detector = NULL;
    KILN_NEED(original);
    runner *self;
    kiln_status status = add_lane(original->base.pipeline, true, &self);
    *out_detector = (kiln_detector *)self;
    return status;
}

void kiln_detector_destroy(kiln_detector *detector) {
    destroy((runner *)detector);
}

kiln_vision_info kiln_detector_describe(const kiln_detector *detector) {
    return detector ? detector->base.pipeline->info : (kiln_vision_info){0};
}

kiln_status kiln_detector_run(kiln_detector *detector, const kiln_image *const *images, int count,
                              kiln_boxes *results) {
    KILN_NEED(detector);
    if (count > 0)
        KILN_NEED(results);
    kiln_findings *findings = NULL;
    KILN_TRY(run(&detector->base, images, count, &findings));
    for (int i = 0; i < count; i++)
        results[i] = findings[i].boxes;
    return NULL;
}

kiln_status kiln_classifier_create(const kiln_model *model, const kiln_build_options *build,
                                   const kiln_vision_options *options,
                                   kiln_classifier **out_classifier) {
    KILN_NEED(out_classifier);
    *out_classifier = NULL;
    KILN_NEED(model);
    runner *self;
    kiln_status status = create(model, build, options, KILN_TASK_CLASSIFY, &self);
    *out_classifier = (kiln_classifier *)self;
    return status;
}

kiln_status kiln_classifier_share(const kiln_classifier *original,
                                  kiln_classifier **out_classifier) {
    KILN_NEED(out_classifier);
    *out_classifier = NULL;
    KILN_NEED(original);
    runner *self;
    kiln_status status = add_lane(original->base.pipeline, true, &self);
    *out_classifier = (kiln_classifier *)self;
    return status;
}

void kiln_classifier_destroy(kiln_classifier *classifier) {
    destroy((runner *)classifier);
}

kiln_vision_info kiln_classifier_describe(const kiln_classifier *classifier) {
    return classifier ? classifier->base.pipeline->info : (kiln_vision_info){0};
}

kiln_status kiln_classifier_run(kiln_classifier *classifier, const kiln_image *const *images,
                                int count, kiln_classes *results) {
    KILN_NEED(classifier);
    if (count > 0)
        KILN_NEED(results);
    kiln_findings *findings = NULL;
    KILN_TRY(run(&classifier->base, images, count, &findings));
    for (int i = 0; i < count; i++)
        results[i] = findings[i].classes;
    return NULL;
}
