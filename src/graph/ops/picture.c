/* The operators at the two ends of a network that looks at pictures. graph/picture_attrs.h
 * describes them. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

#include <math.h>
#include <string.h>

/* ---- SAMPLE_PICTURE ---- */

static kiln_status sample_infer(kiln_node *node) {
    const kiln_sample_attrs *attrs = &node->attrs.sample;
    const kiln_tensor *pixels = node->inputs[0], *taps = node->inputs[1];
    KILN_TRY(kiln_require_type(pixels, KILN_UINT8));
    KILN_TRY(kiln_require_type(taps, KILN_INT32));
    KILN_REQUIRE(attrs->height > 0 && attrs->width > 0 && attrs->channels > 0 &&
                     attrs->channels <= 3,
                 "a picture needs a size, and 1 to 3 channels");
    int64_t batch = pixels->shape.dims[0];
    KILN_REQUIRE(pixels->shape.rank == 2 && pixels->shape.dims[1] >= 3 &&
                     kiln_shape_equal(&taps->shape,
                                      &KILN_SHAPE(batch, (int64_t)attrs->height + attrs->width, 4)),
                 "pixels of shape %s do not go with taps of shape %s", KILN_SHAPE_OF(pixels),
                 KILN_SHAPE_OF(taps));
    return kiln_set_output(node, KILN_FLOAT32,
                           KILN_SHAPE(batch, attrs->channels, attrs->height, attrs->width));
}

static int64_t sample_flops(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 14);
}

/* An offset past the pixels reads the last of them. */
static double interpolate(const uint8_t *pixels, int64_t size, kiln_tap row, kiln_tap column,
                          int color) {
    double sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        int64_t offset = (int64_t)(corner / 2 ? row.second : row.first) +
                         (corner % 2 ? column.second : column.first);
        double weight = (double)(corner / 2 ? row.second_weight : row.first_weight) *
                        (corner % 2 ? column.second_weight : column.first_weight);
        sum += weight * pixels[kiln_clamp_index(offset, size - 2) + color];
    }
    return sum / KILN_TAP_ONE / KILN_TAP_ONE;
}

static void sample_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    const kiln_sample_attrs *attrs = &node->attrs.sample;
    int64_t size = node->inputs[0]->shape.dims[1];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        const uint8_t *pixels = (const uint8_t *)operands->inputs[0] + at.index[0] * size;
        const kiln_tap *taps =
            (const kiln_tap *)operands->inputs[1] + at.index[0] * (attrs->height + attrs->width);
        kiln_tap row = taps[at.index[2]], column = taps[attrs->height + at.index[3]];
        double value = attrs->offset[at.index[1]];
        bool is_padding = row.first < 0 || column.first < 0;
        for (int color = 0; color < 3; color++) {
            double level =
                is_padding ? attrs->padding : interpolate(pixels, size, row, column, color);
            value += attrs->mix[at.index[1]][color] * level;
        }
        ((float *)operands->outputs[0])[at.position] = (float)value;
    }
}

static kiln_status sample_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, sample_range);
}

const kiln_op_info kiln_sample_picture_op = {
    .name = "sample_picture",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = sample_infer,
    .flops = sample_flops,
    .separate_axes = kiln_image_axis,
    .reference = sample_reference,
};

/* ---- SELECT_BOXES ---- */

static bool field_fits(const kiln_select_boxes_attrs *attrs, kiln_box_field field, int entries,
                       int64_t size) {
    int64_t last = field.start + ((int64_t)attrs->rows * attrs->columns - 1) * field.per_cell +
                   (int64_t)(attrs->anchors - 1) * field.per_anchor +
                   (int64_t)(entries - 1) * field.step;
    return field.start >= 0 && field.per_cell >= 0 && field.per_anchor >= 0 && field.step >= 0 &&
           last < size;
}

static kiln_status select_infer(kiln_node *node) {
    const kiln_select_boxes_attrs *attrs = &node->attrs.select_boxes;
    const kiln_tensor *head = node->inputs[0], *page = node->inputs[2];
    KILN_TRY(kiln_require_type(head, KILN_FLOAT32));
    KILN_TRY(kiln_require_axis(head, 1));
    KILN_TRY(kiln_require_parameter(node->inputs[1], "anchors", KILN_SHAPE(attrs->anchors, 2)));
    KILN_TRY(kiln_require_type(page, KILN_INT32));
    kiln_shape scores = KILN_SHAPE(attrs->rows, attrs->columns, attrs->anchors, attrs->classes);
    KILN_TRY(kiln_shape_check(&scores));
    int64_t batch = head->shape.dims[0], size = kiln_shape_span(&head->shape, 1, head->shape.rank);
    KILN_REQUIRE(kiln_shape_equal(&page->shape, &KILN_SHAPE(batch)) && attrs->capacity > 0,
                 "each picture needs a page, with room for a box");
    KILN_REQUIRE(kiln_shape_elements(&scores) && field_fits(attrs, attrs->box, 4, size) &&
                     field_fits(attrs, attrs->objectness, 1, size) &&
                     field_fits(attrs, attrs->uncertainty, 4, size) &&
                     field_fits(attrs, attrs->scores, attrs->classes, size),
                 "a head of shape %s does not hold the boxes that it should", KILN_SHAPE_OF(head));
    return kiln_set_output(node, KILN_FLOAT32,
                           KILN_SHAPE(batch, 1 + (int64_t)attrs->capacity, KILN_CANDIDATE_FLOATS));
}

