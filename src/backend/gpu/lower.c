#include "backend/gpu/lower.h"

#include "backend/gpu/portable/draft.h"
#include "backend/gpu/rewrites.h"
#include "graph/element.h"
#include "graph/ops.h"
#include "optimize/optimize.h"

/* Kernels count elements in an int, and may count a few tiles past the end. */
#define MAX_BUFFER_ELEMENTS (INT32_MAX - (1 << 16))

typedef struct target {
    const kiln_gpu_device *device;
    kiln_dtype float_type;
} target;

static bool driver_takes(const target *to, const kiln_node *node) {
    const kiln_gpu_driver *driver = to->device->driver;
    return driver->takes_conv && driver->takes_conv(to->device, to->float_type, node);
}

static kiln_layout demand(const void *user, const kiln_node *node, int slot) {
    const target *to = user;
    if (node->op == KILN_OP_SUPPRESS_BOXES || node->op == KILN_OP_MERGE_BOXES)
        return KILN_LAYOUT_DENSE;
    return driver_takes(to, node) ? to->device->driver->demand(node, slot) : KILN_LAYOUT_ANY;
}

void kiln_gpu_describe_task(const kiln_gpu_task *task, kiln_text *text) {
    for (int i = 0; i < task->nodes.count; i++) {
        const kiln_node *node = task->nodes.items[i];
        kiln_text_printf(text, "%s%s %s", i ? " + " : "", kiln_op_info_of(node->op)->name,
                         kiln_shape_name(&node->inputs[0]->shape).text);
        if (node->op == KILN_OP_CONV || node->op == KILN_OP_DECONV)
            kiln_text_printf(text, " * %s",
                             kiln_shape_name(&node->inputs[KILN_CONV_WEIGHTS]->shape).text);
        kiln_text_printf(text, " -> %s", kiln_shape_name(&node->outputs[0]->shape).text);
    }
}

int kiln_view_run(const kiln_view *view, int axis) {
    if (!kiln_dtype_is_float(view->dtype) || kiln_view_stride(view, axis) != 1)
        return 1;
    uint64_t multiples = (KILN_GPU_ACCESS_BYTES / kiln_dtype_size(view->dtype)) | view->offset;
    for (int other = 0; other < view->shape.rank; other++)
        multiples |= other == axis ? 0 : kiln_view_stride(view, other);
    /* A last run may reach past the last element, except in memory that can be the caller's. */
    if (view->buffer->kind == KILN_BUFFER_INPUT || view->buffer->kind == KILN_BUFFER_OUTPUT)
        multiples |= view->shape.dims[axis];
    return kiln_lowest_bit(multiples);
}

void kiln_gpu_sort_candidates(kiln_gpu_task *task) {
    kiln_gpu_kernel *kernels = task->candidates.items;
    for (int i = 1; i < task->candidates.count; i++) {
        kiln_gpu_kernel moved = kernels[i];
        int place = i;
        for (; place > 0 && kernels[place - 1].estimate_us > moved.estimate_us; place--)
            kernels[place] = kernels[place - 1];
        kernels[place] = moved;
    }
}

static kiln_status check_sizes(const kiln_gpu_kernel *kernel) {
    for (int i = 0; i < kernel->arguments.count; i++) {
        const kiln_view *view = kernel->arguments.items[i].view;
        if (view && view->buffer->bytes / kiln_dtype_size(view->dtype) > MAX_BUFFER_ELEMENTS)
            return kiln_fail(KILN_UNSUPPORTED, "a tensor has over %d elements; try a smaller batch",
                             MAX_BUFFER_ELEMENTS);
    }
    return NULL;
}

