#include "backend/cuda/device.h"

#include "backend/cuda/function.h"
#include "backend/cuda/lower.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/sequence.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WAVE_WIDTH = 6,
};

extern const kiln_embedded_file kiln_cuda_files[];

bool kiln_cuda_enter(const kiln_cuda_device *device) {
    return device->api.cuCtxPushCurrent(device->context) == 0;
}

kiln_status kiln_cuda_leave(const kiln_cuda_device *device, kiln_status status) {
    CUcontext popped;
    device->api.cuCtxPopCurrent(&popped);
    return status;
}

kiln_status kiln_cuda_context_is_lost(const kiln_cuda_device *device) {
    return kiln_fail(KILN_DEVICE_ERROR,
                     "%s has lost its context: the driver was reset or shut down",
                     device->gpu.base.id);
}

static kiln_status count_devices(int *out_count) {
    kiln_cuda_api api;
    KILN_TRY(kiln_cuda_api_load(&api));
    return KILN_CUDA(&api, cuDeviceGetCount, out_count);
}

static kiln_status read_limits(kiln_cuda_device *device, int *out_architecture) {
    kiln_gpu_device *gpu = &device->gpu;
    int major, minor, cache_bytes;
    const struct {
        int which, *value;
    } attributes[] = {
        {CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_MULTIPROCESSOR_COUNT, &gpu->compute_units},
        {CU_DEVICE_MAX_THREADS_PER_BLOCK, &gpu->max_threads},
        {CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK, &gpu->max_shared_bytes},
        {CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &device->dynamic_shared_bytes},
        {CU_DEVICE_L2_CACHE_SIZE, &cache_bytes},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(attributes); i++)
        KILN_TRY(KILN_CUDA(&device->api, cuDeviceGetAttribute, attributes[i].value,
                           attributes[i].which, device->handle));
    device->dynamic_shared_bytes =
        (int)kiln_max(device->dynamic_shared_bytes, gpu->max_shared_bytes);
    device->cache_bytes = cache_bytes;
    *out_architecture = 10 * major + minor;
    return KILN_CUDA(&device->api, cuDeviceTotalMem, &gpu->max_allocation, device->handle);
}

/* KILN_CUDA_TARGET=sm_80 runs an older GPU's kernels on this one. */
static kiln_status choose_target(int architecture, int *out_target) {
    const char *wanted = getenv("KILN_CUDA_TARGET");
    *out_target = architecture;
    if (!wanted || !*wanted)
        return NULL;
    char *end = NULL;
    long target = strncmp(wanted, "sm_", 3) == 0 ? strtol(wanted + 3, &end, 10) : 0;
    if (target <= 0 || target > architecture || *end)
        return kiln_fail(KILN_BAD_ARGUMENT, "KILN_CUDA_TARGET is '%s': use sm_%d or an older one",
                         wanted, architecture);
    *out_target = (int)target;
    return NULL;
}

static kiln_status load_compiler(kiln_cuda_device *device, int architecture) {
    int driver_version, target;
    KILN_TRY(KILN_CUDA(&device->api, cuDriverGetVersion, &driver_version));
    KILN_TRY(choose_target(architecture, &target));
    kiln_cuda_compiler *compiler = &device->compiler;
    KILN_TRY(kiln_cuda_compiler_load(driver_version, architecture, target, compiler));
    device->overlaps_steps = compiler->target >= 90 && device->api.cuGraphAddDependencies;
    device->has_wgmma = compiler->target == 90 && !compiler->emits_ptx &&
                        kiln_nvrtc_is_at_least(compiler, 12, 3) &&
                        device->api.cuTensorMapEncodeTiled && device->api.cuTensorMapEncodeIm2col;
    return NULL;
}

static kiln_status describe_device(kiln_cuda_device *device, int index) {
    kiln_gpu_device *gpu = &device->gpu;
    const kiln_cuda_compiler *compiler = &device->compiler;
    char name[100];
    KILN_TRY(KILN_CUDA(&device->api, cuDeviceGetName, name, sizeof name, device->handle));
    gpu->wave_width = device->overlaps_steps ? WAVE_WIDTH : 1;
    gpu->base.is_gpu = gpu->base.has_fp16 = true;
    gpu->base.prefers_fp16 = compiler->target >= 75;
    snprintf(gpu->base.id, sizeof gpu->base.id, "cuda:%d", index);
    snprintf(gpu->base.description, sizeof gpu->base.description, "%s, sm_%d, NVRTC %d.%d", name,
             compiler->target, compiler->major, compiler->minor);
    snprintf(gpu->identity, sizeof gpu->identity, "cuda %s, %d units, overlap %d",
             gpu->base.description, gpu->compute_units, device->overlaps_steps);
    return NULL;
}

