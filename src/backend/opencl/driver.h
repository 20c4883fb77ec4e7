#ifndef KILN_BACKEND_OPENCL_DRIVER_H
#define KILN_BACKEND_OPENCL_DRIVER_H

#include "backend/gpu/driver.h"
#include "backend/opencl/api.h"

/* A kiln_gpu_memory is a cl_mem, a function a cl_program, and a queue a cl_command_queue. */
typedef struct kiln_opencl_device {
    kiln_gpu_device gpu;
    cl_device_id id;
    cl_context context;
    cl_command_queue housekeeping; /* for zeroing and mapping memory */
} kiln_opencl_device;

extern const kiln_gpu_driver kiln_opencl_driver;

/* The driver's functions for sequences. */
kiln_status kiln_opencl_create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                        int count, kiln_gpu_sequence **out_sequence);
void kiln_opencl_destroy_sequence(kiln_gpu_sequence *sequence);
kiln_status kiln_opencl_run_sequence(kiln_gpu_sequence *sequence);
kiln_status kiln_opencl_time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms);
kiln_status kiln_opencl_time_launches(kiln_gpu_sequence *sequence, double *out_ms);

#endif
