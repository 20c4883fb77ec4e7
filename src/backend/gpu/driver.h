/* What the shared GPU code needs from CUDA or OpenCL. */
#ifndef KILN_BACKEND_GPU_DRIVER_H
#define KILN_BACKEND_GPU_DRIVER_H

#include "backend/backend.h"
#include "backend/gpu/kernel.h"
#include "base/embedded.h"

/* A device that offers a group this much has a portable kernel for every operator. */
#define KILN_GPU_LEAST_THREADS 32
#define KILN_GPU_LEAST_SHARED_BYTES 4096

typedef struct kiln_gpu_driver kiln_gpu_driver;

/* The first member of a driver's own device. */
struct kiln_gpu_device {
    kiln_device base;
    const kiln_gpu_driver *driver;
    char identity[256]; /* hardware, target and compiler version: part of every cache key */
    int compute_units, max_threads, max_shared_bytes;
    int sure_threads;     /* a group size that no kernel is refused for; 0 if that is max_threads */
    int thread_registers; /* about how many a thread can have without spilling; 0 for plenty */
    int wave_width;       /* how many launches may run side by side; 0 is one */
    bool compiles_serially; /* one kernel at a time, however many threads ask */
    size_t max_allocation;
    int host_threads; /* for compiling and packing; 0 for all */
};

/* Each is the driver's own. A CUDA memory is its device address. */
typedef struct kiln_gpu_memory kiln_gpu_memory;
typedef struct kiln_gpu_function kiln_gpu_function;
typedef struct kiln_gpu_queue kiln_gpu_queue;
typedef struct kiln_gpu_sequence kiln_gpu_sequence;

typedef struct kiln_gpu_address {
    kiln_gpu_memory *memory;
    size_t offset; /* bytes */
} kiln_gpu_address;

typedef struct kiln_gpu_launch {
    const kiln_gpu_kernel *kernel;
    kiln_gpu_function *function;
    int step;
    bool joins_previous; /* it may run beside the launch before it, and that one's companions */
    /* An int, INT_MAX until a kernel that overflows FP16 lowers it to its step. */
    kiln_gpu_address overflow;
    const kiln_gpu_address *addresses; /* by argument */
} kiln_gpu_launch;

/* Any thread may call these, but one queue and its sequences are used by one thread at a time. The
 * functions that destroy accept NULL. */
struct kiln_gpu_driver {
    /* Its own kernel files. "prelude.h" is one, and defines the words of the portable kernels. */
    const kiln_embedded_file *files;

    /* Optional: the driver's own kernels. `demand` gives the layouts of the convolutions that they
     * take. `lower` is offered every node. It leaves the task empty, or starts it with that node
     * and may add unclaimed later ones: a chain that passes one result on, or readers of one input.
     */
    bool (*takes_conv)(const kiln_gpu_device *device, kiln_dtype float_type, const kiln_node *node);
    kiln_layout (*demand)(const kiln_node *node, int slot);
    kiln_status (*lower)(const kiln_gpu_lowering *lowering, const kiln_node *node,
                         kiln_gpu_task *task);

    /* `source` is whole: its includes have been expanded. Its entry point is `run`. Either step
     * fails with KILN_UNSUPPORTED if this kernel is too much for the device, but another may do. */
    kiln_status (*compile)(kiln_gpu_device *device, const char *source, kiln_blob **out_binary);
    kiln_status (*load)(kiln_gpu_device *device, const kiln_blob *binary,
                        const kiln_gpu_kernel *kernel, kiln_gpu_function **out_function);
    void (*unload)(kiln_gpu_device *device, kiln_gpu_function *function);

    /* Zeroed, and never empty. Fails with KILN_NO_MEMORY, saying how much was asked for. */
    kiln_status (*allocate)(kiln_gpu_device *device, size_t bytes, kiln_gpu_memory **out_memory);
    void (*release)(kiln_gpu_device *device, kiln_gpu_memory *memory);
    /* Host memory that copies need not stage. */
    kiln_status (*allocate_pinned)(kiln_gpu_device *device, size_t bytes, void **out_host);
    void (*release_pinned)(kiln_gpu_device *device, void *host);

