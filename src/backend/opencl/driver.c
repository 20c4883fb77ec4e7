/* Compiling, memory and queues, for the shared GPU code. */
#include "backend/opencl/driver.h"

#include <stdlib.h>

#define BUILD_OPTIONS "-cl-std=CL1.2 -w"
#define PINNED_HEADER 256 /* holds the cl_mem that the rest is mapped from */

extern const kiln_embedded_file kiln_opencl_files[];

static kiln_status failed_build(const kiln_opencl_device *device, cl_program program) {
    size_t size = 0;
    kiln_cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (!log)
        return kiln_no_memory();
    kiln_cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    kiln_status status = kiln_fail(KILN_UNSUPPORTED,
                                   "the OpenCL compiler of %s failed; update its driver, or use "
                                   "--device cpu. It said: %.1500s",
                                   device->gpu.base.description, log);
    free(log);
    return status;
}

/* Some compilers fail on a kernel that needs too many registers, so a failure is only a refusal. */
static kiln_status build(const kiln_opencl_device *device, cl_program program) {
    cl_int code = kiln_cl.BuildProgram(program, 1, &device->id, BUILD_OPTIONS, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_OUT_OF_RESOURCES)
        return failed_build(device, program);
    return kiln_opencl_check(code, "compile a kernel");
}

static kiln_status read_binary(cl_program program, kiln_blob **out_binary) {
    size_t size = 0;
    KILN_TRY(kiln_opencl_check(
        kiln_cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL),
        "give a compiled kernel"));
    KILN_TRY(kiln_blob_create(size, out_binary));
    return kiln_opencl_check(kiln_cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(void *),
                                                    &(*out_binary)->data, NULL),
                             "give a compiled kernel");
}

static kiln_status compile(kiln_gpu_device *gpu, const char *source, kiln_blob **out_binary) {
    const kiln_opencl_device *device = (kiln_opencl_device *)gpu;
    *out_binary = NULL;
    cl_int code;
    cl_program program = kiln_cl.CreateProgramWithSource(device->context, 1, &source, NULL, &code);
    KILN_TRY(kiln_opencl_check(code, "take a kernel's source"));
    kiln_status status = build(device, program);
    if (!status)
        status = read_binary(program, out_binary);
    kiln_cl.ReleaseProgram(program);
    if (status) {
        kiln_blob_release(*out_binary);
        *out_binary = NULL;
    }
    return status;
}

/* A kernel that needs many registers may allow a smaller group than the device does. */
static kiln_status check_limits(const kiln_opencl_device *device, cl_program program, int threads) {
    cl_int code;
    cl_kernel kernel = kiln_cl.CreateKernel(program, "run", &code);
    KILN_TRY(kiln_opencl_check(code, "load a kernel"));
    size_t largest_group = threads;
    cl_ulong local_bytes = 0;
    kiln_cl.GetKernelWorkGroupInfo(kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                   sizeof largest_group, &largest_group, NULL);
    kiln_cl.GetKernelWorkGroupInfo(kernel, device->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                                   &local_bytes, NULL);
    kiln_cl.ReleaseKernel(kernel);
    if (largest_group < (size_t)threads)
        return kiln_fail(KILN_UNSUPPORTED, "it needs groups of %d, and can have %zu", threads,
                         largest_group);
    if (local_bytes > (cl_ulong)device->gpu.max_shared_bytes)
        return kiln_fail(KILN_UNSUPPORTED, "it needs too much local memory");
    return NULL;
}

static kiln_status load(kiln_gpu_device *gpu, const kiln_blob *binary,
                        const kiln_gpu_kernel *kernel, kiln_gpu_function **out_function) {
    const kiln_opencl_device *device = (kiln_opencl_device *)gpu;
    *out_function = NULL;
    const unsigned char *bytes = binary->data;
    cl_int code;
    cl_program program = kiln_cl.CreateProgramWithBinary(device->context, 1, &device->id,
                                                         &binary->size, &bytes, NULL, &code);
    KILN_TRY(kiln_opencl_check(code, "load a kernel"));
    kiln_status status = build(device, program);
    if (!status)
        status = check_limits(device, program, kernel->threads);
    if (status)
        kiln_cl.ReleaseProgram(program);
    else
        *out_function = (kiln_gpu_function *)program;
    return status;
}

static void unload(kiln_gpu_device *gpu, kiln_gpu_function *function) {
    (void)gpu;
    if (function)
        kiln_cl.ReleaseProgram((cl_program)function);
}

static void release(kiln_gpu_device *gpu, kiln_gpu_memory *memory) {
    (void)gpu;
    if (memory)
        kiln_cl.ReleaseMemObject((cl_mem)memory);
}

