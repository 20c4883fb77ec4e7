#include "vision/findings.h"

#include <stdlib.h>
#include <string.h>

typedef KILN_LIST(kiln_candidate) candidate_list;

struct kiln_lane {
    const kiln_pipeline *pipeline;
    kiln_context *context;
    kiln_arena arena;
    /* Each has a part for every slot. */
    char *pictures; /* packed pixels, or planes; the context's, so that a GPU reads them in place */
    size_t picture_bytes;
    kiln_tap *taps;
    int32_t *pages;
    kiln_placement *placements;
    int32_t *scratch_columns;
};

static kiln_status allocate(kiln_lane *lane) {
    const kiln_vision_info *info = &lane->pipeline->info;
    KILN_TRY(kiln_context_create(info->engine, &lane->context));
    size_t bytes = kiln_engine_input(info->engine, 0, 0).bytes;
    lane->pictures = memset(kiln_context_input_buffer(lane->context, 0, 0), 0, bytes);
    lane->picture_bytes = bytes / info->batch;
    lane->taps =
        KILN_NEW(&lane->arena, kiln_tap, (size_t)info->batch * (info->height + info->width));
    lane->pages = KILN_NEW(&lane->arena, int32_t, info->batch);
    lane->placements = KILN_NEW(&lane->arena, kiln_placement, info->batch);
    lane->scratch_columns = KILN_NEW(&lane->arena, int32_t, 2 * (size_t)info->width);
    return lane->taps && lane->pages && lane->placements && lane->scratch_columns
               ? NULL
               : kiln_no_memory();
}

kiln_status kiln_lane_create(const kiln_pipeline *pipeline, kiln_lane **out_lane) {
    *out_lane = NULL;
    kiln_lane *lane = calloc(1, sizeof *lane);
    if (!lane)
        return kiln_no_memory();
    lane->pipeline = pipeline;
    kiln_status status = allocate(lane);
    if (status)
        kiln_lane_destroy(lane);
    else
        *out_lane = lane;
    return status;
}

void kiln_lane_destroy(kiln_lane *lane) {
    if (!lane)
        return;
    kiln_context_destroy(lane->context);
    kiln_arena_free(&lane->arena);
    free(lane);
}

kiln_status kiln_lane_put(kiln_lane *lane, int slot, const kiln_image *image) {
    const kiln_pipeline *pipeline = lane->pipeline;
    const kiln_sample_attrs *attrs = &pipeline->sampler.attrs;
    kiln_tap *taps = lane->taps + (size_t)slot * (attrs->height + attrs->width);
    void *picture = lane->pictures + lane->picture_bytes * slot;
    KILN_TRY(kiln_place_picture(&pipeline->sampler, image, taps, &lane->placements[slot]));
    if (pipeline->samples_on_device)
        kiln_pack_picture(attrs, image, taps, lane->scratch_columns, picture);
    else
        kiln_sample_picture(attrs, image, taps, picture);
    return NULL;
}

/* The whole batch runs. Unused slots hold earlier pictures, whose results are passed over. */
static kiln_status run_page(kiln_lane *lane, int page) {
    for (int slot = 0; slot < lane->pipeline->info.batch; slot++)
        lane->pages[slot] = page;
    const void *inputs[] = {lane->pictures, lane->taps, lane->pages};
    if (!lane->pipeline->samples_on_device)
        inputs[1] = lane->pages;
    return kiln_context_run(lane->context, &(kiln_request){.inputs = inputs});
}

static kiln_status gather_page(const kiln_array *output, int slot, int page, kiln_arena *arena,
                               candidate_list *list, bool *has_more) {
    int64_t capacity = output->shape.dims[1] - 1;
    const kiln_candidate *rows = (const kiln_candidate *)output->data + slot * (capacity + 1);
    int64_t left = (int64_t)rows[0].x - page * capacity;
    *has_more |= left > capacity;
    for (int64_t i = 1; i <= kiln_min(left, capacity); i++)
        KILN_TRY(KILN_APPEND(arena, *list, rows[i]));
    return NULL;
}

static kiln_candidate from_corners(const float *corners, float width, float height, float score,
                                   float class_id) {
    return (kiln_candidate){(corners[0] + corners[2]) / 2 * width,
                            (corners[1] + corners[3]) / 2 * height,
                            (corners[2] - corners[0]) * width,
                            (corners[3] - corners[1]) * height,
                            score,
                            class_id};
}

static kiln_status gather_rows(const kiln_pipeline *pipeline, const kiln_array *output, int slot,
                               kiln_arena *arena, candidate_list *list) {
    int64_t length = output->shape.dims[output->shape.rank - 1];
    int64_t count = output->shape.dims[output->shape.rank - 2];
    bool is_ssd = pipeline->form == KILN_RESULT_SSD_ROWS; /* whose rows each name their picture */
    const float *row = (const float *)output->data + (is_ssd ? 0 : slot * count * length);
    float width = (float)pipeline->info.width, height = (float)pipeline->info.height;
    for (int64_t i = 0; i < count; i++, row += length)
        if (!is_ssd)
            KILN_TRY(KILN_APPEND(arena, *list, from_corners(row, 1, 1, row[4], row[5])));
        else if (row[0] == (float)slot)
            KILN_TRY(
                KILN_APPEND(arena, *list, from_corners(row + 3, width, height, row[2], row[1])));
    return NULL;
}

