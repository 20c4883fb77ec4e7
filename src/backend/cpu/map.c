/* The work is cut into tiles along two axes. An operand whose elements do not lie side by side in a
 * tile's rows passes through the scratch. */
#include "backend/cpu/map.h"

#include <stdlib.h>
#include <string.h>

#define TILE_FLOATS 2048
#define TRANSPOSED_TILE_COLUMNS 128
#define SHORT_AXIS 8
/* Copies transpose squares of this side. */
#define QUAD 4

typedef struct map_job {
    kiln_cpu_map map;
    kiln_shape shape; /* its axes are in the output's order in memory, as are the strides */
    int row_axis, column_axis;
    int64_t tile[KILN_MAX_RANK], tiles[KILN_MAX_RANK]; /* a tile's size, and how many there are */
    int64_t tile_count, element_size;
    int tasks;
} map_job;

/* The operands' parts of one tile. */
typedef struct tile_parts {
    int rows, columns;
    kiln_cpu_matrix operands[KILN_CPU_MAP_OPERANDS];
} tile_parts;

/* Moves the operands whose rows are not dense to the scratch. */
static void stage_operands(const map_job *job, const kiln_cpu_worker *worker, tile_parts *t) {
    for (int i = 0; i < job->map.operand_count; i++) {
        kiln_cpu_matrix *operand = &t->operands[i];
        if (operand->column_stride == 1)
            continue;
        bool is_one_row = i > 0 && operand->row_stride == 0;
        kiln_cpu_matrix dense = {worker->scratch + i * TILE_FLOATS, is_one_row ? 0 : t->columns, 1};
        if (i > 0)
            worker->kernels->copy(is_one_row ? 1 : t->rows, t->columns, &dense, operand);
        *operand = dense;
    }
}

static void compute_tile(const map_job *job, const kiln_cpu_worker *worker, tile_parts *t) {
    const kiln_cpu_matrix destination = t->operands[0], *next = t->operands + 2;
    stage_operands(job, worker, t);
    kiln_cpu_block block = {.rows = t->rows,
                            .columns = t->columns,
                            .out = t->operands[0].data,
                            .in = {t->operands[1].data},
                            .out_stride = t->operands[0].row_stride,
                            .in_strides = {t->operands[1].row_stride}};
    for (int i = 0; i < job->map.formula_count; i++) {
        for (int j = 1; j <= (job->map.formulas[i] == KILN_CPU_MUL_ADD ? 2 : 1); j++, next++) {
            block.in[j] = next->data;
            block.in_strides[j] = next->row_stride;
        }
        worker->kernels->combine(job->map.formulas[i], &block);
        block.in[0] = block.out;
        block.in_strides[0] = block.out_stride;
    }
    if (job->map.activation.kind != KILN_ACT_NONE)
        worker->kernels->activate(&job->map.activation, &block);
    if (destination.data != block.out)
        worker->kernels->copy(t->rows, t->columns, &destination, &t->operands[0]);
}

/* For the types that are not four bytes long. */
static void copy_bytes(const tile_parts *t, int64_t size) {
    const kiln_cpu_matrix *to = &t->operands[0], *from = &t->operands[1];
    for (int r = 0; r < t->rows; r++) {
        for (int c = 0; c < t->columns; c++)
            memcpy((char *)to->data + (r * to->row_stride + c * to->column_stride) * size,
                   (char *)from->data + (r * from->row_stride + c * from->column_stride) * size,
                   size);
    }
}

/* An operand's part of the tile that starts there. */
static kiln_cpu_matrix part_at(const map_job *job, const kiln_cpu_worker *worker, int index,
                               const int64_t *start) {
    const kiln_cpu_operand *o = &job->map.operands[index];
    const int64_t *strides = o->view.strides;
    char *data = o->values ? (char *)o->values : kiln_host_address(worker->session, &o->view);
    for (int axis = 0; axis < job->shape.rank; axis++)
        data += start[axis] * strides[axis] * job->element_size;
    return (kiln_cpu_matrix){(void *)data, strides[job->row_axis], strides[job->column_axis]};
}

static void run_tiles(const void *context, const kiln_cpu_worker *worker, int task) {
    const map_job *job = context;
    int64_t start[KILN_MAX_RANK] = {0}, end = kiln_cpu_cut(job->tile_count, job->tasks, task + 1);
    int down = job->row_axis, across = job->column_axis;
    for (int64_t index = kiln_cpu_cut(job->tile_count, job->tasks, task); index < end; index++) {
        for (int64_t axis = job->shape.rank - 1, rest = index; axis >= 0; axis--) {
            start[axis] = rest % job->tiles[axis] * job->tile[axis];
            rest /= job->tiles[axis];
        }
        tile_parts t = {kiln_min(job->tile[down], job->shape.dims[down] - start[down]),
                        kiln_min(job->tile[across], job->shape.dims[across] - start[across])};
        t.operands[0] = part_at(job, worker, 0, start);
        t.operands[1] = part_at(job, worker, 1, start);
        for (int i = 2; i < job->map.operand_count; i++)
            t.operands[i] = part_at(job, worker, i, start);
        if (job->element_size != sizeof(float))
            copy_bytes(&t, job->element_size);
        else if (kiln_cpu_is_plain_copy(&job->map))
            worker->kernels->copy(t.rows, t.columns, &t.operands[0], &t.operands[1]);
        else
            compute_tile(job, worker, &t);
    }
}

