/* A box can suppress only boxes whose centres are near its own, so the centres go in a grid. */
#include "vision/nms.h"

#include "base/shape.h"

#include <math.h>

typedef struct grid_axis {
    float low, cells_per_unit;
    float largest; /* of the boxes' sizes */
} grid_axis;

typedef struct grid {
    int side;
    grid_axis x, y;
    int *starts;  /* by cell, and one more: where its members begin */
    int *members; /* boxes' indices */
} grid;

static float overlap(float centre_a, float size_a, float centre_b, float size_b) {
    float reach = (size_a + size_b) / 2 - fabsf(centre_a - centre_b),
          smaller = size_a < size_b ? size_a : size_b;
    return reach < smaller ? reach : smaller;
}

static bool suppresses(kiln_nms_rule rule, const kiln_candidate *a, const kiln_candidate *b) {
    float width = overlap(a->x, a->width, b->x, b->width),
          height = overlap(a->y, a->height, b->y, b->height);
    if (width <= 0 || height <= 0)
        return false;
    float iou = width * height / (a->width * a->height + b->width * b->height - width * height);
    if (iou <= rule.threshold || rule.distance_power == 0)
        return iou > rule.threshold;
    float outer_width = a->width + b->width - width, outer_height = a->height + b->height - height;
    float distance = (a->x - b->x) * (a->x - b->x) + (a->y - b->y) * (a->y - b->y);
    return iou - powf(distance / (outer_width * outer_width + outer_height * outer_height),
                      rule.distance_power) >
           rule.threshold;
}

static int cell_at(const grid *cells, const grid_axis *axis, float position) {
    float cell = (position - axis->low) * axis->cells_per_unit;
    return cell >= (float)cells->side ? cells->side - 1 : cell > 0 ? (int)cell : 0;
}

static int cell_of(const grid *cells, const kiln_candidate *box) {
    return cell_at(cells, &cells->y, box->y) * cells->side + cell_at(cells, &cells->x, box->x);
}

static void measure(const kiln_candidate *boxes, int count, grid *cells) {
    float right = boxes[0].x, bottom = boxes[0].y;
    cells->x.low = right;
    cells->y.low = bottom;
    for (const kiln_candidate *box = boxes; box < boxes + count; box++) {
        cells->x = (grid_axis){fminf(cells->x.low, box->x),
                               .largest = fmaxf(cells->x.largest, box->width)};
        cells->y = (grid_axis){fminf(cells->y.low, box->y),
                               .largest = fmaxf(cells->y.largest, box->height)};
        right = fmaxf(right, box->x);
        bottom = fmaxf(bottom, box->y);
    }
    cells->x.cells_per_unit =
        right > cells->x.low ? (float)cells->side / (right - cells->x.low) : 0;
    cells->y.cells_per_unit =
        bottom > cells->y.low ? (float)cells->side / (bottom - cells->y.low) : 0;
}

/* A counting sort by cell. */
static void distribute(const kiln_candidate *boxes, int count, grid *cells) {
    for (int i = 0; i < count; i++)
        cells->starts[cell_of(cells, &boxes[i])]++;
    for (int cell = 1; cell <= cells->side * cells->side; cell++)
        cells->starts[cell] += cells->starts[cell - 1];
    for (int i = count - 1; i >= 0; i--)
        cells->members[--cells->starts[cell_of(cells, &boxes[i])]] = i;
}

/* Centres differ by at most half of what is in one box and not the other, which the IoU bounds. */
static float reach(float threshold, float size, const grid_axis *axis) {
    float touching = (size + axis->largest) / 2;
    return 1.001f * (threshold > 0 ? fminf(touching, size * (1 / threshold - 1) / 2) : touching);
}

static void suppress_near(kiln_nms_rule rule, const grid *cells, const kiln_candidate *boxes,
                          int kept, bool *is_dropped) {
    const kiln_candidate *box = &boxes[kept];
    float across = reach(rule.threshold, box->width, &cells->x),
          down = reach(rule.threshold, box->height, &cells->y);
    int left = cell_at(cells, &cells->x, box->x - across),
        right = cell_at(cells, &cells->x, box->x + across);
    int bottom = cell_at(cells, &cells->y, box->y + down);
    for (int row = cell_at(cells, &cells->y, box->y - down); row <= bottom; row++) {
        const int *starts = cells->starts + row * cells->side;
        for (int at = starts[left]; at < starts[right + 1]; at++) {
            int other = cells->members[at];
            if (other > kept && !is_dropped[other])
                is_dropped[other] = suppresses(rule, box, &boxes[other]);
        }
    }
}

kiln_status kiln_suppress(kiln_nms_rule rule, kiln_candidate *boxes, int *count) {
    if (*count < 2 || rule.threshold >= 1)
        return NULL;
    kiln_arena arena = {0};
    grid cells = {.side = (int)kiln_max(1, (int)sqrtf((float)*count / 4))};
    int cell_count = cells.side * cells.side;
    cells.starts = KILN_NEW(&arena, int, cell_count + 1);
    cells.members = KILN_NEW(&arena, int, *count);
    bool *is_dropped = KILN_NEW(&arena, bool, *count),
         has_memory = cells.starts && cells.members && is_dropped;
    if (has_memory) {
        measure(boxes, *count, &cells);
        distribute(boxes, *count, &cells);
        int kept = 0;
        for (int i = 0; i < *count; i++)
            if (!is_dropped[i]) {
                suppress_near(rule, &cells, boxes, i, is_dropped);
                boxes[kept++] = boxes[i]; /* only later boxes are read from here on */
            }
        *count = kept;
    }
    kiln_arena_free(&arena);
    return has_memory ? NULL : kiln_no_memory();
}
