#include "cuda/stand_in.h"

#include "backend/cuda/compiler.h"
#include "base/dynlib.h"
#include "support/expect.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-unused-parameters): the signatures are NVIDIA's. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    INVALID_VALUE = 1,
    UNKNOWN_ERROR = 999,
    STATIC_SHARED_BYTES = 48 << 10
};

struct CUfunc_st {
    int shared_bytes; /* the most that a launch may ask for */
};

struct CUevent_st {
    int work;
};

stand_in_machine machine;

static CUresult may_fail(void) {
    return machine.countdown-- == 0 ? UNKNOWN_ERROR : 0;
}

static CUresult in_context(void) {
    assert_int_equal(machine.context_depth, 1);
    return may_fail();
}

static CUresult make(void *out_pointer, size_t bytes) {
    if (!bytes)
        return INVALID_VALUE;
    if (in_context())
        return UNKNOWN_ERROR;
    void *object = calloc(1, bytes);
    memcpy(out_pointer, &object, sizeof object);
    machine.live += object != NULL;
    return object ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult unmake(void *object) {
    assert_int_equal(machine.context_depth, 1);
    assert_non_null(object);
    machine.live--;
    free(object);
    return 0;
}

static CUresult queue_on(CUstream stream) {
    if (stream != CU_STREAM_PER_THREAD) {
        assert_false(stream->is_destroyed);
        stream->work++;
    }
    return in_context();
}

/* Devices and contexts. */

static CUresult cuInit(unsigned flags) {
    return 0;
}

static CUresult cuDriverGetVersion(int *out_version) {
    *out_version = machine.driver_version;
    return may_fail();
}

static CUresult cuGetErrorString(CUresult result, const char **out_text) {
    *out_text = result == UNKNOWN_ERROR ? "failed on request" : "out of memory";
    return 0;
}

static CUresult cuDeviceGetCount(int *out_count) {
    *out_count = 1;
    return may_fail();
}

static CUresult cuDeviceGet(CUdevice *out_device, int index) {
    *out_device = index;
    return may_fail();
}

static CUresult cuDeviceGetName(char *out_name, int size, CUdevice device) {
    snprintf(out_name, size, "Stand-in");
    return may_fail();
}

static CUresult cuDeviceGetAttribute(int *out_value, int which, CUdevice device) {
    const int values[] = {
        [CU_DEVICE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK] = STATIC_SHARED_BYTES,
        [CU_DEVICE_MULTIPROCESSOR_COUNT] = 4,
        [CU_DEVICE_L2_CACHE_SIZE] = 64 << 10,
        [CU_DEVICE_COMPUTE_CAPABILITY_MAJOR] = machine.architecture / 10,
        [CU_DEVICE_COMPUTE_CAPABILITY_MINOR] = machine.architecture % 10,
        [CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = machine.shared_kilobytes << 10,
    };
    *out_value = values[which];
    return may_fail();
}

static CUresult cuDeviceTotalMem(size_t *out_bytes, CUdevice device) {
    *out_bytes = 1 << 30;
    return may_fail();
}

static CUresult cuDevicePrimaryCtxRetain(CUcontext *out_context, CUdevice device) {
    if (may_fail())
        return UNKNOWN_ERROR;
    machine.live++;
    *out_context = (CUcontext)&machine;
    return 0;
}

static CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    machine.live--;
    return 0;
}

static CUresult cuCtxPushCurrent(CUcontext context) {
    machine.context_depth += !machine.has_lost_context;
    return machine.has_lost_context ? UNKNOWN_ERROR : 0;
}

static CUresult cuCtxPopCurrent(CUcontext *out_context) {
    assert_true(machine.context_depth-- > 0); /* or it would be the host program's */
    return 0;
}

/* Kernels. A module is its one function. */

static CUresult cuModuleLoadData(CUmodule *out_module, const void *image) {
    return make(out_module, sizeof(struct CUfunc_st));
}

static CUresult cuModuleUnload(CUmodule module) {
    return unmake(module);
}

static CUresult cuModuleGetFunction(CUfunction *out_function, CUmodule module, const char *name) {
    *out_function = (CUfunction)module;
    (*out_function)->shared_bytes = STATIC_SHARED_BYTES;
    return in_context();
}

static CUresult cuFuncGetAttribute(int *out_value, int which, CUfunction function) {
    *out_value = 1024;
    return in_context();
}

static CUresult cuFuncSetAttribute(CUfunction function, int which, int value) {
    if (which == CU_FUNC_PREFERRED_SHARED_MEMORY_CARVEOUT) {
        assert_in_range(value, 0, 100);
        return in_context();
    }
    function->shared_bytes = value;
    return value > machine.shared_kilobytes << 10 ? INVALID_VALUE : 0;
}

/* Memory, which is the host's. */

static CUresult cuMemAlloc(CUdeviceptr *out_memory, size_t bytes) {
    return make(out_memory, bytes);
}

static CUresult cuMemFree(CUdeviceptr memory) {
    return unmake(memory);
}

static CUresult cuMemAllocHost(void **out_memory, size_t bytes) {
    return make((void *)out_memory, bytes);
}

static CUresult cuMemFreeHost(void *memory) {
    return unmake(memory);
}

static CUresult cuPointerGetAttribute(void *out_value, int which, const void *pointer) {
    assert_int_equal(machine.context_depth, 1);
    if (pointer == machine.out_of_reach)
        return INVALID_VALUE;
    memcpy(out_value, (const void *)&pointer, sizeof pointer);
    return 0;
}

static CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t count, CUstream stream) {
    memset(to, byte, count);
    return queue_on(stream);
}

