/* An OpenCL device may allow only 128 MB in one allocation, and VGG's first fully connected layer
 * has 411 MB of weights. Such a layer becomes several with a share of the filters each, side by
 * side in a concat. */
#include "backend/gpu/rewrites.h"

#define PACKING_GROWTH 2    /* at most, by padding or by Winograd's transform */
#define FILTER_MULTIPLE 128 /* the widest panel */

/* Entries `first` to `first + count - 1` along a constant's first axis. Nothing is copied. */
static kiln_status share_of(kiln_graph *graph, const kiln_tensor *constant, int64_t first,
                            int64_t count, kiln_tensor **out_share) {
    kiln_shape shape = constant->shape;
    size_t entry_bytes = kiln_tensor_bytes(constant) / shape.dims[0];
    shape.dims[0] = count;
    KILN_TRY(kiln_graph_add_tensor(graph, constant->dtype, &shape, out_share));
    (*out_share)->is_constant = true;
    return kiln_blob_slice(constant->values, first * entry_bytes, count * entry_bytes,
                           &(*out_share)->values);
}

static kiln_status place_share(kiln_rewriter *r, const kiln_node *node, int64_t first,
                               int64_t count, kiln_tensor **out_result) {
    kiln_tensor *inputs[KILN_CONV_SLOTS] = {node->inputs[KILN_CONV_X]};
    for (int slot = KILN_CONV_WEIGHTS; slot <= KILN_CONV_SLOPE; slot++) {
        if (node->inputs[slot])
            KILN_TRY(share_of(r->graph, node->inputs[slot], first, count, &inputs[slot]));
    }
    if (node->inputs[KILN_CONV_RESIDUAL]) {
        kiln_attrs channels = {.slice = {node->outputs[0]->shape, {0, first}, {1, 1, 1, 1}}};
        channels.slice.shape.dims[1] = count;
        KILN_TRY(kiln_insert_node(r, KILN_OP_SLICE, &channels, &node->inputs[KILN_CONV_RESIDUAL], 1,
                                  &inputs[KILN_CONV_RESIDUAL]));
    }
    kiln_node *conv;
    KILN_TRY(
        kiln_gpu_place_part(r, node, KILN_OP_CONV, &node->attrs, inputs, KILN_CONV_SLOTS, &conv));
    conv->activation = node->activation;
    *out_result = conv->outputs[0];
    return NULL;
}

static kiln_status split(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_CONV || node->attrs.conv.groups != 1)
        return NULL;
    const size_t room = *(const size_t *)r->user / PACKING_GROWTH;
    const size_t bytes = kiln_tensor_bytes(node->inputs[KILN_CONV_WEIGHTS]);
    if (bytes <= room)
        return NULL;
    int64_t filters = node->outputs[0]->shape.dims[1];
    int64_t each = kiln_max(room / (bytes / filters) / FILTER_MULTIPLE, 1) * FILTER_MULTIPLE;
    int count = (int)kiln_ceil_div(filters, each);
    kiln_tensor **shares = KILN_NEW(&r->graph->arena, kiln_tensor *, count);
    if (!shares)
        return kiln_no_memory();
    for (int i = 0; i < count; i++)
        KILN_TRY(place_share(r, node, i * each, kiln_min(each, filters - i * each), &shares[i]));
    node->op = KILN_OP_CONCAT;
    node->attrs = (kiln_attrs){.axis = 1};
    node->activation = (kiln_activation){KILN_ACT_NONE};
    node->inputs = shares;
    node->input_count = count;
    return NULL;
}

kiln_status kiln_gpu_split_wide_layers(kiln_graph *graph, size_t max_allocation) {
    return kiln_run_pass_with(graph, split, &max_allocation);
}
