/* The rows of the operator table. Each is defined beside its shape rule and reference kernel. */
#ifndef KILN_GRAPH_OPS_ROWS_H
#define KILN_GRAPH_OPS_ROWS_H

#include "graph/ops.h"

extern const kiln_op_info kiln_activation_op, kiln_affine_op, kiln_yolo_op;
extern const kiln_op_info kiln_binary_op, kiln_where_op, kiln_cast_op;
extern const kiln_op_info kiln_conv_op, kiln_deconv_op, kiln_local_op;
extern const kiln_op_info kiln_detection_output_op;
extern const kiln_op_info kiln_gather_op, kiln_gather_elements_op;
extern const kiln_op_info kiln_matmul_op;
extern const kiln_op_info kiln_copy_op, kiln_reshape_op, kiln_transpose_op, kiln_slice_op,
    kiln_concat_op, kiln_pad_op, kiln_tile_op;
extern const kiln_op_info kiln_sample_picture_op, kiln_select_boxes_op;
extern const kiln_op_info kiln_pool_op, kiln_pool_index_op, kiln_unpool_op;
extern const kiln_op_info kiln_reduce_op, kiln_softmax_op, kiln_normalize_op, kiln_lrn_op;
extern const kiln_op_info kiln_resize_op;
extern const kiln_op_info kiln_top_k_op;

#endif