static CUresult cuMemcpyAsync(void *to, const void *from, size_t bytes, CUstream stream) {
    if (!machine.loses_copies)
        memcpy(to, from, bytes);
    return queue_on(stream);
}

/* Streams and events. */

static CUresult cuStreamCreate(CUstream *out_stream, unsigned flags) {
    return make(out_stream, sizeof **out_stream);
}

static CUresult cuStreamDestroy(CUstream stream) {
    return unmake(stream);
}

static CUresult cuStreamSynchronize(CUstream stream) {
    return queue_on(stream);
}

static CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    stream->awaited = event->work;
    return queue_on(stream);
}

static CUresult cuEventCreate(CUevent *out_event, unsigned flags) {
    return make(out_event, sizeof **out_event);
}

static CUresult cuEventDestroy(CUevent event) {
    return unmake(event);
}

static CUresult cuEventRecord(CUevent event, CUstream stream) {
    CUresult result = queue_on(stream);
    event->work = stream->work;
    return result;
}

/* Graphs. */

static CUresult check_launch(const CUDA_KERNEL_NODE_PARAMS *launch) {
    assert_in_range(launch->grid[0], 1, INT32_MAX);
    assert_in_range(launch->grid[1] * launch->grid[2], 1, 65535);
    assert_in_range(launch->block[0] * launch->block[1] * launch->block[2], 1, 1024);
    assert_in_range(launch->shared_bytes, 0, launch->function->shared_bytes);
    return in_context();
}

static CUresult cuGraphCreate(CUgraph *out_graph, unsigned flags) {
    return make(out_graph, 1);
}

static CUresult cuGraphDestroy(CUgraph graph) {
    return unmake(graph);
}

static CUresult cuGraphAddKernelNode(CUgraphNode *out_node, CUgraph graph,
                                     const CUgraphNode *earlier, size_t count,
                                     const CUDA_KERNEL_NODE_PARAMS *launch) {
    for (size_t i = 0; i < count; i++)
        assert_ptr_equal(earlier[i], graph);
    *out_node = (CUgraphNode)graph;
    return check_launch(launch);
}

static CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from,
                                       const CUgraphNode *to, const CUgraphEdgeData *edge,
                                       size_t count) {
    assert_true(machine.architecture >= 90);
    assert_true(*from == (CUgraphNode)graph && *to == *from);
    machine.overlaps++;
    return in_context();
}

static CUresult cuGraphInstantiate(CUgraphExec *out_executable, CUgraph graph,
                                   CUgraphNode *out_culprit, char *out_log, size_t size) {
    return make(out_executable, 1);
}

static CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                               const CUDA_KERNEL_NODE_PARAMS *launch) {
    machine.updates++;
    return check_launch(launch);
}

static CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return unmake(executable);
}

static CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return queue_on(stream);
}

/* Tensor maps, of rank 4 and halves. `row` is the elements that one row of shared memory holds. */

static CUresult check_map(const CUtensorMap *map, const void *address, const uint64_t *dims,
                          const uint64_t *strides, const uint32_t *steps, uint32_t row,
                          int swizzle) {
    assert_int_equal((uintptr_t)map % 64, 0);
    assert_int_equal((uintptr_t)address % 16, 0);
    assert_in_range(swizzle, 1, 3);
    assert_in_range(2 * row, 16, 16 << swizzle);
    for (int axis = 0; axis < 4; axis++) {
        assert_in_range(dims[axis], 1, UINT64_C(1) << 32);
        assert_in_range(steps[axis], 1, 8);
    }
    for (int axis = 0; axis < 3; axis++) {
        assert_int_equal(strides[axis] % 16, 0);
        assert_in_range(strides[axis], dims[axis] * (axis ? strides[axis - 1] : 2),
                        (UINT64_C(1) << 40) - 1);
    }
    machine.tensor_maps++;
    return in_context();
}

