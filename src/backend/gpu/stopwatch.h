/* Times candidate kernels on random stand-ins for their operands. */
#ifndef KILN_BACKEND_GPU_STOPWATCH_H
#define KILN_BACKEND_GPU_STOPWATCH_H

#include "backend/gpu/lower.h"

/* What a kernel writes is kept apart from what kernels only read, so that the data stays random and
 * finite however many have run. */
enum {
    KILN_STAND_IN_INPUTS,
    KILN_STAND_IN_WEIGHTS,
    KILN_STAND_IN_OUTPUTS,
    KILN_STAND_IN_KINDS
};

/* Starts as {device, lowered}. */
typedef struct kiln_gpu_stopwatch {
    kiln_gpu_device *device;
    const kiln_gpu_lowered *lowered;
    kiln_gpu_queue *queue;
    kiln_gpu_memory *overflow, *stand_ins[KILN_STAND_IN_KINDS];
    size_t bytes[KILN_STAND_IN_KINDS];
} kiln_gpu_stopwatch;

/* Makes room for every candidate of a step. All such calls come before the start. */
void kiln_gpu_stopwatch_reserve(kiln_gpu_stopwatch *watch, int step);
kiln_status kiln_gpu_stopwatch_start(kiln_gpu_stopwatch *watch);
void kiln_gpu_stopwatch_stop(kiln_gpu_stopwatch *watch);

/* The median time of one launch among several back to back. It spends about `budget_ms`, after two
 * runs that it cannot do without. */
kiln_status kiln_gpu_stopwatch_time(kiln_gpu_stopwatch *watch, int step,
                                    const kiln_gpu_kernel *kernel, kiln_gpu_function *function,
                                    double budget_ms, double *out_us);

/* Memory full of values that are small and finite as halves and as floats. The caller releases it,
 * also after a failure. */
kiln_status kiln_gpu_allocate_noise(kiln_gpu_device *device, kiln_gpu_queue *queue, size_t bytes,
                                    kiln_gpu_memory **out_memory);

#endif
