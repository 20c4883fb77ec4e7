/* Finding and opening OpenCL devices. */
#include "backend/opencl/driver.h"
#include "backend/opencl/opencl.h"
#include "base/arena.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define MAX_PLATFORMS 16
#define MAX_DEVICES 64
#define MAX_THREADS 256 /* drivers that claim more for the device seldom grant it to a kernel */
#define SURE_THREADS 64

/* OpenCL does not tell how many registers a thread has. Two makers give it about 255, and Mali,
 * Adreno and Intel far fewer. */
#define VENDOR_NVIDIA 0x10de
#define VENDOR_AMD 0x1002
#define FEW_REGISTERS 64

typedef struct roster {
    struct {
        cl_device_id id;
        int platform, in_platform;
    } devices[MAX_DEVICES];
    int count;
} roster;

/* Leaves `out_value` as it was if the driver does not know. */
static void query(cl_device_id id, cl_device_info what, void *out_value, size_t size) {
    kiln_cl.GetDeviceInfo(id, what, size, out_value, NULL);
}

static bool is_gpu(cl_device_id id) {
    cl_device_type type = 0;
    query(id, CL_DEVICE_TYPE, &type, sizeof type);
    return (type & CL_DEVICE_TYPE_GPU) && !(type & CL_DEVICE_TYPE_CPU);
}

static void enrol(roster *all, const cl_platform_id *platforms, int platform_count, bool gpus) {
    for (int p = 0; p < platform_count; p++) {
        cl_device_id ids[MAX_DEVICES];
        cl_uint count = 0;
        if (kiln_cl.GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count))
            continue;
        for (int i = 0; i < kiln_min(count, MAX_DEVICES) && all->count < MAX_DEVICES; i++) {
            if (is_gpu(ids[i]) != gpus)
                continue;
            all->devices[all->count].id = ids[i];
            all->devices[all->count].platform = p;
            all->devices[all->count++].in_platform = i;
        }
    }
}

static kiln_status list_devices(roster *out_all) {
    out_all->count = 0;
    KILN_TRY(kiln_opencl_load());
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (kiln_cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS)
        count = 0;
    enrol(out_all, platforms, kiln_min(count, MAX_PLATFORMS), true);
    enrol(out_all, platforms, kiln_min(count, MAX_PLATFORMS), false);
    if (out_all->count)
        return NULL;
    return kiln_fail(KILN_UNAVAILABLE,
                     "no OpenCL %s was found; install the OpenCL driver for your GPU, or "
                     "pocl-opencl-icd to run on the processor",
                     count ? "device" : "platform");
}

static kiln_status count_devices(int *out_count) {
    roster all;
    kiln_status status = list_devices(&all);
    *out_count = all.count;
    return status;
}

kiln_status kiln_opencl_device_index(int platform, int device, int *out_index) {
    roster all;
    KILN_TRY(list_devices(&all));
    for (*out_index = 0; *out_index < all.count; ++*out_index) {
        if (all.devices[*out_index].platform == platform &&
            all.devices[*out_index].in_platform == device)
            return NULL;
    }
    return kiln_fail(KILN_UNAVAILABLE, "there is no device %d on OpenCL platform %d", device,
                     platform);
}

/* Of any length: some drivers give their whole build history. NULL if memory runs out. */
static const char *query_text(kiln_arena *arena, cl_device_id id, cl_device_info what) {
    size_t size = 0;
    kiln_cl.GetDeviceInfo(id, what, 0, NULL, &size);
    char *text = KILN_NEW(arena, char, size + 1);
    if (text)
        query(id, what, text, size);
    return text;
}

static void read_limits(kiln_opencl_device *device) {
    cl_uint units = 1, vendor = 0;
    size_t group = 1, group_dimensions[16] = {1};
    cl_ulong local_bytes = 0, allocation = 0;
    query(device->id, CL_DEVICE_VENDOR_ID, &vendor, sizeof vendor);
    query(device->id, CL_DEVICE_MAX_COMPUTE_UNITS, &units, sizeof units);
    query(device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, &group, sizeof group);
    query(device->id, CL_DEVICE_MAX_WORK_ITEM_SIZES, group_dimensions, sizeof group_dimensions);
    query(device->id, CL_DEVICE_LOCAL_MEM_SIZE, &local_bytes, sizeof local_bytes);
    query(device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &allocation, sizeof allocation);
    device->gpu.compute_units = (int)kiln_max(units, 1);
    device->gpu.max_threads = (int)kiln_min(kiln_min(group, group_dimensions[0]), MAX_THREADS);
    device->gpu.sure_threads = (int)kiln_min(device->gpu.max_threads, SURE_THREADS);
    device->gpu.max_shared_bytes = (int)kiln_min(local_bytes, INT32_MAX);
    device->gpu.max_allocation = allocation < SIZE_MAX ? allocation : SIZE_MAX;
    if (is_gpu(device->id) && vendor != VENDOR_NVIDIA && vendor != VENDOR_AMD)
        device->gpu.thread_registers = FEW_REGISTERS;
    device->gpu.compiles_serially = vendor == VENDOR_NVIDIA;
}

typedef struct device_texts {
    const char *name, *version, *driver, *profile, *extensions;
} device_texts;

static bool can(cl_device_id id, cl_device_info what) {
    cl_bool answer = CL_TRUE;
    query(id, what, &answer, sizeof answer);
    return answer;
}

