#include "graph/ops.h"

#include "graph/ops/rows.h"

static const kiln_op_info *const table[KILN_OP_COUNT] = {
    [KILN_OP_CONV] = &kiln_conv_op,
    [KILN_OP_DECONV] = &kiln_deconv_op,
    [KILN_OP_LOCAL] = &kiln_local_op,
    [KILN_OP_MATMUL] = &kiln_matmul_op,
    [KILN_OP_POOL] = &kiln_pool_op,
    [KILN_OP_POOL_INDEX] = &kiln_pool_index_op,
    [KILN_OP_UNPOOL] = &kiln_unpool_op,
    [KILN_OP_RESIZE] = &kiln_resize_op,
    [KILN_OP_ACTIVATION] = &kiln_activation_op,
    [KILN_OP_AFFINE] = &kiln_affine_op,
    [KILN_OP_BINARY] = &kiln_binary_op,
    [KILN_OP_WHERE] = &kiln_where_op,
    [KILN_OP_CAST] = &kiln_cast_op,
    [KILN_OP_YOLO] = &kiln_yolo_op,
    [KILN_OP_REDUCE] = &kiln_reduce_op,
    [KILN_OP_SOFTMAX] = &kiln_softmax_op,
    [KILN_OP_NORMALIZE] = &kiln_normalize_op,
    [KILN_OP_LRN] = &kiln_lrn_op,
    [KILN_OP_TOP_K] = &kiln_top_k_op,
    [KILN_OP_COPY] = &kiln_copy_op,
    [KILN_OP_RESHAPE] = &kiln_reshape_op,
    [KILN_OP_TRANSPOSE] = &kiln_transpose_op,
    [KILN_OP_SLICE] = &kiln_slice_op,
    [KILN_OP_CONCAT] = &kiln_concat_op,
    [KILN_OP_PAD] = &kiln_pad_op,
    [KILN_OP_TILE] = &kiln_tile_op,
    [KILN_OP_GATHER] = &kiln_gather_op,
    [KILN_OP_GATHER_ELEMENTS] = &kiln_gather_elements_op,
    [KILN_OP_DETECTION_OUTPUT] = &kiln_detection_output_op,
    [KILN_OP_SAMPLE_PICTURE] = &kiln_sample_picture_op,
    [KILN_OP_SELECT_BOXES] = &kiln_select_boxes_op,
};

const kiln_op_info *kiln_op_info_of(kiln_op op) {
    return table[op];
}

int64_t kiln_node_flops(const kiln_node *node) {
    return table[node->op]->flops ? table[node->op]->flops(node) : 0;
}
