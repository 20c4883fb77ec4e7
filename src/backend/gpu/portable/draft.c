#include "backend/gpu/portable/draft.h"

#include "graph/element.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The cost model's device, for each compute unit. Only the order of the estimates matters much. */
#define INSTRUCTIONS_PER_US (128 * 1700.0)
#define BYTES_PER_US 20000.0
#define THREAD_INSTRUCTIONS_PER_US 600.0 /* for one thread alone */
#define ROUND_TRIP_US 0.35
#define PIPELINED_INSTRUCTIONS_PER_US 2000.0
#define LEAST_REGISTERS 48
#define LAUNCH_US 1.2

#define MAX_STATIC_LOCAL_BYTES (48 << 10)

static void (*const families[KILN_OP_COUNT])(kiln_draft *d) = {
    [KILN_OP_CONV] = kiln_draft_conv,
    [KILN_OP_DECONV] = kiln_draft_conv,
    [KILN_OP_LOCAL] = kiln_draft_local,
    [KILN_OP_MATMUL] = kiln_draft_matmul,
    [KILN_OP_POOL] = kiln_draft_pool,
    [KILN_OP_POOL_INDEX] = kiln_draft_pool_index,
    [KILN_OP_UNPOOL] = kiln_draft_unpool,
    [KILN_OP_RESIZE] = kiln_draft_resize,
    [KILN_OP_GRID_SAMPLE] = kiln_draft_grid_sample,
    [KILN_OP_ROI_ALIGN] = kiln_draft_roi_align,
    [KILN_OP_ACTIVATION] = kiln_draft_elementwise,
    [KILN_OP_AFFINE] = kiln_draft_elementwise,
    [KILN_OP_BINARY] = kiln_draft_elementwise,
    [KILN_OP_WHERE] = kiln_draft_elementwise,
    [KILN_OP_CAST] = kiln_draft_elementwise,
    [KILN_OP_YOLO] = kiln_draft_elementwise,
    [KILN_OP_COPY] = kiln_draft_elementwise,
    [KILN_OP_REDUCE] = kiln_draft_reduce,
    [KILN_OP_SOFTMAX] = kiln_draft_normalize,
    [KILN_OP_NORMALIZE] = kiln_draft_normalize,
    [KILN_OP_MOMENTS] = kiln_draft_moments,
    [KILN_OP_LRN] = kiln_draft_lrn,
    [KILN_OP_TOP_K] = kiln_draft_top_k,
    [KILN_OP_PAD] = kiln_draft_remap,
    [KILN_OP_TILE] = kiln_draft_remap,
    [KILN_OP_GATHER] = kiln_draft_remap,
    [KILN_OP_GATHER_ELEMENTS] = kiln_draft_remap,
    [KILN_OP_SUPPRESS_BOXES] = kiln_draft_suppress_boxes,
    [KILN_OP_MERGE_BOXES] = kiln_draft_merge_boxes,
    [KILN_OP_SAMPLE_PICTURE] = kiln_draft_sample_picture,
    [KILN_OP_SELECT_BOXES] = kiln_draft_select_boxes,
};

void kiln_draft_keep_best(kiln_draft *d, int count) {
    kiln_gpu_sort_candidates(d->task);
    d->task->candidates.count = kiln_min(d->task->candidates.count, count);
}

static kiln_status draft_candidates(const kiln_gpu_lowering *lowering,
                                    const kiln_gpu_device *device, const kiln_node *node,
                                    kiln_gpu_task *task) {
    kiln_draft d = {lowering, device, node, task};
    if (kiln_shape_elements(&node->outputs[0]->shape) == 0)
        kiln_draft_propose(&d, "nothing.cl", kiln_draft_spread(&d, 1, 0), "nothing");
    else if (families[node->op])
        families[node->op](&d);
    kiln_text_free(&d.definitions);
    kiln_text_free(&d.operands);
    kiln_draft_keep_best(&d, lowering->max_candidates);
    return d.status;
}

/* Some devices allow a kernel that needs many registers only a small group, and say so only once it
 * is compiled. */
static kiln_status add_reserve(const kiln_gpu_lowering *lowering, const kiln_node *node,
                               kiln_gpu_task *task) {
    kiln_gpu_device modest = *lowering->device;
    modest.max_threads = modest.sure_threads;
    for (int i = 0; i < task->candidates.count; i++) {
        if (task->candidates.items[i].threads <= modest.max_threads)
            return NULL;
    }
    kiln_gpu_task others = {.nodes = task->nodes};
    KILN_TRY(draft_candidates(lowering, &modest, node, &others));
    if (!others.candidates.count)
        return NULL;
    kiln_gpu_kernel reserve = others.candidates.items[0];
    reserve.is_reserve = true;
    reserve.estimate_us = INFINITY;
    return KILN_APPEND(lowering->arena, task->candidates, reserve);
}

