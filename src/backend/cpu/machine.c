#include "backend/cpu/machine.h"

#include "base/shape.h"

#include <cpuinfo.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#define ISA_NAMES "plain, avx2 or avx512"
#elif defined(__aarch64__)
#define ISA_NAMES "plain or neon"
#else
#define ISA_NAMES "plain"
#endif

static kiln_status choose_kernels(const kiln_cpu_kernels **out_kernels) {
    const struct {
        const kiln_cpu_kernels *kernels;
        bool is_supported;
    } sets[] = {
        {&kiln_plain_kernels, true},
#if defined(__x86_64__)
        {&kiln_avx2_kernels,
         cpuinfo_has_x86_avx2() && cpuinfo_has_x86_fma3() && cpuinfo_has_x86_bmi()},
        {&kiln_avx512_kernels, cpuinfo_has_x86_avx512f() && cpuinfo_has_x86_avx512dq() &&
                                   cpuinfo_has_x86_avx512bw() && cpuinfo_has_x86_avx512vl()},
#elif defined(__aarch64__)
        {&kiln_neon_kernels, true},
#endif
    };
    const char *cap = getenv("KILN_CPU_ISA");
    for (size_t i = 0; i < KILN_COUNT_OF(sets); i++) {
        if (sets[i].is_supported)
            *out_kernels = sets[i].kernels;
        if (cap && strcasecmp(cap, sets[i].kernels->name) == 0)
            return NULL;
    }
    if (cap && cap[0])
        return kiln_fail(KILN_BAD_ARGUMENT, "KILN_CPU_ISA is '%s'; it must be " ISA_NAMES, cap);
    return NULL;
}

/* Virtual machines report odd caches or none, so the size is held to a plausible range. */
static int64_t core_share(const struct cpuinfo_cache *cache, int least_kb, int most_kb) {
    int64_t bytes = 0;
    if (cache && cache->processor_count)
        bytes =
            (int64_t)cache->size * cpuinfo_get_core(0)->processor_count / cache->processor_count;
    return kiln_min(kiln_max(bytes, least_kb << 10), most_kb << 10) / (int64_t)sizeof(float);
}

kiln_status kiln_cpu_detect(kiln_cpu_machine *out_machine) {
    bool is_known = cpuinfo_initialize();
    const char *name = is_known ? cpuinfo_get_package(0)->name : "";
    *out_machine = (kiln_cpu_machine){
        .processor = name[0] ? name : "unnamed processor",
        .l1_floats = core_share(is_known ? cpuinfo_get_l1d_cache(0) : NULL, 32, 64),
        .l2_floats = core_share(is_known ? cpuinfo_get_l2_cache(0) : NULL, 256, 2048),
    };
    return choose_kernels(&out_machine->kernels);
}

uint64_t kiln_cpu_swap_float_mode(uint64_t mode) {
#if defined(__x86_64__)
    uint64_t before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode);
#elif defined(__aarch64__)
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode));
#else
    uint64_t before = mode;
#endif
    return before;
}
