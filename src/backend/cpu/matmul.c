/* Products of two tensors. The right one may change between runs and have any strides, so each
 * task packs the panel of it that it needs. */
#include "backend/cpu/program.h"

/* Packing a panel costs as much as multiplying it by a few rows, so a task has many. */
#define LEAST_ROWS 64

typedef struct matmul_job {
    const kiln_view *a, *b, *out;
    int64_t rows, depth, columns;
    int64_t panel_columns, panels, row_blocks, blocks;
    int tasks;
} matmul_job;

kiln_layout kiln_cpu_matmul_layout(const kiln_node *node, int slot) {
    (void)node;
    return slot == 1 ? KILN_LAYOUT_ANY : KILN_LAYOUT_DENSE;
}

/* The start of an operand's matrix, for the output's matrix of that index. */
static float *matrix_of(const matmul_job *job, const kiln_cpu_worker *worker, const kiln_view *view,
                        int64_t index) {
    float *data = kiln_host_address(worker->session, view);
    for (int axis = view->shape.rank - 3; axis >= 0; axis--) {
        int64_t size = job->out->shape.dims[axis];
        data += view->shape.dims[axis] == 1 ? 0 : index % size * view->strides[axis];
        index /= size;
    }
    return data;
}

static void multiply_block(const matmul_job *job, const kiln_cpu_worker *worker, int64_t block) {
    int64_t column = block % job->panels * job->panel_columns;
    int64_t row_block = block / job->panels % job->row_blocks;
    int64_t matrix = block / job->panels / job->row_blocks;
    int64_t row = kiln_cpu_cut(job->rows, job->row_blocks, row_block);
    int columns = kiln_min(job->panel_columns, job->columns - column);
    int64_t width = kiln_round_up(columns, worker->kernels->lanes);
    const int64_t *b_strides = job->b->strides + job->b->shape.rank - 2;
    worker->kernels->copy(
        &(kiln_cpu_copy){.rows = job->depth,
                         .columns = columns,
                         .out = worker->scratch,
                         .in = matrix_of(job, worker, job->b, matrix) + column * b_strides[1],
                         .out_strides = {width, 1},
                         .in_strides = {b_strides[0], b_strides[1]}});
    worker->kernels->gemm(&(kiln_cpu_gemm){
        .rows = kiln_cpu_cut(job->rows, job->row_blocks, row_block + 1) - row,
        .columns = columns,
        .taps = 1,
        .depth = job->depth,
        .a = matrix_of(job, worker, job->a, matrix) + row * job->depth,
        .row_stride = job->depth,
        .b = worker->scratch,
        .target = {.data = matrix_of(job, worker, job->out, matrix) + row * job->columns + column,
                   .stride = job->columns}});
}

static void run_blocks(const void *context, const kiln_cpu_worker *worker, int task) {
    const matmul_job *job = context;
    int64_t end = kiln_cpu_cut(job->blocks, job->tasks, task + 1);
    for (int64_t block = kiln_cpu_cut(job->blocks, job->tasks, task); block < end; block++)
        multiply_block(job, worker, block);
}

kiln_status kiln_cpu_lower_matmul(kiln_cpu_program *program, const kiln_node *node) {
    const kiln_cpu_kernels *kernels = program->machine.kernels;
    matmul_job job = {kiln_cpu_view(program, node->inputs[0]),
                      kiln_cpu_view(program, node->inputs[1]),
                      kiln_cpu_view(program, node->outputs[0])};
    const kiln_shape *shape = &job.out->shape;
    job.rows = shape->dims[shape->rank - 2];
    job.columns = shape->dims[shape->rank - 1];
    job.depth = job.a->shape.dims[shape->rank - 1];
    job.panel_columns = (int64_t)kernels->panel_vectors * kernels->lanes;
    job.panels = kiln_ceil_div(job.columns, job.panel_columns);

    double cycles = (double)kiln_shape_elements(shape) * job.depth / (2 * kernels->lanes);
    int64_t wanted = kiln_cpu_task_count(program, cycles);
    int64_t panels = kiln_shape_span(shape, 0, shape->rank - 2) * job.panels;
    job.row_blocks = kiln_max(1, kiln_min(kiln_ceil_div(wanted, panels), job.rows / LEAST_ROWS));
    job.blocks = panels * job.row_blocks;
    job.tasks = kiln_min(job.blocks, wanted);
    int64_t width = kiln_min(job.panel_columns, kiln_round_up(job.columns, kernels->lanes));
    kiln_cpu_phase phase = {run_blocks, &job, job.tasks, job.depth * width};
    return kiln_cpu_add_phase(program, phase, sizeof job);
}
