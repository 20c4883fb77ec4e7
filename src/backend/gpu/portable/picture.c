/* The operators at the two ends of a network that looks at pictures. */
#include "backend/gpu/portable/draft.h"

static void define_floats(kiln_draft *d, const char *name, const float *values, int count) {
    kiln_text_printf(&d->definitions, "#define %s {", name);
    for (int i = 0; i < count; i++) {
        kiln_gpu_write_float(&d->definitions, values[i]);
        kiln_text_printf(&d->definitions, ", ");
    }
    kiln_text_printf(&d->definitions, "}\n");
}

void kiln_draft_sample_picture(kiln_draft *d) {
    const kiln_sample_attrs *attrs = &d->node->attrs.sample;
    const kiln_view *output = kiln_draft_output_view(d, 0);
    float map[3 * 4];
    for (int i = 0; i < 3 * 4; i++)
        map[i] = i % 4 == 3 ? attrs->offset[i / 4] : attrs->mix[i / 4][i % 4];
    define_floats(d, "COLOR_MAP", map, 3 * 4);
    kiln_draft_define_float(d, "PADDING", attrs->padding);
    kiln_draft_define(d, "TAP_ONE", KILN_TAP_ONE);
    kiln_draft_read(d, "PIXELS", kiln_draft_input_view(d, 0), KILN_NO_LANES);
    kiln_draft_read(d, "TAPS", kiln_draft_input_view(d, 1), KILN_NO_LANES);
    kiln_draft_write(d, "Y", output, 1);
    int64_t pixels = output->shape.dims[0] * attrs->height * attrs->width;
    kiln_draft_launch launch = kiln_draft_spread(d, pixels, 200);
    launch.round_trips = 1;
    kiln_draft_propose(d, "sample_picture.cl", launch, "sample picture");
}

static void define_field(kiln_draft *d, const char *name, kiln_box_field field) {
    kiln_text_printf(&d->definitions,
                     "#define HAS_%s %d\n#define %s(anchor, cell, i) (%d + (anchor) * %d + (cell) "
                     "* %d + (i) * %d)\n",
                     name, field.step != 0, name, field.start, field.per_anchor, field.per_cell,
                     field.step);
}

void kiln_draft_select_boxes(kiln_draft *d) {
    const kiln_select_boxes_attrs *attrs = &d->node->attrs.select_boxes;
    define_field(d, "BOX", attrs->box);
    define_field(d, "OBJECTNESS", attrs->objectness);
    define_field(d, "UNCERTAINTY", attrs->uncertainty);
    define_field(d, "SCORE", attrs->scores);
    kiln_draft_define_pair(d, "GRID", attrs->rows, attrs->columns);
    kiln_draft_define(d, "CLASSES", attrs->classes);
    kiln_draft_define(d, "BEST_CLASS_ONLY", attrs->best_class_only);
    kiln_draft_define(d, "CENTRE_IS_PLAIN", attrs->centre == KILN_CENTRE_PLAIN);
    kiln_draft_define(d, "CENTRE_IS_LOGISTIC", attrs->centre == KILN_CENTRE_LOGISTIC);
    kiln_draft_define(d, "SIZE_IS_PLAIN", attrs->size == KILN_SIZE_PLAIN);
    kiln_draft_define(d, "SIZE_IS_SQUARED", attrs->size == KILN_SIZE_SQUARED);
    kiln_draft_define_float(d, "CELL_W", attrs->cell_width);
    kiln_draft_define_float(d, "CELL_H", attrs->cell_height);
    kiln_draft_define_float(d, "POINT_OFFSET", attrs->point_offset);
    kiln_draft_define_float(d, "THRESHOLD", attrs->threshold);
    kiln_draft_define_float(d, "OBJECTNESS_THRESHOLD", attrs->objectness_threshold);
    kiln_draft_read(d, "X", kiln_draft_input_view(d, 0), KILN_NO_LANES);
    kiln_draft_read(d, "ANCHORS", kiln_draft_input_view(d, 1), KILN_NO_LANES);
    kiln_draft_read(d, "PAGE", kiln_draft_input_view(d, 2), KILN_NO_LANES);
    kiln_draft_write(d, "Y", kiln_draft_output_view(d, 0), 2);
    int64_t boxes = (int64_t)attrs->rows * attrs->columns * attrs->anchors;
    int threads = kiln_draft_threads_for_line(d, boxes, 2 * sizeof(int));
    double each = (double)kiln_ceil_div(boxes, threads);
    kiln_draft_launch launch = {d->node->inputs[0]->shape.dims[0], threads, 20 * each + 100, each};
    kiln_draft_propose(d, "select_boxes.cl", launch, "select boxes");
}
