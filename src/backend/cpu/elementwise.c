/* Operators that compute each output element from the elements at the same place, on any strides.
 * The work is cut into tiles along two axes. An operand whose elements do not lie side by side in
 * a tile's rows passes through the scratch. */
#include "backend/cpu/program.h"

#include <stdlib.h>
#include <string.h>

#define TILE_FLOATS 2048
#define TRANSPOSED_TILE_COLUMNS 128
#define SHORT_AXIS 8
#define MAX_INPUTS 4
#define MAX_OPERANDS (1 + MAX_INPUTS)

typedef struct operand {
    kiln_view view;
    const float *values; /* in place of the view's buffer */
} operand;

/* out = activation(formulas(x)). Each formula takes the next operand, or the next two. */
typedef struct map_job {
    operand operands[MAX_OPERANDS]; /* out, x, then the formulas' */
    int operand_count;
    kiln_cpu_formula formulas[MAX_INPUTS - 1];
    int formula_count;
    kiln_activation activation;

    kiln_shape shape; /* its axes are in the output's order in memory, as are the strides */
    int row_axis, column_axis;
    int64_t tile[KILN_MAX_RANK], tiles[KILN_MAX_RANK]; /* a tile's size, and how many there are */
    int64_t tile_count, element_size;
    int tasks;
} map_job;

/* One operand's part of a tile. */
typedef struct patch {
    float *data;
    int64_t strides[2];
} patch;

static void copy_patch(const kiln_cpu_worker *worker, int rows, int columns, patch to, patch from) {
    worker->kernels->copy(&(kiln_cpu_copy){rows,
                                           columns,
                                           to.data,
                                           from.data,
                                           {to.strides[0], to.strides[1]},
                                           {from.strides[0], from.strides[1]}});
}

static bool is_plain_copy(const map_job *job) {
    return job->formula_count == 0 && job->activation.kind == KILN_ACT_NONE;
}

static void compute_tile(const map_job *job, const kiln_cpu_worker *worker, int rows, int columns,
                         patch *patches) {
    patch destination = patches[0];
    for (int i = 0; i < job->operand_count; i++) {
        if (patches[i].strides[1] == 1)
            continue;
        bool is_one_row = i > 0 && patches[i].strides[0] == 0;
        patch dense = {worker->scratch + i * TILE_FLOATS, {is_one_row ? 0 : columns, 1}};
        if (i > 0)
            copy_patch(worker, is_one_row ? 1 : rows, columns, dense, patches[i]);
        patches[i] = dense;
    }
    kiln_cpu_block block = {rows,
                            columns,
                            patches[0].data,
                            {patches[1].data},
                            patches[0].strides[0],
                            {patches[1].strides[0]}};
    const patch *next = patches + 2;
    for (int i = 0; i < job->formula_count; i++) {
        for (int j = 1; j <= (job->formulas[i] == KILN_CPU_MUL_ADD ? 2 : 1); j++, next++) {
            block.in[j] = next->data;
            block.in_strides[j] = next->strides[0];
        }
        worker->kernels->combine(job->formulas[i], &block);
        block.in[0] = block.out;
        block.in_strides[0] = block.out_stride;
    }
    if (job->activation.kind != KILN_ACT_NONE)
        worker->kernels->activate(&job->activation, &block);
    if (destination.data != block.out)
        copy_patch(worker, rows, columns, destination, patches[0]);
}

/* For the types that are not four bytes long. */
static void copy_bytes(int rows, int columns, patch to, patch from, int64_t size) {
    for (int r = 0; r < rows; r++) {
        for (int c = 0; c < columns; c++)
            memcpy((char *)to.data + (r * to.strides[0] + c * to.strides[1]) * size,
                   (char *)from.data + (r * from.strides[0] + c * from.strides[1]) * size, size);
    }
}

/* An operand's part of the tile that starts there. */
static patch patch_at(const map_job *job, const kiln_cpu_worker *worker, int index,
                      const int64_t *start) {
    const operand *o = &job->operands[index];
    const int64_t *strides = o->view.strides;
    char *data = o->values ? (char *)o->values : kiln_host_address(worker->session, &o->view);
    for (int axis = 0; axis < job->shape.rank; axis++)
        data += start[axis] * strides[axis] * job->element_size;
    return (patch){(void *)data, {strides[job->row_axis], strides[job->column_axis]}};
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
        patch out = patch_at(job, worker, 0, start), x = patch_at(job, worker, 1, start);
        patch patches[MAX_OPERANDS] = {out, x};
        for (int i = 2; i < job->operand_count; i++)
            patches[i] = patch_at(job, worker, i, start);
        int rows = kiln_min(job->tile[down], job->shape.dims[down] - start[down]);
        int columns = kiln_min(job->tile[across], job->shape.dims[across] - start[across]);
        if (job->element_size != sizeof(float))
            copy_bytes(rows, columns, out, x, job->element_size);
        else if (is_plain_copy(job))
            copy_patch(worker, rows, columns, out, x);
        else
            compute_tile(job, worker, rows, columns, patches);
    }
}

