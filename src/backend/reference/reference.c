/* The device that the others are judged by: each node of the graph as imported, on its operator's
 * plain kernel, into a dense buffer of its own. */
#include "backend/host.h"
#include "backend/latch.h"
#include "base/clock.h"
#include "graph/ops.h"

#include <stdio.h>
#include <stdlib.h>

#define SHARES_PER_THREAD 8

static kiln_status open_device(const kiln_device_options *options, kiln_device **out_device) {
    KILN_TRY(kiln_host_open(&kiln_reference_backend, options, out_device));
    snprintf((*out_device)->description, sizeof(*out_device)->description,
             "plain kernels that sum in double, for checking other devices");
    return NULL;
}

typedef struct node_job {
    const kiln_host_session *session;
    const kiln_node *node;
    int share_count;
    atomic_int next_share;
} node_job;

/* Each member of the crew has an equal part of the scratch. */
static void run_shares(void *context, int member) {
    node_job *job = context;
    const kiln_host_program *program = (const kiln_host_program *)job->session->base.program;
    size_t bytes = program->scratch_bytes / kiln_host_device_of(program)->threads;
    for (int share = job->next_share++; share < job->share_count; share = job->next_share++)
        kiln_host_run_reference(job->session, job->node, share, job->share_count,
                                (char *)job->session->scratch + member * bytes);
}

static void run(kiln_host_session *session, int first, int end, double *out_ends) {
    const kiln_host_program *program = (const kiln_host_program *)session->base.program;
    int shares = kiln_host_device_of(program)->threads * SHARES_PER_THREAD;
    for (int i = first; i < end; i++) {
        const kiln_node *node = program->base.plan->steps.items[i]->nodes.items[0];
        kiln_crew_run(session->crew, run_shares,
                      &(node_job){session, node, kiln_host_reference_shares(node, shares)});
        if (out_ends)
            out_ends[i] = kiln_now_ms();
    }
}

static kiln_status add_steps(kiln_host_program *program) {
    kiln_plan *plan = program->base.plan;
    size_t scratch_bytes = 0;
    for (int i = 0; i < plan->graph->nodes.count; i++) {
        const kiln_node *node = plan->graph->nodes.items[i];
        kiln_step *step;
        KILN_TRY(kiln_plan_add_step(plan, &node, 1, &step));
        snprintf(step->kernel, sizeof step->kernel, "%s", kiln_op_info_of(node->op)->name);
        step->precision = KILN_PRECISION_FP32;
        scratch_bytes = kiln_max(scratch_bytes, kiln_host_reference_scratch(node));
    }
    program->scratch_bytes =
        kiln_round_up(scratch_bytes, KILN_CACHE_LINE) * kiln_host_device_of(program)->threads;
    program->base.weight_bytes = kiln_host_constant_bytes(plan->graph);
    return kiln_plan_assign_memory(plan);
}

static void destroy_program(kiln_program *program) {
    if (program)
        kiln_plan_destroy(program->plan);
    free(program);
}

static kiln_status compile(kiln_device *device, kiln_graph *graph,
                           const kiln_compile_options *options, kiln_program **out_program) {
    static const kiln_layout_rules rules = {
        .float_type = KILN_FLOAT32, .channel_alignment = 1, .without_views = true};
    (void)options;
    *out_program = NULL;
    kiln_host_program *program = calloc(1, sizeof *program);
    if (!program) {
        kiln_graph_destroy(graph);
        return kiln_no_memory();
    }
    program->base = (kiln_program){.device = device, .precision = KILN_PRECISION_FP32};
    program->run = run;
    kiln_status status = kiln_plan_create(graph, &rules, &program->base.plan);
    if (!status)
        status = add_steps(program);
    if (status)
        destroy_program(&program->base);
    else
        *out_program = &program->base;
    return status;
}

const kiln_backend kiln_reference_backend = {
    .name = "reference",
    .only_by_name = true,
    .open = open_device,
    .compile = compile,
    .destroy_program = destroy_program,
    KILN_HOST_FUNCTIONS,
};
