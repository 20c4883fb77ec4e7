#include "vision/findings.h"

#include "vision/nms.h"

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

static float clamp(float value, int limit) {
    return fminf(fmaxf(value, 0), (float)limit);
}

/* Cuts a centre and a size to the range from 0 to `limit`. */
static void clamp_side(float *centre, float *size, int limit) {
    float low = clamp(*centre - *size / 2, limit), high = clamp(*centre + *size / 2, limit);
    *centre = (low + high) / 2;
    *size = high - low;
}

/* Moves the box into fractions of the picture, where Darknet measures distances for NMS. Returns
 * whether it takes part. */
static bool admit(const kiln_pipeline *pipeline, const kiln_placement *at, kiln_candidate *box) {
    if (!(box->class_id >= 0 && box->class_id < (float)pipeline->info.class_count) ||
        !(box->score > (float)pipeline->rules.by_class[(int)box->class_id].threshold))
        return false;
    if (pipeline->rules.clamps_first) {
        clamp_side(&box->x, &box->width, pipeline->info.width);
        clamp_side(&box->y, &box->height, pipeline->info.height);
        if (box->width < 1 || box->height < 1)
            return false;
    }
    box->x = (box->x * at->x.scale + at->x.offset) / (float)at->region.width;
    box->y = (box->y * at->y.scale + at->y.offset) / (float)at->region.height;
    box->width *= at->x.scale / (float)at->region.width;
    box->height *= at->y.scale / (float)at->region.height;
    return box->width > 0 && box->height > 0 &&
           isfinite(box->x + box->y + box->width * box->height);
}

static kiln_box to_pixels(const kiln_pipeline *pipeline, const kiln_placement *at,
                          const kiln_candidate *box) {
    float width = (float)at->region.width, height = (float)at->region.height;
    float left = clamp((box->x - box->width / 2) * width, at->width),
          right = clamp((box->x + box->width / 2) * width, at->width);
    float top = clamp((box->y - box->height / 2) * height, at->height),
          bottom = clamp((box->y + box->height / 2) * height, at->height);
    int class_id = (int)box->class_id;
    return (kiln_box){
        class_id,    pipeline->info.labels[class_id], box->score, left, top, right - left,
        bottom - top};
}

static bool is_within_limits(const kiln_class_rule *rule, const kiln_box *box, int picture_height) {
    return box->width > 0 && box->height > 0 && box->width >= rule->min_width &&
           box->height >= rule->min_height &&
           (rule->max_width <= 0 || box->width <= rule->max_width) &&
           (rule->max_height <= 0 || box->height <= rule->max_height) &&
           box->y >= rule->top_offset &&
           (rule->bottom_offset <= 0 ||
            box->y + box->height <= picture_height - rule->bottom_offset);
}

/* Takes one class's boxes by falling score, and appends those that stay. */
static kiln_status finish_class(const kiln_pipeline *pipeline, const kiln_placement *placement,
                                kiln_candidate *members, int count, kiln_box *boxes,
                                int *box_count) {
    const kiln_class_rule *rule = &pipeline->rules.by_class[(int)members[0].class_id];
    KILN_TRY(kiln_suppress((kiln_nms_rule){(float)rule->nms, pipeline->rules.distance_power},
                           members, &count));
    for (int i = 0; i < count && (rule->top_k < 0 || i < rule->top_k) &&
                    members[i].score > (float)rule->post_threshold;
         i++) {
        boxes[*box_count] = to_pixels(pipeline, placement, &members[i]);
        *box_count += is_within_limits(rule, &boxes[*box_count], placement->height);
    }
    return NULL;
}

static kiln_status order_by_score(const kiln_box *boxes, int count, int most, rank *ranks,
                                  kiln_arena *arena, kiln_boxes *out_boxes) {
    for (int i = 0; i < count; i++)
        ranks[i] = (rank){0, boxes[i].score, i};
    qsort(ranks, count, sizeof *ranks, compare_ranks);
    count = most ? (int)kiln_min(count, most) : count;
    kiln_box *ordered = KILN_NEW(arena, kiln_box, count);
    if (!ordered)
        return kiln_no_memory();
    for (int i = 0; i < count; i++)
        ordered[i] = boxes[ranks[i].index];
    *out_boxes = (kiln_boxes){ordered, count};
    return NULL;
}

kiln_status kiln_find_boxes(const kiln_pipeline *pipeline, const kiln_placement *placement,
                            const kiln_candidate *candidates, int count, kiln_arena *scratch,
                            kiln_arena *arena, kiln_boxes *out_boxes) {
    kiln_candidate *moved = kiln_arena_copy(scratch, candidates, count, sizeof *moved);
    kiln_candidate *members = KILN_NEW(scratch, kiln_candidate, count);
    kiln_box *boxes = KILN_NEW(scratch, kiln_box, count);
    rank *ranks = KILN_NEW(scratch, rank, count);
    if (!moved || !members || !boxes || !ranks)
        return kiln_no_memory();
    int admitted = 0, box_count = 0;
    for (int i = 0; i < count; i++)
        if (admit(pipeline, placement, &moved[i]))
            ranks[admitted++] = (rank){(int)moved[i].class_id, moved[i].score, i};
    qsort(ranks, admitted, sizeof *ranks, compare_ranks);
    for (int first = 0, end = 0; first < admitted; first = end) {
        for (; end < admitted && ranks[end].group == ranks[first].group; end++)
            members[end - first] = moved[ranks[end].index];
        KILN_TRY(finish_class(pipeline, placement, members, end - first, boxes, &box_count));
    }
    return order_by_score(boxes, box_count, pipeline->rules.most_boxes, ranks, arena, out_boxes);
}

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