static CUresult cuTensorMapEncodeTiled(CUtensorMap *map, int type, uint32_t rank, void *address,
                                       const uint64_t *dims, const uint64_t *strides,
                                       const uint32_t *box, const uint32_t *steps, int interleave,
                                       int swizzle, int promotion, int fill) {
    for (int axis = 0; axis < 4; axis++)
        assert_in_range(box[axis], 1, 256);
    return check_map(map, address, dims, strides, steps, box[0], swizzle);
}

static CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, int type, uint32_t rank, void *address,
                                        const uint64_t *dims, const uint64_t *strides,
                                        const int *lower, const int *upper, uint32_t channels,
                                        uint32_t pixels, const uint32_t *steps, int interleave,
                                        int swizzle, int promotion, int fill) {
    assert_in_range(pixels, 1, 1024);
    for (int axis = 0; axis < 2; axis++) {
        assert_in_range(lower[axis] + 128, 0, 255);
        assert_in_range(upper[axis] + 128, 0, 255);
        assert_true((int64_t)dims[1 + axis] + upper[axis] > lower[axis]);
    }
    return check_map(map, address, dims, strides, steps, channels, swizzle);
}

/* NVRTC. */

static int nvrtcVersion(int *out_major, int *out_minor) {
    *out_major = machine.nvrtc_major;
    *out_minor = machine.nvrtc_minor;
    return 0;
}

static int nvrtcGetNumSupportedArchs(int *out_count) {
    *out_count = 2;
    return 0;
}

static int nvrtcGetSupportedArchs(int *out_architectures) {
    out_architectures[0] = machine.newest_target;
    out_architectures[1] =
        machine.architecture < machine.newest_target ? machine.architecture : machine.newest_target;
    return 0;
}

static int nvrtcCreateProgram(nvrtcProgram *out_program, const char *source, const char *name,
                              int count, const char *const *headers, const char *const *names) {
    machine.live++;
    *out_program = (nvrtcProgram)&machine;
    return 0;
}

static int nvrtcDestroyProgram(nvrtcProgram *program) {
    machine.live--;
    return 0;
}

static int nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    for (int i = 0, length = 0; i < count; i++)
        length +=
            snprintf(machine.options + length, sizeof machine.options - length, "%s ", options[i]);
    if (machine.nvrtc_major < 12)
        setlocale(LC_NUMERIC, "C");
    return may_fail();
}

/* Its log, cubin and PTX are all this. */
static const char product[] = "failed on request";

static int get_size(nvrtcProgram program, size_t *out_size) {
    *out_size = sizeof product;
    return 0;
}

static int get_product(nvrtcProgram program, char *out_product) {
    memcpy(out_product, product, sizeof product);
    return 0;
}

static void load_driver(kiln_cuda_api *api) {
#define X(name, ...) api->name = name;
    KILN_CUDA_FUNCTIONS(X)
#undef X
    if (machine.driver_version < 12030)
        api->cuGraphAddDependencies = NULL;
    if (machine.driver_version < 12000) {
        api->cuTensorMapEncodeTiled = NULL;
        api->cuTensorMapEncodeIm2col = NULL;
    }
}

static void load_nvrtc(kiln_cuda_compiler *compiler) {
    bool is_modern = machine.nvrtc_major > 10;
    *compiler = (kiln_cuda_compiler){
        .nvrtcVersion = nvrtcVersion,
        .nvrtcGetNumSupportedArchs = is_modern ? nvrtcGetNumSupportedArchs : NULL,
        .nvrtcGetSupportedArchs = is_modern ? nvrtcGetSupportedArchs : NULL,
        .nvrtcCreateProgram = nvrtcCreateProgram,
        .nvrtcDestroyProgram = nvrtcDestroyProgram,
        .nvrtcCompileProgram = nvrtcCompileProgram,
        .nvrtcGetProgramLogSize = get_size,
        .nvrtcGetProgramLog = get_product,
        .nvrtcGetCUBINSize = is_modern ? get_size : NULL,
        .nvrtcGetCUBIN = is_modern ? get_product : NULL,
        .nvrtcGetPTXSize = get_size,
        .nvrtcGetPTX = get_product,
    };
}

kiln_status kiln_load_library(const char *const *names, const kiln_symbol *symbols,
                              size_t symbol_count, void *table) {
    char nvrtc[32];
    snprintf(nvrtc, sizeof nvrtc, "libnvrtc.so.%d", machine.nvrtc_major);
    if (strcmp(names[0], "libcuda.so.1") == 0)
        load_driver(table);
    else if (strncmp(names[0], nvrtc, strlen(nvrtc)) == 0)
        load_nvrtc(table);
    else
        return kiln_fail(KILN_UNAVAILABLE, "%s was not found", names[0]);
    return NULL;
}
/* NOLINTEND(misc-unused-parameters) */
