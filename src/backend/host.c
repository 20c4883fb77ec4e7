#include "backend/host.h"

#include "backend/host_threads.h"
#include "base/clock.h"
#include "graph/ops.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

kiln_status kiln_host_count_devices(int *out_count) {
    *out_count = 1;
    return NULL;
}

kiln_status kiln_host_open(const kiln_backend *backend, const kiln_device_options *options,
                           kiln_device **out_device) {
    *out_device = NULL;
    if (options->index != 0)
        return kiln_fail(KILN_UNAVAILABLE, "there is no device %s:%d; use %s", backend->name,
                         options->index, backend->name);
    if (options->threads < 0 || options->threads > KILN_MAX_THREADS)
        return kiln_fail(KILN_BAD_ARGUMENT, "the thread count must be 1 to %d, not %d",
                         KILN_MAX_THREADS, options->threads);
    int available = kiln_available_threads();
    int threads = options->threads ? options->threads : available;
    int crew_count = kiln_max(1, available / threads);
    kiln_host_device *device = calloc(1, sizeof *device + crew_count * sizeof(kiln_crew *));
    if (!device)
        return kiln_no_memory();
    device->base.backend = backend;
    snprintf(device->base.id, sizeof device->base.id, "%s", backend->name);
    device->threads = threads;
    device->is_crowded = threads > available;
    device->crew_count = crew_count;
    pthread_mutex_init(&device->lock, NULL);
    kiln_status status = kiln_crew_create(threads, device->is_crowded, &device->crews[0]);
    if (status)
        kiln_host_close(&device->base);
    else
        *out_device = &device->base;
    return status;
}

