#include "backend/cuda/function.h"

#include <stdlib.h>

enum {
    USUAL_SHARED_PERCENT = 57,
    CLAIMED_BYTES = 44 << 10, /* a third of that, and under what needs leave from the driver */
    RESERVED_BYTES = 1 << 10, /* the driver's own, in each group */
};

/* Settles how a kernel shares a multiprocessor with the steps that overlap it.
 *
 * They overlap best when they agree on the split between shared memory and L1, so all that can ask
 * for the same, roughly even one. And groups that start early go wherever there is room, so small
 * ones would pile up on a few multiprocessors. Claiming memory that they do not use spreads them.
 */
static kiln_status share_units(const kiln_cuda_device *device, const kiln_gpu_kernel *kernel,
                               kiln_gpu_function *function) {
    int static_bytes;
    KILN_TRY(KILN_CUDA(&device->api, cuFuncGetAttribute, &static_bytes, CU_FUNC_SHARED_SIZE_BYTES,
                       function->entry));
    int64_t unit_groups = kiln_ceil_div(kernel->groups, device->gpu.compute_units);
    function->shared_bytes = (int)kiln_max(kernel->shared_bytes, CLAIMED_BYTES / unit_groups -
                                                                     static_bytes - RESERVED_BYTES);
    bool needs_all = 100 * kiln_min(unit_groups, 2) * kernel->shared_bytes >
                     USUAL_SHARED_PERCENT * device->dynamic_shared_bytes;
    return KILN_CUDA(&device->api, cuFuncSetAttribute, function->entry,
                     CU_FUNC_PREFERRED_SHARED_MEMORY_CARVEOUT,
                     needs_all ? 100 : USUAL_SHARED_PERCENT);
}

static kiln_status load_function(const kiln_cuda_device *device, const kiln_blob *binary,
                                 const kiln_gpu_kernel *kernel, kiln_gpu_function *function) {
    const kiln_cuda_api *api = &device->api;
    int threads;
    KILN_TRY(KILN_CUDA(api, cuModuleLoadData, &function->module, binary->data));
    KILN_TRY(KILN_CUDA(api, cuModuleGetFunction, &function->entry, function->module, "run"));
    KILN_TRY(KILN_CUDA(api, cuFuncGetAttribute, &threads, CU_FUNC_MAX_THREADS_PER_BLOCK,
                       function->entry));
    if (threads < kernel->threads ||
        (kernel->shared_bytes > device->gpu.max_shared_bytes &&
         api->cuFuncSetAttribute(function->entry, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 kernel->shared_bytes) != 0))
        return kiln_fail(KILN_UNSUPPORTED, "kernel '%s' is too large for this GPU", kernel->name);
    function->shared_bytes = kernel->shared_bytes;
    return device->overlaps_steps ? share_units(device, kernel, function) : NULL;
}

kiln_status kiln_cuda_load(kiln_gpu_device *gpu, const kiln_blob *binary,
                           const kiln_gpu_kernel *kernel, kiln_gpu_function **out_function) {
    kiln_cuda_device *device = (kiln_cuda_device *)gpu;
    *out_function = NULL;
    kiln_gpu_function *function = calloc(1, sizeof *function);
    if (!function)
        return kiln_no_memory();
    kiln_status status = KILN_CUDA_WITHIN(device, load_function(device, binary, kernel, function));
    if (status)
        kiln_cuda_unload(gpu, function);
    else
        *out_function = function;
    return status;
}

void kiln_cuda_unload(kiln_gpu_device *gpu, kiln_gpu_function *function) {
    if (function && function->module)
        kiln_status_free(KILN_CUDA_IN((kiln_cuda_device *)gpu, cuModuleUnload, function->module));
    free(function);
}