static kiln_status start_device(kiln_cuda_device *device, int index) {
    int count, architecture;
    KILN_TRY(kiln_cuda_api_load(&device->api));
    KILN_TRY(KILN_CUDA(&device->api, cuDeviceGetCount, &count));
    if (index < 0 || index >= count)
        return kiln_fail(KILN_UNAVAILABLE, "there is no cuda:%d: the driver sees %d GPU%s", index,
                         count, count == 1 ? "" : "s");
    KILN_TRY(KILN_CUDA(&device->api, cuDeviceGet, &device->handle, index));
    KILN_TRY(read_limits(device, &architecture));
    KILN_TRY(load_compiler(device, architecture));
    KILN_TRY(describe_device(device, index));
    return KILN_CUDA(&device->api, cuDevicePrimaryCtxRetain, &device->context, device->handle);
}

static void close_device(kiln_device *base) {
    kiln_cuda_device *device = (kiln_cuda_device *)base;
    if (device && device->context)
        device->api.cuDevicePrimaryCtxRelease(device->handle);
    free(device);
}

static kiln_status open_device(const kiln_device_options *options, kiln_device **out_device) {
    *out_device = NULL;
    kiln_cuda_device *device = calloc(1, sizeof *device);
    if (!device)
        return kiln_no_memory();
    device->gpu.base.backend = &kiln_cuda_backend;
    device->gpu.driver = &kiln_cuda_driver;
    device->gpu.host_threads = options->threads;
    kiln_status status = start_device(device, options->index);
    if (status)
        close_device(&device->gpu.base);
    else
        *out_device = &device->gpu.base;
    return status;
}

static kiln_status compile(kiln_gpu_device *gpu, const char *source, kiln_blob **out_binary) {
    return kiln_cuda_compile(&((kiln_cuda_device *)gpu)->compiler, source, out_binary);
}

static void release(kiln_gpu_device *gpu, kiln_gpu_memory *memory) {
    if (memory)
        kiln_status_free(KILN_CUDA_IN((kiln_cuda_device *)gpu, cuMemFree, memory));
}

static kiln_status allocate(kiln_gpu_device *gpu, size_t bytes, kiln_gpu_memory **out_memory) {
    kiln_cuda_device *device = (kiln_cuda_device *)gpu;
    *out_memory = NULL;
    kiln_status status = KILN_CUDA_IN(device, cuMemAlloc, out_memory, bytes);
    if (kiln_status_code(status) == KILN_NO_MEMORY) {
        kiln_status_free(status);
        return kiln_fail(KILN_NO_MEMORY,
                         "%s is out of memory: %zu MB more are needed, of its %zu MB", gpu->base.id,
                         (bytes >> 20) + 1, gpu->max_allocation >> 20);
    }
    if (!status)
        status = KILN_CUDA_IN(device, cuMemsetD8Async, *out_memory, 0, bytes, CU_STREAM_PER_THREAD);
    if (!status)
        status = KILN_CUDA_IN(device, cuStreamSynchronize, CU_STREAM_PER_THREAD);
    if (status) {
        release(gpu, *out_memory);
        *out_memory = NULL;
    }
    return status;
}

static kiln_status allocate_pinned(kiln_gpu_device *gpu, size_t bytes, void **out_host) {
    *out_host = NULL;
    return KILN_CUDA_IN((kiln_cuda_device *)gpu, cuMemAllocHost, out_host, bytes);
}

static void release_pinned(kiln_gpu_device *gpu, void *host) {
    if (host)
        kiln_status_free(KILN_CUDA_IN((kiln_cuda_device *)gpu, cuMemFreeHost, host));
}

/* A kernel that met another GPU's or the host's memory would bring down the whole context, and with
 * it the caller's own work. */
static bool can_reach(kiln_gpu_device *gpu, const void *pointer) {
    void *seen_as = NULL;
    kiln_status_free(KILN_CUDA_IN((kiln_cuda_device *)gpu, cuPointerGetAttribute, (void *)&seen_as,
                                  CU_POINTER_DEVICE_POINTER, pointer));
    return seen_as == pointer;
}

const kiln_gpu_driver kiln_cuda_driver = {
    .files = kiln_cuda_files,
    .takes_conv = kiln_cuda_takes_conv,
    .demand = kiln_cuda_conv_demand,
    .lower = kiln_cuda_lower,
    .compile = compile,
    .load = kiln_cuda_load,
    .unload = kiln_cuda_unload,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .create_queue = kiln_cuda_create_queue,
    .destroy_queue = kiln_cuda_destroy_queue,
    .upload = kiln_cuda_upload,
    .download = kiln_cuda_download,
    .finish = kiln_cuda_finish,
    .create_sequence = kiln_cuda_create_sequence,
    .destroy_sequence = kiln_cuda_destroy_sequence,
    .run_sequence = kiln_cuda_run_sequence,
    .time_runs = kiln_cuda_time_runs,
    .time_launches = kiln_cuda_time_launches,
    .use_stream = kiln_cuda_use_stream,
    .mark_stream = kiln_cuda_mark_stream,
    .can_reach = can_reach,
    .update_sequence = kiln_cuda_update_sequence,
};

const kiln_backend kiln_cuda_backend = {
    .name = "cuda",
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    KILN_GPU_BACKEND_FUNCTIONS,
};
