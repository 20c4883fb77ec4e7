/* All that the back ends which compute in host memory share. Each adds how to compile a graph and
 * how to run a range of its steps. */
#ifndef KILN_BACKEND_HOST_H
#define KILN_BACKEND_HOST_H

#include "backend/backend.h"
#include "backend/crew.h"

#include <pthread.h>

extern const kiln_backend kiln_cpu_backend, kiln_reference_backend;

/* Sessions are dealt out among as many crews as the machine has room for. So sessions of few
 * threads run side by side, and those that each want every core take turns. */
typedef struct kiln_host_device {
    kiln_device base;
    int threads;
    bool is_crowded;      /* it has more threads than processors */
    pthread_mutex_t lock; /* guards next_crew, and the starting of a crew */
    int next_crew, crew_count;
    kiln_crew *crews[]; /* the first starts with the device, and also serves compiling */
} kiln_host_device;

typedef struct kiln_host_session kiln_host_session;

typedef struct kiln_host_program {
    kiln_program base;
    size_t scratch_bytes; /* for each session */
    /* Runs steps first to end - 1. If `out_ends` is given, notes kiln_now_ms after each. */
    void (*run)(kiln_host_session *session, int first, int end, double *out_ends);
} kiln_host_program;

struct kiln_host_session {
    kiln_session base;
    kiln_crew *crew;
    void *scratch; /* zeroed at first, aligned to 64 bytes */
    kiln_blob *arena, *ports;
    char **own_buffers; /* by buffer id: the arena, the session's own ports, and constants */
    char *buffers[];    /* the same, but with the caller's ports during a submitted run */
};

static inline const kiln_host_device *kiln_host_device_of(const kiln_host_program *program) {
    return (const kiln_host_device *)program->base.device;
}

/* The address of a view's first element during a run. */
static inline void *kiln_host_address(const kiln_host_session *session, const kiln_view *view) {
    return session->buffers[view->buffer->id] + view->offset * kiln_dtype_size(view->dtype);
}

/* Leaves the description to the caller. */
kiln_status kiln_host_open(const kiln_backend *backend, const kiln_device_options *options,
                           kiln_device **out_device);

/* The size of the constants that still have their values. */
size_t kiln_host_constant_bytes(const kiln_graph *graph);

/* The bytes of scratch that kiln_host_run_reference needs. */
size_t kiln_host_reference_scratch(const kiln_node *node);

/* Into how many shares, at most `wanted`, a node's reference kernel can be cut. */
int kiln_host_reference_shares(const kiln_node *node, int wanted);

/* Runs one share of the operator's reference kernel. Every operand's view must be dense. */
void kiln_host_run_reference(const kiln_host_session *session, const kiln_node *node, int share,
                             int share_count, void *scratch);

kiln_status kiln_host_count_devices(int *out_count);
void kiln_host_close(kiln_device *base);
kiln_status kiln_host_create_session(const kiln_program *program, kiln_session **out_session);
void kiln_host_destroy_session(kiln_session *base);
void *kiln_host_port_memory(kiln_session *session, bool is_output, int port);
kiln_status kiln_host_submit(kiln_session *base, const kiln_bindings *bindings);
kiln_status kiln_host_wait(kiln_session *session, int *out_overflow_step);
kiln_status kiln_host_write_input(kiln_session *session, int port, const void *values);
kiln_status kiln_host_time_runs(kiln_session *session, int count, double *out_ms);
kiln_status kiln_host_time_steps(kiln_session *session, double *out_ms);
kiln_status kiln_host_run_step(kiln_session *session, int step);
kiln_status kiln_host_read_tensor(kiln_session *session, const kiln_tensor *tensor,
                                  void *out_values);

/* The shared slots of a kiln_backend. */
#define KILN_HOST_FUNCTIONS                                                                   \
    .count_devices = kiln_host_count_devices, .close = kiln_host_close,                       \
    .create_session = kiln_host_create_session, .destroy_session = kiln_host_destroy_session, \
    .submit = kiln_host_submit, .wait = kiln_host_wait, .write_input = kiln_host_write_input, \
    .time_runs = kiln_host_time_runs, .time_steps = kiln_host_time_steps,                     \
    .run_step = kiln_host_run_step, .read_tensor = kiln_host_read_tensor,                     \
    .host_buffer = kiln_host_port_memory

#endif
