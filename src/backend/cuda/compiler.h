/* NVRTC, loaded at run time. Architectures are numbers, such as 86 for sm_86. */
#ifndef KILN_BACKEND_CUDA_COMPILER_H
#define KILN_BACKEND_CUDA_COMPILER_H

#include "base/blob.h"

typedef struct _nvrtcProgram *nvrtcProgram;

/* X(name, parameters...) */
// clang-format off
#define KILN_NVRTC_FUNCTIONS(X)                                                                \
    X(nvrtcVersion, int *, int *)                                                              \
    X(nvrtcGetNumSupportedArchs, int *)                                                        \
    X(nvrtcGetSupportedArchs, int *)                                                           \
    X(nvrtcCreateProgram, nvrtcProgram *, const char *, const char *, int, const char *const *, \
      const char *const *)                                                                     \
    X(nvrtcDestroyProgram, nvrtcProgram *)                                                     \
    X(nvrtcCompileProgram, nvrtcProgram, int, const char *const *)                             \
    X(nvrtcGetProgramLogSize, nvrtcProgram, size_t *)                                          \
    X(nvrtcGetProgramLog, nvrtcProgram, char *)                                                \
    X(nvrtcGetCUBINSize, nvrtcProgram, size_t *)                                               \
    X(nvrtcGetCUBIN, nvrtcProgram, char *)                                                     \
    X(nvrtcGetPTXSize, nvrtcProgram, size_t *)                                                 \
    X(nvrtcGetPTX, nvrtcProgram, char *)
// clang-format on

typedef struct kiln_cuda_compiler {
#define X(name, ...) __typeof__(int(__VA_ARGS__)) *(name);
    KILN_NVRTC_FUNCTIONS(X)
#undef X
    int major, minor; /* NVRTC's version */
    int target;       /* the architecture whose instructions kernels may use */
    bool emits_ptx;   /* the target is older than the GPU, so the driver finishes the job */
} kiln_cuda_compiler;

/* Finds the newest NVRTC that the driver can follow and that knows `target` or, failing that, an
 * older architecture. `driver_version` is as cuDriverGetVersion gives it. */
kiln_status kiln_cuda_compiler_load(int driver_version, int architecture, int target,
                                    kiln_cuda_compiler *out_compiler);

/* Safe on several threads at once. */
kiln_status kiln_cuda_compile(const kiln_cuda_compiler *compiler, const char *source,
                              kiln_blob **out_binary);

#endif
