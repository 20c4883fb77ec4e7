/* Making a session: its memory, and the launches that point into it. */
#include "backend/gpu/session.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* On either side of each output, for finding a kernel that writes where it should not. */
#define GUARD_BYTES ((size_t)64)
#define GUARD_VALUE 0xa5

static size_t scratch_bytes(const kiln_gpu_program *program) {
    size_t bytes = 0;
    for (int i = 0; i < program->lowered.tasks.count; i++) {
        const kiln_gpu_kernel *kernel = program->steps[i].kernel;
        for (int j = 0; j < kernel->arguments.count; j++) {
            if (kernel->arguments.items[j].kind == KILN_GPU_SCRATCH)
                bytes += kiln_gpu_room(kernel->arguments.items[j].scratch_bytes);
        }
    }
    return bytes;
}

/* Gives the buffers of one kind their offsets from `start` on, and returns the end. */
static size_t lay_out(const kiln_plan *plan, int kind, size_t start, size_t *offsets) {
    for (int i = 0; i < plan->buffers.count; i++) {
        if ((int)plan->buffers.items[i]->kind == kind) {
            offsets[i] = start;
            start += kiln_gpu_room(plan->buffers.items[i]->bytes + 2 * GUARD_BYTES);
        }
    }
    return start;
}

static void place_buffers(kiln_gpu_session *session, const size_t *staging_offsets) {
    const kiln_plan *plan = session->base.program->plan;
    for (int i = 0; i < plan->buffers.count; i++) {
        const kiln_buffer *buffer = plan->buffers.items[i];
        kiln_gpu_place *place = &session->places[i];
        if (buffer->kind == KILN_BUFFER_ARENA) {
            place->own = (kiln_gpu_address){session->activations, buffer->arena_offset};
        } else if (buffer->kind == KILN_BUFFER_CONSTANT) {
            place->own = session->program->constants[i];
        } else {
            place->own = (kiln_gpu_address){session->ports, staging_offsets[i]};
            place->host = session->staging + staging_offsets[i];
        }
        place->bound = place->own;
    }
}

static kiln_status allocate_memory(kiln_gpu_session *session) {
    const kiln_plan *plan = session->base.program->plan;
    kiln_gpu_device *device = session->program->device;
    const kiln_gpu_driver *driver = session->driver;
    session->places = KILN_NEW(&session->arena, kiln_gpu_place, plan->buffers.count);
    session->owed_outputs = KILN_NEW(&session->arena, void *, plan->graph->outputs.count);
    size_t *offsets = KILN_NEW(&session->arena, size_t, plan->buffers.count);
    if (!session->places || !session->owed_outputs || !offsets)
        return kiln_no_memory();

    session->result_bytes = lay_out(plan, KILN_BUFFER_OUTPUT, kiln_gpu_room(sizeof(int)), offsets);
    size_t port_bytes = lay_out(plan, KILN_BUFFER_INPUT, session->result_bytes, offsets);
    size_t bytes = kiln_gpu_room(plan->arena_bytes) + scratch_bytes(session->program);
    session->base.bytes = bytes + port_bytes;
    KILN_TRY(driver->allocate(device, bytes + KILN_GPU_SLACK, &session->activations));
    KILN_TRY(driver->allocate(device, port_bytes + KILN_GPU_SLACK, &session->ports));
    void *staging;
    KILN_TRY(driver->allocate_pinned(device, port_bytes, &staging));
    session->staging = staging;
    place_buffers(session, offsets);
    return NULL;
}

/* Brings a launch's views up to date with the bound buffers. True if any moved. */
static bool address_views(const kiln_gpu_session *session, const kiln_gpu_launch *launch) {
    kiln_gpu_address *addresses = (kiln_gpu_address *)launch->addresses;
    bool moved = false;
    for (int i = 0; i < launch->kernel->arguments.count; i++) {
        const kiln_gpu_argument *argument = &launch->kernel->arguments.items[i];
        if (argument->kind != KILN_GPU_VIEW || !argument->view)
            continue;
        kiln_gpu_address address = kiln_gpu_view_address(
            session->places[argument->view->buffer->id].bound, argument->view);
        moved |= address.memory != addresses[i].memory || address.offset != addresses[i].offset;
        addresses[i] = address;
    }
    return moved;
}

static kiln_status record_launches(kiln_gpu_session *session) {
    const kiln_gpu_program *program = session->program;
    int count = program->lowered.tasks.count;
    session->launches = KILN_NEW(&session->arena, kiln_gpu_launch, count);
    if (!session->launches)
        return kiln_no_memory();
    kiln_gpu_address scratch = {session->activations,
                                kiln_gpu_room(program->base.plan->arena_bytes)};
    for (int i = 0; i < count; i++) {
        const kiln_gpu_step *step = &program->steps[i];
        const kiln_gpu_kernel *kernel = step->kernel;
        kiln_gpu_address *addresses = kiln_arena_copy(&session->arena, step->packed,
                                                      kernel->arguments.count, sizeof *addresses);
        if (!addresses)
            return kiln_no_memory();
        for (int j = 0; j < kernel->arguments.count; j++) {
            if (kernel->arguments.items[j].kind == KILN_GPU_SCRATCH) {
                addresses[j] = scratch;
                scratch.offset += kiln_gpu_room(kernel->arguments.items[j].scratch_bytes);
            }
        }
        session->launches[i] = (kiln_gpu_launch){
            kernel,           step->function, i, program->base.plan->steps.items[i]->joins_previous,
            {session->ports}, addresses};
        address_views(session, &session->launches[i]);
    }
    return count ? session->driver->create_sequence(session->queue, session->launches, count,
                                                    &session->sequence)
                 : NULL;
}

