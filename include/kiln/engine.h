/* Models, engines and contexts. kiln.h has an example, and the rules that all functions share.
 *
 *   model    a network's files
 *   engine   a model compiled for one device; shared by threads
 *   context  one thread's working memory and queue for an engine */
#ifndef KILN_ENGINE_H
#define KILN_ENGINE_H

#include <kiln/status.h>
#include <kiln/types.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_model kiln_model;
typedef struct kiln_engine kiln_engine;
typedef struct kiln_context kiln_context;

/* Such as "0.1.0". A static string; any thread. */
KILN_API const char *kiln_version(void);

/* ---- Models ---- */

/* `path` is a .prototxt, .cfg, .onnx or .kiln file, a DeepStream configuration, or a built-in name.
 * `weights_path` is a .caffemodel or .weights file, or NULL. The files are mapped. They may be
 * deleted or renamed over at any time. They must not be rewritten in place during a call that takes
 * the model, and after they have been, such calls fail. Any thread. */
KILN_API kiln_status kiln_model_open(const char *path, const char *weights_path,
                                     kiln_model **out_model);

typedef struct kiln_memory_file {
    const char *name; /* as a file would be named, such as "net.cfg" */
    const void *data;
    size_t size;
} kiln_memory_file;

/* The same from memory. The bytes are copied, and `weights` may be NULL. Any thread. */
KILN_API kiln_status kiln_model_open_memory(const kiln_memory_file *file,
                                            const kiln_memory_file *weights,
                                            kiln_model **out_model);

/* No other call may be using the model. Engines built from it stay valid. */
KILN_API void kiln_model_close(kiln_model *model);

/* ---- Engines ---- */

typedef struct kiln_named_shape {
    const char *name; /* NULL for the only input */
    kiln_shape shape;
} kiln_named_shape;

/* What is left at zero comes from the engine file, if the model is one, or else from the model. */
typedef struct kiln_build_options {
    /* "auto" (or NULL), "cpu", "cuda[:N]", "opencl[:N]" or "reference". */
    const char *device;
    /* A device without FP16 runs FP32, with a notice. */
    kiln_precision precision;
    int threads; /* for the CPU; 0 for as many as the process may use */

    /* Sizes to compile, in any order. A smaller batch runs padded on the next size up. */
    const int *batches;
    int batch_count;
    /* Whole input shapes. With several batch sizes, each replaces the first dimension. */
    const kiln_named_shape *shapes;
    int shape_count;
    /* Tensors to give in place of the model's own outputs. */
    const char *const *outputs;
    int output_count;

    bool skip_tuning;           /* choose kernels by the cost model: quicker, and reproducible */
    bool without_winograd;      /* convolve directly: slower, with less rounding error */
    bool allow_seeded_weights;  /* let a model without weights build, for timing */
    bool ignore_stored_kernels; /* never run the compiled code that an engine file holds */

    /* `progress` is called during the build only. `notice` may also be called by any later run, to
     * report an FP16 overflow, so it and `user` must stay valid for as long as the engine. */
    kiln_observer observer;
} kiln_build_options;

/* Imports, optimises, compiles and tunes. A model that lacks its weights is refused, unless the
 * options allow seeded ones. Any thread. */
KILN_API kiln_status kiln_engine_build(const kiln_model *model, const kiln_build_options *options,
                                       kiln_engine **out_engine);

/* Writes an engine file, whole or not at all: the files of `model`, which the engine was built
 * from, with the engine's options and its tuned kernels. kiln_model_open reads it on any device,
 * and in any later release. Any thread. */
KILN_API kiln_status kiln_engine_save(const kiln_engine *engine, const kiln_model *model,
                                      const char *path);

/* Destroy its contexts first. No other call may be using the engine. */
KILN_API void kiln_engine_destroy(kiln_engine *engine);

