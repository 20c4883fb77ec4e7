/* The builder's bookkeeping, and constant folding. The short forms are in emit.c. */
#include "graph/builder.h"

#include "graph/ops.h"

#include <stdlib.h>
#include <string.h>

/* Folding may spend this much, in bytes written plus operations, and a few times the size of the
 * model's own constants. So its cost is linear in the file's size, whatever the file asks for. */
enum {
    FOLDING_ALLOWANCE = 64 << 20,
    FOLDING_PER_CONSTANT_BYTE = 4,
};

kiln_tensor *kiln_builder_placeholder(kiln_builder *b) {
    b->placeholder = (kiln_tensor){.id = -1, .shape = KILN_SHAPE(1, 1, 1, 1)};
    return &b->placeholder;
}

bool kiln_builder_check(kiln_builder *b, kiln_status status) {
    if (b->status)
        kiln_status_free(status);
    else
        b->status = status;
    return !b->status;
}

kiln_tensor *kiln_builder_fail(kiln_builder *b, const char *format, ...) {
    if (!b->status) {
        va_list arguments;
        va_start(arguments, format);
        b->status = kiln_vfail(KILN_BAD_INPUT, format, arguments);
        va_end(arguments);
    }
    return kiln_builder_placeholder(b);
}

kiln_status kiln_builder_take_status(kiln_builder *b) {
    kiln_status status = b->status;
    b->status = NULL;
    return status;
}

/* NULL after a failure. */
static const char *copy_string(kiln_builder *b, const char *text) {
    if (b->status)
        return NULL;
    const char *copy = kiln_arena_strdup(&b->graph->arena, text);
    if (!copy)
        b->status = kiln_no_memory();
    return copy;
}

kiln_layer *kiln_begin_layer(kiln_builder *b, const char *name, const char *type) {
    kiln_graph *graph = b->graph;
    kiln_layer layer = {.weight_offset = -1};
    layer.name = copy_string(b, name);
    layer.type = copy_string(b, type);
    if (b->status || !kiln_builder_check(b, KILN_APPEND(&graph->arena, graph->layers, layer)))
        return NULL;
    return &graph->layers.items[graph->layers.count - 1];
}

void kiln_end_layer(kiln_builder *b, kiln_tensor *const *inputs, int input_count,
                    kiln_tensor *const *outputs, int output_count) {
    if (b->status)
        return;
    kiln_arena *arena = &b->graph->arena;
    kiln_layer *layer = &b->graph->layers.items[b->graph->layers.count - 1];
    for (int i = 0; i < input_count; i++)
        kiln_builder_check(b, KILN_APPEND(arena, layer->input_shapes, inputs[i]->shape));
    for (int i = 0; i < output_count; i++)
        kiln_builder_check(b, KILN_APPEND(arena, layer->output_shapes, outputs[i]->shape));
}

/* Returns the graph's copy of the name, or NULL after a failure. */
static const char *name_tensor(kiln_builder *b, const char *name, kiln_tensor *tensor) {
    const char *key = copy_string(b, name);
    if (key)
        b->status = kiln_map_put(&b->graph->arena, &b->graph->tensors_by_name, key, tensor);
    return b->status ? NULL : key;
}

void kiln_name_tensor(kiln_builder *b, const char *name, kiln_tensor *tensor) {
    name_tensor(b, name, tensor);
}

kiln_tensor *kiln_add_input(kiln_builder *b, const char *name, kiln_dtype dtype, kiln_shape shape) {
    if (b->status)
        return kiln_builder_placeholder(b);
    kiln_port port;
    b->status = kiln_graph_add_tensor(b->graph, dtype, &shape, &port.tensor);
    if (!b->status && kiln_shape_elements(&shape) == 0)
        b->status = kiln_fail(KILN_BAD_INPUT, "shape %s is empty", kiln_shape_name(&shape).text);
    b->status = kiln_annotate(b->status, "input '%s'", name);
    port.name = name_tensor(b, name, port.tensor);
    if (port.name)
        b->status = KILN_APPEND(&b->graph->arena, b->graph->inputs, port);
    return b->status ? kiln_builder_placeholder(b) : port.tensor;
}

void kiln_add_output(kiln_builder *b, const char *name, kiln_tensor *tensor) {
    kiln_port port = {name_tensor(b, name, tensor), tensor};
    if (port.name)
        b->status = KILN_APPEND(&b->graph->arena, b->graph->outputs, port);
}

kiln_tensor *kiln_add_constant(kiln_builder *b, kiln_dtype dtype, kiln_shape shape,
                               const void *values) {
    kiln_tensor *tensor;
    if (b->status ||
        !kiln_builder_check(b, kiln_graph_add_constant(b->graph, dtype, &shape, &tensor)))
        return kiln_builder_placeholder(b);
    if (tensor->values->size)
        memcpy(tensor->values->data, values, tensor->values->size);
    b->constant_bytes += (int64_t)tensor->values->size;
    return tensor;
}

