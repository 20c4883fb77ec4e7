#include "graph/graph.h"

#include "graph/ops.h"

#include <stdlib.h>
#include <string.h>

kiln_status kiln_graph_create(kiln_graph **out_graph) {
    *out_graph = calloc(1, sizeof **out_graph);
    return *out_graph ? NULL : kiln_no_memory();
}

void kiln_graph_destroy(kiln_graph *graph) {
    if (!graph)
        return;
    for (int i = 0; i < graph->tensors.count; i++)
        kiln_blob_release(graph->tensors.items[i]->values);
    kiln_arena_free(&graph->arena);
    free(graph);
}

kiln_status kiln_graph_add_tensor(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape,
                                  kiln_tensor **out_tensor) {
    *out_tensor = NULL;
    KILN_TRY(kiln_shape_check(shape));
    kiln_tensor *tensor = KILN_NEW(&graph->arena, kiln_tensor, 1);
    if (!tensor)
        return kiln_no_memory();
    *tensor = (kiln_tensor){.id = graph->tensors.count, .dtype = dtype, .shape = *shape};
    KILN_TRY(KILN_APPEND(&graph->arena, graph->tensors, tensor));
    *out_tensor = tensor;
    return NULL;
}

kiln_status kiln_graph_add_constant(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape,
                                    kiln_tensor **out_tensor) {
    KILN_TRY(kiln_graph_add_tensor(graph, dtype, shape, out_tensor));
    (*out_tensor)->is_constant = true;
    return kiln_blob_create(kiln_tensor_bytes(*out_tensor), &(*out_tensor)->values);
}

static kiln_status check_inputs(const kiln_op_info *info, const kiln_node *node) {
    int required = info->input_slots ? info->required_inputs : node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_tensor *input = node->inputs[i];
        if (!input && i < required)
            return kiln_fail(KILN_BAD_INPUT, "%s lacks its input %d", info->name, i + 1);
        if (input && input->is_ragged && node->op != KILN_OP_COPY)
            return kiln_fail(KILN_UNSUPPORTED,
                             "%s reads a list of detections, whose length depends on the data",
                             info->name);
    }
    return NULL;
}

/* Runs the shape rule on stand-ins, so that a refused node leaves no tensor behind. */
static kiln_status make_outputs(kiln_graph *graph, const kiln_op_info *info, kiln_node *node) {
    kiln_tensor inferred[KILN_MAX_NODE_OUTPUTS] = {0};
    kiln_node trial = *node;
    for (int i = 0; i < node->output_count; i++)
        trial.outputs[i] = &inferred[i];
    KILN_TRY(info->infer(&trial));
    for (int i = 0; i < node->output_count; i++)
        KILN_TRY(kiln_shape_check(&inferred[i].shape));
    if (kiln_node_flops(&trial) > KILN_MAX_NODE_FLOPS)
        return kiln_fail(KILN_UNSUPPORTED, "%s is past the limit of %.0e operations in one layer",
                         info->name, (double)KILN_MAX_NODE_FLOPS);
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(
            kiln_graph_add_tensor(graph, inferred[i].dtype, &inferred[i].shape, &node->outputs[i]));
        node->outputs[i]->producer = node;
        node->outputs[i]->is_ragged = inferred[i].is_ragged;
    }
    return NULL;
}

kiln_status kiln_graph_make_node(kiln_graph *graph, kiln_op op, const kiln_attrs *attrs,
                                 kiln_tensor *const *inputs, int input_count,
                                 kiln_node **out_node) {
    *out_node = NULL;
    const kiln_op_info *info = kiln_op_info_of(op);
    int slots = info->input_slots ? info->input_slots : input_count;
    if (input_count < info->required_inputs || input_count > slots)
        return kiln_fail(KILN_BAD_INPUT, "%s cannot take %d inputs", info->name, input_count);

    kiln_node *node = KILN_NEW(&graph->arena, kiln_node, 1);
    kiln_tensor **slot_list = KILN_NEW(&graph->arena, kiln_tensor *, slots);
    if (!node || !slot_list)
        return kiln_no_memory();
    memcpy(slot_list, inputs, input_count * sizeof *inputs);
    node->op = op;
    if (attrs)
        node->attrs = *attrs;
    node->inputs = slot_list;
    node->input_count = slots;
    node->output_count = info->output_count;
    KILN_TRY(check_inputs(info, node));
    KILN_TRY(make_outputs(graph, info, node));
    *out_node = node;
    return NULL;
}

