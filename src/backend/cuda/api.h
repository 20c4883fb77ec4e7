/* The part of the CUDA driver API that kiln calls, declared here so that building needs no toolkit.
 * Functions are loaded by their versioned names, whose signatures never change. */
#ifndef KILN_BACKEND_CUDA_API_H
#define KILN_BACKEND_CUDA_API_H

#include "base/status.h"

#include <stdalign.h>

typedef int CUresult, CUdevice;
typedef struct kiln_gpu_memory *CUdeviceptr; /* an integer of a pointer's size in NVIDIA's header */
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

enum {
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NO_DEVICE = 100,
    CU_DEVICE_MAX_THREADS_PER_BLOCK = 1,
    CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    CU_DEVICE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_L2_CACHE_SIZE = 38,
    CU_DEVICE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    CU_FUNC_MAX_THREADS_PER_BLOCK = 0,
    CU_FUNC_SHARED_SIZE_BYTES = 1,
    CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_FUNC_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
    CU_POINTER_DEVICE_POINTER = 3,
    CU_STREAM_NON_BLOCKING = 1,
    CU_EVENT_DISABLE_TIMING = 2,
    CU_GRAPH_PORT_PROGRAMMATIC = 1,
    CU_GRAPH_DEPENDENCY_PROGRAMMATIC = 1,
    CU_TENSOR_MAP_FLOAT16 = 6,
};

#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct CUDA_KERNEL_NODE_PARAMS {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
} CUDA_KERNEL_NODE_PARAMS;

typedef struct CUgraphEdgeData {
    unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;

typedef struct CUtensorMap {
    alignas(128) uint64_t opaque[16];
} CUtensorMap;

/* X(name, version suffix, optional, parameters...) */
// clang-format off
#define KILN_CUDA_FUNCTIONS(X)                                                                     \
    X(cuInit, , false, unsigned)                                                                   \
    X(cuDriverGetVersion, , false, int *)                                                          \
    X(cuGetErrorString, , false, CUresult, const char **)                                          \
    X(cuDeviceGetCount, , false, int *)                                                            \
    X(cuDeviceGet, , false, CUdevice *, int)                                                       \
    X(cuDeviceGetName, , false, char *, int, CUdevice)                                             \
    X(cuDeviceGetAttribute, , false, int *, int, CUdevice)                                         \
    X(cuDeviceTotalMem, _v2, false, size_t *, CUdevice)                                            \
    X(cuDevicePrimaryCtxRetain, , false, CUcontext *, CUdevice)                                    \
    X(cuDevicePrimaryCtxRelease, , false, CUdevice)                                                \
    X(cuCtxPushCurrent, _v2, false, CUcontext)                                                     \
    X(cuCtxPopCurrent, _v2, false, CUcontext *)                                                    \
    X(cuModuleLoadData, , false, CUmodule *, const void *)                                         \
    X(cuModuleUnload, , false, CUmodule)                                                           \
    X(cuModuleGetFunction, , false, CUfunction *, CUmodule, const char *)                          \
    X(cuFuncGetAttribute, , false, int *, int, CUfunction)                                         \
    X(cuFuncSetAttribute, , false, CUfunction, int, int)                                           \
    X(cuMemAlloc, _v2, false, CUdeviceptr *, size_t)                                               \
    X(cuMemFree, _v2, false, CUdeviceptr)                                                          \
    X(cuMemAllocHost, _v2, false, void **, size_t)                                                 \
    X(cuMemFreeHost, , false, void *)                                                              \
    X(cuPointerGetAttribute, , false, void *, int, const void *)                                   \
    X(cuMemsetD8Async, , false, CUdeviceptr, unsigned char, size_t, CUstream)                      \
    X(cuMemcpyAsync, , false, void *, const void *, size_t, CUstream)                              \
    X(cuStreamCreate, , false, CUstream *, unsigned)                                               \
    X(cuStreamDestroy, _v2, false, CUstream)                                                       \
    X(cuStreamSynchronize, , false, CUstream)                                                      \
    X(cuStreamWaitEvent, , false, CUstream, CUevent, unsigned)                                     \
    X(cuEventCreate, , false, CUevent *, unsigned)                                                 \
    X(cuEventDestroy, _v2, false, CUevent)                                                         \
    X(cuEventRecord, , false, CUevent, CUstream)                                                   \
    X(cuGraphCreate, , false, CUgraph *, unsigned)                                                 \
    X(cuGraphDestroy, , false, CUgraph)                                                            \
    X(cuGraphAddKernelNode, , false, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,          \
      const CUDA_KERNEL_NODE_PARAMS *)                                                             \
    X(cuGraphAddDependencies, _v2, true, CUgraph, const CUgraphNode *, const CUgraphNode *,        \
      const CUgraphEdgeData *, size_t)                                                             \
    X(cuGraphInstantiate, , false, CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t)          \
    X(cuGraphExecKernelNodeSetParams, , false, CUgraphExec, CUgraphNode,                           \
      const CUDA_KERNEL_NODE_PARAMS *)                                                             \
    X(cuGraphExecDestroy, , false, CUgraphExec)                                                    \
    X(cuGraphLaunch, , false, CUgraphExec, CUstream)                                               \
    X(cuTensorMapEncodeTiled, , true, CUtensorMap *, int, uint32_t, void *, const uint64_t *,      \
      const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)                    \
    X(cuTensorMapEncodeIm2col, , true, CUtensorMap *, int, uint32_t, void *, const uint64_t *,     \
      const uint64_t *, const int *, const int *, uint32_t, uint32_t, const uint32_t *, int, int,  \
      int, int)
// clang-format on

typedef struct kiln_cuda_api {
#define X(name, version, optional, ...) __typeof__(CUresult(__VA_ARGS__)) *(name);
    KILN_CUDA_FUNCTIONS(X)
#undef X
} kiln_cuda_api;

/* Loads and starts the driver. Fails with KILN_UNAVAILABLE. */
kiln_status kiln_cuda_api_load(kiln_cuda_api *out_api);

kiln_status kiln_cuda_check(const kiln_cuda_api *api, const char *function, CUresult result);

/* Calls the driver and yields a kiln_status. */
#define KILN_CUDA(api, function, ...) kiln_cuda_check(api, #function, (api)->function(__VA_ARGS__))

#endif
