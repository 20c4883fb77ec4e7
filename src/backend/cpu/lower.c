/* Chooses how each node runs, and groups the nodes into steps. */
#include "backend/cpu/stage.h"
#include "graph/ops.h"

#include <stdio.h>
#include <string.h>

/* What a reference kernel spends on an element, or on an operation. */
#define REFERENCE_CYCLES 5

typedef char kernel_name[sizeof((kiln_step){0}.kernel)];

/* An operator's fast form: either a stage, or phases of its own. */
typedef struct lowering {
    kiln_status (*make_stage)(kiln_cpu_program *program, const kiln_node *node,
                              kiln_cpu_stage **out_stage);
    kiln_status (*add_phases)(kiln_cpu_program *program, const kiln_node *node);
    bool (*accepts)(const kiln_node *node); /* NULL for every node of the operator */
    /* NULL if a stage wants pixels throughout, or if phases take any strides. */
    kiln_layout (*layout)(const kiln_node *node, int slot);
} lowering;

static const lowering lowerings[KILN_OP_COUNT] = {
    [KILN_OP_CONV] = {kiln_cpu_make_conv, NULL, NULL, kiln_cpu_conv_layout},
    [KILN_OP_DECONV] = {kiln_cpu_make_conv},
    [KILN_OP_POOL] = {kiln_cpu_make_pool},
    [KILN_OP_LRN] = {kiln_cpu_make_lrn},
    [KILN_OP_RESIZE] = {kiln_cpu_make_resize},
    [KILN_OP_GRID_SAMPLE] = {kiln_cpu_make_grid_sample, NULL, NULL, kiln_cpu_grid_sample_layout},
    [KILN_OP_MATMUL] = {NULL, kiln_cpu_lower_matmul},
    [KILN_OP_GATHER] = {kiln_cpu_make_shuffle, NULL, kiln_cpu_is_shuffle},
    [KILN_OP_COPY] = {NULL, kiln_cpu_lower_copy},
    [KILN_OP_ACTIVATION] = {NULL, kiln_cpu_lower_copy},
    [KILN_OP_AFFINE] = {NULL, kiln_cpu_lower_affine},
    [KILN_OP_BINARY] = {NULL, kiln_cpu_lower_binary, kiln_cpu_accepts_binary},
    [KILN_OP_YOLO] = {NULL, kiln_cpu_lower_yolo},
    [KILN_OP_PAD] = {NULL, kiln_cpu_lower_pad, kiln_cpu_accepts_pad},
    [KILN_OP_TILE] = {NULL, kiln_cpu_lower_copy, kiln_cpu_accepts_tile},
    [KILN_OP_REDUCE] = {NULL, kiln_cpu_lower_lines, kiln_cpu_accepts_lines, kiln_cpu_lines_layout},
    [KILN_OP_SOFTMAX] = {NULL, kiln_cpu_lower_lines, NULL, kiln_cpu_lines_layout},
    [KILN_OP_NORMALIZE] = {NULL, kiln_cpu_lower_lines, kiln_cpu_accepts_lines,
                           kiln_cpu_lines_layout},
    [KILN_OP_TOP_K] = {NULL, kiln_cpu_lower_lines, kiln_cpu_accepts_lines, kiln_cpu_lines_layout},
};

static bool holds_floats(const kiln_tensor *tensor) {
    return !tensor || (tensor->dtype == KILN_FLOAT32 && kiln_shape_elements(&tensor->shape) > 0);
}

/* NULL for a node that runs on its reference kernel. */
static const lowering *lowering_of(const kiln_node *node) {
    const lowering *found = &lowerings[node->op];
    if (node->op == KILN_OP_COPY)
        return found;
    bool fits = found->add_phases || (found->make_stage && !node->inputs[0]->is_constant);
    fits = fits && holds_floats(node->outputs[0]);
    int value_inputs = node->op == KILN_OP_GATHER ? 1 : node->input_count;
    for (int i = 0; i < value_inputs && fits; i++)
        fits = holds_floats(node->inputs[i]);
    return fits && (!found->accepts || found->accepts(node)) ? found : NULL;
}

kiln_layout kiln_cpu_demand(const void *user, const kiln_node *node, int slot) {
    (void)user;
    const lowering *found = lowering_of(node);
    if (!found)
        return KILN_LAYOUT_DENSE;
    if (found->layout)
        return found->layout(node, slot);
    return found->make_stage ? KILN_LAYOUT_PIXELS : KILN_LAYOUT_ANY;
}

/* Records a step for the phases added since the last one. */
static kiln_status add_step(kiln_cpu_program *program, const kiln_node *const *nodes, int count,
                            const char *kernel) {
    kiln_step *planned;
    KILN_TRY(kiln_plan_add_step(program->host.base.plan, nodes, count, &planned));
    planned->precision = KILN_PRECISION_FP32;
    snprintf(planned->kernel, sizeof planned->kernel, "%s", kernel);
    int steps = program->steps.count;
    kiln_cpu_step step = {steps ? program->steps.items[steps - 1].end_phase : 0,
                          program->phases.count};
    return KILN_APPEND(kiln_cpu_arena(program), program->steps, step);
}

