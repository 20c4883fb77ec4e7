/* SSD's DetectionOutput. Inputs take 2048 values, so equal scores are common. */
#include "operators/case.h"

#include <float.h>

typedef struct detection_output_row {
    int images, priors;
    kiln_detection_output_attrs ssd;
    enum {
        PLAIN,
        TWO_SCORES, /* 0 and 1 */
        NAN_SCORES, /* half of them */
        SAME_BOXES, /* in each class */
    } data;
} detection_output_row;

static kiln_tensor *apply(case_builder *c, kiln_tensor *x, kiln_activation activation) {
    return kiln_emit_activation(c->b, x, activation);
}

/* Small boxes all over the picture, then their variances. */
static kiln_tensor *make_priors(case_builder *c, const detection_output_row *row) {
    kiln_tensor *priors = case_constant(c, KILN_SHAPE(1, 2, 4 * row->priors), 0.05f, 0.3f);
    for (int i = 0; !c->b->status && i < row->priors; i++) {
        float *edges = (float *)priors->values->data + 4 * i;
        for (int axis = 0; axis < 2; axis++) {
            edges[axis] = row->data == SAME_BOXES ? 0.1f : 2 * edges[axis];
            edges[2 + axis] =
                edges[axis] + (row->data == SAME_BOXES ? 0.7f : 0.2f + edges[2 + axis]);
        }
    }
    return priors;
}

static void build_detection_output(case_builder *c, const void *data) {
    const detection_output_row *row = data;
    int boxes = row->priors * (row->ssd.share_location ? 1 : row->ssd.classes);
    kiln_tensor *locations = case_floats(c, (case_dims){row->images, 4 * boxes});
    kiln_tensor *scores = case_floats(c, (case_dims){row->images, row->priors * row->ssd.classes});
    if (row->data == TWO_SCORES)
        scores = apply(c, scores, (kiln_activation){KILN_ACT_THRESHOLD});
    if (row->data == NAN_SCORES)
        scores = apply(c, scores, (kiln_activation){KILN_ACT_SQRT});
    if (row->data == SAME_BOXES)
        locations = apply(c, locations, (kiln_activation){KILN_ACT_THRESHOLD, 2});
    kiln_tensor *inputs[] = {locations, scores, make_priors(c, row)};
    kiln_attrs attrs = {.detection_output = row->ssd};
    case_output(c, kiln_emit(c->b, KILN_OP_DETECTION_OUTPUT, &attrs, inputs, 3));
}

#define CORNER KILN_BOX_CORNER
#define CENTRE KILN_BOX_CENTRE_SIZE
#define SIZED KILN_BOX_CORNER_SIZE

const operator_case detection_cases[] = {
    /* Images, priors; then coding, classes, background, top_k, keep_top_k, share_location,
     * variance_in_target, the thresholds of scores and of overlaps, eta, and clipping. */
    CASE(detection_output, 1, 70, {CENTRE, 4, 0, 20, 12, true, false, 0.2f, 0.45f, 1, true}),
    CASE(detection_output, 3, 17, {SIZED, 3, -1, -1, -1, false, false, 0.5f, 0.7f, 0.9f}),
    CASE(detection_output, 2, 1917, {CENTRE, 21, 0, 400, 200, true, false, 0.01f, 0.45f, 1}),
    CASE(detection_output, 1, 1100, {CORNER, 2, 1, -1, -1, true, false, -FLT_MAX, 0.9f, 0.995f}),
    CASE(detection_output, 1, 33000, {SIZED, 1, -1, 500, 90, true, true, -0.5f, 0, 1}),
    CASE(detection_output, 2, 900, {CENTRE, 3, 0, 100, 70, true, false, -1, 0.6f, 1}, TWO_SCORES),
    CASE(detection_output, 2, 130, {CORNER, 3, 0, 30, -1, true, false, 0, 0.3f, 1}, NAN_SCORES),
    CASE(detection_output, 1, 40, {SIZED, 2, 0, -1, 30, true, false, 0, 1, 1}, SAME_BOXES),
    /* Few images have a detection, and then none. */
    CASE(detection_output, 70, 3, {CORNER, 2, 0, 2, 1, true, false, 0.9f, 0.3f, 1}),
    CASE(detection_output, 2, 9, {CORNER, 2, 0, 5, 5, true, true, 2, 0.3f, 1}),
    CASE(detection_output, 3, 9, {CORNER, 2, 0, 0, -1, true, true, 0, 0.3f, 1}),
    CASE(detection_output, 3, 9, {CORNER, 2, 0, -1, 0, true, true, 0, 0.3f, 1}),
    {0},
};
