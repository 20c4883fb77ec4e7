#include "vision/findings.h"

#include "vision/clustering.h"

#include <math.h>
#include <stdlib.h>

/* Sorting these is stable, whatever qsort does. */
typedef struct rank {
    int group;
    float score;
    int index;
} rank;

static int compare_ranks(const void *left, const void *right) {
    const rank *a = left, *b = right;
    if (a->group != b->group)
        return a->group - b->group;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : a->index - b->index;
}

/* ---- Candidates, in the network's pixels ---- */

typedef struct candidates {
    kiln_candidate *items;
    int count;
} candidates;

static float clamp(float value, int limit) {
    return fminf(fmaxf(value, 0), (float)limit);
}

/* Cuts a centre and a size to the range from 0 to `limit`. */
static void clamp_side(float *centre, float *size, int limit) {
    float low = clamp(*centre - *size / 2, limit), high = clamp(*centre + *size / 2, limit);
    *centre = (low + high) / 2;
    *size = high - low;
}

static const kiln_class_rule *rule_for(const kiln_pipeline *pipeline, const kiln_candidate *box) {
    return &pipeline->rules.by_class[(int)box->class_id];
}

static bool has_area(const kiln_candidate *box) {
    return box->width > 0 && box->height > 0 &&
           isfinite(box->x + box->y + box->width * box->height);
}

/* Whether the box takes part. It may be clamped. */
static bool admit(const kiln_pipeline *pipeline, kiln_candidate *box) {
    if (!(box->class_id >= 0 && box->class_id < (float)pipeline->info.class_count) ||
        !(box->score > (float)rule_for(pipeline, box)->threshold))
        return false;
    if (!pipeline->rules.clamps_first)
        return has_area(box);
    clamp_side(&box->x, &box->width, pipeline->info.width);
    clamp_side(&box->y, &box->height, pipeline->info.height);
    return box->width >= 1 && box->height >= 1;
}

/* By class, and within one by falling score or else as they came. */
static kiln_status sort_by_class(candidates *list, bool by_score, kiln_arena *scratch) {
    rank *ranks = KILN_NEW(scratch, rank, list->count);
    kiln_candidate *sorted = KILN_NEW(scratch, kiln_candidate, list->count);
    if (!ranks || !sorted)
        return kiln_no_memory();
    for (int i = 0; i < list->count; i++)
        ranks[i] = (rank){(int)list->items[i].class_id, by_score ? list->items[i].score : 0, i};
    qsort(ranks, list->count, sizeof *ranks, compare_ranks);
    for (int i = 0; i < list->count; i++)
        sorted[i] = list->items[ranks[i].index];
    list->items = sorted;
    return NULL;
}

/* Takes the first class off a sorted list. */
static candidates take_class(candidates *rest) {
    candidates members = {rest->items, 0};
    while (members.count < rest->count &&
           (int)rest->items[members.count].class_id == (int)rest->items->class_id)
        members.count++;
    *rest = (candidates){rest->items + members.count, rest->count - members.count};
    return members;
}

static kiln_status run_dbscan(const kiln_pipeline *pipeline, candidates *list,
                              kiln_arena *scratch) {
    KILN_TRY(sort_by_class(list, false, scratch));
    candidates rest = *list;
    for (list->count = 0; rest.count;) {
        candidates members = take_class(&rest);
        const kiln_class_rule *own = rule_for(pipeline, members.items);
        kiln_dbscan_rule rule = {(float)own->eps, (int)own->min_boxes,
                                 pipeline->rules.dbscan == KILN_DBSCAN_MERGES,
                                 (float)own->min_score};
        KILN_TRY(kiln_cluster(rule, members.items, &members.count));
        for (int i = 0; i < members.count; i++)
            list->items[list->count++] = members.items[i];
    }
    return NULL;
}

/* ---- Boxes ---- */

/* Darknet measures the distances for NMS in fractions of the picture. */
static void move_to_fractions(const kiln_placement *at, candidates *list) {
    float width = (float)at->region.width, height = (float)at->region.height;
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        kiln_candidate box = list->items[i];
        box.x = (box.x * at->x.scale + at->x.offset) / width;
        box.y = (box.y * at->y.scale + at->y.offset) / height;
        box.width *= at->x.scale / width;
        box.height *= at->y.scale / height;
        if (has_area(&box))
            list->items[kept++] = box;
    }
    list->count = kept;
}

static kiln_box to_pixels(const kiln_pipeline *pipeline, const kiln_placement *at,
                          const kiln_candidate *box) {
    float width = (float)at->region.width, height = (float)at->region.height;
    float left = clamp((box->x - box->width / 2) * width, at->width);
    float right = clamp((box->x + box->width / 2) * width, at->width);
    float top = clamp((box->y - box->height / 2) * height, at->height);
    float bottom = clamp((box->y + box->height / 2) * height, at->height);
    int class_id = (int)box->class_id;
    const char *label = pipeline->info.labels[class_id];
    return (kiln_box){class_id, label, box->score, left, top, right - left, bottom - top};
}

