#include "measure/evaluator.h"

#include <stdlib.h>

kiln_status kiln_evaluator_start(kiln_evaluator *e, const kiln_graph *graph,
                                 const void *const *inputs, pthreadpool_t threads,
                                 kiln_arena *arena) {
    int most_inputs = 0;
    for (int i = 0; i < graph->nodes.count; i++)
        most_inputs = kiln_max(most_inputs, graph->nodes.items[i]->input_count);
    *e = (kiln_evaluator){
        .graph = graph,
        .threads = threads,
        .values = KILN_NEW(arena, kiln_blob *, graph->tensors.count),
        .holds = KILN_NEW(arena, int, graph->tensors.count),
        .has_run = KILN_NEW(arena, bool, graph->nodes.count),
        .is_queued = KILN_NEW(arena, bool, graph->nodes.count),
        .queue = KILN_NEW(arena, const kiln_node *, graph->nodes.count),
        .operands = KILN_NEW(arena, const void *, most_inputs),
    };
    if (!e->values || !e->holds || !e->has_run || !e->is_queued || !e->queue || !e->operands)
        return kiln_no_memory();
    for (int i = 0; i < graph->tensors.count; i++) {
        const kiln_tensor *tensor = graph->tensors.items[i];
        e->values[i] = kiln_blob_retain(tensor->values);
        e->holds[i] = tensor->readers.count + (tensor->is_output || !tensor->producer);
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const kiln_tensor *input = graph->inputs.items[i].tensor;
        KILN_TRY(kiln_blob_borrow(inputs[i], kiln_tensor_bytes(input), &e->values[input->id]));
    }
    return NULL;
}

void kiln_evaluator_stop(kiln_evaluator *e) {
    for (int i = 0; e->values && i < e->graph->tensors.count; i++)
        kiln_blob_release(e->values[i]);
    *e = (kiln_evaluator){0};
}

void kiln_evaluator_hold(kiln_evaluator *e, const kiln_tensor *tensor) {
    e->holds[tensor->id]++;
}

void kiln_evaluator_replace(kiln_evaluator *e, const kiln_tensor *tensor, kiln_blob *values) {
    kiln_blob *old = e->values[tensor->id];
    e->values[tensor->id] = kiln_blob_retain(values);
    kiln_blob_release(old);
}

static kiln_status run_node(kiln_evaluator *e, const kiln_node *node) {
    void *outputs[KILN_MAX_NODE_OUTPUTS];
    for (int i = 0; i < node->output_count; i++) {
        kiln_blob *values;
        KILN_TRY(kiln_blob_create(kiln_tensor_bytes(node->outputs[i]), &values));
        outputs[i] = values->data;
        kiln_evaluator_replace(e, node->outputs[i], values);
        kiln_blob_release(values);
    }
    for (int i = 0; i < node->input_count; i++)
        e->operands[i] = node->inputs[i] ? e->values[node->inputs[i]->id]->data : NULL;
    kiln_operands operands = {e->operands, outputs, e->threads};
    KILN_TRY(kiln_op_info_of(node->op)->reference(node, &operands));
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && --e->holds[node->inputs[i]->id] == 0)
            kiln_evaluator_replace(e, node->inputs[i], NULL);
    e->has_run[node->index] = true;
    e->is_queued[node->index] = false;
    return NULL;
}

static void queue_producer(kiln_evaluator *e, const kiln_tensor *tensor, int *count) {
    const kiln_node *node = tensor && !e->values[tensor->id] ? tensor->producer : NULL;
    if (!node || e->is_queued[node->index])
        return;
    e->is_queued[node->index] = true;
    e->queue[(*count)++] = node;
    /* A node that runs again gave up its holds the first time. */
    for (int i = 0; i < node->input_count && e->has_run[node->index]; i++)
        if (node->inputs[i])
            kiln_evaluator_hold(e, node->inputs[i]);
}

static int compare_nodes(const void *a, const void *b) {
    return (*(const kiln_node *const *)a)->index - (*(const kiln_node *const *)b)->index;
}

kiln_status kiln_evaluate(kiln_evaluator *e, const kiln_tensor *tensor, const void **out_values) {
    int count = 0;
    queue_producer(e, tensor, &count);
    for (int i = 0; i < count; i++)
        for (int slot = 0; slot < e->queue[i]->input_count; slot++)
            queue_producer(e, e->queue[i]->inputs[slot], &count);
    qsort(e->queue, count, sizeof *e->queue, compare_nodes);
    for (int i = 0; i < count; i++)
        KILN_TRY(run_node(e, e->queue[i]));
    *out_values = e->values[tensor->id]->data;
    return NULL;
}
