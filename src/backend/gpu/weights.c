/* Packs a program's constants and moves them to the device, a bounded piece at a time. */
#include "backend/gpu/program.h"

#include <string.h>

#define PIECE_BYTES ((size_t)16 << 20)

typedef struct parcel {
    kiln_gpu_packing packing;
    kiln_gpu_address *address;
} parcel;

typedef struct shipment {
    kiln_gpu_program *program;
    pthreadpool_t threads;
    kiln_arena arena;
    KILN_LIST(parcel) parcels;
    kiln_gpu_queue *queue;
    kiln_blob *staging;
} shipment;

static void copy_constant(const void *recipe, pthreadpool_t threads, void *out_zeroed) {
    const kiln_buffer *buffer = recipe;
    (void)threads;
    memcpy(out_zeroed, buffer->constant->values->data, buffer->bytes);
}

static kiln_status list_parcels(shipment *s) {
    kiln_gpu_program *program = s->program;
    const kiln_plan *plan = program->base.plan;
    bool *is_listed = KILN_NEW(&s->arena, bool, plan->buffers.count);
    program->constants = KILN_NEW(&plan->graph->arena, kiln_gpu_address, plan->buffers.count);
    if (!is_listed || !program->constants)
        return kiln_no_memory();
    for (int i = 0; i < program->lowered.tasks.count; i++) {
        kiln_gpu_step *step = &program->steps[i];
        step->packed =
            KILN_NEW(&plan->graph->arena, kiln_gpu_address, step->kernel->arguments.count);
        if (!step->packed)
            return kiln_no_memory();
        for (int j = 0; j < step->kernel->arguments.count; j++) {
            const kiln_gpu_argument *argument = &step->kernel->arguments.items[j];
            if (argument->kind == KILN_GPU_PACKED)
                KILN_TRY(KILN_APPEND(&s->arena, s->parcels,
                                     (parcel){argument->packing, &step->packed[j]}));
            if (argument->kind != KILN_GPU_VIEW || !argument->view)
                continue;
            const kiln_buffer *buffer = argument->view->buffer;
            if (buffer->kind != KILN_BUFFER_CONSTANT || is_listed[buffer->id])
                continue;
            is_listed[buffer->id] = true;
            kiln_gpu_packing packing = {buffer->bytes, argument->view->dtype, copy_constant,
                                        buffer};
            KILN_TRY(KILN_APPEND(&s->arena, s->parcels,
                                 (parcel){packing, &program->constants[buffer->id]}));
        }
    }
    return NULL;
}

/* The end of the longest run of parcels from `first` that fits in `limit`: at least one. */
static int end_of_run(const shipment *s, int first, int end, size_t limit, size_t *out_bytes) {
    *out_bytes = 0;
    for (int i = first; i < end; i++) {
        size_t room = kiln_gpu_room(s->parcels.items[i].packing.bytes);
        if (i > first && *out_bytes + room > limit)
            return i;
        *out_bytes += room;
    }
    return end;
}

static kiln_status ship_piece(shipment *s, int first, int end, size_t bytes, kiln_gpu_address to) {
    const kiln_gpu_driver *driver = s->program->device->driver;
    if (s->staging && s->staging->size >= bytes) {
        memset(s->staging->data, 0, bytes);
    } else {
        kiln_blob_release(s->staging);
        KILN_TRY(kiln_blob_create(kiln_max(bytes, PIECE_BYTES), &s->staging));
    }
    size_t offset = 0;
    for (const parcel *p = &s->parcels.items[first]; p < s->parcels.items + end; p++) {
        p->packing.pack(p->packing.recipe, s->threads, (char *)s->staging->data + offset);
        *p->address = kiln_gpu_advance(to, offset);
        offset += kiln_gpu_room(p->packing.bytes);
    }
    return kiln_gpu_finish_after(driver, s->queue,
                                 driver->upload(s->queue, to, s->staging->data, bytes));
}

/* Fills one allocation. */
static kiln_status ship_parcels(shipment *s, int first, int end, size_t bytes) {
    kiln_gpu_program *program = s->program;
    KILN_TRY(KILN_APPEND(&program->base.plan->graph->arena, program->weights, NULL));
    kiln_gpu_memory **memory = &program->weights.items[program->weights.count - 1];
    KILN_TRY(program->device->driver->allocate(program->device, bytes + KILN_GPU_SLACK, memory));
    program->base.weight_bytes += bytes;
    for (kiln_gpu_address to = {*memory}; first < end;) {
        size_t piece_bytes;
        int piece_end = end_of_run(s, first, end, PIECE_BYTES, &piece_bytes);
        KILN_TRY(ship_piece(s, first, piece_end, piece_bytes, to));
        to.offset += piece_bytes;
        first = piece_end;
    }
    return NULL;
}

static void drop_constants(const kiln_graph *graph) {
    for (int i = 0; i < graph->tensors.count; i++) {
        kiln_blob_release(graph->tensors.items[i]->values);
        graph->tensors.items[i]->values = NULL;
    }
}

static kiln_status ship(shipment *s) {
    kiln_gpu_device *device = s->program->device;
    KILN_TRY(list_parcels(s));
    KILN_TRY(device->driver->create_queue(device, &s->queue));
    for (int first = 0; first < s->parcels.count;) {
        size_t bytes, limit = device->max_allocation - KILN_GPU_SLACK;
        int end = end_of_run(s, first, s->parcels.count, limit, &bytes);
        KILN_TRY(ship_parcels(s, first, end, bytes));
        first = end;
    }
    drop_constants(s->program->base.plan->graph);
    return NULL;
}

kiln_status kiln_gpu_upload_weights(kiln_gpu_program *program, pthreadpool_t threads) {
    shipment s = {program, threads};
    kiln_status status = ship(&s);
    program->device->driver->destroy_queue(s.queue);
    kiln_blob_release(s.staging);
    kiln_arena_free(&s.arena);
    return status;
}
