#include "backend/cuda/compiler.h"

#include "base/dynlib.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NEWEST_NVRTC = 13,
    OLDEST_NVRTC = 11,
    FIRST_WITHOUT_PASCAL = 13
};

static kiln_status load_major(int major, kiln_cuda_compiler *compiler) {
    static const kiln_symbol symbols[] = {
#define X(name, ...) {#name, offsetof(kiln_cuda_compiler, name)},
        KILN_NVRTC_FUNCTIONS(X)
#undef X
    };
    char name[32], in_toolkit[64];
    snprintf(name, sizeof name, "libnvrtc.so.%d%s", major, major == 11 ? ".2" : "");
    snprintf(in_toolkit, sizeof in_toolkit, "/usr/local/cuda/lib64/%s", name);
    const char *const libraries[] = {name, in_toolkit, NULL};
    return kiln_load_library(libraries, symbols, KILN_COUNT_OF(symbols), compiler);
}

/* NVRTC opens its built-ins by name alone, and some releases do not search their own folder. It
 * finds them once they are loaded. If they are not beside it, it has its own search and message. */
static void preload_builtins(const kiln_cuda_compiler *compiler) {
    Dl_info nvrtc;
    const char *slash =
        dladdr((void *)compiler->nvrtcVersion, &nvrtc) ? strrchr(nvrtc.dli_fname, '/') : NULL;
    if (!slash)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc.dli_fname),
             nvrtc.dli_fname, compiler->major, compiler->minor);
    kiln_status_free(kiln_load_library((const char *[]){path, NULL}, NULL, 0, NULL));
}

/* The newest architecture up to `limit` that this NVRTC compiles for, or 0. */
static int newest_supported(const kiln_cuda_compiler *compiler, int limit) {
    int count = 0, architectures[128], newest = 0;
    if (compiler->nvrtcGetNumSupportedArchs(&count) != 0 ||
        count > (int)KILN_COUNT_OF(architectures) ||
        compiler->nvrtcGetSupportedArchs(architectures) != 0)
        return 0;
    for (int i = 0; i < count; i++)
        if (architectures[i] <= limit && architectures[i] > newest)
            newest = architectures[i];
    return newest;
}

kiln_status kiln_cuda_compiler_load(int driver_version, int architecture, int target,
                                    kiln_cuda_compiler *out_compiler) {
    int newest = driver_version / 1000 < NEWEST_NVRTC ? driver_version / 1000 : NEWEST_NVRTC;
    if (target < 75 && newest >= FIRST_WITHOUT_PASCAL)
        newest = FIRST_WITHOUT_PASCAL - 1;
    if (newest < OLDEST_NVRTC)
        return kiln_fail(KILN_UNAVAILABLE, "the NVIDIA driver is older than CUDA 11: update it");
    for (int major = newest; major >= OLDEST_NVRTC; major--) {
        kiln_status status = load_major(major, out_compiler);
        out_compiler->target = status ? 0 : newest_supported(out_compiler, target);
        kiln_status_free(status);
        if (out_compiler->target) {
            out_compiler->emits_ptx = out_compiler->target != architecture;
            out_compiler->nvrtcVersion(&out_compiler->major, &out_compiler->minor);
            preload_builtins(out_compiler);
            return NULL;
        }
    }
    return kiln_fail(KILN_UNAVAILABLE,
                     "NVRTC, CUDA's compiler library, was not found: install version %d of it "
                     "(libnvrtc.so.%d, in the CUDA toolkit or PyPI's nvidia-cuda-nvrtc%s) where "
                     "LD_LIBRARY_PATH finds it",
                     newest, newest,
                     newest == 12   ? "-cu12"
                     : newest == 11 ? "-cu11"
                                    : "");
}

/* Fetches one of a program's products: its log, cubin or PTX. */
static kiln_status fetch(nvrtcProgram program, int (*get_size)(nvrtcProgram, size_t *),
                         int (*get)(nvrtcProgram, char *), kiln_blob **out_blob) {
    size_t size = 0;
    get_size(program, &size);
    KILN_TRY(kiln_blob_create(size + 1, out_blob));
    get(program, (*out_blob)->data);
    return NULL;
}

static kiln_status compile_program(const kiln_cuda_compiler *compiler, nvrtcProgram program,
                                   kiln_blob **out_binary) {
    /* Hopper's own instructions need the "a" target, whose code runs on nothing else. */
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d%s",
             compiler->emits_ptx ? "compute" : "sm", compiler->target,
             compiler->target == 90 && !compiler->emits_ptx && compiler->major >= 12 ? "a" : "");
    const char *options[5] = {architecture, "--std=c++17", "--disable-warnings"};
    int count = 3, version = 100 * compiler->major + compiler->minor;
    if (version >= 1204) /* threads take turns at parsing, so a shorter built-in header pays well */
        options[count++] = "--minimal";
    if (version >= 1209) /* or every losing candidate would be stored in the driver's cache */
        options[count++] = "--no-cache";
    if (compiler->nvrtcCompileProgram(program, count, options) == 0)
        return compiler->emits_ptx
                   ? fetch(program, compiler->nvrtcGetPTXSize, compiler->nvrtcGetPTX, out_binary)
                   : fetch(program, compiler->nvrtcGetCUBINSize, compiler->nvrtcGetCUBIN,
                           out_binary);
    kiln_blob *log;
    KILN_TRY(fetch(program, compiler->nvrtcGetProgramLogSize, compiler->nvrtcGetProgramLog, &log));
    kiln_status status =
        kiln_fail(KILN_DEVICE_ERROR, "NVRTC %d.%d could not compile a kernel: %.2000s",
                  compiler->major, compiler->minor, (const char *)log->data);
    kiln_blob_release(log);
    return status;
}

kiln_status kiln_cuda_compile(const kiln_cuda_compiler *compiler, const char *source,
                              kiln_blob **out_binary) {
    *out_binary = NULL;
    nvrtcProgram program;
    if (compiler->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL) != 0)
        return kiln_no_memory();
    kiln_status status = compile_program(compiler, program, out_binary);
    compiler->nvrtcDestroyProgram(&program);
    return status;
}