/* Its pointers live as long as the engine. */
typedef struct kiln_engine_info {
    const char *model;
    const char *device;             /* "cpu", "cuda:0" */
    const char *device_description; /* the hardware */
    kiln_precision precision;       /* what runs now: FP32 after an FP16 overflow */
    const int *batches;             /* ascending */
    int batch_count;
    int input_count, output_count;
    bool has_seeded_weights;
    double build_ms;
} kiln_engine_info;

/* Any thread. */
KILN_API kiln_engine_info kiln_engine_describe(const kiln_engine *engine);

/* An input or an output: dense, in C order, and aligned for its type. */
typedef struct kiln_array {
    const char *name; /* lives as long as the engine */
    kiln_dtype dtype;
    kiln_shape shape;
    size_t bytes;
    const void *data;
} kiln_array;

/* What a run of `batch` (0 for the largest) takes and gives, with NULL data. An output whose rows
 * depend on the data, such as SSD's detections, has its greatest size. All is zero for an index or
 * a batch that the engine does not have. The batch is the first dimension of the first input, or 1
 * if that has fewer than two; a port without it is the same at every batch. Any thread. */
KILN_API kiln_array kiln_engine_input(const kiln_engine *engine, int index, int batch);
KILN_API kiln_array kiln_engine_output(const kiln_engine *engine, int index, int batch);

/* ---- Contexts ----
 * One thread at a time may use a context. Different contexts of an engine may run at once. */

/* Allocates all that runs will need. The engine must outlive the context. Any thread. */
KILN_API kiln_status kiln_context_create(const kiln_engine *engine, kiln_context **out_context);

/* Waits for any submitted runs first. */
KILN_API void kiln_context_destroy(kiln_context *context);

/* The context's own host memory for an input of a run of `batch` (0 for the largest), or NULL if
 * there is no such input. On a GPU it is page-locked, so a run that is given it, and that leaves
 * its outputs in the context, copies nothing on the host. It lives as long as the context, but a
 * run that is given other memory may overwrite it. */
KILN_API void *kiln_context_input_buffer(kiln_context *context, int index, int batch);

/* The two pointer arrays are copied. The memory that they point to must stay valid, and the inputs
 * unchanged, until the run has been waited for. On the host an output may overwrite an input, at
 * the cost of a copy; in device memory that is refused. */
typedef struct kiln_request {
    const void *const *inputs; /* one for each input, as kiln_engine_input describes it */
    void *const *outputs;      /* likewise; or NULL to leave host outputs in the context */
    int batch;                 /* 0 for the engine's largest */
    bool on_device;            /* inputs and outputs are CUDA device pointers */
    bool has_stream;           /* order the run on `stream` */
    void *stream;              /* a CUstream or cudaStream_t; NULL is the default stream */
} kiln_request;

/* Submits a run and waits for it. */
KILN_API kiln_status kiln_context_run(kiln_context *context, const kiln_request *request);

/* Starts a run. Runs on device memory queue behind each other; a run on host memory first waits for
 * the runs before it. On the CPU a run has finished by the time that this returns. */
KILN_API kiln_status kiln_context_submit(kiln_context *context, const kiln_request *request);

/* The most runs since the last wait that kiln_context_wait can redo. */
#define KILN_MAX_REDONE_RUNS 64

/* Finishes the submitted runs. If a value overflowed FP16, it builds an FP32 program, redoes the
 * runs, gives one notice, and uses that program from then on. */
KILN_API kiln_status kiln_context_wait(kiln_context *context);

/* For callers who order work on their own stream and never wait through kiln, and whose outputs are
 * therefore NaN after an overflow. It finishes the submitted runs and says whether any overflowed.
 * It redoes none and touches no buffer, but later runs are FP32. */
KILN_API kiln_status kiln_context_check_overflow(kiln_context *context, bool *out_overflowed);

/* An output of the last run that was waited for, valid until the next submit. `data` is the
 * request's pointer, or the context's own memory. Rows that depend on the data are cut to the real
 * ones; in device memory they are not, and end at the first that does not start with the index of a
 * picture in the batch. All is zero if there is no such output. */
KILN_API kiln_array kiln_context_output(const kiln_context *context, int index);

#ifdef __cplusplus
}
#endif

#endif
