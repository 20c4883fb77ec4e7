/* The CUDA back end: a driver for the shared GPU code. */
#ifndef KILN_BACKEND_CUDA_DEVICE_H
#define KILN_BACKEND_CUDA_DEVICE_H

#include "backend/cuda/api.h"
#include "backend/cuda/compiler.h"
#include "backend/gpu/driver.h"

typedef struct kiln_cuda_device {
    kiln_gpu_device gpu;
    kiln_cuda_api api;
    kiln_cuda_compiler compiler;
    CUdevice handle;
    CUcontext context;        /* the primary one, which other libraries in the process share */
    int dynamic_shared_bytes; /* the most that one group may ask for at launch */
    size_t cache_bytes;       /* of L2 */
    bool overlaps_steps;      /* a kernel can start before the one before it ends */
    bool has_wgmma;
} kiln_cuda_device;

extern const kiln_backend kiln_cuda_backend;
extern const kiln_gpu_driver kiln_cuda_driver;

/* Does `work`, an expression of type kiln_status, in the device's context, and yields its status.
 * The thread's own context is left as it was. */
#define KILN_CUDA_WITHIN(device, work) \
    (kiln_cuda_enter(device) ? kiln_cuda_leave(device, work) : kiln_cuda_context_is_lost(device))

/* Likewise for one driver call. */
#define KILN_CUDA_IN(device, function, ...) \
    KILN_CUDA_WITHIN(device, KILN_CUDA(&(device)->api, function, __VA_ARGS__))

bool kiln_cuda_enter(const kiln_cuda_device *device);
kiln_status kiln_cuda_leave(const kiln_cuda_device *device, kiln_status status);
KILN_FAILURE kiln_status kiln_cuda_context_is_lost(const kiln_cuda_device *device);

static inline void *kiln_cuda_pointer(kiln_gpu_address address) {
    return address.memory ? (char *)address.memory + address.offset : NULL;
}

#endif