static int64_t stride_of(const map_job *job, int index, int axis) {
    const kiln_view *view = &job->operands[index].view;
    return view->shape.dims[axis] == 1 ? 0 : view->strides[axis];
}

/* Orders the axes as the output lies in memory, and joins those that every operand walks as one.
 */
static void simplify_axes(map_job *job) {
    const map_job original = *job;
    const kiln_shape *shape = &original.operands[0].view.shape;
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
        for (int o = 0; o < job->operand_count && joins; o++)
            joins = job->operands[o].view.strides[last] == stride_of(&original, o, order[i]) * size;
        if (!joins)
            job->shape.dims[last = job->shape.rank++] = 1;
        job->shape.dims[last] *= size;
        for (int o = 0; o < job->operand_count; o++)
            job->operands[o].view.strides[last] = stride_of(&original, o, order[i]);
    }
}

/* A tile needs two axes. */
static void pad_axes(map_job *job) {
    for (; job->shape.rank < 2; job->shape.rank++) {
        job->shape.dims[1] = job->shape.rank ? job->shape.dims[0] : 1;
        job->shape.dims[0] = 1;
        for (int o = 0; o < job->operand_count; o++) {
            int64_t *strides = job->operands[o].view.strides;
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
    for (int o = 0; o < job->operand_count; o++)
        is_in_rows &= job->operands[o].view.strides[last] == 1;
    bool skips_last = !is_in_rows && dims[last] < SHORT_AXIS && dims[last - 1] > dims[last];
    job->column_axis = skips_last ? last - 1 : last;
    job->row_axis = job->column_axis > 0 ? job->column_axis - 1 : last;
    for (int o = 1; o < job->operand_count; o++) {
        const int64_t *strides = job->operands[o].view.strides;
        for (int axis = 0; axis <= last && llabs(strides[job->column_axis]) > 1; axis++) {
            if (strides[axis] == 1 && (dims[axis] >= 4 || dims[axis] >= dims[job->row_axis])) {
                job->row_axis = axis;
                return true;
            }
        }
    }
    return false;
}

static kiln_status add_map(kiln_cpu_program *program, map_job *job) {
    int64_t elements = kiln_shape_elements(&job->operands[0].view.shape);
    if (elements == 0)
        return NULL;
    job->element_size = kiln_dtype_size(job->operands[0].view.dtype);
    simplify_axes(job);
    pad_axes(job);
    bool is_transposed = choose_axes(job);
    const int64_t *dims = job->shape.dims;
    int64_t columns =
        is_transposed ? kiln_max(TRANSPOSED_TILE_COLUMNS, TILE_FLOATS / dims[job->row_axis] & -4)
                      : TILE_FLOATS;
    columns = kiln_min(columns, dims[job->column_axis]);
    int64_t rows = TILE_FLOATS / columns > 4 ? TILE_FLOATS / columns & -4 : TILE_FLOATS / columns;
    job->tile_count = 1;
    for (int axis = 0; axis < job->shape.rank; axis++) {
        job->tile[axis] = axis == job->column_axis ? columns : axis == job->row_axis ? rows : 1;
        job->tiles[axis] = kiln_ceil_div(dims[axis], job->tile[axis]);
        job->tile_count *= job->tiles[axis];
    }
    double cycles = (double)elements * (is_transposed ? 1 : 0.3);
    job->tasks = kiln_min(job->tile_count, kiln_cpu_task_count(program, cycles));
    kiln_cpu_phase phase = {run_tiles, job, job->tasks, MAX_OPERANDS * TILE_FLOATS};
    return kiln_cpu_add_phase(program, phase, sizeof *job);
}

static map_job start_map(const kiln_view *out, const kiln_view *x, kiln_activation activation) {
    return (map_job){.operands = {{*out}, {*x}}, .operand_count = 2, .activation = activation};
}

static map_job start_node(const kiln_cpu_program *program, const kiln_node *node) {
    return start_map(kiln_cpu_view(program, node->outputs[0]),
                     kiln_cpu_view(program, node->inputs[0]), node->activation);
}

static void push(map_job *job, kiln_cpu_formula formula, operand p) {
    job->formulas[job->formula_count++] = formula;
    job->operands[job->operand_count++] = p;
}

/* Either may be NULL. */
static void push_rescale(map_job *job, const operand *scale, const operand *shift) {
    if (scale && shift) {
        push(job, KILN_CPU_MUL_ADD, *scale);
        job->operands[job->operand_count++] = *shift;
    } else if (scale || shift) {
        push(job, scale ? KILN_CPU_MUL : KILN_CPU_ADD, scale ? *scale : *shift);
    }
}

/* Values that broadcast along every axis of the output but `axis`, which may be -1. */
static operand along_axis(const map_job *job, int axis, const float *values) {
    return (operand){{.shape = job->operands[0].view.shape, .strides = {axis == 0, axis == 1}},
                     values};
}

kiln_status kiln_cpu_lower_copy(kiln_cpu_program *program, const kiln_node *node) {
    map_job job = start_node(program, node);
    return add_map(program, &job);
}

/* The part of `whole` that has the shape of `part`, from `start` on along each axis. */
static kiln_view window_of(const kiln_view *whole, const kiln_view *part, const int64_t *start) {
    kiln_view view = *whole;
    view.shape = part->shape;
    for (int axis = 0; axis < view.shape.rank; axis++)
        view.offset += start[axis] * view.strides[axis];
    return view;
}

kiln_status kiln_cpu_lower_pad(kiln_cpu_program *program, const kiln_node *node) {
    float *value = KILN_NEW(kiln_cpu_arena(program), float, 1);
    if (!value)
        return kiln_no_memory();
    *value = (float)node->attrs.pad.value;
    map_job fill = start_node(program, node), copy = fill;
    fill.operands[1] = along_axis(&fill, -1, value);
    copy.operands[0].view =
        window_of(&copy.operands[0].view, &copy.operands[1].view, node->attrs.pad.before);
    KILN_TRY(add_map(program, &fill));
    return add_map(program, &copy);
}

kiln_status kiln_cpu_lower_affine(kiln_cpu_program *program, const kiln_node *node) {
    map_job job = start_node(program, node);
    operand slots[KILN_AFFINE_SLOTS];
    for (int slot = KILN_AFFINE_SCALE; slot < KILN_AFFINE_SLOTS; slot++)
        slots[slot] = along_axis(&job, 1, kiln_tensor_floats(node->inputs[slot]));
    push_rescale(&job, node->inputs[KILN_AFFINE_SCALE] ? &slots[KILN_AFFINE_SCALE] : NULL,
                 node->inputs[KILN_AFFINE_SHIFT] ? &slots[KILN_AFFINE_SHIFT] : NULL);
    if (node->activation.kind == KILN_ACT_PRELU) {
        push(&job, KILN_CPU_PRELU, slots[KILN_AFFINE_SLOPE]);
        job.activation.kind = KILN_ACT_NONE;
    }
    return add_map(program, &job);
}

kiln_status kiln_cpu_lower_yolo(kiln_cpu_program *program, const kiln_node *node) {
    const kiln_yolo_attrs *yolo = &node->attrs.yolo;
    int64_t channels = node->outputs[0]->shape.dims[1];
    float *squashes = KILN_NEW(kiln_cpu_arena(program), float, 3 * channels);
    if (!squashes)
        return kiln_no_memory();
    float *scales = squashes + channels, *shifts = scales + channels;
    for (int c = 0; c < channels; c++) {
        int entry = c % yolo->entries;
        bool is_centre = entry < 32 && yolo->centre_entries >> entry & 1;
        squashes[c] = yolo->sigmoid_entries >> kiln_min(entry, 31) & 1;
        scales[c] = is_centre ? yolo->scale_xy : 1;
        shifts[c] = -(scales[c] - 1) / 2;
    }
    map_job job = start_node(program, node);
    push(&job, KILN_CPU_SIGMOID_IF, along_axis(&job, 1, squashes));
    operand scale = along_axis(&job, 1, scales), shift = along_axis(&job, 1, shifts);
    if (yolo->scale_xy != 1)
        push_rescale(&job, &scale, &shift);
    return add_map(program, &job);
}

static bool find_formula(kiln_binary_kind kind, kiln_cpu_formula *out_formula) {
    static const kiln_binary_kind kinds[] = {
        [KILN_CPU_ADD] = KILN_BINARY_ADD,    [KILN_CPU_SUB] = KILN_BINARY_SUB,
        [KILN_CPU_MUL] = KILN_BINARY_MUL,    [KILN_CPU_DIV] = KILN_BINARY_DIV,
        [KILN_CPU_MAX] = KILN_BINARY_MAX,    [KILN_CPU_MIN] = KILN_BINARY_MIN,
        [KILN_CPU_PRELU] = KILN_BINARY_PRELU};
    for (*out_formula = 0; *out_formula < KILN_COUNT_OF(kinds); ++*out_formula) {
        if (kinds[*out_formula] == kind)
            return true;
    }
    return false;
}

bool kiln_cpu_accepts_binary(const kiln_node *node) {
    kiln_cpu_formula formula;
    return find_formula(node->attrs.binary, &formula);
}

kiln_status kiln_cpu_lower_binary(kiln_cpu_program *program, const kiln_node *node) {
    map_job job = start_node(program, node);
    kiln_cpu_formula formula;
    find_formula(node->attrs.binary, &formula);
    push(&job, formula, (operand){*kiln_cpu_view(program, node->inputs[1])});
    return add_map(program, &job);
}

kiln_status kiln_cpu_add_rescale(kiln_cpu_program *program, const kiln_node *node,
                                 const kiln_view *scale, const kiln_view *shift) {
    const kiln_view *out = kiln_cpu_view(program, node->outputs[0]);
    map_job job = start_map(out, out, node->activation);
    push_rescale(&job, scale ? &(operand){*scale} : NULL, shift ? &(operand){*shift} : NULL);
    return is_plain_copy(&job) ? NULL : add_map(program, &job);
}
