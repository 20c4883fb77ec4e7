#include "backend/gpu/rewrites.h"

kiln_status kiln_gpu_place_part(kiln_rewriter *r, const kiln_node *whole, kiln_op op,
                                const kiln_attrs *attrs, kiln_tensor *const *inputs,
                                int input_count, kiln_node **out_part) {
    KILN_TRY(kiln_graph_make_node(r->graph, op, attrs, inputs, input_count, out_part));
    KILN_TRY(kiln_node_inherit_layers(r->graph, *out_part, whole));
    return kiln_place_node(r, *out_part);
}

static kiln_status split_detection_output(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_DETECTION_OUTPUT)
        return NULL;
    kiln_node *suppress;
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_SUPPRESS_BOXES, &node->attrs, node->inputs,
                                 node->input_count, &suppress));
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_MERGE_BOXES, suppress->outputs, 2));
    node->attrs = suppress->attrs;
    return NULL;
}

kiln_status kiln_gpu_split_detection_outputs(kiln_graph *graph) {
    return kiln_run_pass(graph, split_detection_output);
}