/* The pool's kernel normalises a cell again for each window that holds it, so they must overlap
 * little. */
static bool is_lrn_before_pool(const kiln_node *node) {
    const kiln_tensor *output = node->outputs[0];
    if (node->op != KILN_OP_LRN || output->is_output || output->readers.count != 1 ||
        output->readers.items[0]->op != KILN_OP_POOL)
        return false;
    const kiln_window *window = &output->readers.items[0]->attrs.pool.window;
    return window->size[0] <= kiln_min(window->stride[0], 2) + 1 && window->stride[0] > 1 &&
           window->size[1] <= kiln_min(window->stride[1], 2) + 1 && window->stride[1] > 1;
}

kiln_status kiln_gpu_lower_portable(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                    kiln_gpu_task *task) {
    KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, node));
    if (is_lrn_before_pool(node))
        KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, node->outputs[0]->readers.items[0]));
    KILN_TRY(draft_candidates(lowering, lowering->device, node, task));
    return lowering->device->sure_threads ? add_reserve(lowering, node, task) : NULL;
}

const kiln_view *kiln_draft_input_view(const kiln_draft *d, int slot) {
    const kiln_tensor *input = slot < d->node->input_count ? d->node->inputs[slot] : NULL;
    return input ? kiln_plan_view(d->lowering->plan, input) : NULL;
}

const kiln_node *kiln_draft_last_node(const kiln_draft *d) {
    return d->task->nodes.items[d->task->nodes.count - 1];
}

const kiln_view *kiln_draft_output_view(const kiln_draft *d, int slot) {
    return kiln_plan_view(d->lowering->plan, kiln_draft_last_node(d)->outputs[slot]);
}

void kiln_draft_define(kiln_draft *d, const char *name, int64_t value) {
    kiln_gpu_define(&d->definitions, name, value);
}

void kiln_draft_define_pair(kiln_draft *d, const char *name, int64_t h, int64_t w) {
    kiln_gpu_define_pair(&d->definitions, name, h, w);
}

void kiln_draft_define_float(kiln_draft *d, const char *name, float value) {
    kiln_gpu_define_float(&d->definitions, name, value);
}

void kiln_draft_compute_in(kiln_draft *d, kiln_dtype dtype) {
    if (!kiln_dtype_is_float(dtype))
        kiln_draft_define(d, "ON_INTEGERS", 1);
}

int kiln_view_fastest_axis(const kiln_view *view) {
    int fastest = -1;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.dims[axis] > 1 &&
            (fastest < 0 || llabs(view->strides[axis]) < llabs(view->strides[fastest])))
            fastest = axis;
    }
    return kiln_max(fastest, 0);
}

static void add_argument(kiln_draft *d, const char *name, const char *qualifier, kiln_dtype dtype,
                         kiln_gpu_argument argument) {
    static const char *const types[] = {
        [KILN_FLOAT32] = "f32", [KILN_FLOAT16] = "f16", [KILN_INT32] = "i32",
        [KILN_INT64] = "i64",   [KILN_UINT8] = "u8",    [KILN_BOOL] = "b8"};
    kiln_text_printf(&d->operands, " EACH_OPERAND(%s%s, %s)", qualifier, types[dtype], name);
    kiln_text_printf(&d->definitions, "#define %s_TYPE %s\n", name, types[dtype]);
    if (!d->status)
        d->status = KILN_APPEND(d->lowering->arena, d->kernel.arguments, argument);
}

static void add_view(kiln_draft *d, const char *name, const char *qualifier, const kiln_view *view,
                     int lane_axis) {
    const kiln_view *copy = kiln_arena_copy(d->lowering->arena, view, 1, sizeof *view);
    if (!copy && !d->status)
        d->status = kiln_no_memory();
    add_argument(d, name, qualifier, view->dtype, (kiln_gpu_argument){KILN_GPU_VIEW, copy});
    for (int axis = 0; axis < KILN_MAX_RANK; axis++) {
        kiln_text_printf(&d->definitions,
                         "#define %s_D%d %" PRId64 "\n#define %s_S%d (%" PRId64 ")\n", name, axis,
                         axis < view->shape.rank ? view->shape.dims[axis] : 1, name, axis,
                         kiln_view_stride(view, axis));
    }
    kiln_gpu_define_part(&d->definitions, name, "_LANE", kiln_view_stride(view, lane_axis));
    kiln_gpu_define_part(&d->definitions, name, "_RUN",
                         d->moves_single_lanes ? 1 : kiln_view_run(view, lane_axis));
    d->bytes += (double)kiln_shape_elements(&view->shape) * kiln_dtype_size(view->dtype);
}

