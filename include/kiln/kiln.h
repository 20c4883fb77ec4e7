/* kiln turns a vision network into a fast engine for this machine, and runs it.
 *
 *     kiln_model *model = NULL;
 *     kiln_engine *engine = NULL;
 *     kiln_context *context = NULL;
 *     kiln_status status = kiln_model_open("yolov4.cfg", "yolov4.weights", &model);
 *     if (!status) status = kiln_engine_build(model, NULL, &engine);
 *     if (!status) status = kiln_context_create(engine, &context);
 *     if (!status) status = kiln_context_run(context, &(kiln_request){.inputs = inputs});
 *     if (!status) use(kiln_context_output(context, 0));
 *     else         puts(kiln_status_message(status));
 *     kiln_status_free(status);
 *     kiln_context_destroy(context);
 *     kiln_engine_destroy(engine);
 *     kiln_model_close(model);
 *
 * Rules for the whole API:
 *   - A zeroed options struct, or NULL in its place, asks for the defaults.
 *   - Arguments are only borrowed for the call, unless the function says otherwise.
 *   - The caller owns what comes back through an `out_` pointer. On failure that is NULL.
 *   - Functions that close, destroy or free accept NULL.
 *   - NULL for an object that is needed gives KILN_BAD_ARGUMENT, or zeros if there is no status.
 *   - Any number of threads may use an object that is passed as const. "Any thread" marks a
 *     function that may also be called from several at once.
 *   - Build engines after a fork(), not before. In the child of a process that has used CUDA or
 *     OpenCL, those fail with KILN_UNAVAILABLE, and an engine on the CPU runs on one thread.
 *   - Before 1.0, a minor release may change these structs. The soname changes with it. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <kiln/engine.h>
#include <kiln/profile.h>
#include <kiln/vision.h>

#endif
