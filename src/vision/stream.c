/* Each worker takes the next batch of items, and does all for it: decode, run, suppress. Finished
 * batches wait in a ring until the caller has delivered those before them. */
#include "vision/stream.h"

#include "base/clock.h"
#include "vision/video.h"

#include <pthread.h>
#include <string.h>

typedef struct batch {
    kiln_item *items;
    kiln_findings *findings; /* by slot of the lane */
    int count;
    kiln_arena arena; /* of the findings */
    kiln_status failure;
    bool is_finished;
} batch;

typedef struct shared {
    const kiln_stream *stream;
    batch *ring;
    int ring_size;

    pthread_mutex_t source_lock; /* held while a batch is taken, which for a video is slow */
    int next_input;
    kiln_video *video;
    int64_t next_frame;

    pthread_mutex_t lock;
    pthread_cond_t has_room, has_result;
    int64_t taken, delivered; /* batches */
    bool is_over;             /* no more will be taken */
} shared;

typedef struct worker {
    shared *state;
    kiln_lane *lane;
    pthread_t thread;
} worker;

int64_t kiln_expected_pictures(const kiln_inputs *inputs) {
    for (int i = 0; i < inputs->count; i++)
        if (inputs->items[i].is_video)
            return INT32_MAX;
    return inputs->count;
}

/* ---- Taking items ---- */

/* False at the video's clean end. */
static bool next_frame(shared *state, const char *path, kiln_item *item) {
    item->frame = state->next_frame++;
    if (!state->video)
        item->problem = kiln_video_open(path, &state->video);
    if (state->video)
        item->problem = kiln_video_read(state->video, &item->image);
    if (item->image)
        return true;
    if (!item->problem && item->frame == 0)
        item->problem = kiln_fail(KILN_BAD_INPUT, "%s: has no frames", path);
    kiln_video_close(state->video);
    state->video = NULL;
    state->next_frame = 0;
    state->next_input++;
    return item->problem != NULL;
}

static bool next_item(shared *state, kiln_item *item) {
    while (state->next_input < state->stream->inputs->count) {
        const kiln_input *input = &state->stream->inputs->items[state->next_input];
        *item = (kiln_item){state->next_input, -1};
        state->next_input += !input->is_video;
        if (!input->is_video || next_frame(state, input->path, item))
            return true;
    }
    return false;
}

/* NULL when there is no more to do. */
static batch *take_batch(shared *state) {
    pthread_mutex_lock(&state->source_lock);
    pthread_mutex_lock(&state->lock);
    while (!state->is_over && state->taken - state->delivered == state->ring_size)
        pthread_cond_wait(&state->has_room, &state->lock);
    batch *work = state->is_over ? NULL : &state->ring[state->taken++ % state->ring_size];
    pthread_mutex_unlock(&state->lock);
    int size = state->stream->pipeline->info.batch;
    while (work && work->count < size && next_item(state, &work->items[work->count]))
        work->count++;
    if (work && work->count < size) {
        pthread_mutex_lock(&state->lock);
        state->is_over = true;
        pthread_mutex_unlock(&state->lock);
    }
    pthread_mutex_unlock(&state->source_lock);
    return work;
}

/* ---- Working ---- */

static kiln_status put_item(const kiln_stream *stream, kiln_lane *lane, int slot, kiln_item *item) {
    const char *path = stream->inputs->items[item->input].path;
    if (!item->image)
        KILN_TRY(kiln_image_load(path, &item->image));
    item->width = item->image->width;
    item->height = item->image->height;
    kiln_status status = kiln_annotate(kiln_lane_put(lane, slot, item->image), "%s", path);
    if (!stream->keeps_images) {
        kiln_image_free(item->image);
        item->image = NULL;
    }
    return status;
}

static kiln_status process(const kiln_stream *stream, kiln_lane *lane, batch *work) {
    int slots = 0;
    for (kiln_item *item = work->items; item < work->items + work->count; item++)
        if (!item->problem && !(item->problem = put_item(stream, lane, slots, item)))
            slots++;
    if (!slots)
        return NULL;
    double start = kiln_now_ms();
    KILN_TRY(kiln_lane_run(lane, slots, &work->arena, work->findings));
    double share = (kiln_now_ms() - start) / slots;
    const kiln_findings *findings = work->findings;
    for (kiln_item *item = work->items; item < work->items + work->count; item++) {
        if (item->problem)
            continue;
        item->findings = *findings++;
        item->run_ms = share;
        if (stream->finish)
            KILN_TRY(stream->finish(stream->user, item));
    }
    return NULL;
}

