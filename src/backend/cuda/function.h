/* A compiled kernel, loaded on the device. kiln_gpu_driver describes the two functions. */
#ifndef KILN_BACKEND_CUDA_FUNCTION_H
#define KILN_BACKEND_CUDA_FUNCTION_H

#include "backend/cuda/device.h"

struct kiln_gpu_function {
    CUmodule module;
    CUfunction entry;
    int shared_bytes; /* what a launch asks for, which may be more than the kernel uses */
};

kiln_status kiln_cuda_load(kiln_gpu_device *gpu, const kiln_blob *binary,
                           const kiln_gpu_kernel *kernel, kiln_gpu_function **out_function);
void kiln_cuda_unload(kiln_gpu_device *gpu, kiln_gpu_function *function);

#endif
