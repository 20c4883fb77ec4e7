#include "backend/opencl/api.h"

#include "base/dynlib.h"

#include <pthread.h>

kiln_opencl_api kiln_cl;

kiln_status kiln_opencl_load(void) {
#define SYMBOL(name) {"cl" #name, offsetof(kiln_opencl_api, name)},
    static const kiln_symbol symbols[] = {KILN_OPENCL_FUNCTIONS(SYMBOL)};
    static const char *const names[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded;
    pthread_mutex_lock(&lock);
    kiln_status status =
        is_loaded ? NULL : kiln_load_library(names, symbols, KILN_COUNT_OF(symbols), &kiln_cl);
    is_loaded = !status;
    pthread_mutex_unlock(&lock);
    if (!status)
        return NULL;
    kiln_status advice = kiln_fail(
        KILN_UNAVAILABLE, "%s; install ocl-icd-libopencl1 and the OpenCL driver for your GPU",
        kiln_status_message(status));
    kiln_status_free(status);
    return advice;
}

kiln_status kiln_opencl_check(cl_int code, const char *action) {
    switch (code) {
    case CL_SUCCESS:
        return NULL;
    case CL_OUT_OF_HOST_MEMORY:
        return kiln_fail(KILN_NO_MEMORY, "OpenCL could not %s: out of memory", action);
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
        return kiln_fail(KILN_NO_MEMORY, "OpenCL could not %s: out of device memory", action);
    case CL_OUT_OF_RESOURCES:
        return kiln_fail(KILN_DEVICE_ERROR, "OpenCL could not %s: out of resources", action);
    default:
        return kiln_fail(KILN_DEVICE_ERROR, "OpenCL could not %s: error %d", action, code);
    }
}