static int64_t stride_of(const map_job *job, int index, int axis) {
    const kiln_view *view = &job->map.operands[index].view;
    return view->shape.dims[axis] == 1 ? 0 : view->strides[axis];
}

/* Orders the axes as the output lies in memory, and joins those that every operand walks as one.
 */
static void simplify_axes(map_job *job) {
    const map_job original = *job;
    const kiln_shape *shape = &original.map.operands[0].view.shape;
    int order[KILN_MAX_RANK], count = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == 1)
            continue;
        int place = count++;
        for (; place > 0 &&
               llabs(stride_of(job, 0, order[place - 1])) < llabs(stride_of(job, 0, axis));
             place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    job->shape.rank = 0;
    for (int i = 0; i < count; i++) {
        int last = job->shape.rank - 1;
        int64_t size = shape->dims[order[i]];
        bool joins = last >= 0;
        for (int o = 0; o < job->map.operand_count && joins; o++)
            joins =
                job->map.operands[o].view.strides[last] == stride_of(&original, o, order[i]) * size;
        if (!joins)
            job->shape.dims[last = job->shape.rank++] = 1;
        job->shape.dims[last] *= size;
        for (int o = 0; o < job->map.operand_count; o++)
            job->map.operands[o].view.strides[last] = stride_of(&original, o, order[i]);
    }
}

/* A tile needs two axes. */
static void pad_axes(map_job *job) {
    for (; job->shape.rank < 2; job->shape.rank++) {
        job->shape.dims[1] = job->shape.rank ? job->shape.dims[0] : 1;
        job->shape.dims[0] = 1;
        for (int o = 0; o < job->map.operand_count; o++) {
            int64_t *strides = job->map.operands[o].view.strides;
            strides[1] = job->shape.rank ? strides[0] : 1;
            strides[0] = 0;
        }
    }
}

/* Columns follow the output in memory, unless that axis is short and needs copying anyway. Where an
 * input lies the other way round, rows follow that input. Returns true if one does. */
static bool choose_axes(map_job *job) {
    const int64_t *dims = job->shape.dims;
    int last = job->shape.rank - 1;
    bool is_in_rows = true;
    for (int o = 0; o < job->map.operand_count; o++)
        is_in_rows &= job->map.operands[o].view.strides[last] == 1;
    bool skips_last = !is_in_rows && dims[last] < SHORT_AXIS && dims[last - 1] > dims[last];
    job->column_axis = skips_last ? last - 1 : last;
    job->row_axis = job->column_axis > 0 ? job->column_axis - 1 : last;
    for (int o = 1; o < job->map.operand_count; o++) {
        const int64_t *strides = job->map.operands[o].view.strides;
        for (int axis = 0; axis <= last && llabs(strides[job->column_axis]) > 1; axis++) {
            if (strides[axis] == 1 && (dims[axis] >= 4 || dims[axis] >= dims[job->row_axis])) {
                job->row_axis = axis;
                return true;
            }
        }
    }
    return false;
}

static void cut_tiles(map_job *job, bool is_transposed) {
    const int64_t *dims = job->shape.dims;
    int64_t columns = TILE_FLOATS;
    if (is_transposed)
        columns =
            kiln_max(TRANSPOSED_TILE_COLUMNS, TILE_FLOATS / dims[job->row_axis] / QUAD * QUAD);
    columns = kiln_min(columns, dims[job->column_axis]);
    int64_t rows = TILE_FLOATS / columns;
    rows -= rows > QUAD ? rows % QUAD : 0;
    job->tile_count = 1;
    for (int axis = 0; axis < job->shape.rank; axis++) {
        job->tile[axis] = axis == job->column_axis ? columns : axis == job->row_axis ? rows : 1;
        job->tiles[axis] = kiln_ceil_div(dims[axis], job->tile[axis]);
        job->tile_count *= job->tiles[axis];
    }
}

kiln_status kiln_cpu_add_map(kiln_cpu_program *program, const kiln_cpu_map *map) {
    const kiln_view *out = &map->operands[0].view;
    int64_t elements = kiln_shape_elements(&out->shape);
    if (elements == 0)
        return NULL;
    map_job job = {*map, .element_size = kiln_dtype_size(out->dtype)};
    simplify_axes(&job);
    pad_axes(&job);
    bool is_transposed = choose_axes(&job);
    cut_tiles(&job, is_transposed);
    double cycles = (double)elements * (is_transposed ? 1 : 0.3);
    job.tasks = kiln_min(job.tile_count, kiln_cpu_task_count(program, cycles, 2 * elements));
    kiln_cpu_phase phase = {run_tiles, &job, job.tasks, KILN_CPU_MAP_OPERANDS * TILE_FLOATS};
    return kiln_cpu_add_phase(program, phase, sizeof job);
}
