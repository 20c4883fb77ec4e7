/* NVRTC, loaded at run time. Architectures are numbers, such as 86 for sm_86. */
#ifndef KILN_BACKEND_CUDA_COMPILER_H
#define KILN_BACKEND_CUDA_COMPILER_H

#include "base/blob.h"

typedef struct _nvrtcProgram *nvrtcProgram;

/* X(name, optional, parameters...). NVRTC 10 lacks the optional ones. */
// clang-format off
#define KILN_NVRTC_FUNCTIONS(X)                                                   \
    X(nvrtcVersion, false, int *, int *)                                          \
    X(nvrtcGetNumSupportedArchs, true, int *)                                     \
    X(nvrtcGetSupportedArchs, true, int *)                                        \
    X(nvrtcCreateProgram, false, nvrtcProgram *, const char *, const char *, int, \
      const char *const *, const char *const *)                                   \
    X(nvrtcDestroyProgram, false, nvrtcProgram *)                                 \
    X(nvrtcCompileProgram, false, nvrtcProgram, int, const char *const *)         \
    X(nvrtcGetProgramLogSize, false, nvrtcProgram, size_t *)                      \
    X(nvrtcGetProgramLog, false, nvrtcProgram, char *)                            \
    X(nvrtcGetCUBINSize, true, nvrtcProgram, size_t *)                            \
    X(nvrtcGetCUBIN, true, nvrtcProgram, char *)                                  \
    X(nvrtcGetPTXSize, false, nvrtcProgram, size_t *)                             \
    X(nvrtcGetPTX, false, nvrtcProgram, char *)
// clang-format on

typedef struct kiln_cuda_compiler {
#define X(name, optional, ...) __typeof__(int(__VA_ARGS__)) *(name);
    KILN_NVRTC_FUNCTIONS(X)
#undef X
    int major, minor; /* NVRTC's version */
    int target;       /* the architecture whose instructions kernels may use */
    bool emits_ptx;   /* it cannot make this GPU's own code, so the driver finishes the job */
} kiln_cuda_compiler;

/* Finds the newest NVRTC that the driver can follow and that knows `target` or, failing that, an
 * older architecture. `driver_version` is as cuDriverGetVersion gives it. */
kiln_status kiln_cuda_compiler_load(int driver_version, int architecture, int target,
                                    kiln_cuda_compiler *out_compiler);

static inline bool kiln_nvrtc_is_at_least(const kiln_cuda_compiler *compiler, int major,
                                          int minor) {
    return compiler->major != major ? compiler->major > major : compiler->minor >= minor;
}

/* As `compile` of kiln_gpu_driver. Safe on several threads at once. */
kiln_status kiln_cuda_compile(const kiln_cuda_compiler *compiler, const char *source,
                              kiln_blob **out_binary);

#endif
