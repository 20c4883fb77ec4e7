/* Running a session: for results, and for measuring. */
#include "backend/gpu/session.h"

#include <limits.h>
#include <math.h>
#include <string.h>

/* Large ports cross in pieces, so that the copy to or from pinned memory overlaps the transfer. */
#define PIECE_BYTES ((size_t)256 << 10)

/* In the flag's place on the host, until it comes. OpenCL may abandon a queue's commands after a
 * fault and still finish it without an error. */
#define FLAG_IS_DUE (-1)

static const kiln_graph *graph_of(const kiln_gpu_session *session) {
    return session->base.program->plan->graph;
}

void *kiln_gpu_host_buffer(kiln_session *base, bool is_output, int port) {
    const kiln_gpu_session *session = (kiln_gpu_session *)base;
    const kiln_graph *graph = graph_of(session);
    const kiln_port *ports = is_output ? graph->outputs.items : graph->inputs.items;
    return kiln_gpu_place_of(session, ports[port].tensor)->host;
}

static kiln_status send_input(kiln_gpu_session *session, int index, const char *values) {
    const kiln_port *port = &graph_of(session)->inputs.items[index];
    const kiln_gpu_place *place = kiln_gpu_place_of(session, port->tensor);
    bool is_staged = values != place->host;
    size_t bytes = kiln_tensor_bytes(port->tensor);
    size_t piece = is_staged ? (size_t)kiln_max(PIECE_BYTES, bytes / 16) : bytes;
    for (size_t done = 0; done < bytes; done += piece) {
        size_t length = kiln_min(piece, bytes - done);
        if (is_staged)
            memcpy(place->host + done, values + done, length);
        KILN_TRY(session->driver->upload(session->queue, kiln_gpu_advance(place->own, done),
                                         place->host + done, length));
    }
    return NULL;
}

/* Queues the download of a range of the flag and the outputs. */
static kiln_status fetch_results(kiln_gpu_session *session, size_t start, size_t end) {
    if (start == 0)
        memcpy(session->staging, &(int){FLAG_IS_DUE}, sizeof(int));
    return session->driver->download(session->queue, session->staging + start,
                                     (kiln_gpu_address){session->ports, start}, end - start);
}

/* Acts on a flag that has just arrived, and clears it on the device. */
static kiln_status note_flag(kiln_gpu_session *session, bool *out_overflowed) {
    static const int clear = INT_MAX;
    int step;
    memcpy(&step, session->staging, sizeof step);
    *out_overflowed = step != INT_MAX;
    if (step == FLAG_IS_DUE)
        return kiln_fail(KILN_DEVICE_ERROR, "%s abandoned the run, and gave no results",
                         session->base.program->device->id);
    if (!*out_overflowed)
        return NULL;
    if (session->first_overflow == INT_MAX)
        session->first_overflow = step;
    return session->driver->upload(session->queue, (kiln_gpu_address){session->ports}, &clear,
                                   sizeof clear);
}

/* Hands the caller the parts of its outputs that lie in a range of the staging memory. */
static void deliver_range(const kiln_gpu_session *session, size_t start, size_t end) {
    const kiln_graph *graph = graph_of(session);
    for (int i = 0; i < graph->outputs.count; i++) {
        const kiln_port *port = &graph->outputs.items[i];
        size_t offset = kiln_gpu_place_of(session, port->tensor)->own.offset;
        size_t from = kiln_max(start, offset),
               to = kiln_min(end, offset + kiln_tensor_bytes(port->tensor));
        if (from < to && session->owed_outputs[i] != session->staging + offset)
            memcpy((char *)session->owed_outputs[i] + (from - offset), session->staging + from,
                   to - from);
    }
}

static void poison(const kiln_port *port, void *values) {
    if (port->tensor->dtype != KILN_FLOAT32)
        return;
    for (size_t i = 0; i < kiln_tensor_bytes(port->tensor) / sizeof(float); i++)
        ((float *)values)[i] = NAN;
}

