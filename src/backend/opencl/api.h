/* The OpenCL functions that kiln calls, loaded at run time. */
#ifndef KILN_BACKEND_OPENCL_API_H
#define KILN_BACKEND_OPENCL_API_H

#include "base/status.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define KILN_OPENCL_FUNCTIONS(X) \
    X(BuildProgram)              \
    X(CreateBuffer)              \
    X(CreateCommandQueue)        \
    X(CreateContext)             \
    X(CreateKernel)              \
    X(CreateProgramWithBinary)   \
    X(CreateProgramWithSource)   \
    X(EnqueueFillBuffer)         \
    X(EnqueueMapBuffer)          \
    X(EnqueueNDRangeKernel)      \
    X(EnqueueReadBuffer)         \
    X(EnqueueUnmapMemObject)     \
    X(EnqueueWriteBuffer)        \
    X(Finish)                    \
    X(Flush)                     \
    X(GetDeviceIDs)              \
    X(GetDeviceInfo)             \
    X(GetEventProfilingInfo)     \
    X(GetKernelWorkGroupInfo)    \
    X(GetPlatformIDs)            \
    X(GetProgramBuildInfo)       \
    X(GetProgramInfo)            \
    X(ReleaseCommandQueue)       \
    X(ReleaseContext)            \
    X(ReleaseEvent)              \
    X(ReleaseKernel)             \
    X(ReleaseMemObject)          \
    X(ReleaseProgram)            \
    X(SetKernelArg)

typedef struct kiln_opencl_api {
#define KILN_OPENCL_FIELD(name) __typeof__(cl##name) *(name);
    KILN_OPENCL_FUNCTIONS(KILN_OPENCL_FIELD)
} kiln_opencl_api;

/* Filled once kiln_opencl_load has succeeded. */
extern kiln_opencl_api kiln_cl;

kiln_status kiln_opencl_load(void);

/* Success for CL_SUCCESS. `action` completes "OpenCL could not ...". */
kiln_status kiln_opencl_check(cl_int code, const char *action);

#endif
