#include "vision/heads.h"

enum {
    DECODED_BOXES = 300, /* what exporters keep when NMS is in the model, or needless */
    DECODED_VALUES = 6,  /* corners, score and class */
};

/* `like` gives the strides, and `step` the distance between entries. */
static kiln_box_field at_entry(kiln_box_field like, int entry) {
    like.start = entry * like.step;
    return like;
}

static void describe_planes(const kiln_head *head, const kiln_shape *shape,
                            kiln_select_boxes_attrs *layout) {
    layout->rows = (int)shape->dims[2];
    layout->columns = (int)shape->dims[3];
    int cells = layout->rows * layout->columns, entries = (int)shape->dims[1] / head->boxes;
    kiln_box_field planes = {0, 1, entries * cells, cells};
    layout->box = planes;
    layout->objectness = at_entry(planes, entries - head->classes - 1);
    layout->scores = at_entry(planes, entries - head->classes);
    if (head->kind == KILN_HEAD_GAUSSIAN) {
        layout->uncertainty = at_entry(planes, 1);
        layout->uncertainty.step = layout->box.step = 2 * cells;
    }
}

static void describe_region(const kiln_head *head, const kiln_shape *shape,
                            kiln_select_boxes_attrs *layout) {
    layout->rows = (int)shape->dims[1];
    layout->columns = (int)shape->dims[2];
    int entries = (int)shape->dims[3] / head->boxes;
    layout->box = (kiln_box_field){0, head->boxes * entries, entries, 1};
    layout->objectness = at_entry(layout->box, entries - head->classes - 1);
    layout->scores = at_entry(layout->box, entries - head->classes);
    layout->centre = KILN_CENTRE_LOGISTIC;
}

static void describe_grid(const kiln_head *head, kiln_select_boxes_attrs *layout) {
    layout->rows = layout->columns = head->side;
    int cells = head->side * head->side;
    layout->scores = (kiln_box_field){0, head->classes, 0, 1};
    layout->objectness = (kiln_box_field){cells * head->classes, head->boxes, 1, 1};
    layout->box = (kiln_box_field){cells * (head->classes + head->boxes), 4 * head->boxes, 4, 1};
    if (!head->squares_size)
        layout->size = KILN_SIZE_PLAIN;
}

void kiln_describe_darknet_head(const kiln_head *head, const kiln_shape *shape,
                                const kiln_vision_info *input, bool as_deepstream,
                                kiln_select_boxes_attrs *out_layout, float *out_anchors) {
    kiln_select_boxes_attrs layout = {.anchors = head->boxes,
                                      .classes = head->classes,
                                      .size = head->squares_size ? KILN_SIZE_SQUARED
                                                                 : KILN_SIZE_EXPONENTIAL,
                                      .point_offset = head->point_offset,
                                      .best_class_only = as_deepstream};
    if (head->kind == KILN_HEAD_GRID)
        describe_grid(head, &layout);
    else if (head->kind == KILN_HEAD_REGION)
        describe_region(head, shape, &layout);
    else
        describe_planes(head, shape, &layout);
    /* DeepStream's cells are whole pixels. */
    layout.cell_width = as_deepstream ? (float)kiln_ceil_div(input->width, layout.columns)
                                      : (float)input->width / (float)layout.columns;
    layout.cell_height = as_deepstream ? (float)kiln_ceil_div(input->height, layout.rows)
                                       : (float)input->height / (float)layout.rows;
    for (int i = 0; i < 2 * head->boxes; i++) {
        if (head->kind == KILN_HEAD_GRID)
            out_anchors[i] = (float)(i % 2 ? input->height : input->width);
        else if (head->kind == KILN_HEAD_REGION)
            out_anchors[i] = head->anchors[i] * (i % 2 ? layout.cell_height : layout.cell_width);
        else
            out_anchors[i] = head->anchors[i] * (head->squares_size ? 4.0f : 1.0f);
    }
    *out_layout = layout;
}

