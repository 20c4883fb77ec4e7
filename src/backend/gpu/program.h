/* A compiled graph on a GPU, as the files that build and run it see it. */
#ifndef KILN_BACKEND_GPU_PROGRAM_H
#define KILN_BACKEND_GPU_PROGRAM_H

#include "backend/gpu/lower.h"

/* Kernels may read this far past the end of their activations. */
#define KILN_GPU_SLACK ((size_t)256 << 10)

typedef struct kiln_gpu_step {
    const kiln_gpu_kernel *kernel;
    kiln_gpu_function *function; /* steps of one shape share it */
    kiln_gpu_address *packed;    /* by argument; set for those that are KILN_GPU_PACKED */
} kiln_gpu_step;

/* The lists and arrays are in the arena of the plan's graph. */
typedef struct kiln_gpu_program {
    kiln_program base;
    kiln_gpu_device *device;
    kiln_gpu_lowered lowered;
    kiln_gpu_step *steps;        /* one for each task */
    kiln_gpu_address *constants; /* by buffer id; set for the constants that kernels read */
    KILN_LIST(kiln_gpu_function *) functions;
    KILN_LIST(kiln_gpu_memory *) weights;
} kiln_gpu_program;

/* How each task's kernel is picked. */
typedef struct kiln_gpu_tuning {
    int max_candidates;
    bool measures;   /* else the first that the device can run wins, starting at `first` */
    bool has_budget; /* else every candidate is measured */
    int first;
    const char *log_path; /* or NULL */
} kiln_gpu_tuning;

/* Sets each step's kernel and function, and the program's `kernels`. */
kiln_status kiln_gpu_choose_kernels(kiln_gpu_program *program, const kiln_gpu_tuning *tuning,
                                    const kiln_compile_options *options, pthreadpool_t threads);

/* Packs and uploads what the chosen kernels read, and drops the values that the host has no more
 * use for. */
kiln_status kiln_gpu_upload_weights(kiln_gpu_program *program, pthreadpool_t threads);

/* Whether, to judge by the weights, FP16 can hold every tensor with its usual precision. If not,
 * a notice names the first layer at fault. */
kiln_status kiln_gpu_check_fp16_range(const kiln_graph *graph, const kiln_observer *observer,
                                      bool *out_fits);

/* Finishes the queue even after a failure, since copies may still be using host memory. Returns the
 * first failure. */
static inline kiln_status kiln_gpu_finish_after(const kiln_gpu_driver *driver,
                                                kiln_gpu_queue *queue, kiln_status status) {
    return kiln_first_failure(status, driver->finish(queue));
}

/* What a buffer takes up among others. */
static inline size_t kiln_gpu_room(size_t bytes) {
    return kiln_round_up(kiln_max(bytes, 1), KILN_BUFFER_ALIGNMENT);
}

static inline kiln_gpu_address kiln_gpu_advance(kiln_gpu_address address, size_t bytes) {
    return (kiln_gpu_address){address.memory, address.offset + bytes};
}

static inline kiln_gpu_address kiln_gpu_view_address(kiln_gpu_address buffer,
                                                     const kiln_view *view) {
    return kiln_gpu_advance(buffer, view->offset * kiln_dtype_size(view->dtype));
}

#endif
