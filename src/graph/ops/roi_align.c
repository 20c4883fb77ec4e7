/* The mean of bilinear samples in each bin of a box. Places are worked out in float32, as the
 * frameworks do, so that a bin gets as many samples as theirs. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

enum {
    MAX_SAMPLES = 256 /* along one side of a bin, if the attributes set their count */
};

static kiln_status roi_align_infer(kiln_node *node) {
    const kiln_roi_align_attrs *roi = &node->attrs.roi_align;
    const kiln_tensor *x = node->inputs[0], *boxes = node->inputs[1], *images = node->inputs[2];
    KILN_TRY(kiln_require_feature_map(x));
    KILN_TRY(kiln_require_type(boxes, KILN_FLOAT32));
    KILN_TRY(kiln_require_type(images, KILN_INT32));
    KILN_REQUIRE(images->shape.rank == 1 &&
                     kiln_shape_equal(&boxes->shape, &KILN_SHAPE(images->shape.dims[0], 4)),
                 "boxes of shape %s do not go with image numbers of shape %s", KILN_SHAPE_OF(boxes),
                 KILN_SHAPE_OF(images));
    KILN_REQUIRE(roi->size[0] > 0 && roi->size[1] > 0, "a size of %dx%d is impossible",
                 roi->size[0], roi->size[1]);
    KILN_REQUIRE(roi->samples >= 0 && roi->samples <= MAX_SAMPLES,
                 "%d samples along a bin are not from 0 to the limit of %d", roi->samples,
                 MAX_SAMPLES);
    return kiln_set_output(
        node, KILN_FLOAT32,
        KILN_SHAPE(boxes->shape.dims[0], x->shape.dims[1], roi->size[0], roi->size[1]));
}

/* Where the boxes decide the count of samples, this is for a box as large as the picture. */
static int64_t roi_align_flops(const kiln_node *node) {
    const kiln_roi_align_attrs *roi = &node->attrs.roi_align;
    int64_t each = 8;
    for (int axis = 0; axis < 2; axis++)
        each *= roi->samples
                    ? roi->samples
                    : kiln_ceil_div(node->inputs[0]->shape.dims[2 + axis], roi->size[axis]);
    return kiln_flops_each(node->outputs[0], each);
}

/* A bin's samples along H or W. `count` of them, `step` apart, may touch the picture. */
typedef struct samples {
    float first, step, total;
    int64_t count, cells;
} samples;

/* Leaves out the samples far outside, so that a huge box costs no more than the picture. They are
 * at most two to a cell, which bounds the count whatever rounding does. NaN leaves none. */
static samples near_picture(samples s) {
    float skipped = fmaxf(floorf((-1 - s.first) / s.step), 0), cells = (float)s.cells;
    s.first += skipped * s.step;
    float before_end = fmaxf((cells - s.first) / s.step + 2, 0);
    s.count = (int64_t)fminf(fminf(fmaxf(s.total - skipped, 0), before_end), 2 * cells + 4);
    return s;
}

static samples samples_of(const kiln_node *node, const float *box, int axis, int64_t bin) {
    const kiln_roi_align_attrs *roi = &node->attrs.roi_align;
    float shift = roi->is_centred ? 0.5f : 0, low = box[1 - axis] * roi->scale - shift;
    float length = box[3 - axis] * roi->scale - shift - low;
    float width = (roi->is_centred ? length : fmaxf(length, 1)) / (float)roi->size[axis];
    samples s = {.total = roi->samples ? (float)roi->samples : fmaxf(ceilf(width), 0),
                 .count = roi->samples,
                 .cells = node->inputs[0]->shape.dims[2 + axis]};
    s.step = width / s.total;
    s.first = low + (float)bin * width + s.step / 2;
    return roi->samples ? s : near_picture(s);
}

/* In cells. Up to one cell outside, a sample reads the edge; further out it adds nothing. */
static bool find_place(const samples *s, int64_t index, double *out_place) {
    float place = s->first + (float)index * s->step;
    *out_place = fmin(fmax(place, 0), (double)s->cells - 1);
    return place >= -1 && place <= (float)s->cells;
}

static void roi_align_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                            int64_t end) {
    const int64_t *in = node->inputs[0]->shape.dims;
    const float *x = operands->inputs[0], *boxes = operands->inputs[1];
    const int32_t *images = operands->inputs[2];
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        int64_t image = kiln_clamp_index(images[at.index[0]], in[0]);
        const float *plane = x + (image * in[1] + at.index[1]) * in[2] * in[3];
        samples rows = samples_of(node, boxes + 4 * at.index[0], 0, at.index[2]);
        samples columns = samples_of(node, boxes + 4 * at.index[0], 1, at.index[3]);
        double sum = 0, down, across;
        for (int64_t i = 0; i < rows.count; i++)
            for (int64_t j = 0; j < columns.count; j++)
                if (find_place(&rows, i, &down) && find_place(&columns, j, &across))
                    sum += kiln_sample_plane(plane, in[2], in[3], down, across);
        y[at.position] = (float)(sum / fmaxf(rows.total * columns.total, 1));
    }
}

static kiln_status roi_align_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, roi_align_range);
}

const kiln_op_info kiln_roi_align_op = {
    .name = "roi_align",
    .required_inputs = 3,
    .input_slots = 3,
    .output_count = 1,
    .fp32_slots = 1U << 1,
    .infer = roi_align_infer,
    .flops = roi_align_flops,
    .reference = roi_align_reference,
};
