/* A compiled graph on the CPU. Each step is a few phases; each phase is a number of independent
 * tasks, all of which finish before the next phase starts. */
#ifndef KILN_BACKEND_CPU_PROGRAM_H
#define KILN_BACKEND_CPU_PROGRAM_H

#include "backend/cpu/machine.h"
#include "backend/host.h"

/* One thread's part in a run. */
typedef struct kiln_cpu_worker {
    const kiln_host_session *session;
    const kiln_cpu_kernels *kernels;
    float *scratch;  /* its own */
    float *shared;   /* passes values from one phase of a step to the next */
    bool is_resumed; /* its last task was the one before this, so `scratch` is as that left it */
} kiln_cpu_worker;

typedef struct kiln_cpu_phase {
    void (*run)(const void *job, const kiln_cpu_worker *worker, int task);
    const void *job;
    int tasks;
    int64_t scratch_floats, shared_floats;
} kiln_cpu_phase;

/* Goes with the plan's step of the same index. */
typedef struct kiln_cpu_step {
    int first_phase, end_phase;
} kiln_cpu_step;

/* What it points to is in the graph's arena, but for the weights. */
typedef struct kiln_cpu_program {
    kiln_host_program host;
    kiln_cpu_machine machine;
    int threads;
    bool without_winograd;
    int64_t spare_floats; /* by how much Winograd may still enlarge the weights */
    KILN_LIST(kiln_cpu_step) steps;
    KILN_LIST(kiln_cpu_phase) phases;
    KILN_LIST(struct kiln_cpu_conv *) convs; /* in running order, which is that of the weights */
    bool is_parallel;                        /* some phase has more than one task */
    kiln_blob *weights;
    int64_t scratch_floats, shared_floats; /* the most that any phase needs */
} kiln_cpu_program;

static inline kiln_arena *kiln_cpu_arena(const kiln_cpu_program *program) {
    return &program->host.base.plan->graph->arena;
}

static inline const kiln_view *kiln_cpu_view(const kiln_cpu_program *program,
                                             const kiln_tensor *tensor) {
    return kiln_plan_view(program->host.base.plan, tensor);
}

/* NULL if the node lacks that input. */
static inline const kiln_view *kiln_cpu_optional_view(const kiln_cpu_program *program,
                                                      const kiln_node *node, int slot) {
    return node->inputs[slot] ? kiln_cpu_view(program, node->inputs[slot]) : NULL;
}

/* Where part `index` of `total` things starts, if they are cut into `parts` nearly equal parts. */
static inline int64_t kiln_cpu_cut(int64_t total, int64_t parts, int64_t index) {
    return total * index / parts;
}

/* The same, but at multiples, if there are enough of them. */
static inline int64_t kiln_cpu_cut_at(int64_t multiple, int64_t total, int64_t parts,
                                      int64_t index) {
    int64_t steps = kiln_ceil_div(total, multiple);
    return steps < parts ? kiln_cpu_cut(total, parts, index)
                         : kiln_min(total, kiln_cpu_cut(steps, parts, index) * multiple);
}

/* backend.c */

/* The back end's `compile`, for any machine whose instructions this one has. */
kiln_status kiln_cpu_compile(const kiln_cpu_machine *machine, kiln_device *device,
                             kiln_graph *graph, const kiln_compile_options *options,
                             kiln_program **out_program);

/* lower.c */

/* The layout rules' `demand`. */
kiln_layout kiln_cpu_demand(const void *user, const kiln_node *node, int slot);
/* Adds the steps to the plan, and their phases to the program. */
kiln_status kiln_cpu_lower(kiln_cpu_program *program);

/* team.c */

/* Appends a phase, with a copy of its job. */
kiln_status kiln_cpu_add_phase(kiln_cpu_program *program, kiln_cpu_phase phase, size_t job_size);
/* Into how many tasks to cut work that takes one core about this long if it is in the cache, and
 * that reads and writes this many floats of tensors. */
int kiln_cpu_task_count(const kiln_cpu_program *program, double cycles, int64_t floats);
/* What a session needs, once all phases are added. */
size_t kiln_cpu_scratch_bytes(const kiln_cpu_program *program);
void kiln_cpu_run(kiln_host_session *session, int first, int end, double *out_ends);

/* pack.c */

/* Packs the weights of every convolution, and drops the constants that nothing else reads. */
kiln_status kiln_cpu_pack(kiln_cpu_program *program, const kiln_observer *observer);

/* elementwise.c, lines.c and matmul.c. Each `lower` adds the phases of one node. */

kiln_status kiln_cpu_lower_copy(kiln_cpu_program *program, const kiln_node *node);
bool kiln_cpu_accepts_tile(const kiln_node *node);
bool kiln_cpu_accepts_pad(const kiln_node *node);
kiln_status kiln_cpu_lower_pad(kiln_cpu_program *program, const kiln_node *node);
kiln_status kiln_cpu_lower_affine(kiln_cpu_program *program, const kiln_node *node);
kiln_status kiln_cpu_lower_yolo(kiln_cpu_program *program, const kiln_node *node);
bool kiln_cpu_accepts_binary(const kiln_node *node);
kiln_status kiln_cpu_lower_binary(kiln_cpu_program *program, const kiln_node *node);
/* y = y * scale + shift over the node's output. Either view may be NULL. */
kiln_status kiln_cpu_add_rescale(kiln_cpu_program *program, const kiln_node *node,
                                 const kiln_view *scale, const kiln_view *shift);

bool kiln_cpu_accepts_lines(const kiln_node *node);
kiln_layout kiln_cpu_lines_layout(const kiln_node *node, int slot);
kiln_status kiln_cpu_lower_lines(kiln_cpu_program *program, const kiln_node *node);

kiln_status kiln_cpu_lower_matmul(kiln_cpu_program *program, const kiln_node *node);

#endif
