/* Decides what the network's outputs mean, and puts box decoding after the graph's own nodes. */
#include "import/compose.h"
#include "vision/heads.h"
#include "vision/hierarchy.h"
#include "vision/setup.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    DEFAULT_TOP = 5
};

/* ---- Classifiers ---- */

/* One score for each class, which need not be along axis 1. */
static bool holds_scores(const kiln_tensor *tensor, int batch) {
    const kiln_shape *shape = &tensor->shape;
    int long_axes = 0;
    for (int axis = shape->rank > 1; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] != 1;
    return tensor->dtype == KILN_FLOAT32 && shape->rank && long_axes <= 1 &&
           kiln_shape_elements(shape) && (shape->rank > 1 ? shape->dims[0] == batch : batch == 1);
}

static bool comes_from_softmax(const kiln_tensor *tensor) {
    while (tensor->producer && tensor->producer->op == KILN_OP_RESHAPE)
        tensor = tensor->producer->inputs[0];
    return tensor->producer && tensor->producer->op == KILN_OP_SOFTMAX;
}

/* Of several outputs, the last softmax is the answer: the others are auxiliary, or not classes. */
static const kiln_port *choose_scores(const kiln_graph *graph) {
    const kiln_port *chosen = graph->outputs.count == 1 ? graph->outputs.items : NULL;
    for (const kiln_port *port = graph->outputs.items;
         port < graph->outputs.items + graph->outputs.count; port++)
        if (comes_from_softmax(port->tensor) && (!chosen || port->tensor->id > chosen->tensor->id))
            chosen = port;
    return chosen;
}

static kiln_status setup_classifier(kiln_setup *setup) {
    kiln_pipeline *pipeline = setup->pipeline;
    kiln_graph *graph = setup->builder.graph;
    const char *named = setup->nvinfer ? setup->nvinfer->output_names : NULL;
    if (named && kiln_map_get(&graph->tensors_by_name, named))
        KILN_TRY(kiln_graph_select_outputs(graph, &named, 1));
    const kiln_port *scores = choose_scores(graph);
    if (!scores)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "has %d outputs; name the one that holds class scores with --output",
                         graph->outputs.count);
    if (!holds_scores(scores->tensor, pipeline->info.batch))
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "its output '%s' is %s, which is not one score for each class",
                         scores->name, kiln_shape_name(&scores->tensor->shape).text);
    pipeline->task = KILN_TASK_CLASSIFY;
    pipeline->form = KILN_RESULT_SCORES;
    pipeline->info.class_count =
        (int)(kiln_shape_elements(&scores->tensor->shape) / pipeline->info.batch);
    pipeline->top = (int)kiln_min(setup->options.top ? setup->options.top : DEFAULT_TOP,
                                  pipeline->info.class_count);
    bool has_threshold = setup->nvinfer && setup->nvinfer->classifier_threshold != 0;
    pipeline->class_threshold =
        has_threshold ? (float)setup->nvinfer->classifier_threshold : -INFINITY;
    graph->outputs.items[0] = *scores;
    graph->outputs.count = 1;
    if (graph->metadata.class_parents.count == pipeline->info.class_count &&
        scores->tensor->shape.rank == 2)
        graph->outputs.items[0].tensor = kiln_emit_absolute_scores(&setup->builder, scores->tensor);
    return kiln_builder_take_status(&setup->builder);
}

/* ---- Detectors ---- */

/* Enough for nearly every picture. One that has more is run again for its next page. */
static int capacity_for(const kiln_select_boxes_attrs *layout, float threshold) {
    int64_t most = (int64_t)layout->rows * layout->columns * layout->anchors *
                   (layout->best_class_only ? 1 : layout->classes);
    if (threshold >= 0.1f)
        return (int)kiln_min(most, 1 << 10);
    return (int)kiln_min(most, threshold >= 0.0005f ? 1 << 15 : 1 << 18);
}

/* Drops the graph's outputs, and returns the input that says which page of candidates to give. */
static kiln_tensor *begin_selection(kiln_setup *setup) {
    setup->builder.graph->outputs.count = 0;
    kiln_begin_layer(&setup->builder, "boxes", "Boxes");
    return kiln_add_input(&setup->builder, "page", KILN_INT32,
                          KILN_SHAPE(setup->pipeline->info.batch));
}

static void select_boxes(kiln_builder *b, const char *name, kiln_tensor *const inputs[3],
                         kiln_select_boxes_attrs layout, float threshold) {
    layout.threshold = threshold;
    layout.capacity = capacity_for(&layout, threshold);
    kiln_add_output(
        b, name,
        kiln_emit(b, KILN_OP_SELECT_BOXES, &(kiln_attrs){.select_boxes = layout}, inputs, 3));
}

