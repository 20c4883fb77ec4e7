/* A configuration file of DeepStream's nvinfer, which names a model and says how to use it. */
#ifndef KILN_IMPORT_NVINFER_H
#define KILN_IMPORT_NVINFER_H

#include "base/arena.h"
#include "base/blob.h"

/* Sizes and offsets are in pixels of the picture, and 0 is no limit. */
typedef struct kiln_class_rule {
    double threshold, post_threshold, nms;
    double eps, min_boxes, min_score; /* DBSCAN's */
    double top_k;                     /* negative for all */
    double min_width, min_height, max_width, max_height, top_offset, bottom_offset;
} kiln_class_rule;

typedef struct kiln_nvinfer_class {
    int class_id;
    kiln_class_rule rule;
} kiln_nvinfer_class;

typedef struct kiln_numbers {
    const double *items;
    int count;
} kiln_numbers;

/* Values of `network_mode`, `cluster_mode` and `input_order`. */
enum {
    KILN_NVINFER_FP32,
    KILN_NVINFER_INT8,
    KILN_NVINFER_FP16
};
enum {
    KILN_NVINFER_GROUP_RECTANGLES,
    KILN_NVINFER_DBSCAN,
    KILN_NVINFER_NMS,
    KILN_NVINFER_DBSCAN_THEN_NMS,
    KILN_NVINFER_NO_CLUSTERING
};
enum {
    KILN_NVINFER_NHWC = 1
};

/* Paths are as written, and absent text is NULL. */
typedef struct kiln_nvinfer {
    const char *darknet_path, *caffe_path, *onnx_path, *weights_path, *labels_path, *mean_path;
    const char *output_names, *box_parser;
    double scale, classifier_threshold;
    kiln_numbers offsets, input_dims, dropped_classes;
    int color_format, network_mode, input_order, batch, class_count, cluster_mode;
    int keeps_aspect_ratio, pads_symmetrically, crops_to_offsets;
    int uses_dbscan; /* the old key, which `cluster_mode` takes in */
    kiln_class_rule all_classes;
    KILN_LIST(kiln_nvinfer_class) classes;
} kiln_nvinfer;

/* Whether the text has a [property] section. */
bool kiln_is_nvinfer(const kiln_blob *bytes);

kiln_status kiln_nvinfer_parse(kiln_arena *arena, const kiln_blob *bytes, kiln_nvinfer *out_config);

/* What `network-mode` asks for, with a notice if that is INT8. AUTO for NULL. */
kiln_precision kiln_nvinfer_precision(const kiln_nvinfer *config, const kiln_observer *observer);

#endif
