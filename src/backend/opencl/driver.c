/* Compiling, memory and launches, for the shared GPU code. */
#include "backend/opencl/driver.h"

#include <stdlib.h>
#include <string.h>

#define BUILD_OPTIONS "-cl-std=CL1.2 -w"
#define PINNED_HEADER 256 /* holds the cl_mem that the rest is mapped from */

extern const kiln_embedded_file kiln_opencl_files[];

struct kiln_gpu_sequence {
    cl_command_queue queue;
    const kiln_gpu_launch *launches;
    int count;
    cl_kernel kernels[]; /* one for each launch, with its arguments set */
};

static kiln_status failed_build(const kiln_opencl_device *device, cl_program program) {
    size_t size = 0;
    kiln_cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (!log)
        return kiln_no_memory();
    kiln_cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    kiln_status status = kiln_fail(KILN_DEVICE_ERROR,
                                   "the OpenCL compiler of %s failed; update its driver, or use "
                                   "--device cpu. It said: %.1500s",
                                   device->gpu.base.description, log);
    free(log);
    return status;
}

static kiln_status build(const kiln_opencl_device *device, cl_program program) {
    cl_int code = kiln_cl.BuildProgram(program, 1, &device->id, BUILD_OPTIONS, NULL, NULL);
    return code == CL_BUILD_PROGRAM_FAILURE ? failed_build(device, program)
                                            : kiln_opencl_check(code, "compile a kernel");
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
    return kiln_opencl_check(kiln_cl.EnqueueWriteBuffer((cl_command_queue)queue, (cl_mem)to.memory,
                                                        CL_FALSE, to.offset, bytes, from, 0, NULL,
                                                        NULL),
                             "copy to the device");
}

static kiln_status download(kiln_gpu_queue *queue, void *to, kiln_gpu_address from, size_t bytes) {
    cl_int code = kiln_cl.EnqueueReadBuffer((cl_command_queue)queue, (cl_mem)from.memory, CL_FALSE,
                                            from.offset, bytes, to, 0, NULL, NULL);
    /* A run ends with a download, and must start without waiting for the caller's next call. */
    return kiln_opencl_check(code ? code : kiln_cl.Flush((cl_command_queue)queue),
                             "copy from the device");
}

static kiln_status finish(kiln_gpu_queue *queue) {
    return kiln_opencl_check(kiln_cl.Finish((cl_command_queue)queue), "finish its work");
}

static void destroy_sequence(kiln_gpu_sequence *sequence) {
    for (int i = 0; sequence && i < sequence->count; i++) {
        if (sequence->kernels[i])
            kiln_cl.ReleaseKernel(sequence->kernels[i]);
    }
    free(sequence);
}

/* The flag is at the start of its memory. The prelude gives the parameters. */
static cl_int set_arguments(cl_kernel kernel, const kiln_gpu_launch *launch) {
    cl_int code = kiln_cl.SetKernelArg(kernel, 0, sizeof(cl_mem), &launch->overflow.memory);
    if (!code)
        code = kiln_cl.SetKernelArg(kernel, 1, sizeof launch->step, &launch->step);
    for (int i = 0; !code && i < launch->kernel->arguments.count; i++) {
        const cl_ulong offset = launch->addresses[i].offset;
        code =
            kiln_cl.SetKernelArg(kernel, 2 + 2 * i, sizeof(cl_mem), &launch->addresses[i].memory);
        if (!code)
            code = kiln_cl.SetKernelArg(kernel, 3 + 2 * i, sizeof offset, &offset);
    }
    return code;
}

static kiln_status create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                   int count, kiln_gpu_sequence **out_sequence) {
    *out_sequence = NULL;
    kiln_gpu_sequence *sequence = calloc(1, sizeof *sequence + count * sizeof(cl_kernel));
    if (!sequence)
        return kiln_no_memory();
    *sequence = (kiln_gpu_sequence){(cl_command_queue)queue, launches, count};
    cl_int code = CL_SUCCESS;
    for (int i = 0; !code && i < count; i++) {
        sequence->kernels[i] = kiln_cl.CreateKernel((cl_program)launches[i].function, "run", &code);
        if (!code)
            code = set_arguments(sequence->kernels[i], &launches[i]);
    }
    if (code)
        destroy_sequence(sequence);
    else
        *out_sequence = sequence;
    return kiln_opencl_check(code, "prepare a kernel");
}

/* Queues launches first to end - 1, with an event for the last if one is asked for. */
static kiln_status enqueue(const kiln_gpu_sequence *sequence, int first, int end,
                           cl_event *out_event_or_null) {
    for (int i = first; i < end; i++) {
        const kiln_gpu_kernel *kernel = sequence->launches[i].kernel;
        const size_t local = kernel->threads, global = local * kernel->groups;
        cl_int code =
            kiln_cl.EnqueueNDRangeKernel(sequence->queue, sequence->kernels[i], 1, NULL, &global,
                                         &local, 0, NULL, i == end - 1 ? out_event_or_null : NULL);
        KILN_TRY(kiln_annotate(kiln_opencl_check(code, "launch it"), "kernel '%s'", kernel->name));
    }
    return NULL;
}