kiln_tensor *kiln_add_weights(kiln_builder *b, kiln_dtype dtype, kiln_shape shape,
                              kiln_blob *values) {
    kiln_tensor *tensor;
    dtype = values ? dtype : KILN_FLOAT32;
    if (b->status ||
        !kiln_builder_check(b, kiln_graph_add_tensor(b->graph, dtype, &shape, &tensor)))
        return kiln_builder_placeholder(b);
    if (values && values->size != kiln_tensor_bytes(tensor))
        return kiln_builder_fail(b, "%s values of shape %s take %zu bytes, but there are %zu",
                                 kiln_dtype_name(dtype), kiln_shape_name(&shape).text,
                                 kiln_tensor_bytes(tensor), values->size);
    tensor->is_constant = true;
    tensor->values = kiln_blob_retain(values);
    b->constant_bytes += values ? (int64_t)values->size : 0;
    return tensor;
}

static bool is_empty(const kiln_tensor *tensor) {
    return kiln_shape_elements(&tensor->shape) == 0;
}

static bool is_computed(const kiln_tensor *tensor) {
    return !tensor->is_constant;
}

static bool is_unset(const kiln_tensor *tensor) {
    return tensor->is_constant && !tensor->values;
}

static bool any_input(const kiln_node *node, bool (*test)(const kiln_tensor *)) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && test(node->inputs[i]))
            return true;
    return false;
}

/* Charges the node's cost to the builder, unless that is more than is left. */
static bool afford_folding(kiln_builder *b, const kiln_node *node) {
    int64_t cost = kiln_node_flops(node);
    for (int i = 0; i < node->output_count; i++)
        cost += kiln_max((int64_t)kiln_tensor_bytes(node->outputs[i]),
                         4 * kiln_shape_elements(&node->outputs[i]->shape));
    if (b->folding_cost + cost > FOLDING_ALLOWANCE + FOLDING_PER_CONSTANT_BYTE * b->constant_bytes)
        return false;
    b->folding_cost += cost;
    return true;
}

static kiln_status compute_values(const kiln_node *node) {
    void *outputs[KILN_MAX_NODE_OUTPUTS];
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(kiln_blob_create(kiln_tensor_bytes(node->outputs[i]), &node->outputs[i]->values));
        outputs[i] = node->outputs[i]->values->data;
    }
    if (is_empty(node->outputs[0]))
        return NULL;
    const void **inputs = calloc(node->input_count, sizeof *inputs);
    if (!inputs)
        return kiln_no_memory();
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? node->inputs[i]->values->data : NULL;
    kiln_operands operands = {inputs, outputs, NULL};
    kiln_status status = kiln_op_info_of(node->op)->reference(node, &operands);
    free(inputs);
    return status;
}

/* Whether the node's outputs can be constants. Gives them their values if so. */
static bool fold(kiln_builder *b, const kiln_node *node) {
    kiln_tensor *output = node->outputs[0];
    if (is_empty(output))
        return kiln_builder_check(b, compute_values(node));
    if (any_input(node, is_computed) || output->is_ragged)
        return false;
    if (node->op == KILN_OP_RESHAPE) {
        output->values = kiln_blob_retain(node->inputs[0]->values);
        return true;
    }
    if (any_input(node, is_unset)) /* the result is seeded in place of its sources */
        return node->output_count == 1 && output->dtype == KILN_FLOAT32;
    return afford_folding(b, node) && kiln_builder_check(b, compute_values(node));
}

static kiln_status append_node(kiln_graph *graph, kiln_node *node) {
    if (any_input(node, is_empty))
        return kiln_fail(KILN_UNSUPPORTED, "%s reads an empty tensor",
                         kiln_op_info_of(node->op)->name);
    if (graph->layers.count)
        KILN_TRY(KILN_APPEND(&graph->arena, node->layers, graph->layers.count - 1));
    node->index = graph->nodes.count;
    return KILN_APPEND(&graph->arena, graph->nodes, node);
}

static void emit(kiln_builder *b, kiln_op op, const kiln_attrs *attrs, kiln_activation activation,
                 kiln_tensor *const *inputs, int input_count, kiln_tensor **out_outputs) {
    for (int i = 0; i < KILN_MAX_NODE_OUTPUTS; i++)
        out_outputs[i] = kiln_builder_placeholder(b);
    kiln_node *node;
    if (b->status || !kiln_builder_check(
                         b, kiln_graph_make_node(b->graph, op, attrs, inputs, input_count, &node)))
        return;
    node->activation = activation;
    bool is_folded = fold(b, node);
    if (!is_folded && !b->status)
        b->status = append_node(b->graph, node);
    for (int i = 0; !b->status && i < node->output_count; i++) {
        out_outputs[i] = node->outputs[i];
        out_outputs[i]->is_constant = is_folded;
        out_outputs[i]->producer = is_folded ? NULL : node;
    }
}

void kiln_emit_node(kiln_builder *b, kiln_op op, const kiln_attrs *attrs,
                    kiln_tensor *const *inputs, int input_count,
                    kiln_tensor *out_outputs[KILN_MAX_NODE_OUTPUTS]) {
    emit(b, op, attrs, (kiln_activation){KILN_ACT_NONE}, inputs, input_count, out_outputs);
}

kiln_tensor *kiln_emit(kiln_builder *b, kiln_op op, const kiln_attrs *attrs,
                       kiln_tensor *const *inputs, int input_count) {
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(b, op, attrs, inputs, input_count, outputs);
    return outputs[0];
}

kiln_tensor *kiln_emit_activated(kiln_builder *b, kiln_op op, const kiln_attrs *attrs,
                                 kiln_activation activation, kiln_tensor *const *inputs,
                                 int input_count) {
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    emit(b, op, attrs, activation, inputs, input_count, outputs);
    return outputs[0];
}
