#include "backend/cuda/device.h"
#include "backend/host.h"
#include "backend/opencl/opencl.h"

const kiln_backend *const kiln_backends[] = {
    &kiln_cuda_backend, &kiln_opencl_backend, &kiln_cpu_backend, &kiln_reference_backend, NULL,
};