static kiln_status make_task(const kiln_gpu_lowering *lowering, const kiln_node *node,
                             kiln_gpu_task *task) {
    if (lowering->device->driver->lower)
        KILN_TRY(lowering->device->driver->lower(lowering, node, task));
    if (!task->nodes.count)
        KILN_TRY(kiln_gpu_lower_portable(lowering, node, task));
    if (!task->candidates.count)
        return kiln_fail(KILN_UNSUPPORTED, "%s has no kernel for this %s",
                         lowering->device->base.id, kiln_op_info_of(node->op)->name);
    return check_sizes(&task->candidates.items[0]);
}

static kiln_status add_steps(kiln_gpu_lowered *lowered, const kiln_gpu_lowering *lowering,
                             bool *claimed) {
    kiln_plan *plan = lowered->plan;
    for (int i = 0; i < plan->graph->nodes.count; i++) {
        const kiln_node *node = plan->graph->nodes.items[i];
        if (claimed[i] || kiln_plan_is_view(plan, node))
            continue;
        kiln_gpu_task task = {0};
        kiln_status status = make_task(lowering, node, &task);
        if (status && node->layers.count)
            return kiln_annotate(status, "layer '%s'",
                                 plan->graph->layers.items[node->layers.items[0]].name);
        KILN_TRY(status);
        for (int j = 0; j < task.nodes.count; j++)
            claimed[task.nodes.items[j]->index] = true;
        KILN_TRY(KILN_APPEND(lowering->arena, lowered->tasks, task));
    }
    KILN_TRY(kiln_gpu_form_waves(lowered, lowering->device->wave_width));
    for (int i = 0; i < lowered->tasks.count; i++) {
        const kiln_gpu_task *task = &lowered->tasks.items[i];
        kiln_step *step;
        KILN_TRY(kiln_plan_add_step(plan, task->nodes.items, task->nodes.count, &step));
        step->joins_previous = i > 0 && task->wave == task[-1].wave;
    }
    return NULL;
}

static kiln_status rewrite(const target *to, kiln_graph *graph) {
    KILN_TRY(kiln_optimize_strides(graph));
    KILN_TRY(kiln_gpu_split_detection_outputs(graph));
    KILN_TRY(kiln_gpu_split_wide_layers(graph, to->device->max_allocation));
    KILN_TRY(kiln_gpu_split_long_reductions(graph));
    for (int i = 0; i < graph->nodes.count; i++) {
        kiln_node as_conv = *graph->nodes.items[i];
        as_conv.op = KILN_OP_CONV;
        if (kiln_gpu_can_unfold(graph->nodes.items[i]) && driver_takes(to, &as_conv))
            return kiln_gpu_unfold_deconvolutions(graph);
    }
    return NULL;
}

kiln_status kiln_gpu_lower_graph(const kiln_gpu_device *device, kiln_graph *graph,
                                 kiln_gpu_wishes wishes, kiln_gpu_lowered *out_lowered) {
    const kiln_dtype float_type = wishes.float_type;
    *out_lowered = (kiln_gpu_lowered){0};
    const kiln_layout_rules rules = {
        .float_type = float_type,
        .channel_alignment = KILN_GPU_ACCESS_BYTES / (int)kiln_dtype_size(float_type),
        .demand = demand,
        .user = kiln_arena_copy(&graph->arena, &(target){device, float_type}, 1, sizeof(target)),
    };
    kiln_status status = rules.user ? rewrite(rules.user, graph) : kiln_no_memory();
    if (status) {
        kiln_graph_destroy(graph);
        return status;
    }
    KILN_TRY(kiln_plan_create(graph, &rules, &out_lowered->plan));

    bool *claimed = KILN_NEW(&graph->arena, bool, graph->nodes.count);
    if (!claimed)
        return kiln_no_memory();
    const kiln_gpu_lowering lowering = {
        .device = device,
        .plan = out_lowered->plan,
        .arena = &graph->arena,
        .claimed = claimed,
        .max_candidates = wishes.max_candidates,
        .without_winograd = wishes.without_winograd,
    };
    KILN_TRY(add_steps(out_lowered, &lowering, claimed));
    return kiln_plan_assign_memory(out_lowered->plan);
}
