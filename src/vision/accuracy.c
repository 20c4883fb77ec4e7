/* Boxes are matched and counted as COCO's own evaluation does it, for objects of all sizes. */
#include "vision/accuracy.h"

#include <math.h>
#include <stdlib.h>

enum {
    THRESHOLDS = 10,
    RECALL_STEPS = 100,
    MOST_PER_PICTURE = 100 /* of each class */
};

bool kiln_is_in_top(kiln_classes classes, int class_id, int count) {
    for (int i = 0; i < classes.count && i < count; i++)
        if (classes.items[i].class_id == class_id)
            return true;
    return false;
}

/* Bit t is for the t-th IoU threshold. A box that matches a crowd counts neither way. */
typedef struct outcome {
    float score;
    int order;
    uint16_t hits, crowds;
} outcome;

typedef struct kiln_class_tally {
    KILN_LIST(outcome) outcomes;
    int64_t true_boxes;
    int in_this_picture;
} class_tally;

/* Against a crowd, the measure is how much of the found box lies inside it. */
static double overlap(const kiln_box *found, const kiln_true_box *truth) {
    double width =
        fmin((double)found->x + found->width, truth->x + truth->width) - fmax(found->x, truth->x);
    double height =
        fmin((double)found->y + found->height, truth->y + truth->height) - fmax(found->y, truth->y);
    if (width <= 0 || height <= 0)
        return 0;
    double area = (double)found->width * found->height;
    return width * height /
           (truth->is_crowd ? area : area + truth->width * truth->height - width * height);
}

typedef struct target {
    kiln_true_box box;
    double overlap; /* with the box being matched */
    uint16_t taken;
} target;

static void match_at(int threshold, target *targets, int count, outcome *result) {
    double least = 0.5 + threshold * ((0.95 - 0.5) / (THRESHOLDS - 1)), best_overlap = least;
    uint16_t bit = (uint16_t)(1U << threshold);
    target *best = NULL;
    bool is_in_crowd = false;
    for (target *candidate = targets; candidate < targets + count; candidate++)
        if (candidate->box.is_crowd) {
            is_in_crowd |= candidate->overlap >= least;
        } else if (!(candidate->taken & bit) && candidate->overlap >= best_overlap) {
            best = candidate;
            best_overlap = candidate->overlap;
        }
    if (best) {
        best->taken |= bit;
        result->hits |= bit;
    } else if (is_in_crowd) {
        result->crowds |= bit;
    }
}

static kiln_status match_box(kiln_precision_tally *tally, const kiln_box *box, target *targets,
                             int count) {
    class_tally *own = &tally->classes[box->class_id];
    if (own->in_this_picture++ >= MOST_PER_PICTURE)
        return NULL;
    for (int i = 0; i < count; i++)
        targets[i].overlap =
            targets[i].box.class_id == box->class_id ? overlap(box, &targets[i].box) : 0;
    outcome result = {box->score, own->outcomes.count};
    for (int threshold = 0; threshold < THRESHOLDS; threshold++)
        match_at(threshold, targets, count, &result);
    return KILN_APPEND(&tally->arena, own->outcomes, result);
}

kiln_status kiln_tally_picture(kiln_precision_tally *tally, kiln_boxes found,
                               const kiln_truth *truth, int width, int height) {
    if (!tally->classes &&
        !(tally->classes = KILN_NEW(&tally->arena, class_tally, tally->class_count)))
        return kiln_no_memory();
    target *targets = calloc(truth->boxes.count + 1, sizeof *targets);
    if (!targets)
        return kiln_no_memory();
    double across = truth->is_relative ? width : 1, down = truth->is_relative ? height : 1;
    for (int i = 0; i < truth->boxes.count; i++) {
        kiln_true_box box = truth->boxes.items[i];
        targets[i].box = (kiln_true_box){box.class_id, box.is_crowd,       box.x * across,
                                         box.y * down, box.width * across, box.height * down};
        tally->classes[box.class_id].true_boxes += !box.is_crowd;
    }
    for (int i = 0; i < found.count; i++)
        tally->classes[found.items[i].class_id].in_this_picture = 0;
    kiln_status status = NULL;
    for (int i = 0; i < found.count && !status; i++)
        status = match_box(tally, &found.items[i], targets, truth->boxes.count);
    free(targets);
    return status;
}

static int compare_outcomes(const void *left, const void *right) {
    const outcome *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : a->order - b->order;
}

/* The mean, over 101 levels of recall, of the best precision at that recall or beyond. */
static double precision_at(const class_tally *own, int threshold) {
    double best[RECALL_STEPS + 1] = {0}; /* by the highest level that a point reaches */
    int64_t hits = 0, counted = 0;
    int level = 0;
    for (int i = 0; i < own->outcomes.count; i++) {
        counted += !(own->outcomes.items[i].crowds >> threshold & 1);
        if (!(own->outcomes.items[i].hits >> threshold & 1))
            continue;
        double recall = (double)++hits / (double)own->true_boxes;
        while (level < RECALL_STEPS && recall >= (level + 1) * (1.0 / RECALL_STEPS))
            level++;
        best[level] = fmax(best[level], (double)hits / (double)counted);
    }
    double sum = 0, beyond = 0;
    for (level = RECALL_STEPS; level >= 0; level--) {
        beyond = fmax(beyond, best[level]);
        sum += beyond;
    }
    return sum / (RECALL_STEPS + 1);
}

kiln_average_precision kiln_tally_class(kiln_precision_tally *tally, int class_id) {
    class_tally *own = tally->classes ? &tally->classes[class_id] : NULL;
    if (!own || !own->true_boxes)
        return (kiln_average_precision){NAN, NAN};
    if (own->outcomes.count)
        qsort(own->outcomes.items, own->outcomes.count, sizeof(outcome), compare_outcomes);
    kiln_average_precision result = {.at_half = precision_at(own, 0)};
    for (int threshold = 0; threshold < THRESHOLDS; threshold++)
        result.overall += precision_at(own, threshold);
    result.overall /= THRESHOLDS;
    return result;
}