static size_t first_piece_end(kiln_gpu_session *session) {
    for (int i = 0; i < graph_of(session)->outputs.count; i++) {
        if (session->owed_outputs[i] != kiln_gpu_host_buffer(&session->base, true, i))
            return kiln_min(session->result_bytes, PIECE_BYTES);
    }
    return session->result_bytes;
}

/* Completes a run on host memory, whose first piece of results has been asked for. A transfer is
 * faster than a copy on the host, so the pieces can grow. */
static kiln_status deliver_outputs(kiln_gpu_session *session) {
    if (!session->owes_outputs)
        return NULL;
    session->owes_outputs = false;
    for (size_t start = 0, end = first_piece_end(session); start < end;) {
        size_t next_end = kiln_min(session->result_bytes, 3 * end);
        KILN_TRY(session->driver->finish(session->queue));
        if (end < next_end)
            KILN_TRY(fetch_results(session, end, next_end));
        deliver_range(session, start, end);
        start = end;
        end = next_end;
    }
    bool overflowed;
    KILN_TRY(note_flag(session, &overflowed));
    for (int i = 0; overflowed && i < graph_of(session)->outputs.count; i++)
        poison(&graph_of(session)->outputs.items[i], session->owed_outputs[i]);
    return kiln_gpu_check_guards(session);
}

/* Settles any earlier run, and takes on the next one's stream and memory. NULL means its own. */
static kiln_status begin(kiln_gpu_session *session, const kiln_bindings *bindings) {
    const kiln_gpu_driver *driver = session->driver;
    bool on_device = bindings && bindings->on_device, has_stream = bindings && bindings->has_stream;
    if ((on_device || has_stream) && !driver->use_stream)
        return kiln_fail(KILN_BAD_ARGUMENT, "device %s takes host memory, and no stream",
                         session->base.program->device->id);
    KILN_TRY(deliver_outputs(session));
    if (driver->use_stream)
        KILN_TRY(
            driver->use_stream(session->queue, has_stream, has_stream ? bindings->stream : NULL));
    return kiln_gpu_bind(session, on_device ? bindings : NULL);
}

static kiln_status run_sequence(const kiln_gpu_session *session) {
    return session->sequence ? session->driver->run_sequence(session->sequence) : NULL;
}

/* How much of a port in the caller's device memory must be copied: none if kernels use it. */
static size_t unbound_bytes(const kiln_gpu_session *session, const kiln_port *ports, int index,
                            const size_t *bytes_or_null) {
    const kiln_gpu_place *place = kiln_gpu_place_of(session, ports[index].tensor);
    size_t whole = kiln_tensor_bytes(ports[index].tensor);
    if (place->bound.memory != place->own.memory)
        return 0;
    return bytes_or_null ? (size_t)kiln_min(bytes_or_null[index], whole) : whole;
}

static kiln_status run_on_device_memory(kiln_gpu_session *session, const kiln_bindings *bindings) {
    const kiln_graph *graph = graph_of(session);
    const kiln_port *inputs = graph->inputs.items, *outputs = graph->outputs.items;
    for (int i = 0; i < graph->inputs.count; i++) {
        size_t bytes = unbound_bytes(session, inputs, i, bindings->input_bytes);
        KILN_TRY(session->driver->upload(session->queue,
                                         kiln_gpu_place_of(session, inputs[i].tensor)->own,
                                         bindings->inputs[i], bytes));
    }
    KILN_TRY(run_sequence(session));
    for (int i = 0; i < graph->outputs.count; i++) {
        size_t bytes = unbound_bytes(session, outputs, i, bindings->output_bytes);
        KILN_TRY(session->driver->download(session->queue, bindings->outputs[i],
                                           kiln_gpu_place_of(session, outputs[i].tensor)->own,
                                           bytes));
    }
    return NULL;
}