void kiln_draft_read(kiln_draft *d, const char *name, const kiln_view *view, int lane_axis) {
    if (!view)
        return;
    add_view(d, name, "const ", view, lane_axis);
    kiln_gpu_define_part(&d->definitions, name, "_IS_CONSTANT",
                         view->buffer->kind == KILN_BUFFER_CONSTANT);
}

/* Whether the lanes are the channels of an output whose padding is its own to overwrite. */
static bool has_padded_lanes(const kiln_draft *d, const kiln_view *view, int lane_axis) {
    const kiln_plan *plan = d->lowering->plan;
    const kiln_view *whole = kiln_draft_output_view(d, 0);
    int run = kiln_view_run(view, lane_axis);
    return run > 1 && view->shape.dims[lane_axis] % run != 0 &&
           plan->rules.channel_alignment % run == 0 &&
           kiln_view_has_layout(plan, whole, KILN_LAYOUT_PIXELS) &&
           view->shape.dims[lane_axis] == whole->shape.dims[1];
}

void kiln_draft_write(kiln_draft *d, const char *name, const kiln_view *view, int lane_axis) {
    add_view(d, name, "", view, lane_axis);
    kiln_gpu_define_part(&d->definitions, name, "_PADDED", has_padded_lanes(d, view, lane_axis));
    d->guards_output |= view->buffer->kind == KILN_BUFFER_OUTPUT &&
                        d->lowering->plan->rules.float_type == KILN_FLOAT16;
}

void kiln_draft_read_packed(kiln_draft *d, const char *name, kiln_gpu_packing packing) {
    size_t size = kiln_dtype_size(packing.dtype);
    if (!d->status && packing.bytes / size > KILN_MAX_ELEMENTS)
        d->status =
            kiln_fail(KILN_UNSUPPORTED, "with their padding, its weights have over %d elements",
                      KILN_MAX_ELEMENTS);
    add_argument(d, name, "const ", packing.dtype,
                 (kiln_gpu_argument){KILN_GPU_PACKED, .packing = packing});
    kiln_gpu_define_part(&d->definitions, name, "_LANE", 1);
    kiln_gpu_define_part(&d->definitions, name, "_RUN", (int64_t)(KILN_GPU_ACCESS_BYTES / size));
    kiln_gpu_define_part(&d->definitions, name, "_IS_CONSTANT", 1);
    d->bytes += (double)packing.bytes;
}

void kiln_draft_scratch(kiln_draft *d, const char *name, int64_t ints) {
    add_argument(d, name, "", KILN_INT32,
                 (kiln_gpu_argument){KILN_GPU_SCRATCH, .scratch_bytes = ints * sizeof(int)});
}

static int64_t steps_along(const kiln_walk *walk, int axis) {
    return kiln_ceil_div(walk->shape.dims[axis], kiln_max(walk->steps[axis], 1));
}

int64_t kiln_walk_count(const kiln_walk *walk) {
    int64_t count = 1;
    for (int axis = 0; axis < walk->shape.rank; axis++)
        count *= steps_along(walk, axis);
    return count;
}

void kiln_draft_walk(kiln_draft *d, const char *name, const kiln_walk *walk) {
    kiln_gpu_define_part(&d->definitions, name, "_COUNT", kiln_walk_count(walk));
    kiln_text_printf(&d->definitions, "#define %s_AT(i) {{", name);
    for (int axis = 0; axis < walk->shape.rank; axis++) {
        int64_t span = 1, own = llabs(walk->order[axis]);
        for (int other = 0; other < walk->shape.rank; other++) {
            if (llabs(walk->order[other]) < own ||
                (llabs(walk->order[other]) == own && other > axis))
                span *= kiln_max(steps_along(walk, other), 1);
        }
        kiln_text_printf(&d->definitions,
                         "(int)((i) / %" PRId64 "u %% %" PRId64 "u * %" PRId64 "), ", span,
                         kiln_max(steps_along(walk, axis), 1), kiln_max(walk->steps[axis], 1));
    }
    kiln_text_printf(&d->definitions, "%s}}\n", walk->shape.rank ? "" : "0");
}

