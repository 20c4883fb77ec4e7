/* Products of two tensors, with any strides. The right one may change between runs, so each task
 * packs the panel of it that it needs. */
#include "backend/cpu/program.h"
#include "graph/ops.h"

/* Packing a panel costs as much as multiplying it by a few rows, so a task has many. */
#define LEAST_ROWS 64
/* Rows whose floats are not neighbours pass through the scratch, this many at a time. */
#define STAGED_ROWS 48

typedef struct matmul_job {
    const kiln_view *a, *b, *out;
    int64_t rows, depth, columns;
    int64_t panel_columns, panels, row_blocks, blocks;
    float scale;
    int tasks;
} matmul_job;

/* An operand's matrix, for the output's matrix of that index. */
static kiln_cpu_matrix matrix_of(const matmul_job *job, const kiln_cpu_worker *worker,
                                 const kiln_view *view, int64_t index) {
    int rank = view->shape.rank;
    float *data = kiln_host_address(worker->session, view);
    for (int axis = rank - 3; axis >= 0; axis--) {
        int64_t size = job->out->shape.dims[axis];
        data += view->shape.dims[axis] == 1 ? 0 : index % size * view->strides[axis];
        index /= size;
    }
    return (kiln_cpu_matrix){data, view->strides[rank - 2], view->strides[rank - 1]};
}

/* The scratch holds the panel, then staged rows of the output, then those of the left operand. */
static void multiply_rows(const matmul_job *job, const kiln_cpu_worker *worker, int rows,
                          int columns, kiln_cpu_matrix a, kiln_cpu_matrix out) {
    kiln_cpu_matrix left = a, sums = out;
    float *room = worker->scratch + job->depth * job->panel_columns;
    if (a.column_stride != 1) {
        left = (kiln_cpu_matrix){room + STAGED_ROWS * job->panel_columns, job->depth, 1};
        worker->kernels->copy(rows, job->depth, &left, &a);
    }
    if (out.column_stride != 1)
        sums = (kiln_cpu_matrix){room, job->panel_columns, 1};
    worker->kernels->gemm(
        &(kiln_cpu_gemm){.rows = rows,
                         .columns = columns,
                         .taps = 1,
                         .depth = job->depth,
                         .a = left.data,
                         .row_stride = left.row_stride,
                         .b = worker->scratch,
                         .target = {.data = sums.data, .stride = sums.row_stride}});
    if (out.column_stride != 1)
        worker->kernels->copy(rows, columns, &out, &sums);
}

static void multiply_block(const matmul_job *job, const kiln_cpu_worker *worker, int64_t block) {
    int64_t column = block % job->panels * job->panel_columns;
    int64_t row_block = block / job->panels % job->row_blocks;
    int64_t index = block / job->panels / job->row_blocks;
    int columns = kiln_min(job->panel_columns, job->columns - column);
    kiln_cpu_matrix panel = {worker->scratch, kiln_round_up(columns, worker->kernels->lanes), 1};
    kiln_cpu_matrix b = kiln_cpu_corner(matrix_of(job, worker, job->b, index), 0, column);
    worker->kernels->copy(job->depth, columns, &panel, &b);
    if (job->scale != 1) {
        kiln_cpu_block all = {.rows = job->depth,
                              .columns = columns,
                              .out = panel.data,
                              .in = {panel.data},
                              .out_stride = panel.row_stride,
                              .in_strides = {panel.row_stride}};
        worker->kernels->activate(&(kiln_activation){KILN_ACT_LINEAR, job->scale}, &all);
    }
    kiln_cpu_matrix a = matrix_of(job, worker, job->a, index),
                    out = matrix_of(job, worker, job->out, index);
    int64_t end = kiln_cpu_cut(job->rows, job->row_blocks, row_block + 1);
    for (int64_t row = kiln_cpu_cut(job->rows, job->row_blocks, row_block); row < end;
         row += STAGED_ROWS)
        multiply_rows(job, worker, kiln_min(STAGED_ROWS, end - row), columns,
                      kiln_cpu_corner(a, row, 0), kiln_cpu_corner(out, row, column));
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
    job.scale = kiln_matmul_scale(node);
    job.panel_columns = kernels->lanes * kiln_min(kernels->panel_vectors,
                                                  kiln_ceil_div(job.columns, kernels->lanes));
    job.panels = kiln_ceil_div(job.columns, job.panel_columns);

    double cycles = (double)kiln_shape_elements(shape) * job.depth / (2 * kernels->lanes);
    int64_t wanted = kiln_cpu_task_count(program, cycles, kiln_shape_elements(shape));
    int64_t panels = kiln_shape_span(shape, 0, shape->rank - 2) * job.panels;
    job.row_blocks = kiln_max(1, kiln_min(kiln_ceil_div(wanted, panels), job.rows / LEAST_ROWS));
    job.blocks = panels * job.row_blocks;
    job.tasks = kiln_min(job.blocks, wanted);
    int64_t scratch =
        (job.depth + STAGED_ROWS) * job.panel_columns + kiln_min(STAGED_ROWS, job.rows) * job.depth;
    kiln_cpu_phase phase = {run_blocks, &job, job.tasks, scratch};
    return kiln_cpu_add_phase(program, phase, sizeof job);
}
