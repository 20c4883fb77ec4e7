#include "engine/device.h"

#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Where Linux shows a GPU to programs. No driver can use one without such a file. */
#define NVIDIA_FILES "/dev/{nvidia[0-9]*,nvhost-gpu,nvgpu}"
#define GPU_FILES "{" NVIDIA_FILES ",/dev/{dri/renderD*,kfd,dxg,mali*,kgsl*,galcore,pvr*}}"

static bool are_drivers_lost; /* set only in a new child, which has one thread */

static void lose_drivers(void) {
    are_drivers_lost = true;
}

static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, lose_drivers);
}

static bool has_driver(const kiln_backend *backend) {
    return strcmp(backend->name, "cpu") != 0 && strcmp(backend->name, "reference") != 0;
}

static kiln_status lost_driver(void) {
    return kiln_fail(KILN_UNAVAILABLE,
                     "its driver was started before this process was forked; build engines only "
                     "after the fork, or start workers afresh, as Python's `spawn` method does");
}

bool kiln_device_is_lost(const kiln_device *device) {
    return are_drivers_lost && device && has_driver(device->backend);
}

kiln_status kiln_device_check_not_lost(const kiln_device *device) {
    return kiln_device_is_lost(device) ? kiln_annotate(lost_driver(), "device %s", device->id)
                                       : NULL;
}

static kiln_status open_on(const kiln_backend *backend, kiln_device_options options,
                           kiln_device **out_device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (are_drivers_lost && has_driver(backend))
        return lost_driver();
    KILN_TRY(backend->open(&options, out_device));
    if (has_driver(backend))
        pthread_once(&once, watch_for_forks);
    return NULL;
}

static bool any_file_matches(const char *pattern) {
    glob_t found;
    bool any = glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* Whether the machine has a GPU that the back end could use, given its driver. */
static bool has_hardware_for(const kiln_backend *backend) {
    if (strcmp(backend->name, "cuda") == 0)
        return any_file_matches(NVIDIA_FILES);
    return any_file_matches(GPU_FILES);
}

/* Listing OpenCL's devices loads every installed driver, and one for the CPU brings a whole
 * compiler with it. A machine without a GPU should not pay for that on every start. */
static bool is_worth_asking(const kiln_backend *backend) {
    if (strcmp(backend->name, "opencl") != 0)
        return true;
    return getenv("OCL_ICD_VENDORS") || getenv("OCL_ICD_FILENAMES") || has_hardware_for(backend);
}

/* Opens the back end's first GPU, or leaves NULL. Fails only if one is there and cannot be used. */
static kiln_status open_first_gpu(const kiln_backend *backend, int threads,
                                  kiln_device **out_device) {
    int count = 0;
    kiln_status failure = are_drivers_lost ? lost_driver() : backend->count_devices(&count);
    if (failure && !has_hardware_for(backend)) {
        kiln_status_free(failure);
        return NULL;
    }
    for (int index = 0; index < count; index++) {
        kiln_device *device = NULL;
        kiln_status status = open_on(backend, (kiln_device_options){index, threads}, &device);
        if (!status && device->is_gpu) {
            kiln_status_free(failure);
            *out_device = device;
            return NULL;
        }
        kiln_device_close(device);
        failure = kiln_first_failure(failure, status);
    }
    return failure;
}

static kiln_status open_best(int threads, const kiln_observer *observer, kiln_device **out_device) {
    kiln_status passed_over = NULL, status = NULL;
    for (int i = 0; kiln_backends[i] && !*out_device && !status; i++) {
        const kiln_backend *backend = kiln_backends[i];
        if (strcmp(backend->name, "cpu") == 0) {
            status = open_on(backend, (kiln_device_options){0, threads}, out_device);
        } else if (!backend->only_by_name && is_worth_asking(backend)) {
            kiln_status failure = open_first_gpu(backend, threads, out_device);
            passed_over =
                kiln_first_failure(passed_over, kiln_annotate(failure, "%s", backend->name));
        }
    }
    if (*out_device && passed_over)
        kiln_notice(observer, "using %s, because the GPU cannot be used through %s",
                    (*out_device)->id, kiln_status_message(passed_over));
    kiln_status_free(passed_over);
    return status;
}

static kiln_status unknown_device(const char *name) {
    return kiln_fail(KILN_BAD_ARGUMENT,
                     "unknown device '%s'; choose auto, cpu, cuda[:N], opencl[:N] or reference",
                     name);
}

/* Leaves the back end NULL for "auto". */
static kiln_status parse_name(const char *name, const kiln_backend **out_backend, int *out_index) {
    *out_backend = NULL;
    *out_index = 0;
    if (!name || strcasecmp(name, "auto") == 0)
        return NULL;
    size_t length = strcspn(name, ":");
    if (name[length]) {
        const char *digits = name + length + 1;
        size_t digit_count = strspn(digits, "0123456789");
        if (digit_count == 0 || digit_count > 6 || digits[digit_count])
            return unknown_device(name);
        *out_index = (int)strtol(digits, NULL, 10);
    }
    for (int i = 0; kiln_backends[i]; i++) {
        const char *known = kiln_backends[i]->name;
        if (strlen(known) == length && strncasecmp(known, name, length) == 0)
            *out_backend = kiln_backends[i];
    }
    return *out_backend ? NULL : unknown_device(name);
}

kiln_status kiln_device_check_name(const char *name) {
    const kiln_backend *backend;
    int index;
    return parse_name(name, &backend, &index);
}

kiln_status kiln_device_open(const char *name, int threads, const kiln_observer *observer,
                             kiln_device **out_device) {
    *out_device = NULL;
    const kiln_backend *backend;
    kiln_device_options options = {.threads = threads};
    KILN_TRY(parse_name(name, &backend, &options.index));
    if (!backend)
        return open_best(threads, observer, out_device);
    return kiln_annotate(open_on(backend, options, out_device), "device %s", name);
}

void kiln_device_close(kiln_device *device) {
    if (device && !kiln_device_is_lost(device))
        device->backend->close(device);
}

const char *kiln_precision_name(kiln_precision precision) {
    static const char *const names[] = {
        [KILN_PRECISION_AUTO] = "auto",
        [KILN_PRECISION_FP32] = "fp32",
        [KILN_PRECISION_FP16] = "fp16",
    };
    return names[precision];
}