/* DetectNet gives each edge as a distance from the first pixel of its cell. */
static float detectnet_edge(int64_t cell, int64_t cells, int size, float distance) {
    static const float pixels_per_unit = 35;
    float edge = (float)(cell * kiln_ceil_div(size, cells)) + 0.5f + distance * pixels_per_unit;
    return edge >= (float)size ? (float)(size - 1) : edge < 0 ? 0 : edge;
}

static kiln_status gather_coverage(const kiln_lane *lane, int slot, kiln_arena *arena,
                                   candidate_list *list) {
    const kiln_vision_info *info = &lane->pipeline->info;
    kiln_array coverage = kiln_context_output(lane->context, 0);
    int64_t rows = coverage.shape.dims[2], columns = coverage.shape.dims[3], cells = rows * columns;
    const float *all_edges = kiln_context_output(lane->context, 1).data;
    for (int c = 0; c < info->class_count; c++) {
        int64_t start = ((int64_t)slot * info->class_count + c) * cells;
        const float *scores = (const float *)coverage.data + start, *edges = all_edges + 4 * start;
        for (int64_t i = 0; i < cells; i++) {
            if (!(scores[i] > lane->pipeline->rules.by_class[c].threshold))
                continue;
            float corners[] = {
                detectnet_edge(i % columns, columns, info->width, -edges[i]),
                detectnet_edge(i / columns, rows, info->height, -edges[cells + i]),
                detectnet_edge(i % columns, columns, info->width, edges[2 * cells + i]),
                detectnet_edge(i / columns, rows, info->height, edges[3 * cells + i])};
            KILN_TRY(KILN_APPEND(arena, *list, from_corners(corners, 1, 1, scores[i], (float)c)));
        }
    }
    return NULL;
}

/* Adds one picture's candidates from the last run to `lists`, which has one for each output. */
static kiln_status gather_slot(const kiln_lane *lane, int slot, int page, kiln_arena *arena,
                               candidate_list *lists, bool *has_more) {
    const kiln_pipeline *pipeline = lane->pipeline;
    if (pipeline->form == KILN_RESULT_COVERAGE)
        return gather_coverage(lane, slot, arena, lists);
    for (int index = 0; index < kiln_engine_describe(pipeline->engine).output_count; index++) {
        kiln_array output = kiln_context_output(lane->context, index);
        KILN_TRY(pipeline->form == KILN_RESULT_CANDIDATES
                     ? gather_page(&output, slot, page, arena, &lists[index], has_more)
                     : gather_rows(pipeline, &output, slot, arena, &lists[index]));
    }
    return NULL;
}

/* Into the first list. Ties and clusters depend on the order, which is then the same for any count
 * of pages. */
static kiln_status join(kiln_arena *arena, candidate_list *lists, int count) {
    for (const candidate_list *list = lists + 1; list < lists + count; list++)
        for (int i = 0; i < list->count; i++)
            KILN_TRY(KILN_APPEND(arena, *lists, list->items[i]));
    return NULL;
}

static kiln_status detect(kiln_lane *lane, int count, kiln_arena *scratch, kiln_arena *arena,
                          kiln_findings *out_findings) {
    int outputs = kiln_engine_describe(lane->pipeline->engine).output_count;
    candidate_list *lists = KILN_NEW(scratch, candidate_list, (size_t)count * outputs);
    if (!lists)
        return kiln_no_memory();
    bool has_more = true;
    for (int page = 0; has_more; page++) {
        KILN_TRY(run_page(lane, page));
        has_more = false;
        for (int slot = 0; slot < count; slot++)
            KILN_TRY(
                gather_slot(lane, slot, page, scratch, lists + (size_t)slot * outputs, &has_more));
    }
    for (int slot = 0; slot < count; slot++, lists += outputs) {
        KILN_TRY(join(scratch, lists, outputs));
        KILN_TRY(kiln_find_boxes(lane->pipeline, &lane->placements[slot], lists->items,
                                 lists->count, scratch, arena, &out_findings[slot].boxes));
    }
    return NULL;
}

static kiln_status classify(kiln_lane *lane, int count, kiln_arena *scratch, kiln_arena *arena,
                            kiln_findings *out_findings) {
    KILN_TRY(run_page(lane, 0));
    const float *scores = kiln_context_output(lane->context, 0).data;
    for (int slot = 0; slot < count; slot++, scores += lane->pipeline->info.class_count)
        KILN_TRY(
            kiln_find_classes(lane->pipeline, scores, scratch, arena, &out_findings[slot].classes));
    return NULL;
}

kiln_status kiln_lane_run(kiln_lane *lane, int count, kiln_arena *arena,
                          kiln_findings *out_findings) {
    kiln_arena scratch = {0};
    kiln_status status = lane->pipeline->task == KILN_TASK_DETECT
                             ? detect(lane, count, &scratch, arena, out_findings)
                             : classify(lane, count, &scratch, arena, out_findings);
    kiln_arena_free(&scratch);
    return status;
}
