#include "backend/cuda/compiler.h"

#include "base/dynlib.h"

#include <dlfcn.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NVRTC_ERROR_OUT_OF_MEMORY = 1,
    NVRTC_ERROR_COMPILATION = 6,
};

/* Releases of one major version stand in for each other, also on an older driver of that version.
 */
typedef struct release {
    int driver_version, oldest_architecture; /* the least that it serves */
    const char *version;                     /* as in its library's name */
    const char *origin;
} release;

static const release releases[] = {
    {13000, 75, "13", "the CUDA toolkit or PyPI's nvidia-cuda-nvrtc"},
    {12000, 50, "12", "the CUDA toolkit or PyPI's nvidia-cuda-nvrtc-cu12"},
    {11000, 35, "11.2", "the CUDA toolkit or PyPI's nvidia-cuda-nvrtc-cu11"},
    {10020, 35, "10.2", "the CUDA toolkit or JetPack"}, /* the last for a Jetson TX1, TX2 or Nano */
};

static kiln_status load_release(const release *wanted, kiln_cuda_compiler *compiler) {
    static const kiln_symbol symbols[] = {
#define X(name, optional, ...) {#name, offsetof(kiln_cuda_compiler, name), optional},
        KILN_NVRTC_FUNCTIONS(X)
#undef X
    };
    char name[32], in_toolkit[64];
    snprintf(name, sizeof name, "libnvrtc.so.%s", wanted->version);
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
    /* NVRTC 10 cannot say. It stops short of the tensor-core kernels, which need C++17. */
    if (!compiler->nvrtcGetSupportedArchs)
        return limit < 75 ? limit : 70;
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

static kiln_status open_release(const release *wanted, int architecture, int target,
                                kiln_cuda_compiler *compiler) {
    KILN_TRY(load_release(wanted, compiler));
    compiler->target = newest_supported(compiler, target);
    if (!compiler->target || compiler->nvrtcVersion(&compiler->major, &compiler->minor) != 0)
        return kiln_fail(KILN_UNAVAILABLE, "libnvrtc.so.%s does not compile for sm_%d",
                         wanted->version, target);
    compiler->emits_ptx = compiler->target != architecture || !compiler->nvrtcGetCUBIN;
    preload_builtins(compiler);
    return NULL;
}

kiln_status kiln_cuda_compiler_load(int driver_version, int architecture, int target,
                                    kiln_cuda_compiler *out_compiler) {
    kiln_status advice = NULL; /* about the newest release that would do */
    for (const release *next = releases; next < releases + KILN_COUNT_OF(releases); next++) {
        if (driver_version < next->driver_version || target < next->oldest_architecture)
            continue;
        kiln_status cause = open_release(next, architecture, target, out_compiler);
        if (!cause) {
            kiln_status_free(advice);
            return NULL;
        }
        if (!advice)
            advice = kiln_fail(KILN_UNAVAILABLE,
                               "%s: install NVRTC %s, CUDA's compiler library, from %s, where "
                               "LD_LIBRARY_PATH finds it",
                               kiln_status_message(cause), next->version, next->origin);
        kiln_status_free(cause);
    }
    if (advice)
        return advice;
    return kiln_fail(
        KILN_UNAVAILABLE,
        "sm_%d with a driver for CUDA %d.%d is too old: kiln needs sm_35 and CUDA 10.2", target,
        driver_version / 1000, driver_version % 1000 / 10);
}

/* Older releases set the whole process's LC_NUMERIC to "C" as they compile, and leave it so. The
 * first of the compiles that overlap notes the host program's, and the last puts it back. */
static void count_compiles(int change) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int running;
    static char hosts[256]; /* the C library takes no longer name */
    pthread_mutex_lock(&lock);
    if (running == 0)
        snprintf(hosts, sizeof hosts, "%s", setlocale(LC_NUMERIC, NULL));
    running += change;
    if (running == 0 && strcmp(hosts, setlocale(LC_NUMERIC, NULL)) != 0)
        setlocale(LC_NUMERIC, hosts);
    pthread_mutex_unlock(&lock);
}

static int run_compiler(const kiln_cuda_compiler *compiler, nvrtcProgram program) {
    /* Hopper's own instructions need the "a" target, whose code runs on nothing else. */
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d%s",
             compiler->emits_ptx ? "compute" : "sm", compiler->target,
             compiler->target == 90 && !compiler->emits_ptx && compiler->major >= 12 ? "a" : "");
    const char *options[5] = {architecture, compiler->major > 10 ? "--std=c++17" : "--std=c++14",
                              "--disable-warnings"};
    int count = 3;
    /* Threads take turns at parsing, so a shorter built-in header pays well. */
    if (kiln_nvrtc_is_at_least(compiler, 12, 4))
        options[count++] = "--minimal";
    /* Or every losing candidate would be stored in the driver's cache. */
    if (kiln_nvrtc_is_at_least(compiler, 12, 9))
        options[count++] = "--no-cache";

    if (kiln_nvrtc_is_at_least(compiler, 12, 3))
        return compiler->nvrtcCompileProgram(program, count, options);
    count_compiles(1);
    int result = compiler->nvrtcCompileProgram(program, count, options);
    count_compiles(-1);
    return result;
}

/* Fetches one of a program's products, terminated: its log, cubin or PTX. */
static kiln_status fetch(nvrtcProgram program, int (*get_size)(nvrtcProgram, size_t *),
                         int (*get)(nvrtcProgram, char *), kiln_blob **out_blob) {
    size_t size = 0;
    int result = get_size(program, &size);
    KILN_TRY(kiln_blob_create(size + 1, out_blob));
    if (result == 0 && get(program, (*out_blob)->data) == 0)
        return NULL;
    kiln_blob_release(*out_blob);
    *out_blob = NULL;
    return kiln_fail(KILN_DEVICE_ERROR, "NVRTC did not hand over what it had compiled");
}

/* What the assembler turns down is right but too large, as for the registers that it may use. */
static kiln_status explain(const kiln_cuda_compiler *compiler, nvrtcProgram program, int result) {
    if (result == NVRTC_ERROR_OUT_OF_MEMORY)
        return kiln_no_memory();
    kiln_blob *log;
    KILN_TRY(fetch(program, compiler->nvrtcGetProgramLogSize, compiler->nvrtcGetProgramLog, &log));
    bool is_refusal = result == NVRTC_ERROR_COMPILATION && strstr(log->data, "ptxas");
    kiln_status status =
        kiln_fail(is_refusal ? KILN_UNSUPPORTED : KILN_DEVICE_ERROR,
                  "NVRTC %d.%d could not compile a kernel (error %d): %.2000s", compiler->major,
                  compiler->minor, result, (const char *)log->data);
    kiln_blob_release(log);
    return status;
}

static kiln_status compile_program(const kiln_cuda_compiler *compiler, nvrtcProgram program,
                                   kiln_blob **out_binary) {
    int result = run_compiler(compiler, program);
    if (result != 0)
        return explain(compiler, program, result);
    if (compiler->emits_ptx)
        return fetch(program, compiler->nvrtcGetPTXSize, compiler->nvrtcGetPTX, out_binary);
    return fetch(program, compiler->nvrtcGetCUBINSize, compiler->nvrtcGetCUBIN, out_binary);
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
