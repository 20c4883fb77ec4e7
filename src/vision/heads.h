/* Where each kind of detection head keeps its boxes, in the terms of KILN_OP_SELECT_BOXES. */
#ifndef KILN_VISION_HEADS_H
#define KILN_VISION_HEADS_H

#include "graph/graph.h"

#include <kiln/vision.h>

/* Fills the layout, and [head->boxes][2] anchors in the network's pixels. */
void kiln_describe_darknet_head(const kiln_head *head, const kiln_shape *shape,
                                const kiln_vision_info *input, bool as_deepstream,
                                kiln_select_boxes_attrs *out_layout, float *out_anchors);

typedef enum kiln_onnx_head {
    KILN_ONNX_NO_HEAD,
    KILN_ONNX_CENTRES, /* YOLOv5's [N, boxes, 5 + classes], or YOLOv8's [N, 4 + classes, boxes] */
    KILN_ONNX_CORNERS, /* [N, boxes, 6 or more], decoded already */
} kiln_onnx_head;

/* Goes by the first output's shape, and by the count of labels if that is not 0. The layout is
 * filled for KILN_ONNX_CENTRES, with one anchor of 1 x 1. */
kiln_onnx_head kiln_recognize_onnx_head(const kiln_graph *graph, const kiln_vision_info *input,
                                        int label_count, kiln_select_boxes_attrs *out_layout);

#endif
