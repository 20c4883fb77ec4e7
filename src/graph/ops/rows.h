/* The rows of the operator table. Each is defined beside its shape rule and reference kernel. */
#ifndef KILN_GRAPH_OPS_ROWS_H
#define KILN_GRAPH_OPS_ROWS_H

#include "graph/ops.h"

#define KILN_ROWS(ROW)                      \
    ROW(CONV, conv)                         \
    ROW(DECONV, deconv)                     \
    ROW(LOCAL, local)                       \
    ROW(MATMUL, matmul)                     \
    ROW(POOL, pool)                         \
    ROW(POOL_INDEX, pool_index)             \
    ROW(UNPOOL, unpool)                     \
    ROW(RESIZE, resize)                     \
    ROW(GRID_SAMPLE, grid_sample)           \
    ROW(ROI_ALIGN, roi_align)               \
    ROW(ACTIVATION, activation)             \
    ROW(AFFINE, affine)                     \
    ROW(BINARY, binary)                     \
    ROW(WHERE, where)                       \
    ROW(CAST, cast)                         \
    ROW(YOLO, yolo)                         \
    ROW(REDUCE, reduce)                     \
    ROW(SOFTMAX, softmax)                   \
    ROW(NORMALIZE, normalize)               \
    ROW(LRN, lrn)                           \
    ROW(TOP_K, top_k)                       \
    ROW(COPY, copy)                         \
    ROW(RESHAPE, reshape)                   \
    ROW(TRANSPOSE, transpose)               \
    ROW(SLICE, slice)                       \
    ROW(CONCAT, concat)                     \
    ROW(PAD, pad)                           \
    ROW(TILE, tile)                         \
    ROW(GATHER, gather)                     \
    ROW(GATHER_ELEMENTS, gather_elements)   \
    ROW(DETECTION_OUTPUT, detection_output) \
    ROW(SUPPRESS_BOXES, suppress_boxes)     \
    ROW(MERGE_BOXES, merge_boxes)           \
    ROW(MOMENTS, moments)                   \
    ROW(SAMPLE_PICTURE, sample_picture)     \
    ROW(SELECT_BOXES, select_boxes)

#define KILN_DECLARE_ROW(op, name) extern const kiln_op_info kiln_##name##_op;
KILN_ROWS(KILN_DECLARE_ROW)

#endif