/* What the kernels need and the device does not have, or NULL. */
static const char *find_lack(const kiln_opencl_device *device, const device_texts *texts) {
    cl_device_fp_config floats = CL_FP_INF_NAN;
    query(device->id, CL_DEVICE_SINGLE_FP_CONFIG, &floats, sizeof floats);
    if (strncmp(texts->version, "OpenCL 1.0", 10) == 0 ||
        strncmp(texts->version, "OpenCL 1.1", 10) == 0)
        return "OpenCL 1.2";
    if (!can(device->id, CL_DEVICE_COMPILER_AVAILABLE))
        return "a compiler";
    if (!can(device->id, CL_DEVICE_ENDIAN_LITTLE))
        return "little-endian memory";
    if (strcmp(texts->profile, "EMBEDDED_PROFILE") == 0 &&
        !strstr(texts->extensions, "cles_khr_int64"))
        return "64-bit integers";
    if (!(floats & CL_FP_INF_NAN)) /* an FP16 overflow would go unseen */
        return "infinities and NaN";
    if (device->gpu.max_threads < KILN_GPU_LEAST_THREADS)
        return "groups of 32 work items";
    return device->gpu.max_shared_bytes < KILN_GPU_LEAST_SHARED_BYTES ? "4 KB of local memory"
                                                                      : NULL;
}

static kiln_status check_abilities(const kiln_opencl_device *device, const device_texts *texts) {
    if (!can(device->id, CL_DEVICE_AVAILABLE))
        return kiln_fail(KILN_UNAVAILABLE, "%s is not available just now", texts->name);
    const char *lack = find_lack(device, texts);
    if (!lack)
        return NULL;
    return kiln_fail(KILN_UNAVAILABLE, "%s (%s) lacks %s; update its driver, or use --device cpu",
                     texts->name, texts->version, lack);
}

static uint64_t hash_text(const char *text, uint64_t seed) {
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static kiln_status describe(kiln_opencl_device *device, int index, kiln_arena *scratch) {
    const device_texts texts = {
        query_text(scratch, device->id, CL_DEVICE_NAME),
        query_text(scratch, device->id, CL_DEVICE_VERSION),
        query_text(scratch, device->id, CL_DRIVER_VERSION),
        query_text(scratch, device->id, CL_DEVICE_PROFILE),
        query_text(scratch, device->id, CL_DEVICE_EXTENSIONS),
    };
    if (!texts.name || !texts.version || !texts.driver || !texts.profile || !texts.extensions)
        return kiln_no_memory();
    KILN_TRY(check_abilities(device, &texts));
    kiln_device *base = &device->gpu.base;
    snprintf(base->id, sizeof base->id, "opencl:%d", index);
    snprintf(base->description, sizeof base->description, "%.90s, %.10s, driver %.40s", texts.name,
             texts.version, texts.driver);
    snprintf(device->gpu.identity, sizeof device->gpu.identity, "opencl %016" PRIx64,
             hash_text(texts.name, hash_text(texts.version, hash_text(texts.driver, 0))));
    base->is_gpu = is_gpu(device->id);
    /* Every device can store halves. Those that also compute in them convert them quickly. */
    base->has_fp16 = true;
    base->prefers_fp16 = base->is_gpu && strstr(texts.extensions, "cl_khr_fp16");
    return NULL;
}

static void close_device(kiln_device *base) {
    kiln_opencl_device *device = (kiln_opencl_device *)base;
    if (device && device->housekeeping)
        kiln_cl.ReleaseCommandQueue(device->housekeeping);
    if (device && device->context)
        kiln_cl.ReleaseContext(device->context);
    free(device);
}

static kiln_status set_up(kiln_opencl_device *device, int index) {
    read_limits(device);
    kiln_arena scratch = {0};
    kiln_status status = describe(device, index, &scratch);
    kiln_arena_free(&scratch);
    KILN_TRY(status);

    cl_platform_id platform = NULL;
    query(device->id, CL_DEVICE_PLATFORM, (void *)&platform, sizeof(cl_platform_id));
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int code;
    device->context = kiln_cl.CreateContext(properties, 1, &device->id, NULL, NULL, &code);
    KILN_TRY(kiln_opencl_check(code, "open the device"));
    device->housekeeping = kiln_cl.CreateCommandQueue(device->context, device->id, 0, &code);
    return kiln_opencl_check(code, "create a queue");
}

static kiln_status open_device(const kiln_device_options *options, kiln_device **out_device) {
    *out_device = NULL;
    roster all;
    KILN_TRY(list_devices(&all));
    if (options->index < 0 || options->index >= all.count)
        return kiln_fail(KILN_UNAVAILABLE, "there is no device opencl:%d; the last is opencl:%d",
                         options->index, all.count - 1);
    kiln_opencl_device *device = calloc(1, sizeof *device);
    if (!device)
        return kiln_no_memory();
    device->id = all.devices[options->index].id;
    device->gpu.base.backend = &kiln_opencl_backend;
    device->gpu.driver = &kiln_opencl_driver;
    device->gpu.host_threads = options->threads;
    kiln_status status = set_up(device, options->index);
    if (status)
        close_device(&device->gpu.base);
    else
        *out_device = &device->gpu.base;
    return status;
}

const kiln_backend kiln_opencl_backend = {
    .name = "opencl",
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    KILN_GPU_BACKEND_FUNCTIONS,
};