/* One box of one picture. It works in float32, so that all devices meet the threshold alike. */
typedef struct box_place {
    const kiln_select_boxes_attrs *attrs;
    const float *head, *anchor_sizes;
    int anchor, cell;
} box_place;

static float entry(const box_place *at, kiln_box_field field, int index) {
    return at->head[field.start + at->cell * field.per_cell + at->anchor * field.per_anchor +
                    index * field.step];
}

/* Along x for an axis of 0, or y for 1. */
static void decode_axis(const box_place *at, int axis, float *out_centre, float *out_size) {
    const kiln_select_boxes_attrs *attrs = at->attrs;
    float centre = entry(at, attrs->box, axis), size = entry(at, attrs->box, 2 + axis);
    if (attrs->centre == KILN_CENTRE_LOGISTIC)
        centre = 1 / (1 + expf(-centre));
    int place = axis ? at->cell / attrs->columns : at->cell % attrs->columns;
    if (attrs->centre != KILN_CENTRE_PLAIN)
        centre = ((float)place + centre) * (axis ? attrs->cell_height : attrs->cell_width);
    if (attrs->size != KILN_SIZE_PLAIN)
        size = attrs->size == KILN_SIZE_SQUARED ? size * size : expf(size);
    *out_size = size * at->anchor_sizes[2 * at->anchor + axis];
    *out_centre = centre + attrs->point_offset * *out_size;
}

static int best_class(const box_place *at) {
    int best = 0;
    float best_score = entry(at, at->attrs->scores, 0);
    for (int c = 1; c < at->attrs->classes; c++)
        if (entry(at, at->attrs->scores, c) > best_score) {
            best = c;
            best_score = entry(at, at->attrs->scores, c);
        }
    return best;
}

/* `row` is where the next candidate goes: from 0 to the capacity on this page. Returns the next. */
static int64_t select_box(const box_place *at, kiln_candidate *rows, int64_t row) {
    const kiln_select_boxes_attrs *attrs = at->attrs;
    float confidence = attrs->objectness.step ? entry(at, attrs->objectness, 0) : 1;
    if (attrs->objectness.step && !(confidence > attrs->objectness_threshold))
        return row;
    float doubt = 0;
    for (int i = 0; attrs->uncertainty.step && i < 4; i++)
        doubt += entry(at, attrs->uncertainty, i) / 4;
    confidence *= 1 - doubt;
    int first = attrs->best_class_only ? best_class(at) : 0;
    int end = attrs->best_class_only ? first + 1 : attrs->classes;
    for (int c = first; c < end; c++) {
        kiln_candidate found = {.score = confidence * entry(at, attrs->scores, c),
                                .class_id = (float)c};
        if (!(found.score > attrs->threshold))
            continue;
        if (row >= 0 && row < attrs->capacity) {
            decode_axis(at, 0, &found.x, &found.width);
            decode_axis(at, 1, &found.y, &found.height);
            rows[row] = found;
        }
        row++;
    }
    return row;
}

static void select_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    const kiln_select_boxes_attrs *attrs = &node->attrs.select_boxes;
    int64_t size = kiln_shape_span(&node->inputs[0]->shape, 1, node->inputs[0]->shape.rank);
    for (int64_t picture = first; picture < end; picture++) {
        kiln_candidate *rows =
            (kiln_candidate *)operands->outputs[0] + picture * (1 + (int64_t)attrs->capacity);
        memset(rows, 0, (1 + (size_t)attrs->capacity) * sizeof *rows);
        int64_t skipped =
            kiln_max(((const int32_t *)operands->inputs[2])[picture], 0) * attrs->capacity;
        int64_t row = -skipped;
        box_place at = {attrs, (const float *)operands->inputs[0] + picture * size,
                        operands->inputs[1]};
        for (at.anchor = 0; at.anchor < attrs->anchors; at.anchor++)
            for (at.cell = 0; at.cell < attrs->rows * attrs->columns; at.cell++)
                row = select_box(&at, rows + 1, row);
        rows[0].x = (float)(row + skipped);
    }
}

static kiln_status select_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_ranges(node, operands, node->inputs[0]->shape.dims[0], select_range);
}

const kiln_op_info kiln_select_boxes_op = {
    .name = "select_boxes",
    .required_inputs = 3,
    .input_slots = 3,
    .output_count = 1,
    .infer = select_infer,
    .flops = kiln_one_flop_per_input,
    .separate_axes = kiln_image_axis,
    .reference = select_reference,
};
