/* What the GPU tests share. They drive a back end directly, below the engine. */
#ifndef KILN_TESTS_GPU_RIG_H
#define KILN_TESTS_GPU_RIG_H

#include "backend/backend.h"
#include "graph/builder.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define RIG_MAX_PORTS 4

#define rig_ok(call) rig_check(call, #call)
void rig_check(kiln_status status, const char *what);

/* Runs a group of tests once for the first device of each GPU back end, which is their state.
 * Returns the program's exit status: 77 if there is no device. */
int rig_run_on_gpus(const struct CMUnitTest *tests, size_t count);

kiln_builder rig_begin(void);
kiln_graph *rig_end(kiln_builder *b, kiln_tensor *output);
/* Uniform in +-`size`. */
kiln_tensor *rig_weights(kiln_builder *b, kiln_shape shape, float size);

/* A program and a session, with seeded inputs and room for the outputs. */
typedef struct rig {
    const kiln_backend *backend;
    kiln_program *program;
    kiln_session *session;
    void *inputs[RIG_MAX_PORTS], *outputs[RIG_MAX_PORTS];
} rig;

/* Compiles a clone of the graph. */
rig rig_build(kiln_device *device, const kiln_graph *graph, kiln_compile_options options);
/* Returns the step that overflowed, or KILN_NO_OVERFLOW. */
int rig_run(rig *r);
void rig_free(rig *r);

/* The largest difference of the outputs from the reference device's on the same inputs, over their
 * largest magnitude. Infinite if one is NaN. */
double rig_disagreement(const rig *r, const kiln_graph *graph);

#endif
