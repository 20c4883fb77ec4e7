/* The OpenCL back end: the shared GPU code over OpenCL 1.2, with the portable kernels only. */
#ifndef KILN_BACKEND_OPENCL_OPENCL_H
#define KILN_BACKEND_OPENCL_OPENCL_H

#include "backend/backend.h"

/* Its devices are numbered across all platforms, GPUs first. */
extern const kiln_backend kiln_opencl_backend;

/* The number of a device that is given as the OpenCL API counts them, within its platform. */
kiln_status kiln_opencl_device_index(int platform, int device, int *out_index);

#endif