/* Where one of an output's two guards lies among the ports. Guard 2 * i comes before output i. */
static size_t guard_offset(const kiln_gpu_session *session, int guard) {
    const kiln_plan *plan = session->base.program->plan;
    const kiln_buffer *buffer =
        kiln_plan_view(plan, plan->graph->outputs.items[guard / 2].tensor)->buffer;
    size_t start = session->places[buffer->id].own.offset;
    return guard % 2 ? start + buffer->bytes : start - GUARD_BYTES;
}

static kiln_status post_guards(const kiln_gpu_session *session) {
    for (int i = 0; i < 2 * session->base.program->plan->graph->outputs.count; i++) {
        const kiln_gpu_address guard = {session->ports, guard_offset(session, i)};
        const void *bytes = memset(session->staging + guard.offset, GUARD_VALUE, GUARD_BYTES);
        KILN_TRY(session->driver->upload(session->queue, guard, bytes, GUARD_BYTES));
    }
    return NULL;
}

kiln_status kiln_gpu_check_guards(const kiln_gpu_session *session) {
    const kiln_graph *graph = session->base.program->plan->graph;
    unsigned char intact[GUARD_BYTES];
    memset(intact, GUARD_VALUE, sizeof intact);
    for (int i = 0; i < 2 * graph->outputs.count; i++) {
        if (memcmp(session->staging + guard_offset(session, i), intact, sizeof intact) != 0)
            return kiln_fail(KILN_DEVICE_ERROR, "a kernel overwrote the guard bytes %s output '%s'",
                             i % 2 ? "after" : "before", graph->outputs.items[i / 2].name);
    }
    return NULL;
}

static kiln_status set_up(kiln_gpu_session *session) {
    const kiln_gpu_driver *driver = session->driver;
    KILN_TRY(driver->create_queue(session->program->device, &session->queue));
    KILN_TRY(allocate_memory(session));
    KILN_TRY(record_launches(session));
    KILN_TRY(post_guards(session));
    session->first_overflow = INT_MAX;
    KILN_TRY(driver->upload(session->queue, (kiln_gpu_address){session->ports},
                            &session->first_overflow, sizeof(int)));
    return driver->finish(session->queue);
}

kiln_status kiln_gpu_create_session(const kiln_program *program, kiln_session **out_session) {
    *out_session = NULL;
    kiln_gpu_session *session = calloc(1, sizeof *session);
    if (!session)
        return kiln_no_memory();
    session->base.program = program;
    session->program = (const kiln_gpu_program *)program;
    session->driver = session->program->device->driver;
    kiln_status status = set_up(session);
    if (status)
        kiln_gpu_destroy_session(&session->base);
    else
        *out_session = &session->base;
    return status;
}

void kiln_gpu_destroy_session(kiln_session *base) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    if (!session)
        return;
    kiln_gpu_device *device = session->program->device;
    const kiln_gpu_driver *driver = session->driver;
    if (session->queue && driver->use_stream) /* a caller's stream may be gone */
        kiln_status_free(driver->use_stream(session->queue, false, NULL));
    if (session->queue)
        kiln_status_free(driver->finish(session->queue));
    driver->destroy_sequence(session->sequence);
    driver->destroy_queue(session->queue);
    driver->release(device, session->activations);
    driver->release(device, session->ports);
    driver->release_pinned(device, session->staging);
    kiln_arena_free(&session->arena);
    free(session);
}

/* Kernels use the caller's memory if it is whole, aligned and in their reach. Otherwise the run
 * copies it. */
static void bind_ports(kiln_gpu_session *session, const kiln_port *ports, int count,
                       const void *const *pointers_or_null, const size_t *bytes_or_null) {
    for (int i = 0; i < count; i++) {
        kiln_gpu_place *place = kiln_gpu_place_of(session, ports[i].tensor);
        kiln_gpu_memory *memory = pointers_or_null ? (kiln_gpu_memory *)pointers_or_null[i] : NULL;
        bool is_usable =
            memory && (uintptr_t)memory % KILN_GPU_ACCESS_BYTES == 0 &&
            (!bytes_or_null || bytes_or_null[i] >= kiln_tensor_bytes(ports[i].tensor)) &&
            (memory == place->bound.memory ||
             session->driver->can_reach(session->program->device, memory));
        place->bound = is_usable ? (kiln_gpu_address){memory} : place->own;
    }
}

kiln_status kiln_gpu_bind(kiln_gpu_session *session, const kiln_bindings *bindings) {
    if (!bindings && !session->is_rebound)
        return NULL;
    const kiln_graph *graph = session->base.program->plan->graph;
    session->is_rebound = true;
    const kiln_bindings *to = bindings ? bindings : &(const kiln_bindings){0};
    bind_ports(session, graph->inputs.items, graph->inputs.count, to->inputs, to->input_bytes);
    bind_ports(session, graph->outputs.items, graph->outputs.count,
               (const void *const *)to->outputs, to->output_bytes);
    bool was_stale = session->is_stale;
    session->is_stale = true;
    for (int i = 0; i < session->program->lowered.tasks.count; i++) {
        if (address_views(session, &session->launches[i]) || was_stale)
            KILN_TRY(session->driver->update_sequence(session->sequence, i));
    }
    session->is_stale = false;
    session->is_rebound = bindings != NULL;
    return NULL;
}
