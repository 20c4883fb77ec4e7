/* Reductions, softmax, normalisation and ArgMax. Their axes must be neighbours in memory, which
 * makes each operand [outer][length][inner]. */
#include "backend/cpu/program.h"

/* Lines that are much shorter than a vector are turned side by side, this many at a time. */
#define TURNED_LINES 128

/* A large sum down the pixels starts with an even number of runs, of at most this many. */
#define RUN_LENGTH 128
#define LEAST_SPLIT_LENGTH 32
#define LEAST_SPLIT_FLOATS 32768

#define CHANNELS (1U << 1)
#define PLANE (1U << 2 | 1U << 3)

typedef struct lines_job {
    const kiln_node *node;
    const kiln_view *in, *out;
    const kiln_view *indices; /* of a TOP_K, whose two outputs lie alike; else NULL */
    int64_t outer, length, inner;
    int64_t in_strides[2], out_strides[2]; /* of outer and length; inner is dense */
    bool side_by_side;
    int64_t blocks; /* a line each, or a vector of lines if they lie side by side */
    int64_t runs;   /* if not 0, the lines are first summed in this many runs each */
    int64_t slices;
    int tasks;
} lines_job;

static unsigned axes_of(const kiln_node *node) {
    if (node->op == KILN_OP_SOFTMAX)
        return 1U << node->attrs.softmax.axis;
    if (node->op == KILN_OP_TOP_K)
        return 1U << node->attrs.top_k.axis;
    return node->op == KILN_OP_REDUCE ? node->attrs.reduce.axes : node->attrs.normalize.axes;
}

bool kiln_cpu_accepts_lines(const kiln_node *node) {
    unsigned axes = axes_of(node), run = axes ? axes >> __builtin_ctz(axes) : 0;
    return run && (run & (run + 1)) == 0 && (node->op != KILN_OP_TOP_K || node->attrs.top_k.k == 1);
}

/* Work across the channels or the plane of a picture follows and precedes convolutions. */
static bool is_on_pixels(const kiln_node *node) {
    return node->inputs[0]->shape.rank == 4 && !node->inputs[0]->is_constant &&
           (axes_of(node) == CHANNELS || axes_of(node) == PLANE);
}

kiln_layout kiln_cpu_lines_layout(const kiln_node *node, int slot) {
    if (slot > 0)
        return KILN_LAYOUT_ANY;
    bool gives_indices = slot == KILN_OUTPUT_SLOT && node->op == KILN_OP_TOP_K;
    return is_on_pixels(node) && !gives_indices ? KILN_LAYOUT_PIXELS : KILN_LAYOUT_DENSE;
}

static void apply(const lines_job *job, const kiln_cpu_worker *worker, kiln_cpu_lines lines) {
    const kiln_attrs *attrs = &job->node->attrs;
    if (job->indices) {
        int64_t offset = lines.out - (float *)kiln_host_address(worker->session, job->out);
        int64_t *indices = kiln_host_address(worker->session, job->indices);
        worker->kernels->best(&attrs->top_k, &lines, indices + offset);
    } else if (job->node->op == KILN_OP_REDUCE) {
        worker->kernels->reduce(attrs->reduce.kind, (float)job->length, &lines);
    } else if (job->node->op == KILN_OP_SOFTMAX) {
        worker->kernels->softmax(attrs->softmax.logarithm, &lines);
    } else {
        worker->kernels->normalize(&attrs->normalize, &lines);
    }
}

