/* A model as the engine sees it: its source, and what an engine file adds. */
#ifndef KILN_ENGINE_MODEL_H
#define KILN_ENGINE_MODEL_H

#include "import/source.h"

#include <kiln/engine.h>

typedef struct kiln_stored_kernels {
    int batch;
    kiln_blob *bytes;
} kiln_stored_kernels;

struct kiln_model {
    kiln_arena arena;
    const char *name;
    kiln_source *source;
    kiln_build_options defaults; /* precision, batches, shapes and outputs */
    KILN_LIST(kiln_stored_kernels) kernels;
};

/* Comes before any reading of the model's files: a model may have been open for months. */
kiln_status kiln_model_check_files(const kiln_model *model);

/* `options`, which may be NULL, with what it leaves at zero taken from the model. The result
 * borrows from both. */
kiln_status kiln_model_resolve_options(const kiln_model *model, const kiln_build_options *options,
                                       kiln_arena *arena, kiln_build_options *out_options);

/* `options` for one batch size, which replaces the first dimension of their shapes. The result may
 * be `options` itself, and borrows from the arguments. */
kiln_status kiln_options_for_batch(const kiln_build_options *options, const int *batch,
                                   kiln_arena *arena, kiln_build_options *out_options);

typedef enum kiln_import_purpose {
    KILN_IMPORT_TO_RUN,     /* fails without weights, unless the options allow seeded ones */
    KILN_IMPORT_TO_INSPECT, /* missing weights stay missing */
} kiln_import_purpose;

/* The unoptimised graph, with the chosen outputs, for the first batch size that `options` lists. */
kiln_status kiln_model_import(const kiln_model *model, const kiln_build_options *options,
                              kiln_import_purpose purpose, kiln_graph **out_graph);

#endif
