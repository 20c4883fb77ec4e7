/* Runs many pictures through a pipeline: decoded and run on threads, and handed back in order, with
 * only a few in memory at a time. */
#ifndef KILN_VISION_STREAM_H
#define KILN_VISION_STREAM_H

#include "vision/inputs.h"
#include "vision/pipeline.h"

/* A picture, or a frame of a video. */
typedef struct kiln_item {
    int input;           /* its index in the stream's inputs */
    int64_t frame;       /* -1 for a picture */
    kiln_status problem; /* why it could not be read; then the rest is empty */
    int width, height;
    kiln_image *image; /* if the stream keeps images */
    kiln_findings findings;
    double run_ms; /* its share of its batch's run */
} kiln_item;

/* A failure of either callback stops the stream. The item is only lent. */
typedef struct kiln_stream {
    const kiln_pipeline *pipeline;
    const kiln_inputs *inputs;
    bool keeps_images;
    /* Optional: on any thread and in any order, for each item that has no problem. */
    kiln_status (*finish)(void *user, kiln_item *item);
    /* On the caller's thread and in order, for each item. */
    kiln_status (*deliver)(void *user, const kiln_item *item);
    void *user;
    const kiln_observer *observer;
} kiln_stream;

kiln_status kiln_stream_run(const kiln_stream *stream);

/* How many pictures to plan a pipeline for. A video counts as very many. */
int64_t kiln_expected_pictures(const kiln_inputs *inputs);

#endif