static void apply_turned(const lines_job *job, const kiln_cpu_worker *worker,
                         kiln_cpu_lines lines) {
    kiln_cpu_matrix before = {worker->scratch, TURNED_LINES, 1};
    kiln_cpu_matrix after = kiln_cpu_corner(before, lines.length, 0);
    int out_length = job->node->op == KILN_OP_REDUCE ? 1 : lines.length;
    for (int first = 0; first < lines.count; first += TURNED_LINES) {
        int count = kiln_min(TURNED_LINES, lines.count - first);
        kiln_cpu_matrix in = {(float *)lines.in + first * lines.in_stride, 1, lines.in_stride};
        kiln_cpu_matrix out = {lines.out + first * lines.out_stride, 1, lines.out_stride};
        worker->kernels->copy(lines.length, count, &before, &in);
        apply(job, worker,
              (kiln_cpu_lines){.count = count,
                               .length = lines.length,
                               .side_by_side = true,
                               .in = before.data,
                               .out = after.data,
                               .in_stride = TURNED_LINES,
                               .out_stride = TURNED_LINES});
        worker->kernels->copy(out_length, count, &out, &after);
    }
}

/* Into shared[outer][run][inner]. A thread then reads the pixels that it wrote, and reads them in
 * order. Each run is cut into `slices` across its lines. */
static void sum_runs(const void *context, const kiln_cpu_worker *worker, int task) {
    const lines_job *job = context;
    const float *in = kiln_host_address(worker->session, job->in);
    int64_t count = job->outer * job->runs * job->slices, lanes = worker->kernels->lanes;
    int64_t end = kiln_cpu_cut(count, job->tasks, task + 1);
    for (int64_t i = kiln_cpu_cut(count, job->tasks, task); i < end; i++) {
        int64_t slice = i % job->slices, run = i / job->slices % job->runs;
        int64_t outer = i / job->slices / job->runs;
        int64_t first = kiln_cpu_cut(job->length, job->runs, run);
        int64_t line = kiln_cpu_cut_at(lanes, job->inner, job->slices, slice);
        kiln_cpu_lines lines = {
            .count = kiln_cpu_cut_at(lanes, job->inner, job->slices, slice + 1) - line,
            .length = kiln_cpu_cut(job->length, job->runs, run + 1) - first,
            .side_by_side = true,
            .in = in + outer * job->in_strides[0] + first * job->in_strides[1] + line,
            .out = worker->shared + i / job->slices * job->inner + line,
            .in_stride = job->in_strides[1]};
        worker->kernels->reduce(KILN_REDUCE_SUM, 1, &lines);
    }
}

static void run_lines(const void *context, const kiln_cpu_worker *worker, int task) {
    const lines_job *job = context;
    const float *in = job->runs ? worker->shared : kiln_host_address(worker->session, job->in);
    float *out = kiln_host_address(worker->session, job->out);
    int64_t first = kiln_cpu_cut(job->blocks, job->tasks, task);
    int64_t end = kiln_cpu_cut(job->blocks, job->tasks, task + 1), lanes = worker->kernels->lanes;
    if (!job->side_by_side) {
        kiln_cpu_lines lines = {.count = end - first,
                                .length = job->length,
                                .in = in + first * job->in_strides[0],
                                .out = out + first * job->out_strides[0],
                                .in_stride = job->in_strides[0],
                                .out_stride = job->out_strides[0]};
        if (job->length < 2 * lanes && lines.count >= lanes && !job->indices)
            apply_turned(job, worker, lines);
        else
            apply(job, worker, lines);
        return;
    }
    int64_t vectors = kiln_ceil_div(job->inner, lanes);
    for (int64_t block = first; block < end; block++) {
        int64_t outer = block / vectors, line = block % vectors * lanes;
        apply(job, worker,
              (kiln_cpu_lines){.count = kiln_min(lanes, job->inner - line),
                               .length = job->runs ? job->runs : job->length,
                               .side_by_side = true,
                               .in = in + outer * job->in_strides[0] + line,
                               .out = out + outer * job->out_strides[0] + line,
                               .in_stride = job->in_strides[1],
                               .out_stride = job->out_strides[1]});
    }
}

