#include "backend/cuda/prefetch.h"

#include "backend/cuda/device.h"

#define BYTES_PER_US 1.5e6 /* half of the bus */
#define LONG_LAUNCH_US 10  /* a longer one's activations would push the weights out again */
enum {
    ALIGNMENT = 256
};

/* The first argument that is packed weights of at least this size, or -1. */
static int large_weights(const kiln_gpu_kernel *kernel, size_t bytes) {
    for (int i = 0; i < kernel->arguments.count; i++)
        if (kernel->arguments.items[i].kind == KILN_GPU_PACKED &&
            kernel->arguments.items[i].packing.bytes >= bytes)
            return i;
    return -1;
}

/* Deals the start of a launch's weights out to the launches before it, the nearest first. */
static void lead_up_to(const kiln_gpu_launch *launches, int index, const char *weights,
                       int64_t bytes, kiln_cuda_prefetch *out_prefetches) {
    for (int i = index - 1; i > 0 && bytes >= ALIGNMENT; i--) {
        const kiln_gpu_kernel *kernel = launches[i].kernel;
        if (kernel->estimate_us > LONG_LAUNCH_US)
            return;
        int64_t taken =
            kiln_min(bytes, (int64_t)(BYTES_PER_US * kernel->estimate_us)) / ALIGNMENT * ALIGNMENT;
        out_prefetches[i] = (kiln_cuda_prefetch){
            weights, (uint32_t)taken,
            (uint32_t)kiln_round_up(kiln_ceil_div(taken, kernel->groups), ALIGNMENT)};
        weights += taken;
        bytes -= taken;
    }
}

void kiln_cuda_plan_prefetches(const kiln_gpu_launch *launches, int count, size_t cache_bytes,
                               kiln_cuda_prefetch *out_prefetches) {
    size_t kept = cache_bytes * 2 / 5; /* what L2 can be trusted with */
    for (int i = 0; i < count; i++) {
        int argument = large_weights(launches[i].kernel, kept);
        if (argument >= 0) {
            lead_up_to(launches, i, kiln_cuda_pointer(launches[i].addresses[argument]),
                       (int64_t)kept, out_prefetches);
            return;
        }
    }
}
