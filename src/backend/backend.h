/* What the engine asks of a device. A back end extends the three structs by making each the first
 * member of its own.
 *
 *   device   an opened CPU or GPU; outlives its programs
 *   program  a compiled graph: packed weights and kernels; immutable, and shared by threads
 *   session  one thread's activations and queue for a program */
#ifndef KILN_BACKEND_BACKEND_H
#define KILN_BACKEND_BACKEND_H

#include "plan/plan.h"

typedef struct kiln_backend kiln_backend;

typedef struct kiln_device {
    const kiln_backend *backend;
    char id[32];           /* as in --device: "cpu", "cuda:0" */
    char description[160]; /* the hardware, and the instructions or driver in use */
    bool is_gpu;
    bool has_fp16, prefers_fp16;
} kiln_device;

typedef struct kiln_device_options {
    int index;   /* among the back end's devices */
    int threads; /* 0 for as many as the process may use */
} kiln_device_options;

typedef struct kiln_compile_options {
    kiln_precision precision; /* FP32, or FP16 if the device has it */
    bool skip_tuning;         /* choose kernels by the cost model alone */
    bool without_winograd;    /* convolve directly: slower, with less rounding error */
    const kiln_observer *observer;
    /* The `kernels` of an earlier program, or NULL. What does not fit this device is ignored. */
    const kiln_blob *kernels;
} kiln_compile_options;

typedef struct kiln_program {
    kiln_device *device;
    kiln_plan *plan;          /* its graph gives the ports; constants' values may be gone */
    kiln_precision precision; /* FP32 in place of FP16 if the weights call for it */
    size_t weight_bytes;      /* as packed */
    kiln_blob *kernels;       /* tuning choices and compiled code, for an engine file; or NULL */
} kiln_program;

typedef struct kiln_session {
    const kiln_program *program;
    size_t bytes; /* arena, inputs, outputs and scratch */
} kiln_session;

/* The caller's memory for one run, by port: dense, in C order, and valid until the wait. */
typedef struct kiln_bindings {
    const void *const *inputs;
    void *const *outputs;
    bool on_device; /* CUDA device pointers */
    /* With `on_device`: how much of each port the caller has, or NULL for all of every one. */
    const size_t *input_bytes, *output_bytes;
    bool has_stream;
    void *stream; /* the caller's CUstream, on which the run is then ordered */
} kiln_bindings;

#define KILN_NO_OVERFLOW (-1)

/* Each destroy accepts a half-built object. */
struct kiln_backend {
    const char *name;
    bool wants_optimized_graph;
    bool only_by_name; /* `auto` never picks it */

    /* Fails with KILN_UNAVAILABLE, saying why and what to install. */
    kiln_status (*count_devices)(int *out_count);
    kiln_status (*open)(const kiln_device_options *options, kiln_device **out_device);
    void (*close)(kiln_device *device);

    /* All the slow work: plan, pack, compile, tune. Takes the graph, also on failure, and drops
     * each constant's values once it has packed them. */
    kiln_status (*compile)(kiln_device *device, kiln_graph *graph,
                           const kiln_compile_options *options, kiln_program **out_program);
    void (*destroy_program)(kiln_program *program);

    kiln_status (*create_session)(const kiln_program *program, kiln_session **out_session);
    void (*destroy_session)(kiln_session *session);

    /* The session's own host memory for a port, page-locked on a GPU. A run that is bound to it
     * copies nothing on the host. A run that is bound to other host memory may overwrite it. */
    void *(*host_buffer)(kiln_session *session, bool is_output, int port);

    /* Starts a run, allocating and compiling nothing. It may finish before it returns. */
    kiln_status (*submit)(kiln_session *session, const kiln_bindings *bindings);
    /* Finishes the submitted runs. If an FP16 value overflowed in one, gives the first step where
     * it did, and clears the flag; that run's float outputs are NaN. Else gives KILN_NO_OVERFLOW.
     */
    kiln_status (*wait)(kiln_session *session, int *out_overflow_step);

    /* For measuring and checking. These are synchronous, and work on inputs and outputs that stay
     * in the session's own memory. */
    kiln_status (*write_input)(kiln_session *session, int port, const void *values);
    /* Queues `count` runs back to back, and gives the interval before each one's completion. */
    kiln_status (*time_runs)(kiln_session *session, int count, double *out_ms);
    /* One run; for each step, the time from the previous step's end to its own. */
    kiln_status (*time_steps)(kiln_session *session, double *out_ms);
    kiln_status (*run_step)(kiln_session *session, int step);
    /* Gives a tensor of the plan's graph, dense. It is there from its step until its last reader.
     */
    kiln_status (*read_tensor)(kiln_session *session, const kiln_tensor *tensor, void *out_values);
};

/* In the order that `auto` tries them. Ends with NULL. */
extern const kiln_backend *const kiln_backends[];

#endif