static kiln_status setup_darknet(kiln_setup *setup) {
    kiln_builder *b = &setup->builder;
    const kiln_metadata *metadata = &b->graph->metadata;
    int classes = 0;
    for (int i = 0; i < metadata->heads.count; i++)
        classes = (int)kiln_max(classes, metadata->heads.items[i].classes);
    float threshold;
    KILN_TRY(kiln_setup_box_rules(setup, classes, KILN_RESULT_CANDIDATES, &threshold));
    kiln_tensor *page = begin_selection(setup), *anchors;
    for (const kiln_head *head = metadata->heads.items;
         head < metadata->heads.items + metadata->heads.count; head++) {
        kiln_tensor *x = kiln_map_get(&b->graph->tensors_by_name, head->output);
        float *sizes = kiln_add_floats(b, KILN_SHAPE(head->boxes, 2), &anchors);
        if (!sizes)
            break;
        if (head->kind == KILN_HEAD_REGION && metadata->class_parents.count == head->classes)
            x = kiln_emit_most_specific(b, x, head->boxes, threshold);
        kiln_select_boxes_attrs layout;
        kiln_describe_darknet_head(head, &x->shape, &setup->pipeline->info, setup->nvinfer, &layout,
                                   sizes);
        /* Only [yolo] has class scores that cannot exceed 1, and only it has Darknet test this. */
        layout.objectness_threshold =
            head->kind == KILN_HEAD_YOLO || head->kind == KILN_HEAD_GAUSSIAN ? threshold : -FLT_MAX;
        select_boxes(b, head->output, (kiln_tensor *[]){x, anchors, page}, layout, threshold);
    }
    return kiln_builder_take_status(b);
}

/* The layer does its own thresholding and NMS, so the options go into it. */
static kiln_status setup_ssd(kiln_setup *setup) {
    kiln_graph *graph = setup->builder.graph;
    const kiln_head *head = &graph->metadata.heads.items[graph->metadata.heads.count - 1];
    float threshold;
    KILN_TRY(kiln_setup_box_rules(setup, head->classes, KILN_RESULT_SSD_ROWS, &threshold));
    KILN_TRY(kiln_graph_select_outputs(graph, &head->output, 1));
    kiln_node *node = graph->outputs.items[0].tensor->producer;
    if (!node || node->op != KILN_OP_DETECTION_OUTPUT)
        return kiln_fail(KILN_UNSUPPORTED, "'%s' is not a plain DetectionOutput", head->output);
    kiln_detection_output_attrs *attrs = &node->attrs.detection_output;
    if (setup->options.has_threshold && setup->options.threshold < attrs->score_threshold)
        kiln_notice(&setup->observer,
                    "'%s' has its own confidence_threshold of %g, and gives no boxes below that",
                    head->output, attrs->score_threshold);
    if (!setup->nvinfer) /* whose classes may not all compete for keep_top_k */
        attrs->score_threshold = fmaxf(attrs->score_threshold, threshold);
    if (setup->options.has_nms)
        attrs->nms_threshold = setup->options.nms;
    setup->pipeline->background = attrs->background;
    return NULL;
}

static kiln_status setup_onnx(kiln_setup *setup, kiln_onnx_head kind,
                              kiln_select_boxes_attrs layout) {
    kiln_builder *b = &setup->builder;
    kiln_port output = b->graph->outputs.items[0];
    float threshold;
    setup->is_ultralytics = true;
    if (kind == KILN_ONNX_CORNERS) {
        int classes = setup->labels.count ? setup->labels.count
                      : setup->nvinfer    ? setup->nvinfer->class_count
                                          : 0;
        if (!classes)
            return kiln_fail(KILN_BAD_ARGUMENT,
                             "does not say how many classes it has; give --labels");
        b->graph->outputs.count = 1;
        return kiln_setup_box_rules(setup, classes, KILN_RESULT_CORNERS, &threshold);
    }
    KILN_TRY(kiln_setup_box_rules(setup, layout.classes, KILN_RESULT_CANDIDATES, &threshold));
    kiln_tensor *page = begin_selection(setup);
    kiln_tensor *anchor = kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(1, 2), (float[]){1, 1});
    layout.objectness_threshold = threshold;
    select_boxes(b, output.name, (kiln_tensor *[]){output.tensor, anchor, page}, layout, threshold);
    return kiln_builder_take_status(b);
}