static kiln_status run_on_host_memory(kiln_gpu_session *session, const kiln_bindings *bindings) {
    const kiln_graph *graph = graph_of(session);
    for (int i = 0; i < graph->inputs.count; i++)
        KILN_TRY(send_input(session, i, bindings->inputs[i]));
    KILN_TRY(run_sequence(session));
    for (int i = 0; i < graph->outputs.count; i++)
        session->owed_outputs[i] = bindings->outputs[i];
    KILN_TRY(fetch_results(session, 0, first_piece_end(session)));
    session->owes_outputs = true;
    return NULL;
}

kiln_status kiln_gpu_submit(kiln_session *base, const kiln_bindings *bindings) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    KILN_TRY(begin(session, bindings));
    kiln_status status = bindings->on_device ? run_on_device_memory(session, bindings)
                                             : run_on_host_memory(session, bindings);
    return bindings->has_stream
               ? kiln_first_failure(status, session->driver->mark_stream(session->queue))
               : status;
}

kiln_status kiln_gpu_wait(kiln_session *base, int *out_overflow_step) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    *out_overflow_step = KILN_NO_OVERFLOW;
    if (session->owes_outputs) {
        KILN_TRY(deliver_outputs(session));
    } else {
        bool overflowed;
        KILN_TRY(fetch_results(session, 0, sizeof(int)));
        KILN_TRY(session->driver->finish(session->queue));
        KILN_TRY(note_flag(session, &overflowed));
    }
    if (session->first_overflow != INT_MAX)
        *out_overflow_step = session->first_overflow;
    session->first_overflow = INT_MAX;
    return NULL;
}

kiln_status kiln_gpu_write_input(kiln_session *base, int port, const void *values) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    KILN_TRY(begin(session, NULL));
    const kiln_port *input = &graph_of(session)->inputs.items[port];
    KILN_TRY(session->driver->upload(session->queue, kiln_gpu_place_of(session, input->tensor)->own,
                                     values, kiln_tensor_bytes(input->tensor)));
    return session->driver->finish(session->queue);
}

kiln_status kiln_gpu_time_runs(kiln_session *base, int count, double *out_ms) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    KILN_TRY(begin(session, NULL));
    if (session->sequence)
        return session->driver->time_runs(session->sequence, count, out_ms);
    memset(out_ms, 0, count * sizeof *out_ms);
    return NULL;
}

kiln_status kiln_gpu_time_steps(kiln_session *base, double *out_ms) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    KILN_TRY(begin(session, NULL));
    return session->sequence ? session->driver->time_launches(session->sequence, out_ms) : NULL;
}

kiln_status kiln_gpu_run_step(kiln_session *base, int step) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    const kiln_gpu_driver *driver = session->driver;
    KILN_TRY(begin(session, NULL));
    kiln_gpu_sequence *sequence = NULL;
    kiln_status status =
        driver->create_sequence(session->queue, &session->launches[step], 1, &sequence);
    if (!status)
        status = kiln_gpu_finish_after(driver, session->queue, driver->run_sequence(sequence));
    driver->destroy_sequence(sequence);
    return status;
}

kiln_status kiln_gpu_read_tensor(kiln_session *base, const kiln_tensor *tensor, void *out_values) {
    kiln_gpu_session *session = (kiln_gpu_session *)base;
    const kiln_view *view = kiln_plan_view(base->program->plan, tensor);
    if (!kiln_shape_elements(&view->shape))
        return NULL;
    const kiln_gpu_place *place = view->buffer ? kiln_gpu_place_of(session, tensor) : NULL;
    if (!place || !place->own.memory)
        return kiln_fail(KILN_BAD_ARGUMENT, "tensor %d is not kept in memory", tensor->id);
    kiln_blob *copy;
    KILN_TRY(kiln_blob_create(view->buffer->bytes, &copy));
    kiln_status status = kiln_gpu_finish_after(
        session->driver, session->queue,
        session->driver->download(session->queue, copy->data, place->own, copy->size));
    if (!status)
        kiln_view_gather(view, copy->data, out_values);
    kiln_blob_release(copy);
    return status;
}
