/* Imports an ONNX model: each node is a layer, converted by its row in the table of operators. */
#include "import/onnx/onnx.h"

#include "import/protobuf.h"

#include <string.h>

enum {
    FIRST_OPSET = 7,
    LAST_OPSET = 29,
};

/* The highest that the model names, or 0. Before IR version 3, all models were of opset 1. */
static int64_t opset_of(const Kiln__Onnx__Model *model) {
    int64_t opset = model->ir_version == 1 || model->ir_version == 2;
    for (size_t i = 0; i < model->n_opset; i++)
        if (kiln_onnx_is_standard_domain(model->opset[i]->domain))
            opset = kiln_max(opset, model->opset[i]->version);
    return opset;
}

static kiln_tensor *known_value(const kiln_onnx *onnx, const char *name) {
    return kiln_map_get(&onnx->b->graph->tensors_by_name, name);
}

kiln_tensor *kiln_onnx_find_value(kiln_onnx *onnx, const char *name, kiln_layer *reader_or_null) {
    kiln_builder *b = onnx->b;
    kiln_tensor *tensor = known_value(onnx, name);
    if (tensor || b->status)
        return tensor ? tensor : kiln_builder_placeholder(b);
    const Kiln__Onnx__Tensor *stored = kiln_map_get(&onnx->initializers, name);
    const Kiln__Onnx__Operation *source = kiln_map_get(&onnx->withheld, name);
    if (source)
        return kiln_onnx_refuse(
            b, "'%s' is an optional output of node '%s' (%s) that is not supported", name,
            kiln_onnx_node_name(source), source->op_type);
    if (!stored)
        return kiln_builder_fail(
            b, "'%s' is no input, initializer or node's output, or depends on itself", name);
    tensor = kiln_onnx_load_tensor(onnx, stored);
    b->status = kiln_annotate(b->status, "initializer '%s'", name);
    kiln_name_tensor(b, name, tensor);
    if (reader_or_null)
        reader_or_null->parameters += kiln_shape_elements(&tensor->shape);
    return tensor;
}

static void find_inputs(kiln_onnx_node *node, kiln_layer *layer) {
    const kiln_onnx_operator *op = node->op;
    bool is_variadic = op->max_inputs == KILN_ONNX_ANY_INPUTS;
    if (node->input_count < op->required_inputs ||
        (!is_variadic && node->input_count > op->max_inputs))
        kiln_builder_fail(node->b, "it cannot take %d inputs", node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        if (*node->stored->input[i])
            node->inputs[i] = kiln_onnx_find_value(node->onnx, node->stored->input[i], layer);
        else if (is_variadic || i < op->required_inputs)
            kiln_builder_fail(node->b, "its input %d is missing", i + 1);
    }
}

static void name_outputs(kiln_onnx_node *node) {
    kiln_onnx *onnx = node->onnx;
    kiln_builder *b = node->b;
    for (int i = 0; i < node->output_count && !b->status; i++) {
        const char *name = node->stored->output[i];
        if (!*name)
            continue;
        if (known_value(onnx, name) || kiln_map_get(&onnx->initializers, name))
            kiln_builder_fail(b, "its output '%s' is defined twice", name);
        else if (node->outputs[i])
            kiln_name_tensor(b, name, node->outputs[i]);
        else /* which matters only if something reads it */
            b->status =
                kiln_map_put(onnx->job->scratch, &onnx->withheld, name, (void *)node->stored);
    }
}

/* Moves the tensors that are there to the list's start, and returns their count. */
static int compact(kiln_tensor **tensors, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (tensors[i])
            tensors[kept++] = tensors[i];
    return kept;
}

static kiln_status convert_node(kiln_onnx *onnx, kiln_onnx_entry entry) {
    const Kiln__Onnx__Operation *stored = entry.stored;
    kiln_builder *b = onnx->b;
    kiln_onnx_node node = {.onnx = onnx,
                           .b = b,
                           .stored = stored,
                           .scope = entry.scope,
                           .op = kiln_onnx_find_operator(stored),
                           .input_count = (int)stored->n_input,
                           .output_count = (int)stored->n_output};
    if (node.output_count == 0)
        return kiln_fail(KILN_BAD_INPUT, "it has no output");
    node.inputs = KILN_NEW(onnx->job->scratch, kiln_tensor *,
                           kiln_max(node.input_count, node.op->max_inputs));
    node.outputs = KILN_NEW(onnx->job->scratch, kiln_tensor *, node.output_count);
    if (!node.inputs || !node.outputs)
        return kiln_no_memory();

    /* A Constant is data, like an initializer, and the layers of an If are those of its branch. */
    bool is_layer = node.op->max_inputs != 0 && node.op->convert != kiln_onnx_if;
    int earlier_tensors = b->graph->tensors.count;
    find_inputs(&node, is_layer ? kiln_begin_layer(b, kiln_onnx_node_name(stored), stored->op_type)
                                : NULL);
    if (!b->status)
        node.outputs[0] = node.op->convert(&node);
    name_outputs(&node);
    if (is_layer) {
        kiln_end_layer(b, node.inputs, compact(node.inputs, node.input_count), node.outputs,
                       compact(node.outputs, node.output_count));
        int added = b->graph->tensors.count - earlier_tensors;
        kiln_builder_check(b, kiln_onnx_charge_tensors(onnx, entry.scope, added));
    }
    return kiln_builder_take_status(b);
}