void kiln_host_close(kiln_device *base) {
    kiln_host_device *device = (kiln_host_device *)base;
    if (!device)
        return;
    for (int i = 0; i < device->crew_count; i++)
        kiln_crew_destroy(device->crews[i]);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

static kiln_status deal_crew(kiln_host_device *device, kiln_crew **out_crew) {
    pthread_mutex_lock(&device->lock);
    kiln_crew **crew = &device->crews[device->next_crew];
    device->next_crew = (device->next_crew + 1) % device->crew_count;
    /* A lone thread's crew stays NULL, and compiling reads the first without the lock. */
    bool is_missing = !*crew && device->threads > 1;
    kiln_status status =
        is_missing ? kiln_crew_create(device->threads, device->is_crowded, crew) : NULL;
    *out_crew = *crew;
    pthread_mutex_unlock(&device->lock);
    return status;
}

static size_t port_room(const kiln_buffer *buffer) {
    bool is_port = buffer->kind == KILN_BUFFER_INPUT || buffer->kind == KILN_BUFFER_OUTPUT;
    return is_port ? kiln_round_up(buffer->bytes, KILN_BUFFER_ALIGNMENT) : 0;
}

/* The ports have a blob of their own, whose pages a caller that binds its memory never touches. */
static kiln_status allocate_buffers(kiln_host_session *session) {
    const kiln_host_program *program = (const kiln_host_program *)session->base.program;
    const kiln_plan *plan = program->base.plan;
    size_t port_bytes = 0, arena_bytes = kiln_round_up(plan->arena_bytes, KILN_BUFFER_ALIGNMENT);
    for (int i = 0; i < plan->buffers.count; i++)
        port_bytes += port_room(plan->buffers.items[i]);
    KILN_TRY(kiln_blob_create(arena_bytes + program->scratch_bytes, &session->arena));
    kiln_blob_prefer_huge_pages(session->arena);
    KILN_TRY(kiln_blob_create(port_bytes, &session->ports));
    session->base.bytes = session->arena->size + port_bytes;

    char *arena = session->arena->data, *next_port = session->ports->data;
    session->scratch = arena + arena_bytes;
    for (int i = 0; i < plan->buffers.count; i++) {
        const kiln_buffer *buffer = plan->buffers.items[i];
        char *address = next_port;
        if (buffer->kind == KILN_BUFFER_ARENA)
            address = arena + buffer->arena_offset;
        else if (buffer->kind == KILN_BUFFER_CONSTANT)
            address = buffer->constant->values ? buffer->constant->values->data : NULL;
        session->buffers[i] = session->own_buffers[i] = address;
        next_port += port_room(buffer);
    }
    return NULL;
}

kiln_status kiln_host_create_session(const kiln_program *program, kiln_session **out_session) {
    *out_session = NULL;
    size_t count = program->plan->buffers.count;
    kiln_host_session *session = calloc(1, sizeof *session + 2 * count * sizeof(char *));
    if (!session)
        return kiln_no_memory();
    session->base.program = program;
    session->own_buffers = session->buffers + count;
    kiln_status status = allocate_buffers(session);
    if (!status)
        status = deal_crew((kiln_host_device *)program->device, &session->crew);
    if (status)
        kiln_host_destroy_session(&session->base);
    else
        *out_session = &session->base;
    return status;
}

void kiln_host_destroy_session(kiln_session *base) {
    kiln_host_session *session = (kiln_host_session *)base;
    if (!session)
        return;
    kiln_blob_release(session->arena);
    kiln_blob_release(session->ports);
    free(session);
}

static void run_steps(kiln_session *session, int first, int end, double *out_ends) {
    const kiln_host_program *program = (const kiln_host_program *)session->program;
    program->run((kiln_host_session *)session, first, end, out_ends);
}

static void run_all(kiln_session *session, double *out_ends) {
    run_steps(session, 0, session->program->plan->steps.count, out_ends);
}

kiln_status kiln_host_submit(kiln_session *base, const kiln_bindings *bindings) {
    kiln_host_session *session = (kiln_host_session *)base;
    const kiln_plan *plan = base->program->plan;
    if (bindings->on_device || bindings->has_stream)
        return kiln_fail(KILN_BAD_ARGUMENT, "device %s takes host memory, and no stream",
                         base->program->device->id);
    for (int i = 0; i < plan->buffers.count; i++) {
        const kiln_buffer *buffer = plan->buffers.items[i];
        if (buffer->kind == KILN_BUFFER_INPUT)
            session->buffers[i] = (char *)bindings->inputs[buffer->port];
        else if (buffer->kind == KILN_BUFFER_OUTPUT)
            session->buffers[i] = bindings->outputs[buffer->port];
    }
    run_all(base, NULL);
    memcpy(session->buffers, session->own_buffers, plan->buffers.count * sizeof(char *));
    return NULL;
}

kiln_status kiln_host_wait(kiln_session *session, int *out_overflow_step) {
    (void)session;
    *out_overflow_step = KILN_NO_OVERFLOW;
    return NULL;
}

void *kiln_host_port_memory(kiln_session *session, bool is_output, int port) {
    const kiln_plan *plan = session->program->plan;
    const kiln_port *ports = is_output ? plan->graph->outputs.items : plan->graph->inputs.items;
    const kiln_view *view = kiln_plan_view(plan, ports[port].tensor);
    return ((kiln_host_session *)session)->own_buffers[view->buffer->id];
}

kiln_status kiln_host_write_input(kiln_session *session, int port, const void *values) {
    size_t bytes = kiln_tensor_bytes(session->program->plan->graph->inputs.items[port].tensor);
    if (bytes)
        memmove(kiln_host_port_memory(session, false, port), values, bytes);
    return NULL;
}

kiln_status kiln_host_time_runs(kiln_session *session, int count, double *out_ms) {
    double previous = kiln_now_ms();
    for (int i = 0; i < count; i++) {
        run_all(session, NULL);
        double now = kiln_now_ms();
        out_ms[i] = now - previous;
        previous = now;
    }
    return NULL;
}

kiln_status kiln_host_time_steps(kiln_session *session, double *out_ms) {
    double previous = kiln_now_ms();
    run_all(session, out_ms);
    for (int i = 0; i < session->program->plan->steps.count; i++) {
        double end = out_ms[i];
        out_ms[i] = end - previous;
        previous = end;
    }
    return NULL;
}

kiln_status kiln_host_run_step(kiln_session *session, int step) {
    run_steps(session, step, step + 1, NULL);
    return NULL;
}

kiln_status kiln_host_read_tensor(kiln_session *session, const kiln_tensor *tensor,
                                  void *out_values) {
    const kiln_view *view = kiln_plan_view(session->program->plan, tensor);
    const char *bytes =
        view->buffer ? ((kiln_host_session *)session)->buffers[view->buffer->id] : NULL;
    if (!bytes)
        return kiln_fail(KILN_BAD_ARGUMENT, "tensor %d is not kept in memory", tensor->id);
    kiln_view_gather(view, bytes, out_values);
    return NULL;
}

size_t kiln_host_constant_bytes(const kiln_graph *graph) {
    size_t bytes = 0;
    for (int i = 0; i < graph->tensors.count; i++)
        bytes += graph->tensors.items[i]->values ? graph->tensors.items[i]->values->size : 0;
    return bytes;
}

/* The scratch starts with the inputs' addresses, and the kernel has the rest. */
static size_t address_bytes(const kiln_node *node) {
    return kiln_round_up(node->input_count * sizeof(void *), _Alignof(max_align_t));
}

size_t kiln_host_reference_scratch(const kiln_node *node) {
    const kiln_op_info *info = kiln_op_info_of(node->op);
    return address_bytes(node) + (info->scratch_bytes ? info->scratch_bytes(node) : 0);
}

int kiln_host_reference_shares(const kiln_node *node, int wanted) {
    return kiln_op_info_of(node->op)->is_serial ? 1 : wanted;
}

void kiln_host_run_reference(const kiln_host_session *session, const kiln_node *node, int share,
                             int share_count, void *scratch) {
    const kiln_plan *plan = session->base.program->plan;
    const void **inputs = scratch;
    void *outputs[KILN_MAX_NODE_OUTPUTS];
    for (int i = 0; i < node->input_count; i++) {
        const kiln_tensor *input = node->inputs[i];
        inputs[i] = input ? kiln_host_address(session, kiln_plan_view(plan, input)) : NULL;
    }
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = kiln_host_address(session, kiln_plan_view(plan, node->outputs[i]));
    kiln_operands operands = {.inputs = inputs,
                              .outputs = outputs,
                              .scratch = (char *)scratch + address_bytes(node),
                              .share = share,
                              .share_count = share_count};
    /* It can fail only to allocate, which the scratch spares it. */
    kiln_status_free(kiln_op_info_of(node->op)->reference(node, &operands));
}