/* Gives the three sizes of an operand, and the strides of the first two. */
static void split_view(const kiln_node *node, const kiln_view *view, int64_t out_sizes[3],
                       int64_t out_strides[2]) {
    const kiln_shape *shape = &view->shape;
    unsigned axes = axes_of(node);
    int first = __builtin_ctz(axes), end = first + __builtin_popcount(axes);
    int64_t outer = kiln_shape_span(shape, 0, first), length = kiln_shape_span(shape, first, end);
    int64_t inner = kiln_shape_span(shape, end, shape->rank);
    out_strides[0] = length * inner;
    out_strides[1] = inner;
    if (is_on_pixels(node)) {
        int64_t pitch = kiln_view_pitch(view);
        outer = axes == CHANNELS ? outer * inner : shape->dims[0];
        inner = axes == CHANNELS ? 1 : shape->dims[1];
        out_strides[0] = axes == CHANNELS ? pitch : length * pitch;
        out_strides[1] = axes == CHANNELS ? 1 : pitch;
    }
    out_sizes[0] = outer;
    out_sizes[1] = length;
    out_sizes[2] = inner;
}

/* Leaves the job to add up the runs. */
static kiln_status add_run_phase(kiln_cpu_program *program, lines_job *job, double cycles) {
    job->runs = 2 * kiln_ceil_div(job->length, 2LL * RUN_LENGTH);
    int wanted = kiln_cpu_task_count(program, cycles, kiln_shape_elements(&job->in->shape));
    job->slices = kiln_min(kiln_ceil_div(wanted, job->outer * job->runs), job->blocks / job->outer);
    job->tasks = kiln_min(job->outer * job->runs * job->slices, wanted);
    kiln_cpu_phase phase = {sum_runs, job, job->tasks, 0, job->outer * job->runs * job->inner};
    KILN_TRY(kiln_cpu_add_phase(program, phase, sizeof *job));
    job->in_strides[0] = job->runs * job->inner;
    job->in_strides[1] = job->inner;
    return NULL;
}

static bool is_sum(const kiln_node *node) {
    return node->op == KILN_OP_REDUCE && (node->attrs.reduce.kind == KILN_REDUCE_SUM ||
                                          node->attrs.reduce.kind == KILN_REDUCE_MEAN);
}

kiln_status kiln_cpu_lower_lines(kiln_cpu_program *program, const kiln_node *node) {
    lines_job job = {node, kiln_cpu_view(program, node->inputs[0]),
                     kiln_cpu_view(program, node->outputs[0])};
    if (node->op == KILN_OP_TOP_K)
        job.indices = kiln_cpu_view(program, node->outputs[1]);
    int64_t sizes[3], lanes = program->machine.kernels->lanes;
    split_view(node, job.out, sizes, job.out_strides);
    split_view(node, job.in, sizes, job.in_strides);
    job.outer = sizes[0];
    job.length = sizes[1];
    job.inner = sizes[2];
    job.side_by_side = job.inner > 1 || job.in_strides[1] != 1 || job.out_strides[1] != 1;
    job.blocks = job.outer * kiln_ceil_div(job.inner, lanes);
    double cycles =
        (double)kiln_shape_elements(&job.in->shape) / lanes * (node->op == KILN_OP_REDUCE ? 4 : 20);
    if (is_sum(node) && job.side_by_side && job.length >= LEAST_SPLIT_LENGTH &&
        job.length * job.inner >= LEAST_SPLIT_FLOATS) {
        KILN_TRY(add_run_phase(program, &job, cycles));
        cycles *= (double)job.runs / job.length;
    }
    int64_t floats = job.outer * (job.runs ? job.runs : job.length) * job.inner;
    job.tasks = kiln_min(job.blocks, kiln_cpu_task_count(program, cycles, floats));
    kiln_cpu_phase phase = {run_lines, &job, job.tasks, 4 * lanes * TURNED_LINES};
    KILN_TRY(kiln_cpu_add_phase(program, phase, sizeof job));
    if (node->op != KILN_OP_NORMALIZE)
        return NULL;
    return kiln_cpu_add_rescale(program, node, kiln_cpu_optional_view(program, node, 1),
                                kiln_cpu_optional_view(program, node, 2));
}