static bool has_allowed_size(const kiln_class_rule *rule, const kiln_box *box) {
    return box->width > 0 && box->height > 0 && box->width >= rule->min_width &&
           box->height >= rule->min_height &&
           (rule->max_width <= 0 || box->width <= rule->max_width) &&
           (rule->max_height <= 0 || box->height <= rule->max_height);
}

/* Whether the box lies between the class's offsets. With `crops` it is first made to: as in
 * DeepStream, one that starts too high moves down, and keeps its height if that fits. */
static bool fit_between_offsets(const kiln_class_rule *rule, bool crops, int picture_height,
                                kiln_box *box) {
    float top = (float)rule->top_offset;
    float bottom = (float)(picture_height - fmax(rule->bottom_offset, 0));
    if (!crops)
        return box->y >= top && (rule->bottom_offset <= 0 || box->y + box->height <= bottom);
    box->y = fmaxf(box->y, top);
    box->height = fminf(box->height, bottom - box->y);
    return box->height > 0;
}

/* Takes one class's candidates by falling score, and appends the boxes that stay. */
static kiln_status finish_class(const kiln_pipeline *pipeline, const kiln_placement *placement,
                                candidates members, kiln_box *boxes, int *box_count) {
    const kiln_class_rule *rule = rule_for(pipeline, members.items);
    KILN_TRY(kiln_suppress((kiln_nms_rule){(float)rule->nms, pipeline->rules.distance_power},
                           members.items, &members.count));
    for (int i = 0; i < members.count && (rule->top_k < 0 || i < rule->top_k) &&
                    members.items[i].score > (float)rule->post_threshold;
         i++) {
        kiln_box box = to_pixels(pipeline, placement, &members.items[i]);
        if (has_allowed_size(rule, &box) &&
            fit_between_offsets(rule, pipeline->rules.crops_to_offsets, placement->height, &box))
            boxes[(*box_count)++] = box;
    }
    return NULL;
}

static kiln_status order_by_score(const kiln_box *boxes, int count, int most, kiln_arena *scratch,
                                  kiln_arena *arena, kiln_boxes *out_boxes) {
    int kept = most ? (int)kiln_min(count, most) : count;
    rank *ranks = KILN_NEW(scratch, rank, count);
    kiln_box *ordered = KILN_NEW(arena, kiln_box, kept);
    if (!ranks || !ordered)
        return kiln_no_memory();
    for (int i = 0; i < count; i++)
        ranks[i] = (rank){0, boxes[i].score, i};
    qsort(ranks, count, sizeof *ranks, compare_ranks);
    for (int i = 0; i < kept; i++)
        ordered[i] = boxes[ranks[i].index];
    *out_boxes = (kiln_boxes){ordered, kept};
    return NULL;
}

kiln_status kiln_find_boxes(const kiln_pipeline *pipeline, const kiln_placement *placement,
                            kiln_candidate *found, int count, kiln_arena *scratch,
                            kiln_arena *arena, kiln_boxes *out_boxes) {
    candidates list = {found, 0};
    for (int i = 0; i < count; i++)
        if (admit(pipeline, &found[i]))
            found[list.count++] = found[i];
    if (pipeline->rules.dbscan != KILN_DBSCAN_OFF)
        KILN_TRY(run_dbscan(pipeline, &list, scratch));
    move_to_fractions(placement, &list);
    KILN_TRY(sort_by_class(&list, true, scratch));
    kiln_box *boxes = KILN_NEW(scratch, kiln_box, list.count);
    if (!boxes)
        return kiln_no_memory();
    int box_count = 0;
    while (list.count)
        KILN_TRY(finish_class(pipeline, placement, take_class(&list), boxes, &box_count));
    return order_by_score(boxes, box_count, pipeline->rules.most_boxes, scratch, arena, out_boxes);
}

/* ---- Classes ---- */

kiln_status kiln_find_classes(const kiln_pipeline *pipeline, const float *scores,
                              kiln_arena *scratch, kiln_arena *arena, kiln_classes *out_classes) {
    rank *ranks = KILN_NEW(scratch, rank, pipeline->info.class_count);
    kiln_class *best = KILN_NEW(arena, kiln_class, pipeline->top);
    if (!ranks || !best)
        return kiln_no_memory();
    int count = 0;
    for (int i = 0; i < pipeline->info.class_count; i++)
        if (scores[i] > pipeline->class_threshold) /* which NaN is not */
            ranks[count++] = (rank){0, scores[i], i};
    qsort(ranks, count, sizeof *ranks, compare_ranks);
    *out_classes = (kiln_classes){best, (int)kiln_min(count, pipeline->top)};
    for (int i = 0; i < out_classes->count; i++)
        best[i] =
            (kiln_class){ranks[i].index, pipeline->info.labels[ranks[i].index], ranks[i].score};
    return NULL;
}