static kiln_status no_room(const kiln_gpu_device *gpu, size_t bytes, cl_int code) {
    if (bytes > gpu->max_allocation)
        return kiln_fail(
            KILN_NO_MEMORY,
            "%zu MB are needed in one piece, and %s allows %zu MB; try a smaller batch",
            bytes >> 20, gpu->base.id, gpu->max_allocation >> 20);
    return kiln_fail(KILN_NO_MEMORY, "%s is out of memory: %zu MB more are needed (error %d)",
                     gpu->base.id, bytes >> 20, code);
}

/* Drivers commit memory at its first use, so the zeroing is also what finds out if there is any. */
static kiln_status allocate(kiln_gpu_device *gpu, size_t bytes, kiln_gpu_memory **out_memory) {
    const kiln_opencl_device *device = (kiln_opencl_device *)gpu;
    const cl_uint zero = 0;
    *out_memory = NULL;
    bytes = kiln_round_up(bytes, sizeof zero);
    cl_int code;
    cl_mem memory = kiln_cl.CreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    if (code)
        return no_room(gpu, bytes, code);
    code = kiln_cl.EnqueueFillBuffer(device->housekeeping, memory, &zero, sizeof zero, 0, bytes, 0,
                                     NULL, NULL);
    if (!code)
        code = kiln_cl.Finish(device->housekeeping);
    if (code) {
        kiln_cl.ReleaseMemObject(memory);
        return no_room(gpu, bytes, code);
    }
    *out_memory = (kiln_gpu_memory *)memory;
    return NULL;
}

static kiln_status allocate_pinned(kiln_gpu_device *gpu, size_t bytes, void **out_host) {
    const kiln_opencl_device *device = (kiln_opencl_device *)gpu;
    *out_host = NULL;
    bytes += PINNED_HEADER;
    cl_int code;
    cl_mem memory =
        kiln_cl.CreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    if (code)
        return no_room(gpu, bytes, code);
    cl_mem *mapped =
        kiln_cl.EnqueueMapBuffer(device->housekeeping, memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                 0, bytes, 0, NULL, NULL, &code);
    if (code) {
        kiln_cl.ReleaseMemObject(memory);
        return no_room(gpu, bytes, code);
    }
    *mapped = memory;
    *out_host = (char *)mapped + PINNED_HEADER;
    return NULL;
}

static void release_pinned(kiln_gpu_device *gpu, void *host) {
    const kiln_opencl_device *device = (kiln_opencl_device *)gpu;
    if (!host)
        return;
    cl_mem *mapped = (cl_mem *)((char *)host - PINNED_HEADER), memory = *mapped;
    kiln_cl.EnqueueUnmapMemObject(device->housekeeping, memory, mapped, 0, NULL, NULL);
    kiln_cl.Finish(device->housekeeping);
    kiln_cl.ReleaseMemObject(memory);
}

static kiln_status create_queue(kiln_gpu_device *gpu, kiln_gpu_queue **out_queue) {
    const kiln_opencl_device *device = (kiln_opencl_device *)gpu;
    cl_int code;
    *out_queue = (kiln_gpu_queue *)kiln_cl.CreateCommandQueue(device->context, device->id,
                                                              CL_QUEUE_PROFILING_ENABLE, &code);
    return kiln_opencl_check(code, "create a queue");
}

static void destroy_queue(kiln_gpu_queue *queue) {
    if (queue)
        kiln_cl.ReleaseCommandQueue((cl_command_queue)queue);
}

static kiln_status upload(kiln_gpu_queue *queue, kiln_gpu_address to, const void *from,
                          size_t bytes) {
    if (!bytes) /* OpenCL 1.2 calls that an error */
        return NULL;
    return kiln_opencl_check(kiln_cl.EnqueueWriteBuffer((cl_command_queue)queue, (cl_mem)to.memory,
                                                        CL_FALSE, to.offset, bytes, from, 0, NULL,
                                                        NULL),
                             "copy to the device");
}

static kiln_status download(kiln_gpu_queue *queue, void *to, kiln_gpu_address from, size_t bytes) {
    if (!bytes)
        return NULL;
    cl_int code = kiln_cl.EnqueueReadBuffer((cl_command_queue)queue, (cl_mem)from.memory, CL_FALSE,
                                            from.offset, bytes, to, 0, NULL, NULL);
    /* A run ends with a download, and must start without waiting for the caller's next call. */
    return kiln_opencl_check(code ? code : kiln_cl.Flush((cl_command_queue)queue),
                             "copy from the device");
}

static kiln_status finish(kiln_gpu_queue *queue) {
    return kiln_opencl_check(kiln_cl.Finish((cl_command_queue)queue), "finish its work");
}

const kiln_gpu_driver kiln_opencl_driver = {
    .files = kiln_opencl_files,
    .compile = compile,
    .load = load,
    .unload = unload,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .upload = upload,
    .download = download,
    .finish = finish,
    .create_sequence = kiln_opencl_create_sequence,
    .destroy_sequence = kiln_opencl_destroy_sequence,
    .run_sequence = kiln_opencl_run_sequence,
    .time_runs = kiln_opencl_time_runs,
    .time_launches = kiln_opencl_time_launches,
};
