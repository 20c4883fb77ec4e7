/* The steps that follow a GPU's sequence on the host. They run the operators' reference kernels on
 * host copies of the buffers that they touch. Their outputs are dense float32, since nothing but a
 * copy to an output can follow a list of detections. */
#include "backend/gpu/session.h"
#include "graph/ops.h"

/* Inputs, then outputs. NULL for an absent input. */
static const kiln_tensor *operand(const kiln_node *node, int index) {
    return index < node->input_count ? node->inputs[index]
                                     : node->outputs[index - node->input_count];
}

static size_t dense_room(const kiln_tensor *tensor) {
    return kiln_gpu_room(kiln_shape_elements(&tensor->shape) * kiln_dtype_size(tensor->dtype));
}

static size_t working_room(const kiln_node *node) {
    const kiln_op_info *info = kiln_op_info_of(node->op);
    return info->scratch_bytes ? kiln_gpu_room(info->scratch_bytes(node)) : 0;
}

static void mark_device_writes(const kiln_gpu_session *session, const bool *needs_host) {
    const kiln_plan *plan = session->base.program->plan;
    for (int i = 0; i < session->program->lowered.tasks.count; i++) {
        const kiln_step *step = plan->steps.items[i];
        for (int j = 0; j < step->outputs.count; j++) {
            const kiln_buffer *buffer = kiln_plan_view(plan, step->outputs.items[j])->buffer;
            session->places[buffer->id].is_fetched = needs_host[buffer->id];
        }
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        if (plan->buffers.items[i]->kind == KILN_BUFFER_INPUT)
            session->places[i].is_fetched = needs_host[i];
    }
}

kiln_status kiln_gpu_prepare_host_steps(kiln_gpu_session *session, bool *needs_host) {
    const kiln_plan *plan = session->base.program->plan;
    size_t most_operands = 0, most_bytes = 0;
    for (int i = session->program->lowered.tasks.count; i < plan->steps.count; i++) {
        const kiln_node *node = plan->steps.items[i]->nodes.items[0];
        size_t bytes = working_room(node);
        for (int j = 0; j < node->input_count + node->output_count; j++) {
            const kiln_tensor *tensor = operand(node, j);
            if (tensor) {
                needs_host[kiln_plan_view(plan, tensor)->buffer->id] = true;
                bytes += dense_room(tensor);
            }
        }
        most_operands = kiln_max(most_operands, node->input_count + node->output_count);
        most_bytes = kiln_max(most_bytes, bytes);
    }
    mark_device_writes(session, needs_host);
    session->host_operands = KILN_NEW(&session->arena, void *, most_operands);
    session->host_scratch = KILN_NEW(&session->arena, char, most_bytes);
    return session->host_operands && session->host_scratch ? NULL : kiln_no_memory();
}

kiln_status kiln_gpu_fetch_host_inputs(kiln_gpu_session *session) {
    const kiln_plan *plan = session->base.program->plan;
    for (int i = 0; i < plan->buffers.count; i++) {
        const kiln_gpu_place *place = &session->places[i];
        if (place->is_fetched && plan->buffers.items[i]->bytes)
            KILN_TRY(session->driver->download(session->queue, place->host, place->bound,
                                               plan->buffers.items[i]->bytes));
    }
    return session->driver->finish(session->queue);
}

static bool is_usable_in_place(const kiln_plan *plan, const kiln_view *view) {
    return view->dtype != KILN_FLOAT16 && kiln_view_has_layout(plan, view, KILN_LAYOUT_DENSE);
}

kiln_status kiln_gpu_run_host_step(kiln_gpu_session *session, int step) {
    const kiln_plan *plan = session->base.program->plan;
    const kiln_node *node = plan->steps.items[step]->nodes.items[0];
    void **pointers = session->host_operands, **outputs = pointers + node->input_count;
    char *spare = session->host_scratch + working_room(node);
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const kiln_tensor *tensor = operand(node, i);
        pointers[i] = NULL;
        if (!tensor)
            continue;
        const kiln_view *view = kiln_plan_view(plan, tensor);
        char *buffer = kiln_gpu_place_of(session, tensor)->host;
        if (is_usable_in_place(plan, view)) {
            pointers[i] = buffer + view->offset * kiln_dtype_size(view->dtype);
            continue;
        }
        pointers[i] = spare;
        spare += dense_room(tensor);
        kiln_view_gather(view, buffer, pointers[i]);
    }
    const kiln_operands operands = {(const void *const *)pointers, outputs, NULL,
                                    session->host_scratch};
    return kiln_op_info_of(node->op)->reference(node, &operands);
}
