/* What the GPU tests share. They drive a back end directly, below the engine. */
#ifndef KILN_TESTS_GPU_RIG_H
#define KILN_TESTS_GPU_RIG_H

#include "backend/backend.h"
#include "graph/builder.h"
#include "support/expect.h"

/* Runs a group of tests once for the first device of each GPU back end, which is their state.
 * Returns the program's exit status, which is a skip if there is no device. */
int rig_run_on_gpus(const struct CMUnitTest *tests, size_t count);

kiln_builder rig_begin(void);
kiln_graph *rig_end(kiln_builder *b, kiln_tensor *output);
/* Uniform in +-`size`. */
kiln_tensor *rig_weights(kiln_builder *b, kiln_shape shape, float size);

/* A program and a session, with seeded inputs and room for float outputs. */
typedef struct rig {
    const kiln_backend *backend;
    kiln_program *program;
    kiln_session *session;
    kiln_arena arena;
    void **inputs, **outputs;
} rig;

/* Compiles a clone of the graph. */
rig rig_build(kiln_device *device, const kiln_graph *graph, kiln_compile_options options);
/* Returns the step that overflowed, or KILN_NO_OVERFLOW. */
int rig_run(rig *r);
void rig_free(rig *r);

/* The worst kiln_test_disagreement of an output with the reference kernels. */
double rig_disagreement(rig *r, const kiln_graph *graph);

#endif