void kiln_draft_lanes(kiln_draft *d, const kiln_shape *shape, int lane_axis, int width) {
    kiln_draft_define(d, "WIDTH", width);
    kiln_draft_define(d, "LANE_AXIS", lane_axis);
    kiln_draft_define(d, "LANE_COUNT", lane_axis < shape->rank ? shape->dims[lane_axis] : 1);
}

kiln_draft_launch kiln_draft_spread(const kiln_draft *d, int64_t items, double instructions) {
    int threads = 128;
    while (threads > d->device->max_threads ||
           (threads > 64 && items < (int64_t)threads * d->device->compute_units))
        threads /= 2;
    return (kiln_draft_launch){kiln_ceil_div(items, threads), threads, instructions};
}

int kiln_draft_threads_for_line(const kiln_draft *d, int64_t members, int local_bytes_each) {
    int threads = 512;
    while (threads > 32 && (threads >= 2 * members ||
                            !kiln_draft_fits(d, threads, (int64_t)threads * local_bytes_each)))
        threads /= 2;
    return threads;
}

/* For groups that share a compute unit at one time. */
static double wave_us(kiln_draft_launch launch, int64_t groups) {
    double busy = (double)groups * launch.threads * launch.instructions / INSTRUCTIONS_PER_US;
    double rate = launch.is_pipelined ? PIPELINED_INSTRUCTIONS_PER_US : THREAD_INSTRUCTIONS_PER_US;
    return groups ? hypot(busy, launch.instructions / rate + launch.round_trips * ROUND_TRIP_US)
                  : 0;
}

double kiln_draft_estimate(const kiln_draft *d, kiln_draft_launch launch) {
    if (d->device->thread_registers)
        launch.instructions *= fmax((double)launch.registers / d->device->thread_registers, 1);
    int64_t groups = kiln_ceil_div(launch.groups, d->device->compute_units);
    int64_t resident = kiln_max(
        KILN_UNIT_REGISTERS / (kiln_max(launch.registers, LEAST_REGISTERS) * launch.threads), 1);
    int64_t full_waves = groups / resident;
    return LAUNCH_US + (double)full_waves * wave_us(launch, resident) +
           wave_us(launch, groups % resident);
}

int kiln_take_lowest(double *estimates, int count) {
    int lowest = 0;
    for (int i = 1; i < count; i++)
        lowest = estimates[i] < estimates[lowest] ? i : lowest;
    if (isinf(estimates[lowest]))
        return -1;
    estimates[lowest] = INFINITY;
    return lowest;
}

bool kiln_draft_fits(const kiln_draft *d, int64_t threads, int64_t local_bytes) {
    return threads <= d->device->max_threads &&
           local_bytes <= kiln_min(d->device->max_shared_bytes, MAX_STATIC_LOCAL_BYTES);
}

void kiln_draft_propose(kiln_draft *d, const char *file, kiln_draft_launch launch,
                        const char *name_format, ...) {
    kiln_arena *arena = d->lowering->arena;
    kiln_text name = {0};
    va_list arguments;
    va_start(arguments, name_format);
    kiln_text_vprintf(&name, name_format, arguments);
    va_end(arguments);
    kiln_draft_define(d, "GUARDS_OUTPUT", d->guards_output);
    kiln_text_printf(&d->definitions, "#define OPERANDS(EACH_OPERAND)%s\n",
                     d->operands.length ? d->operands.data : "");

    kiln_gpu_kernel *kernel = &d->kernel;
    kernel->name = kiln_arena_take_text(arena, &name);
    kernel->definitions = kiln_arena_take_text(arena, &d->definitions);
    kernel->file = file;
    kernel->groups = (int)launch.groups;
    kernel->threads = launch.threads;
    kernel->estimate_us =
        hypot(kiln_draft_estimate(d, launch), d->bytes / (BYTES_PER_US * d->device->compute_units));
    if (!d->status)
        d->status = kernel->name && kernel->definitions && !d->operands.failed
                        ? KILN_APPEND(arena, d->task->candidates, *kernel)
                        : kiln_no_memory();
    *kernel = (kiln_gpu_kernel){0};
    kiln_text_free(&d->operands);
    d->guards_output = false;
    d->bytes = 0;
}