/* Whether a pyramid of maps at some run of the strides 4 to 64 has this many cells. */
static bool is_cell_count(const kiln_vision_info *input, int64_t count) {
    for (int finest = 4; finest <= 32; finest *= 2) {
        int64_t cells = 0;
        for (int stride = finest; stride <= 64; stride *= 2) {
            cells += kiln_ceil_div(input->height, stride) * kiln_ceil_div(input->width, stride);
            if (cells == count && stride > finest)
                return true;
        }
    }
    return false;
}

/* Other detectors have several outputs too. YOLOv5 may add raw maps, and a segmenter masks. */
static bool has_only_maps_after_first(const kiln_graph *graph) {
    for (int i = 1; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].tensor->shape.rank < 4)
            return false;
    return true;
}

/* Detection transformers sample their maps, and give YOLO's shapes with other meanings. */
static bool samples_its_maps(const kiln_graph *graph) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->op == KILN_OP_GRID_SAMPLE)
            return true;
    return false;
}

/* Masks' coefficients or key points may follow a box and its classes, in a model that names those.
 * One value alone is the angle of a rotated box, which a kiln_box cannot hold. */
static bool may_pass_over(const kiln_graph *graph, int extra_values) {
    return !extra_values || (extra_values > 1 && graph->metadata.labels.count);
}

kiln_onnx_head kiln_recognize_onnx_head(const kiln_graph *graph, const kiln_vision_info *input,
                                        int label_count, kiln_select_boxes_attrs *out_layout) {
    const kiln_tensor *output = graph->outputs.items[0].tensor;
    if (output->shape.rank != 3 || output->dtype != KILN_FLOAT32 ||
        output->shape.dims[0] != input->batch || !has_only_maps_after_first(graph) ||
        samples_its_maps(graph))
        return KILN_ONNX_NO_HEAD;
    int outer = (int)output->shape.dims[1], inner = (int)output->shape.dims[2];
    bool is_v5 = label_count && inner == 5 + label_count;
    bool is_v8 = label_count && outer == 4 + label_count;
    bool is_cells = is_cell_count(input, outer);
    bool is_anchors = outer % 3 == 0 && is_cell_count(input, outer / 3);
    bool may_be_decoded = !is_v8 && !is_cells && !is_anchors && !is_cell_count(input, inner);
    if (may_be_decoded && (outer == DECODED_BOXES || (inner == DECODED_VALUES && label_count > 1)))
        return may_pass_over(graph, inner - DECODED_VALUES) ? KILN_ONNX_CORNERS : KILN_ONNX_NO_HEAD;
    bool boxes_last = is_v5 != is_v8 ? is_v8 : outer < inner;
    int boxes = boxes_last ? inner : outer, entries = boxes_last ? outer : inner;
    bool has_objectness =
        !boxes_last && !(label_count && entries == 4 + label_count && !is_anchors);
    int classes = entries - 4 - has_objectness;
    /* One box for each cell, with an objectness, is YOLOX's layout. Its boxes are not decoded. */
    if (classes < 1 || boxes < 1 || (has_objectness && is_cells && !is_anchors))
        return KILN_ONNX_NO_HEAD;
    int named = graph->metadata.labels.count;
    int extra = named && named < classes ? classes - named : 0;
    if (!may_pass_over(graph, extra))
        return KILN_ONNX_NO_HEAD;
    classes -= extra;
    kiln_box_field box =
        boxes_last ? (kiln_box_field){0, 1, 0, boxes} : (kiln_box_field){0, entries, 0, 1};
    *out_layout = (kiln_select_boxes_attrs){
        .rows = 1,
        .columns = boxes,
        .anchors = 1,
        .classes = classes,
        .box = box,
        .objectness = has_objectness ? at_entry(box, 4) : (kiln_box_field){0},
        .scores = at_entry(box, 4 + has_objectness),
        .centre = KILN_CENTRE_PLAIN,
        .size = KILN_SIZE_PLAIN,
        .best_class_only = true,
    };
    return KILN_ONNX_CENTRES;
}
