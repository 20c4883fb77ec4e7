/* A box can overlap only boxes whose centres are near its own, so the centres go in a grid. */
#include "vision/clustering.h"

#include "base/shape.h"

#include <math.h>

/* ---- The grid ---- */

typedef struct grid_axis {
    float low, high; /* of the centres */
    float largest;   /* of the sizes */
    float cells_per_unit;
} grid_axis;

typedef struct grid {
    int side;
    grid_axis x, y;
    int *starts;  /* by cell, and one more: where its members begin */
    int *members; /* boxes' indices */
} grid;

static int cell_at(const grid *cells, const grid_axis *axis, float position) {
    float cell = (position - axis->low) * axis->cells_per_unit;
    return cell >= (float)cells->side ? cells->side - 1 : cell > 0 ? (int)cell : 0;
}

static int cell_of(const grid *cells, const kiln_candidate *box) {
    return cell_at(cells, &cells->y, box->y) * cells->side + cell_at(cells, &cells->x, box->x);
}

static grid_axis widened(grid_axis axis, float centre, float size) {
    return (grid_axis){fminf(axis.low, centre), fmaxf(axis.high, centre),
                       fmaxf(axis.largest, size)};
}

static grid_axis divided(grid_axis axis, int side) {
    axis.cells_per_unit = axis.high > axis.low ? (float)side / (axis.high - axis.low) : 0;
    return axis;
}

/* A counting sort by cell. False when memory runs out. */
static bool make_grid(kiln_arena *arena, const kiln_candidate *boxes, int count, grid *cells) {
    int side = (int)kiln_max(1, (int)sqrtf((float)count / 4));
    grid_axis x = {INFINITY, -INFINITY}, y = x;
    for (const kiln_candidate *box = boxes; box < boxes + count; box++) {
        x = widened(x, box->x, box->width);
        y = widened(y, box->y, box->height);
    }
    int cell_count = side * side;
    *cells = (grid){side, divided(x, side), divided(y, side), KILN_NEW(arena, int, cell_count + 1),
                    KILN_NEW(arena, int, count)};
    if (!cells->starts || !cells->members)
        return false;
    for (int i = 0; i < count; i++)
        cells->starts[cell_of(cells, &boxes[i])]++;
    for (int cell = 1; cell <= cell_count; cell++)
        cells->starts[cell] += cells->starts[cell - 1];
    for (int i = count - 1; i >= 0; i--)
        cells->members[--cells->starts[cell_of(cells, &boxes[i])]] = i;
    return true;
}

/* Goes through the members of a rectangle of cells, a row at a time. */
typedef struct walk {
    const grid *cells;
    int left, right, next_row, bottom;
    int at, end; /* in `members` */
} walk;

/* Centres differ by at most half of what is in one box and not the other, which the IoU bounds. */
static float reach(float least_iou, float size, const grid_axis *axis) {
    if (least_iou < 0)
        return INFINITY;
    float touching = (size + axis->largest) / 2;
    return 1.001f * (least_iou > 0 ? fminf(touching, size * (1 / least_iou - 1) / 2) : touching);
}

/* Covers every box whose IoU with `box` may exceed `least_iou`, itself too. */
static walk walk_near(const grid *cells, const kiln_candidate *box, float least_iou) {
    float across = reach(least_iou, box->width, &cells->x);
    float down = reach(least_iou, box->height, &cells->y);
    return (walk){cells, cell_at(cells, &cells->x, box->x - across),
                  cell_at(cells, &cells->x, box->x + across),
                  cell_at(cells, &cells->y, box->y - down),
                  cell_at(cells, &cells->y, box->y + down)};
}

/* A box's index, or -1 at the end. */
static inline int next_near(walk *near) {
    while (near->at == near->end) {
        if (near->next_row > near->bottom)
            return -1;
        const int *starts = near->cells->starts + near->next_row++ * near->cells->side;
        near->at = starts[near->left];
        near->end = starts[near->right + 1];
    }
    return near->cells->members[near->at++];
}

/* ---- Overlap ---- */

/* Negative across a gap. */
static float shared_length(float centre_a, float size_a, float centre_b, float size_b) {
    float length = (size_a + size_b) / 2 - fabsf(centre_a - centre_b);
    float smaller = size_a < size_b ? size_a : size_b;
    return length < smaller ? length : smaller;
}

static inline float iou_of(const kiln_candidate *a, const kiln_candidate *b) {
    float width = shared_length(a->x, a->width, b->x, b->width);
    float height = shared_length(a->y, a->height, b->y, b->height);
    if (width <= 0 || height <= 0)
        return 0;
    return width * height / (a->width * a->height + b->width * b->height - width * height);
}

/* The distance between the centres over the diagonal of the box around both, squared. */
static float relative_distance(const kiln_candidate *a, const kiln_candidate *b) {
    float width = a->width + b->width - shared_length(a->x, a->width, b->x, b->width);
    float height = a->height + b->height - shared_length(a->y, a->height, b->y, b->height);
    float across = a->x - b->x, down = a->y - b->y;
    return (across * across + down * down) / (width * width + height * height);
}