static kiln_status add_stages(kiln_cpu_program *program, kiln_cpu_stage *const *stages, int count) {
    const kiln_node *nodes[1 + KILN_CPU_MAX_CHAIN] = {stages[0]->prologue};
    int node_count = stages[0]->prologue != NULL;
    kernel_name name = "";
    for (int i = 0; i < count; i++) {
        nodes[node_count++] = stages[i]->node;
        size_t used = strlen(name);
        snprintf(name + used, sizeof name - used, "%s%s", i ? " + " : "", stages[i]->name);
    }
    KILN_TRY(count == 1 ? kiln_cpu_add_stage(program, stages[0])
                        : kiln_cpu_add_chain(program, stages, count));
    return add_step(program, nodes, node_count, name);
}

typedef struct reference_job {
    const kiln_node *node;
    int shares;
} reference_job;

static void run_reference(const void *context, const kiln_cpu_worker *worker, int task) {
    const reference_job *job = context;
    kiln_host_run_reference(worker->session, job->node, task, job->shares, worker->scratch);
}

static kiln_status add_reference(kiln_cpu_program *program, const kiln_node *node) {
    double work = (double)kiln_node_flops(node) + kiln_shape_elements(&node->outputs[0]->shape) +
                  kiln_shape_elements(&node->inputs[0]->shape);
    int tasks = kiln_cpu_task_count(program, work * REFERENCE_CYCLES, 0);
    reference_job job = {node, kiln_host_reference_shares(node, tasks)};
    kiln_cpu_phase phase = {run_reference, &job, job.shares,
                            kiln_ceil_div(kiln_host_reference_scratch(node), sizeof(float))};
    return kiln_cpu_add_phase(program, phase, sizeof job);
}

/* Stages, each the only reader of the one before, that wait to be cut into chains. */
typedef KILN_LIST(kiln_cpu_stage *) sequence;

/* Makes the cuts that gain most in all, working back from the end. */
static kiln_status flush(kiln_cpu_program *program, sequence *pending) {
    int count = pending->count;
    struct cut {
        int length;  /* of the chain that starts here */
        double gain; /* from here to the end */
    } *best = KILN_NEW(kiln_cpu_arena(program), struct cut, count + 1);
    if (!best)
        return kiln_no_memory();
    for (int i = count - 1; i >= 0; i--) {
        best[i] = (struct cut){1, best[i + 1].gain};
        for (int length = 2; length <= kiln_min(KILN_CPU_MAX_CHAIN, count - i); length++) {
            double gain =
                kiln_cpu_chain_gain(program, pending->items + i, length) + best[i + length].gain;
            if (gain > best[i].gain)
                best[i] = (struct cut){length, gain};
        }
    }
    for (int i = 0; i < count; i += best[i].length)
        KILN_TRY(add_stages(program, pending->items + i, best[i].length));
    pending->count = 0;
    return NULL;
}

static bool continues(const sequence *pending, const kiln_cpu_stage *stage) {
    const kiln_tensor *input = stage->node->inputs[0];
    return pending->count > 0 && pending->items[pending->count - 1]->node == input->producer &&
           input->readers.count == 1 && !input->is_output && !stage->must_lead;
}

static kiln_status lower_node(kiln_cpu_program *program, const kiln_node *node, sequence *pending) {
    const lowering *found = lowering_of(node);
    if (found && found->make_stage) {
        kiln_cpu_stage *stage;
        KILN_TRY(found->make_stage(program, node, &stage));
        const kiln_node *producer = node->inputs[0]->producer;
        if (producer && kiln_cpu_is_prologue(program, producer))
            KILN_TRY(kiln_cpu_add_prologue(program, &stage));
        if (!continues(pending, stage))
            KILN_TRY(flush(program, pending));
        return KILN_APPEND(kiln_cpu_arena(program), *pending, stage);
    }
    KILN_TRY(flush(program, pending));
    KILN_TRY(found ? found->add_phases(program, node) : add_reference(program, node));
    kernel_name name;
    snprintf(name, sizeof name, "%s%s", kiln_op_info_of(node->op)->name,
             found ? "" : " (reference)");
    return add_step(program, &node, 1, name);
}

kiln_status kiln_cpu_lower(kiln_cpu_program *program) {
    const kiln_plan *plan = program->host.base.plan;
    sequence pending = {0};
    for (int i = 0; i < plan->graph->nodes.count; i++) {
        const kiln_node *node = plan->graph->nodes.items[i];
        if (!kiln_plan_is_view(plan, node) && !kiln_cpu_is_prologue(program, node))
            KILN_TRY(lower_node(program, node, &pending));
    }
    return flush(program, &pending);
}
