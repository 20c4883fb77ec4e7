/* Deep copies of a graph. */
#include "graph/graph.h"

#include <string.h>

/* Gives a list that was copied by value items of its own. Yields false when memory runs out. */
#define DETACH(arena, list)          \
    ((list).capacity = (list).count, \
     ((list).items = kiln_arena_copy(arena, (list).items, (list).count, sizeof *(list).items)))

static const char *copy_name(kiln_graph *clone, const char *name) {
    return kiln_arena_strdup(&clone->arena, name);
}

static kiln_tensor *twin_of(const kiln_graph *clone, const kiln_tensor *tensor) {
    return tensor ? clone->tensors.items[tensor->id] : NULL;
}

static kiln_status copy_tensor(kiln_graph *clone, const kiln_tensor *tensor) {
    kiln_tensor *copy;
    KILN_TRY(kiln_graph_add_tensor(clone, tensor->dtype, &tensor->shape, &copy));
    copy->is_constant = tensor->is_constant;
    copy->is_ragged = tensor->is_ragged;
    copy->values = kiln_blob_retain(tensor->values);
    return NULL;
}

static kiln_status copy_node(kiln_graph *clone, const kiln_node *node) {
    kiln_node *copy = kiln_arena_copy(&clone->arena, node, 1, sizeof *node);
    if (!copy || !DETACH(&clone->arena, copy->layers))
        return kiln_no_memory();
    copy->inputs = KILN_NEW(&clone->arena, kiln_tensor *, node->input_count);
    if (!copy->inputs)
        return kiln_no_memory();
    for (int i = 0; i < node->input_count; i++)
        copy->inputs[i] = twin_of(clone, node->inputs[i]);
    for (int i = 0; i < node->output_count; i++) {
        copy->outputs[i] = clone->tensors.items[node->outputs[i]->id];
        copy->outputs[i]->producer = copy;
    }
    return KILN_APPEND(&clone->arena, clone->nodes, copy);
}

static kiln_status copy_layer(kiln_graph *clone, kiln_layer layer) {
    layer.name = copy_name(clone, layer.name);
    layer.type = copy_name(clone, layer.type);
    if (!layer.name || !layer.type || !DETACH(&clone->arena, layer.input_shapes) ||
        !DETACH(&clone->arena, layer.output_shapes))
        return kiln_no_memory();
    return KILN_APPEND(&clone->arena, clone->layers, layer);
}

static kiln_status rebind_ports(kiln_graph *clone, kiln_port *ports, int count) {
    for (int i = 0; i < count; i++) {
        ports[i] = (kiln_port){copy_name(clone, ports[i].name), twin_of(clone, ports[i].tensor)};
        if (!ports[i].name)
            return kiln_no_memory();
    }
    return NULL;
}

static kiln_status copy_names(kiln_graph *clone, const kiln_map *names) {
    for (size_t i = 0; i < names->capacity; i++) {
        if (!names->slots[i].key)
            continue;
        const char *name = copy_name(clone, names->slots[i].key);
        if (!name)
            return kiln_no_memory();
        KILN_TRY(kiln_map_put(&clone->arena, &clone->tensors_by_name, name,
                              twin_of(clone, names->slots[i].value)));
    }
    return NULL;
}

static kiln_status copy_graph(kiln_graph *clone, const kiln_graph *graph) {
    for (int i = 0; i < graph->tensors.count; i++)
        KILN_TRY(copy_tensor(clone, graph->tensors.items[i]));
    for (int i = 0; i < graph->nodes.count; i++)
        KILN_TRY(copy_node(clone, graph->nodes.items[i]));
    for (int i = 0; i < graph->layers.count; i++)
        KILN_TRY(copy_layer(clone, graph->layers.items[i]));
    clone->inputs = graph->inputs;
    clone->outputs = graph->outputs;
    if (!DETACH(&clone->arena, clone->inputs) || !DETACH(&clone->arena, clone->outputs))
        return kiln_no_memory();
    KILN_TRY(rebind_ports(clone, clone->inputs.items, clone->inputs.count));
    KILN_TRY(rebind_ports(clone, clone->outputs.items, clone->outputs.count));
    KILN_TRY(copy_names(clone, &graph->tensors_by_name));
    KILN_TRY(kiln_metadata_copy(&clone->arena, &graph->metadata, &clone->metadata));
    clone->has_seeded_weights = graph->has_seeded_weights;
    return kiln_graph_link(clone);
}

kiln_status kiln_graph_clone(const kiln_graph *graph, kiln_graph **out_clone) {
    KILN_TRY(kiln_graph_create(out_clone));
    kiln_status status = copy_graph(*out_clone, graph);
    if (status) {
        kiln_graph_destroy(*out_clone);
        *out_clone = NULL;
    }
    return status;
}
