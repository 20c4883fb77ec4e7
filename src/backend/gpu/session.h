/* One thread's memory and queue for a GPU program. */
#ifndef KILN_BACKEND_GPU_SESSION_H
#define KILN_BACKEND_GPU_SESSION_H

#include "backend/gpu/program.h"

/* A buffer's places. */
typedef struct kiln_gpu_place {
    kiln_gpu_address own, bound; /* these differ while the caller's device memory stands in */
    char *host;                  /* for ports */
} kiln_gpu_place;

typedef struct kiln_gpu_session {
    kiln_session base;
    const kiln_gpu_program *program;
    const kiln_gpu_driver *driver;
    kiln_arena arena;
    kiln_gpu_queue *queue;
    kiln_gpu_launch *launches;   /* by step */
    kiln_gpu_sequence *sequence; /* NULL if there is none */
    kiln_gpu_place *places;      /* by buffer id */

    kiln_gpu_memory *activations; /* the plan's arena, then the kernels' scratch */
    /* The overflow flag, the outputs, then the inputs: one copy fetches all the results. */
    kiln_gpu_memory *ports;
    size_t result_bytes;
    char *staging; /* the same layout on the host */

    bool is_rebound;     /* some port is the caller's device memory */
    bool is_stale;       /* an update failed, so the sequence may not match the launches */
    bool owes_outputs;   /* a run on host memory has yet to deliver to `owed_outputs` */
    void **owed_outputs; /* by port */
    int first_overflow;  /* of the runs since the last wait, or INT_MAX */
} kiln_gpu_session;

static inline kiln_gpu_place *kiln_gpu_place_of(const kiln_gpu_session *session,
                                                const kiln_tensor *tensor) {
    return &session->places[kiln_plan_view(session->base.program->plan, tensor)->buffer->id];
}

/* Once a run's results are all in `staging`: fails if it wrote next to an output. */
kiln_status kiln_gpu_check_guards(const kiln_gpu_session *session);

/* Points the kernels at the caller's device memory, or with NULL at the session's own. */
kiln_status kiln_gpu_bind(kiln_gpu_session *session, const kiln_bindings *bindings);

#endif