/* The last output whose name holds `part`, or NULL. */
static const kiln_port *find_output(const kiln_graph *graph, const char *part) {
    for (int i = graph->outputs.count - 1; i >= 0; i--)
        if (strstr(graph->outputs.items[i].name, part))
            return &graph->outputs.items[i];
    return NULL;
}

/* DeepStream's own parser, which runs unless a configuration names another, reads DetectNet's two
 * outputs. It finds them by these parts of their names. */
static bool is_detectnet(const kiln_setup *setup) {
    const kiln_graph *graph = setup->builder.graph;
    return setup->nvinfer && !setup->nvinfer->box_parser && find_output(graph, "cov") &&
           find_output(graph, "bbox");
}

static kiln_status setup_detectnet(kiln_setup *setup) {
    kiln_graph *graph = setup->builder.graph;
    kiln_port coverage = *find_output(graph, "cov"), edges = *find_output(graph, "bbox");
    kiln_shape expected = coverage.tensor->shape;
    expected.dims[0] = setup->pipeline->info.batch;
    expected.dims[1] *= 4;
    if (expected.rank != 4 || !kiln_shape_equal(&edges.tensor->shape, &expected) ||
        coverage.tensor->shape.dims[0] != expected.dims[0] || !kiln_shape_elements(&expected) ||
        coverage.tensor->dtype != KILN_FLOAT32 || edges.tensor->dtype != KILN_FLOAT32)
        return kiln_fail(KILN_UNSUPPORTED,
                         "DeepStream's own parser needs a map of scores for each class in '%s', "
                         "and four of edges in '%s'; they are %s and %s",
                         coverage.name, edges.name, kiln_shape_name(&coverage.tensor->shape).text,
                         kiln_shape_name(&edges.tensor->shape).text);
    graph->outputs.items[0] = coverage;
    graph->outputs.items[1] = edges;
    graph->outputs.count = 2;
    return kiln_setup_box_rules(setup, (int)coverage.tensor->shape.dims[1], KILN_RESULT_COVERAGE,
                                &(float){0});
}

static kiln_onnx_head find_onnx_head(const kiln_setup *setup, kiln_select_boxes_attrs *out_layout) {
    const kiln_graph *graph = setup->builder.graph;
    const kiln_shape *shape = &graph->outputs.items[0].tensor->shape;
    if (graph->metadata.picture.fit) /* Darknet and Caffe models state their heads */
        return KILN_ONNX_NO_HEAD;
    /* DeepStream-Yolo's exports have their own decoding, whatever the network. */
    const char *parser = setup->nvinfer ? setup->nvinfer->box_parser : NULL;
    if (parser && strstr(parser, "NvDsInferParseYolo") && shape->rank == 3 && shape->dims[2] == 6 &&
        shape->dims[0] == setup->pipeline->info.batch &&
        graph->outputs.items[0].tensor->dtype == KILN_FLOAT32)
        return KILN_ONNX_CORNERS;
    if (holds_scores(graph->outputs.items[0].tensor, setup->pipeline->info.batch) &&
        setup->pipeline->task != KILN_TASK_DETECT)
        return KILN_ONNX_NO_HEAD;
    return kiln_recognize_onnx_head(graph, &setup->pipeline->info, setup->labels.count, out_layout);
}

kiln_status kiln_setup_outputs(kiln_setup *setup) {
    const kiln_metadata *metadata = &setup->builder.graph->metadata;
    kiln_task task = setup->pipeline->task;
    kiln_select_boxes_attrs layout = {0};
    kiln_onnx_head onnx = find_onnx_head(setup, &layout);
    bool has_boxes = metadata->heads.count || is_detectnet(setup) || onnx != KILN_ONNX_NO_HEAD;
    setup->pipeline->background = -1;
    if (has_boxes && task == KILN_TASK_CLASSIFY)
        return kiln_fail(KILN_BAD_ARGUMENT, "is a detector, not a classifier; use `kiln detect`");
    if (!has_boxes && task == KILN_TASK_DETECT)
        return kiln_fail(
            KILN_UNSUPPORTED,
            "has no detection head that kiln decodes (Darknet's, SSD's, or the output of "
            "YOLOv5 or YOLOv8); `kiln classify` gives classes, and `kiln run` raw outputs");
    if (!has_boxes)
        return setup_classifier(setup);
    if (!metadata->heads.count)
        return is_detectnet(setup) ? setup_detectnet(setup) : setup_onnx(setup, onnx, layout);
    return metadata->heads.items[0].kind == KILN_HEAD_SSD ? setup_ssd(setup) : setup_darknet(setup);
}