/* ---- Non-maximum suppression ---- */

static bool suppresses(kiln_nms_rule rule, const kiln_candidate *a, const kiln_candidate *b) {
    float measure = iou_of(a, b);
    if (measure > rule.threshold && rule.distance_power != 0)
        measure -= powf(relative_distance(a, b), rule.distance_power);
    return measure > rule.threshold;
}

static int keep_best(kiln_nms_rule rule, const grid *cells, kiln_candidate *boxes, int count,
                     bool *is_dropped) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (is_dropped[i])
            continue;
        walk near = walk_near(cells, &boxes[i], rule.threshold);
        for (int other; (other = next_near(&near)) >= 0;)
            if (other > i && !is_dropped[other])
                is_dropped[other] = suppresses(rule, &boxes[i], &boxes[other]);
        boxes[kept++] = boxes[i]; /* only later boxes are read from here on */
    }
    return kept;
}

kiln_status kiln_suppress(kiln_nms_rule rule, kiln_candidate *boxes, int *count) {
    if (*count < 2 || rule.threshold >= 1)
        return NULL;
    kiln_arena arena = {0};
    grid cells;
    bool *is_dropped = KILN_NEW(&arena, bool, *count);
    bool has_memory = is_dropped && make_grid(&arena, boxes, *count, &cells);
    if (has_memory)
        *count = keep_best(rule, &cells, boxes, *count, is_dropped);
    kiln_arena_free(&arena);
    return has_memory ? NULL : kiln_no_memory();
}

/* ---- DBSCAN ---- */

/* DeepStream drops a cluster if the root of its area exceeds this, times one more than its count of
 * boxes: so large an object would have had more of them. */
#define MOST_PIXELS_PER_BOX 60.0f

static bool are_neighbours(kiln_dbscan_rule rule, const kiln_candidate *a,
                           const kiln_candidate *b) {
    return 1 - iou_of(a, b) < rule.eps;
}

static bool has_enough_neighbours(kiln_dbscan_rule rule, const grid *cells,
                                  const kiln_candidate *boxes, int index) {
    walk near = walk_near(cells, &boxes[index], 1 - rule.eps);
    int found = 1;
    for (int other; found < rule.min_boxes && (other = next_near(&near)) >= 0;)
        found += other != index && are_neighbours(rule, &boxes[index], &boxes[other]);
    return found >= rule.min_boxes;
}

typedef struct cluster {
    double x, y, width, height, weight; /* sums, weighted by score */
    float best_score;
    int count;
} cluster;

static void add_member(cluster *sum, const kiln_candidate *box) {
    sum->x += (double)box->score * box->x;
    sum->y += (double)box->score * box->y;
    sum->width += (double)box->score * box->width;
    sum->height += (double)box->score * box->height;
    sum->weight += box->score;
    sum->best_score = fmaxf(sum->best_score, box->score);
    sum->count++;
}

/* Takes the free neighbours of the box `first`, which it replaces with their mean. Returns whether
 * that counts as an object. */
static bool merge(kiln_dbscan_rule rule, const grid *cells, kiln_candidate *boxes, int first,
                  bool *is_free) {
    kiln_candidate *box = &boxes[first];
    cluster sum = {0};
    add_member(&sum, box);
    walk near = walk_near(cells, box, 1 - rule.eps);
    for (int other; (other = next_near(&near)) >= 0;)
        if (other > first && is_free[other] && are_neighbours(rule, box, &boxes[other])) {
            is_free[other] = false;
            add_member(&sum, &boxes[other]);
        }
    if (sum.weight <= 0 || sum.weight < rule.min_score)
        return false;
    box->x = (float)(sum.x / sum.weight);
    box->y = (float)(sum.y / sum.weight);
    box->width = (float)(sum.width / sum.weight);
    box->height = (float)(sum.height / sum.weight);
    box->score = sum.best_score;
    return sqrtf(box->width * box->height) <= MOST_PIXELS_PER_BOX * (float)(sum.count + 1);
}

static int keep_clusters(kiln_dbscan_rule rule, const grid *cells, kiln_candidate *boxes, int count,
                         bool *is_free) {
    for (int i = 0; i < count; i++)
        is_free[i] = has_enough_neighbours(rule, cells, boxes, i);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (is_free[i] && (!rule.merges || merge(rule, cells, boxes, i, is_free)))
            boxes[kept++] = boxes[i]; /* only later boxes are read from here on */
    return kept;
}

kiln_status kiln_cluster(kiln_dbscan_rule rule, kiln_candidate *boxes, int *count) {
    if (rule.min_boxes > *count)
        *count = 0;
    if (rule.min_boxes < 1 || !*count)
        return NULL;
    kiln_arena arena = {0};
    grid cells;
    bool *is_free = KILN_NEW(&arena, bool, *count);
    bool has_memory = is_free && make_grid(&arena, boxes, *count, &cells);
    if (has_memory)
        *count = keep_clusters(rule, &cells, boxes, *count, is_free);
    kiln_arena_free(&arena);
    return has_memory ? NULL : kiln_no_memory();
}
