/* The inside of an engine, for the stages that are built on it. */
#ifndef KILN_ENGINE_ENGINE_H
#define KILN_ENGINE_ENGINE_H

#include "engine/batch_axis.h"
#include "engine/device.h"
#include "engine/model.h"

#include <pthread.h>

/* The network compiled for one batch size. */
typedef struct kiln_variant {
    int batch;
    kiln_batch_axes axes;
    kiln_program *program;
    kiln_graph *graph;                /* unoptimised; kept only while a fallback may be needed */
    _Atomic(kiln_program *) fallback; /* FP32, once an FP16 value has overflowed */
} kiln_variant;

/* Immutable but for the variants' fallbacks, which `recovery` guards. */
struct kiln_engine {
    kiln_arena arena;
    const char *name;
    kiln_device *device;
    bool owns_device;
    kiln_build_options options; /* a deep copy */
    kiln_variant *variants;     /* by ascending batch */
    int *batches;
    int variant_count;
    double build_ms;
    struct kiln_recovery {
        pthread_mutex_t lock;
        bool has_reported;
    } * recovery;
};

/* kiln_engine_build on a device that is already open, and that outlives the engine. With a NULL
 * device, here and below, the engine opens the one that the options name. */
kiln_status kiln_engine_build_on(kiln_device *device, const kiln_model *model,
                                 const kiln_build_options *options, kiln_engine **out_engine);

/* Builds from an unoptimised graph, which it takes, also on failure. The batch is the first
 * dimension of the first input, and the options' batches, shapes and outputs play no part. `name`
 * is for messages and reports. */
kiln_status kiln_engine_build_graph(kiln_device *device, const char *name, kiln_graph *graph,
                                    const kiln_build_options *options, kiln_engine **out_engine);

/* The variant that serves `batch` (0 for the largest), or NULL. */
kiln_variant *kiln_engine_variant(const kiln_engine *engine, int batch);

/* What a new run of the variant uses. */
static inline const kiln_program *kiln_variant_program(const kiln_variant *variant) {
    const kiln_program *fallback = variant->fallback;
    return fallback ? fallback : variant->program;
}

/* Makes sure of the variant's fallback, after an overflow in a step of its FP16 program. */
kiln_status kiln_engine_fall_back(const kiln_engine *engine, kiln_variant *variant, int step);

/* The session that runs `batch`, for the back end's measuring calls. A later run may replace it. */
kiln_session *kiln_context_session(const kiln_context *context, int batch);

/* Ends the name of a step that only changes a layout or a storage type for its layers. */
#define KILN_COPY_SUFFIX " (copy)"

/* A step's source layers joined by " + ", or what it does if it has none. NULL without memory. */
const char *kiln_step_name(kiln_arena *arena, const kiln_plan *plan, const kiln_step *step);

#endif
