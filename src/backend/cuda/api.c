#include "backend/cuda/api.h"

#include "base/dynlib.h"

static const char *describe(const kiln_cuda_api *api, CUresult result) {
    const char *cause = NULL;
    api->cuGetErrorString(result, &cause);
    return cause ? cause : "unknown error";
}

kiln_status kiln_cuda_api_load(kiln_cuda_api *out_api) {
    static const char *const libraries[] = {"libcuda.so.1", NULL};
    static const kiln_symbol symbols[] = {
#define X(name, version, optional, ...) {#name #version, offsetof(kiln_cuda_api, name), optional},
        KILN_CUDA_FUNCTIONS(X)
#undef X
    };
    KILN_TRY(kiln_annotate(kiln_load_library(libraries, symbols, KILN_COUNT_OF(symbols), out_api),
                           "CUDA needs an NVIDIA GPU and its driver"));
    CUresult result = out_api->cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return kiln_fail(KILN_UNAVAILABLE, "the NVIDIA driver sees no GPU");
    if (result != 0)
        return kiln_fail(KILN_UNAVAILABLE, "the NVIDIA driver did not start: %s (%d)",
                         describe(out_api, result), result);
    return NULL;
}

kiln_status kiln_cuda_check(const kiln_cuda_api *api, const char *function, CUresult result) {
    if (result == 0)
        return NULL;
    return kiln_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? KILN_NO_MEMORY : KILN_DEVICE_ERROR,
                     "CUDA's %s failed: %s (%d)", function, describe(api, result), result);
}