    /* Work on a queue runs in order. Host memory given to a copy is in use until `finish`. A driver
     * with `use_stream` also takes device pointers in its place. */
    kiln_status (*create_queue)(kiln_gpu_device *device, kiln_gpu_queue **out_queue);
    void (*destroy_queue)(kiln_gpu_queue *queue);
    kiln_status (*upload)(kiln_gpu_queue *queue, kiln_gpu_address to, const void *from,
                          size_t bytes);
    kiln_status (*download)(kiln_gpu_queue *queue, void *to, kiln_gpu_address from, size_t bytes);
    kiln_status (*finish)(kiln_gpu_queue *queue);

    /* One or more launches that run in order, recorded once. They are borrowed for the sequence's
     * life. */
    kiln_status (*create_sequence)(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                   int count, kiln_gpu_sequence **out_sequence);
    void (*destroy_sequence)(kiln_gpu_sequence *sequence);
    kiln_status (*run_sequence)(kiln_gpu_sequence *sequence);
    /* As time_runs and time_steps of kiln_backend. Both finish the queue. */
    kiln_status (*time_runs)(kiln_gpu_sequence *sequence, int count, double *out_ms);
    kiln_status (*time_launches)(kiln_gpu_sequence *sequence, double *out_ms);

    /* Optional, all or none: for a caller's own streams and device memory. */
    /* Later work goes to the caller's stream, or with `has_stream` false to the queue's own. It
     * stays ordered after the earlier work. */
    kiln_status (*use_stream)(kiln_gpu_queue *queue, bool has_stream, void *stream);
    /* Ends a run on the caller's stream. `use_stream` can then move on, even if that is destroyed.
     */
    kiln_status (*mark_stream)(kiln_gpu_queue *queue);
    bool (*can_reach)(kiln_gpu_device *device, const void *pointer); /* from a kernel */
    /* Launch `index` has new addresses. */
    kiln_status (*update_sequence)(kiln_gpu_sequence *sequence, int index);
};

/* All of kiln_backend from `compile` on, for devices that are a kiln_gpu_device. */
kiln_status kiln_gpu_compile(kiln_device *device, kiln_graph *graph,
                             const kiln_compile_options *options, kiln_program **out_program);
void kiln_gpu_destroy_program(kiln_program *base);
kiln_status kiln_gpu_create_session(const kiln_program *program, kiln_session **out_session);
void kiln_gpu_destroy_session(kiln_session *base);
void *kiln_gpu_host_buffer(kiln_session *base, bool is_output, int port);
kiln_status kiln_gpu_submit(kiln_session *base, const kiln_bindings *bindings);
kiln_status kiln_gpu_wait(kiln_session *base, int *out_overflow_step);
kiln_status kiln_gpu_write_input(kiln_session *base, int port, const void *values);
kiln_status kiln_gpu_time_runs(kiln_session *base, int count, double *out_ms);
kiln_status kiln_gpu_time_steps(kiln_session *base, double *out_ms);
kiln_status kiln_gpu_run_step(kiln_session *base, int step);
kiln_status kiln_gpu_read_tensor(kiln_session *base, const kiln_tensor *tensor, void *out_values);

#define KILN_GPU_BACKEND_FUNCTIONS                                                          \
    .wants_optimized_graph = true, .compile = kiln_gpu_compile,                             \
    .destroy_program = kiln_gpu_destroy_program, .create_session = kiln_gpu_create_session, \
    .destroy_session = kiln_gpu_destroy_session, .host_buffer = kiln_gpu_host_buffer,       \
    .submit = kiln_gpu_submit, .wait = kiln_gpu_wait, .write_input = kiln_gpu_write_input,  \
    .time_runs = kiln_gpu_time_runs, .time_steps = kiln_gpu_time_steps,                     \
    .run_step = kiln_gpu_run_step, .read_tensor = kiln_gpu_read_tensor

#endif