static void *work_until_over(void *argument) {
    worker *self = argument;
    shared *state = self->state;
    for (batch *work; (work = take_batch(state));) {
        work->failure = process(state->stream, self->lane, work);
        pthread_mutex_lock(&state->lock);
        work->is_finished = true;
        pthread_cond_signal(&state->has_result);
        pthread_mutex_unlock(&state->lock);
    }
    return NULL;
}

/* ---- Delivering ---- */

static void clear(batch *work) {
    for (int i = 0; i < work->count; i++) {
        kiln_status_free(work->items[i].problem);
        kiln_image_free(work->items[i].image);
    }
    kiln_status_free(work->failure);
    kiln_arena_free(&work->arena);
    *work = (batch){work->items, work->findings};
}

static kiln_status deliver(const kiln_stream *stream, batch *work) {
    kiln_status failure = work->failure;
    work->failure = NULL;
    KILN_TRY(failure);
    for (const kiln_item *item = work->items; item < work->items + work->count; item++) {
        KILN_TRY(stream->deliver(stream->user, item));
        if (item->frame < 0)
            KILN_TRY(kiln_progress(stream->observer, "reading pictures", item->input + 1,
                                   stream->inputs->count));
        else
            KILN_TRY(kiln_progress(stream->observer, "reading frames", item->frame + 1, 0));
    }
    return NULL;
}

/* The last batch is the first that is not full, and may be empty. */
static kiln_status deliver_all(shared *state) {
    for (bool is_last = false; !is_last;) {
        batch *work = &state->ring[state->delivered % state->ring_size];
        pthread_mutex_lock(&state->lock);
        while (!work->is_finished)
            pthread_cond_wait(&state->has_result, &state->lock);
        pthread_mutex_unlock(&state->lock);
        is_last = work->count < state->stream->pipeline->info.batch;
        KILN_TRY(deliver(state->stream, work));
        clear(work);
        pthread_mutex_lock(&state->lock);
        state->delivered++;
        pthread_cond_signal(&state->has_room);
        pthread_mutex_unlock(&state->lock);
    }
    return NULL;
}

static kiln_status run_workers(shared *state, worker *workers, int count) {
    int started = 0, error = 0;
    while (started < count && !(error = pthread_create(&workers[started].thread, NULL,
                                                       work_until_over, &workers[started])))
        started++;
    kiln_status status =
        started ? deliver_all(state)
                : kiln_fail(KILN_NO_MEMORY, "cannot start a thread: %s", strerror(error));
    pthread_mutex_lock(&state->lock);
    state->is_over = true;
    pthread_cond_signal(&state->has_room);
    pthread_mutex_unlock(&state->lock);
    for (int i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < state->ring_size; i++)
        clear(&state->ring[i]);
    kiln_video_close(state->video);
    return status;
}

/* A device may have memory for fewer lanes than are wanted. */
static kiln_status run_lanes(shared *state, worker *workers) {
    const kiln_pipeline *pipeline = state->stream->pipeline;
    kiln_status status = NULL;
    int count = 0;
    while (count < pipeline->lanes && !(status = kiln_lane_create(pipeline, &workers[count].lane)))
        workers[count++].state = state;
    if (count && (!status || kiln_status_code(status) == KILN_NO_MEMORY)) {
        kiln_status_free(status);
        status = run_workers(state, workers, count);
    }
    for (int i = 0; i < count; i++)
        kiln_lane_destroy(workers[i].lane);
    return status;
}

kiln_status kiln_stream_run(const kiln_stream *stream) {
    int lanes = stream->pipeline->lanes, size = stream->pipeline->info.batch;
    kiln_arena arena = {0};
    /* Room to run ahead of a slow picture; but kept images are large. */
    shared state = {stream,
                    .ring_size = lanes * (stream->keeps_images ? 2 : 8),
                    .source_lock = PTHREAD_MUTEX_INITIALIZER,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .has_room = PTHREAD_COND_INITIALIZER,
                    .has_result = PTHREAD_COND_INITIALIZER};
    state.ring = KILN_NEW(&arena, batch, state.ring_size);
    worker *workers = KILN_NEW(&arena, worker, lanes);
    kiln_item *items = KILN_NEW(&arena, kiln_item, (size_t)state.ring_size * size);
    kiln_findings *findings = KILN_NEW(&arena, kiln_findings, (size_t)state.ring_size * size);
    bool has_memory = state.ring && workers && items && findings;
    for (size_t i = 0; has_memory && i < (size_t)state.ring_size; i++)
        state.ring[i] = (batch){items + i * size, findings + i * size};
    kiln_status status = has_memory ? run_lanes(&state, workers) : kiln_no_memory();
    kiln_arena_free(&arena);
    return status;
}
