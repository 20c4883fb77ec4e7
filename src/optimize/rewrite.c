#include "optimize/rewrite.h"

#include "graph/ops.h"

#include <string.h>

kiln_status kiln_place_node(kiln_rewriter *r, kiln_node *node) {
    kiln_remove_node(r, node);
    node->index = r->placed.count;
    return KILN_APPEND(&r->scratch, r->placed, node);
}

void kiln_remove_node(kiln_rewriter *r, kiln_node *node) {
    if (node->index >= 0 && node->index < r->placed.count && r->placed.items[node->index] == node)
        r->placed.items[node->index] = NULL;
    node->index = KILN_NODE_REMOVED;
}

static kiln_status rewrite_nodes(kiln_rewriter *r, kiln_pass *pass) {
    kiln_graph *graph = r->graph;
    for (int i = 0; i < graph->nodes.count; i++)
        graph->nodes.items[i]->index = KILN_NODE_PENDING;
    for (int i = 0; i < graph->nodes.count; i++) {
        kiln_node *node = graph->nodes.items[i];
        if (node->index == KILN_NODE_PENDING)
            KILN_TRY(pass(r, node));
        if (node->index == KILN_NODE_PENDING)
            KILN_TRY(kiln_place_node(r, node));
    }
    for (int id = 0; id < graph->tensors.count; id++) {
        kiln_tensor *tensor = graph->tensors.items[id];
        if (tensor->producer && tensor->producer->index == KILN_NODE_REMOVED)
            tensor->producer = NULL;
    }
    graph->nodes.count = 0;
    for (int i = 0; i < r->placed.count; i++)
        if (r->placed.items[i])
            KILN_TRY(KILN_APPEND(&graph->arena, graph->nodes, r->placed.items[i]));
    return kiln_graph_prune(graph);
}

kiln_status kiln_run_pass(kiln_graph *graph, kiln_pass *pass) {
    return kiln_run_pass_with(graph, pass, NULL);
}

kiln_status kiln_run_pass_with(kiln_graph *graph, kiln_pass *pass, const void *user) {
    kiln_rewriter r = {.graph = graph, .first_new_id = graph->tensors.count, .user = user};
    kiln_status status = rewrite_nodes(&r, pass);
    kiln_arena_free(&r.scratch);
    return status;
}

kiln_status kiln_insert_node(kiln_rewriter *r, kiln_op op, const kiln_attrs *attrs,
                             kiln_tensor *const *inputs, int input_count,
                             kiln_tensor **out_output) {
    kiln_node *node;
    KILN_TRY(kiln_graph_make_node(r->graph, op, attrs, inputs, input_count, &node));
    *out_output = node->outputs[0];
    return kiln_place_node(r, node);
}

kiln_status kiln_share_constant(kiln_rewriter *r, const kiln_tensor *constant,
                                const kiln_shape *shape, kiln_tensor **out_constant) {
    KILN_TRY(kiln_graph_add_tensor(r->graph, constant->dtype, shape, out_constant));
    (*out_constant)->is_constant = true;
    (*out_constant)->values = kiln_blob_retain(constant->values);
    return NULL;
}

kiln_status kiln_recast_node(kiln_rewriter *r, kiln_node *node, kiln_op op,
                             kiln_tensor *const *inputs, int input_count) {
    int slot_count = kiln_op_info_of(op)->input_slots;
    kiln_tensor **slots = KILN_NEW(&r->graph->arena, kiln_tensor *, slot_count);
    if (!slots)
        return kiln_no_memory();
    memcpy(slots, inputs, input_count * sizeof *inputs);
    node->op = op;
    node->inputs = slots;
    node->input_count = slot_count;
    node->activation = (kiln_activation){KILN_ACT_NONE};
    memset(&node->attrs, 0, sizeof node->attrs);
    return NULL;
}

kiln_status kiln_renew_output(kiln_rewriter *r, kiln_node *node, const kiln_shape *shape) {
    kiln_tensor *old = node->outputs[0], *fresh;
    KILN_TRY(kiln_graph_add_tensor(r->graph, old->dtype, shape, &fresh));
    for (int i = 0; i < old->readers.count; i++) {
        kiln_node *reader = old->readers.items[i];
        for (int slot = 0; slot < reader->input_count; slot++)
            if (reader->inputs[slot] == old)
                reader->inputs[slot] = fresh;
        KILN_TRY(KILN_APPEND(&r->graph->arena, fresh->readers, reader));
    }
    old->producer = NULL;
    fresh->producer = node;
    node->outputs[0] = fresh;
    return NULL;
}

kiln_node *kiln_private_producer(const kiln_tensor *tensor) {
    return tensor->readers.count == 1 && !tensor->is_output ? tensor->producer : NULL;
}

kiln_host kiln_find_host(const kiln_tensor *tensor) {
    kiln_node *producer = kiln_private_producer(tensor);
    if (producer && producer->op == KILN_OP_RESHAPE)
        return (kiln_host){kiln_private_producer(producer->inputs[0]), producer};
    return (kiln_host){producer};
}

bool kiln_host_has_channels_on(kiln_host host, int axis) {
    const kiln_shape *own = &host.node->outputs[0]->shape;
    const kiln_shape *seen = host.reshape ? &host.reshape->outputs[0]->shape : own;
    return own->rank > 1 && own->dims[1] == seen->dims[axis] &&
           own->dims[0] == kiln_shape_span(seen, 0, axis);
}

kiln_status kiln_absorb(kiln_rewriter *r, kiln_host host, kiln_node *reader) {
    if (host.reshape) {
        KILN_TRY(kiln_renew_output(r, host.node, &host.node->outputs[0]->shape));
        host.node->outputs[0]->stands_for = reader->outputs[0];
    }
    kiln_node *last = host.reshape ? host.reshape : host.node;
    last->outputs[0]->producer = NULL;
    last->outputs[0] = reader->outputs[0];
    last->outputs[0]->producer = last;
    kiln_remove_node(r, reader);
    return kiln_node_inherit_layers(r->graph, host.node, reader);
}
