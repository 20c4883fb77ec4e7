#include "plan/steps.h"

#include "base/sort.h"
#include "graph/ops.h"
#include "plan/placement.h"

/* A step is taken to reach through at most this many view nodes in a row. Beyond that a tensor
 * counts as crossing the step's border, which only costs memory. */
enum {
    MAX_VIEW_DEPTH = 8
};

static bool is_in_newest_step(const kiln_plan *plan, const kiln_node *node) {
    return plan->node_steps[node->index] == plan->steps.count - 1;
}

static bool is_made_inside(const kiln_plan *plan, const kiln_tensor *tensor) {
    const kiln_node *node = tensor->producer;
    for (int depth = 0; node && depth < MAX_VIEW_DEPTH && kiln_plan_is_alias(plan, node); depth++)
        node = node->inputs[0]->producer;
    return node && is_in_newest_step(plan, node);
}

/* A result that nobody reads is still written, so it counts as leaving. */
static bool leaves_step(const kiln_plan *plan, const kiln_tensor *tensor, int depth) {
    if (tensor->is_output || tensor->readers.count == 0 || depth > MAX_VIEW_DEPTH)
        return true;
    for (int i = 0; i < tensor->readers.count; i++) {
        const kiln_node *reader = tensor->readers.items[i];
        if (kiln_plan_is_alias(plan, reader) ? leaves_step(plan, reader->outputs[0], depth + 1)
                                             : !is_in_newest_step(plan, reader))
            return true;
    }
    return false;
}

static int64_t stored_bytes(const kiln_tensor *tensor, kiln_dtype dtype) {
    return kiln_shape_elements(&tensor->shape) * (int64_t)kiln_dtype_size(dtype);
}

static bool lists_input(const kiln_step *step, const kiln_tensor *tensor) {
    for (int i = 0; tensor->readers.count > 1 && i < step->inputs.count; i++)
        if (step->inputs.items[i] == tensor)
            return true;
    return false;
}

static kiln_status add_operands(kiln_plan *plan, kiln_step *step, const kiln_node *node) {
    kiln_arena *arena = &plan->graph->arena;
    for (int slot = 0; slot < node->input_count; slot++) {
        const kiln_tensor *input = node->inputs[slot];
        if (!input)
            continue;
        bool is_packed = kiln_is_convolution(node) && slot == KILN_CONV_WEIGHTS;
        kiln_dtype dtype = is_packed ? plan->rules.float_type : kiln_plan_view(plan, input)->dtype;
        if (dtype == KILN_FLOAT16)
            step->precision = KILN_PRECISION_FP16;
        if (is_made_inside(plan, input) || lists_input(step, input))
            continue;
        step->bytes += stored_bytes(input, dtype);
        if (!input->is_constant)
            KILN_TRY(KILN_APPEND(arena, step->inputs, input));
    }
    for (int i = 0; i < node->output_count; i++) {
        const kiln_tensor *output = node->outputs[i];
        kiln_dtype dtype = kiln_plan_view(plan, output)->dtype;
        if (dtype == KILN_FLOAT16)
            step->precision = KILN_PRECISION_FP16;
        if (!leaves_step(plan, output, 0))
            continue;
        step->bytes += stored_bytes(output, dtype);
        KILN_TRY(KILN_APPEND(arena, step->outputs, output));
    }
    return NULL;
}

static kiln_status add_layers(kiln_plan *plan, kiln_step *step, const kiln_node *node) {
    for (int i = 0; i < node->layers.count; i++)
        KILN_TRY(KILN_APPEND(&plan->graph->arena, step->layers, node->layers.items[i]));
    return NULL;
}

static void sort_layers(kiln_step *step) {
    step->layers.count = kiln_sort_distinct(step->layers.items, step->layers.count);
}

static kiln_status misplaced(const kiln_node *node, const char *how) {
    return kiln_fail(KILN_BAD_ARGUMENT, "node %d (%s) %s", node->index,
                     kiln_op_info_of(node->op)->name, how);
}

kiln_status kiln_plan_add_step(kiln_plan *plan, const kiln_node *const *nodes, int node_count,
                               kiln_step **out_step) {
    kiln_arena *arena = &plan->graph->arena;
    kiln_step *step = KILN_NEW(arena, kiln_step, 1);
    if (!step)
        return kiln_no_memory();
    step->precision = KILN_PRECISION_FP32;
    KILN_TRY(KILN_APPEND(arena, plan->steps, step));
    for (int i = 0; i < node_count; i++) {
        if (plan->node_steps[nodes[i]->index] >= 0)
            return misplaced(nodes[i], "is in two steps");
        plan->node_steps[nodes[i]->index] = plan->steps.count - 1;
    }
    for (int i = 0; i < node_count; i++) {
        KILN_TRY(KILN_APPEND(arena, step->nodes, nodes[i]));
        KILN_TRY(add_operands(plan, step, nodes[i]));
        KILN_TRY(add_layers(plan, step, nodes[i]));
        step->flops += kiln_node_flops(nodes[i]);
    }
    sort_layers(step);
    *out_step = step;
    return NULL;
}

/* For each node, the step after which its output is complete; -1 for a view of the inputs. */
static kiln_status find_ready_steps(const kiln_plan *plan, int *out_ready) {
    for (int n = 0; n < plan->graph->nodes.count; n++) {
        const kiln_node *node = plan->graph->nodes.items[n];
        int latest = -1;
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot] && node->inputs[slot]->producer)
                latest = (int)kiln_max(latest, out_ready[node->inputs[slot]->producer->index]);
        out_ready[n] = kiln_plan_is_view(plan, node) ? latest : plan->node_steps[n];
        if (!kiln_plan_is_view(plan, node) && out_ready[n] < kiln_max(latest, 0))
            return misplaced(node, "is in no step after those of its inputs");
    }
    return NULL;
}

kiln_status kiln_plan_finish_steps(kiln_plan *plan, kiln_arena *scratch) {
    const kiln_graph *graph = plan->graph;
    int *steps = KILN_NEW(scratch, int, graph->nodes.count);
    bool *has_step = KILN_NEW(scratch, bool, graph->layers.count);
    if (!steps || !has_step)
        return kiln_no_memory();
    KILN_TRY(find_ready_steps(plan, steps));
    for (int i = 0; i < plan->steps.count; i++)
        for (int k = 0; k < plan->steps.items[i]->layers.count; k++)
            has_step[plan->steps.items[i]->layers.items[k]] = true;
    for (int n = graph->nodes.count - 1; n >= 0 && plan->steps.count > 0; n--) {
        const kiln_node *node = graph->nodes.items[n];
        if (!kiln_plan_is_view(plan, node))
            continue;
        const kiln_tensor *output = node->outputs[0];
        if (steps[n] < 0)
            steps[n] = output->readers.count ? steps[output->readers.items[0]->index] : 0;
        /* A layer that computes is listed where it does, and not also where it reshapes. */
        kiln_step *step = plan->steps.items[steps[n]];
        for (int k = 0; k < node->layers.count; k++)
            if (!has_step[node->layers.items[k]])
                KILN_TRY(KILN_APPEND(&plan->graph->arena, step->layers, node->layers.items[k]));
    }
    for (int i = 0; i < plan->steps.count; i++)
        sort_layers(plan->steps.items[i]);
    return NULL;
}