static kiln_status add_outputs(kiln_onnx *onnx) {
    kiln_map seen = {0};
    for (size_t i = 0; i < onnx->graph->n_output; i++) {
        const char *name = onnx->graph->output[i]->name;
        if (kiln_map_get(&seen, name))
            continue;
        kiln_tensor *tensor = kiln_onnx_find_value(onnx, name, NULL);
        kiln_add_output(onnx->b, name, tensor);
        KILN_TRY(kiln_annotate(kiln_builder_take_status(onnx->b), "output '%s'", name));
        KILN_TRY(kiln_map_put(onnx->job->scratch, &seen, name, tensor));
    }
    return NULL;
}

kiln_status kiln_onnx_prepare_graph(kiln_onnx *onnx, const Kiln__Onnx__Graph *graph,
                                    const kiln_onnx_scope *scope_or_null,
                                    kiln_onnx_body *out_body) {
    kiln_arena *scratch = onnx->job->scratch;
    KILN_TRY(kiln_onnx_list_nodes(onnx, graph, scope_or_null, out_body));
    if (graph->n_sparse_initializer)
        return kiln_fail(KILN_UNSUPPORTED, "has sparse initializers, which are not supported");
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = kiln_onnx_global_name(scope_or_null, graph->initializer[i]->name);
        if (scope_or_null && kiln_map_get(&onnx->initializers, name))
            return kiln_fail(KILN_BAD_INPUT, "initializer '%s' is defined twice", name);
        KILN_TRY(kiln_map_put(scratch, &onnx->initializers, name, graph->initializer[i]));
    }
    KILN_TRY(kiln_onnx_sort_nodes(scratch, out_body));
    return kiln_onnx_check_support(onnx, out_body);
}

kiln_status kiln_onnx_convert_nodes(kiln_onnx *onnx, const kiln_onnx_body *body) {
    for (int i = 0; i < body->count; i++) {
        const Kiln__Onnx__Operation *node = body->items[i].stored;
        KILN_TRY(kiln_annotate(convert_node(onnx, body->items[i]), "node '%s' (%s)",
                               kiln_onnx_node_name(node), node->op_type));
    }
    return NULL;
}

static kiln_status convert_model(kiln_onnx *onnx, const Kiln__Onnx__Model *model) {
    onnx->graph = model->graph;
    if (!model->graph || !model->graph->n_output)
        return kiln_fail(KILN_BAD_INPUT, "is not an ONNX model: it has no graph with an output");
    int64_t opset = opset_of(model);
    if (opset && (opset < FIRST_OPSET || opset > LAST_OPSET))
        return kiln_fail(KILN_UNSUPPORTED,
                         "uses opset %" PRId64 ", and opsets %d to %d are supported; export "
                         "it for one of those, or use onnx.version_converter",
                         opset, FIRST_OPSET, LAST_OPSET);
    onnx->opset = (int)opset;
    kiln_onnx_body body;
    KILN_TRY(kiln_onnx_add_functions(onnx, model));
    KILN_TRY(kiln_onnx_prepare_graph(onnx, model->graph, NULL, &body));
    if (!opset) /* only now, since a model of other domains is better told what it needs */
        return kiln_fail(KILN_BAD_INPUT, "is truncated or damaged: it names no opset of ONNX");
    kiln_onnx_add_inputs(onnx);
    KILN_TRY(kiln_builder_take_status(onnx->b));
    KILN_TRY(kiln_onnx_convert_nodes(onnx, &body));
    for (size_t i = 0; i < model->n_metadata; i++)
        if (strcmp(model->metadata[i]->key, "names") == 0)
            KILN_TRY(kiln_onnx_read_class_names(model->metadata[i]->value, onnx->job->scratch,
                                                onnx->b->graph));
    return add_outputs(onnx);
}

kiln_status kiln_import_onnx(const kiln_import_job *job) {
    kiln_onnx onnx = {job, job->builder};
    ProtobufCMessage *message;
    kiln_status status = kiln_protobuf_unpack(&kiln__onnx__model__descriptor, job->model.bytes,
                                              "an ONNX model", &message);
    if (!status)
        status = convert_model(&onnx, (const Kiln__Onnx__Model *)message);
    for (size_t i = 0; i < onnx.branches.capacity; i++)
        kiln_protobuf_free(onnx.branches.slots[i].value);
    kiln_protobuf_free(message);
    return kiln_annotate(status, "%s", job->model.name);
}