kiln_status kiln_node_inherit_layers(kiln_graph *graph, kiln_node *node, const kiln_node *from) {
    for (int i = 0; i < from->layers.count; i++) {
        int layer = from->layers.items[i], place = node->layers.count;
        while (place > 0 && node->layers.items[place - 1] > layer)
            place--;
        if (place > 0 && node->layers.items[place - 1] == layer)
            continue;
        KILN_TRY(KILN_APPEND(&graph->arena, node->layers, layer));
        int *items = node->layers.items;
        memmove(items + place + 1, items + place, (node->layers.count - 1 - place) * sizeof *items);
        items[place] = layer;
    }
    return NULL;
}

kiln_status kiln_graph_link(kiln_graph *graph) {
    for (int i = 0; i < graph->tensors.count; i++) {
        graph->tensors.items[i]->readers.count = 0;
        graph->tensors.items[i]->is_output = false;
    }
    for (int i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].tensor->is_output = true;
    for (int i = 0; i < graph->nodes.count; i++) {
        kiln_node *node = graph->nodes.items[i];
        node->index = i;
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot])
                KILN_TRY(KILN_APPEND(&graph->arena, node->inputs[slot]->readers, node));
    }
    return NULL;
}

/* False for what pruning has dropped. */
static bool is_available(const kiln_graph *graph, const kiln_tensor *tensor) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].tensor == tensor)
            return true;
    return tensor->producer || tensor->values;
}

static kiln_status find_port(kiln_graph *graph, const char *name, kiln_port *out_port) {
    for (int i = 0; i < graph->outputs.count; i++) {
        *out_port = graph->outputs.items[i];
        if (strcmp(out_port->name, name) == 0)
            return NULL;
    }
    out_port->tensor = kiln_map_get(&graph->tensors_by_name, name);
    if (!out_port->tensor)
        return kiln_fail(KILN_BAD_ARGUMENT, "the model has no tensor named '%s'", name);
    if (!is_available(graph, out_port->tensor))
        return kiln_fail(KILN_BAD_ARGUMENT, "tensor '%s' is not computed at inference", name);
    out_port->name = kiln_arena_strdup(&graph->arena, name);
    return out_port->name ? NULL : kiln_no_memory();
}

kiln_status kiln_graph_select_outputs(kiln_graph *graph, const char *const *names, int count) {
    kiln_port *ports = KILN_NEW(&graph->arena, kiln_port, count);
    if (!ports)
        return kiln_no_memory();
    kiln_map chosen = {0};
    for (int i = 0; i < count; i++) {
        if (kiln_map_get(&chosen, names[i]))
            return kiln_fail(KILN_BAD_ARGUMENT, "output '%s' is asked for twice", names[i]);
        KILN_TRY(find_port(graph, names[i], &ports[i]));
        KILN_TRY(kiln_map_put(&graph->arena, &chosen, ports[i].name, &ports[i]));
    }
    graph->outputs.items = ports;
    graph->outputs.count = graph->outputs.capacity = count;
    return kiln_graph_link(graph);
}

static bool is_node_needed(const kiln_node *node, const bool *needed) {
    for (int i = 0; i < node->output_count; i++)
        if (needed[node->outputs[i]->id])
            return true;
    return false;
}

/* Sets needed[id] for each tensor that an output depends on. */
static void mark_needed(const kiln_graph *graph, bool *needed) {
    for (int i = 0; i < graph->outputs.count; i++)
        needed[graph->outputs.items[i].tensor->id] = true;
    for (int i = graph->nodes.count - 1; i >= 0; i--) {
        const kiln_node *node = graph->nodes.items[i];
        if (!is_node_needed(node, needed))
            continue;
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot])
                needed[node->inputs[slot]->id] = true;
    }
}

static void drop_nodes(kiln_graph *graph, const bool *needed) {
    int kept = 0;
    for (int i = 0; i < graph->nodes.count; i++) {
        kiln_node *node = graph->nodes.items[i];
        if (is_node_needed(node, needed)) {
            graph->nodes.items[kept++] = node;
            continue;
        }
        for (int k = 0; k < node->output_count; k++)
            if (node->outputs[k]->producer == node)
                node->outputs[k]->producer = NULL;
    }
    graph->nodes.count = kept;
}

kiln_status kiln_graph_prune(kiln_graph *graph) {
    bool *needed = calloc(graph->tensors.count + 1, sizeof *needed);
    if (!needed)
        return kiln_no_memory();
    mark_needed(graph, needed);
    drop_nodes(graph, needed);
    for (int id = 0; id < graph->tensors.count; id++) {
        if (needed[id])
            continue;
        kiln_blob_release(graph->tensors.items[id]->values);
        graph->tensors.items[id]->values = NULL;
    }
    free(needed);
    return kiln_graph_link(graph);
}