static kiln_status run_sequence(kiln_gpu_sequence *sequence) {
    return enqueue(sequence, 0, sequence->count, NULL);
}

/* Gives the time from each event's end to the next one's, and releases all count + 1 of them. */
static kiln_status collect_times(const kiln_gpu_sequence *sequence, kiln_status status,
                                 cl_event *events, int count, double *out_ms) {
    cl_int code = kiln_cl.Finish(sequence->queue);
    cl_ulong previous = 0;
    for (int i = 0; i <= count && events[i]; i++) {
        cl_ulong end = 0;
        if (!code)
            code = kiln_cl.GetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof end,
                                                 &end, NULL);
        if (i > 0)
            out_ms[i - 1] = end > previous ? (double)(end - previous) * 1e-6 : 0;
        previous = end;
        kiln_cl.ReleaseEvent(events[i]);
    }
    free(events);
    return status ? status : kiln_opencl_check(code, "time its work");
}

/* An untimed run goes first, so that the timed work is queued behind something. */
static kiln_status time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    cl_event *events = calloc(count + 1, sizeof(cl_event));
    if (!events)
        return kiln_no_memory();
    kiln_status status = NULL;
    for (int i = 0; !status && i <= count; i++)
        status = enqueue(sequence, 0, sequence->count, &events[i]);
    return collect_times(sequence, status, events, count, out_ms);
}

static kiln_status time_every_launch(kiln_gpu_sequence *sequence, double *out_ms) {
    cl_event *events = calloc(sequence->count + 1, sizeof(cl_event));
    if (!events)
        return kiln_no_memory();
    kiln_status status = enqueue(sequence, 0, sequence->count, &events[0]);
    for (int i = 0; !status && i < sequence->count; i++)
        status = enqueue(sequence, i, i + 1, &events[i + 1]);
    return collect_times(sequence, status, events, sequence->count, out_ms);
}

/* An event holds a GPU up for some microseconds, which is as long as a short launch. Such launches
 * are timed over several runs, each with an event on only one launch in so many. */
#define SHORT_LAUNCH_MS 0.06
#define EVENT_SPACING 16

/* Sets when launches `first`, `first` + EVENT_SPACING... end, from the start of their run. */
static kiln_status time_spaced_ends(kiln_gpu_sequence *sequence, int first, double *out_ends_ms) {
    int marks = (int)kiln_ceil_div(sequence->count - first, EVENT_SPACING), done = 0;
    cl_event *events = calloc(marks + 1, sizeof(cl_event));
    double *gaps_ms = calloc(marks, sizeof *gaps_ms), end_ms = 0;
    if (!events || !gaps_ms) {
        free(events);
        free(gaps_ms);
        return kiln_no_memory();
    }
    kiln_status status = enqueue(sequence, 0, sequence->count, &events[0]);
    for (int i = 0; !status && i < marks; i++) {
        int end = first + i * EVENT_SPACING + 1;
        status = enqueue(sequence, done, end, &events[i + 1]);
        done = end;
    }
    if (!status)
        status = enqueue(sequence, done, sequence->count, NULL);
    status = collect_times(sequence, status, events, marks, gaps_ms);
    for (int i = 0; i < marks; i++)
        out_ends_ms[first + i * EVENT_SPACING] = end_ms += gaps_ms[i];
    free(gaps_ms);
    return status;
}

static kiln_status time_launches(kiln_gpu_sequence *sequence, double *out_ms) {
    KILN_TRY(time_every_launch(sequence, out_ms));
    double total_ms = 0, previous_ms = 0;
    for (int i = 0; i < sequence->count; i++)
        total_ms += out_ms[i];
    if (!sequence->count || total_ms > SHORT_LAUNCH_MS * sequence->count)
        return NULL;
    for (int first = 0; first < kiln_min(EVENT_SPACING, sequence->count); first++)
        KILN_TRY(time_spaced_ends(sequence, first, out_ms));
    /* The ends come from different runs, so one may seem to precede the one before. */
    for (int i = 0; i < sequence->count; i++) {
        out_ms[i] = out_ms[i] > previous_ms ? out_ms[i] - previous_ms : 0;
        previous_ms += out_ms[i];
    }
    return NULL;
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
    .create_sequence = create_sequence,
    .destroy_sequence = destroy_sequence,
    .run_sequence = run_sequence,
    .time_runs = time_runs,
    .time_launches = time_launches,
};
