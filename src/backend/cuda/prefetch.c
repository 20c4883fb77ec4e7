#include "backend/cuda/prefetch.h"

#include "backend/cuda/device.h"

#define BYTES_PER_US 1.5e6 /* half of the bus */
#define LONG_LAUNCH_US 10  /* a longer one's activations would push the weights out again */
enum {
    ALIGNMENT = 256,
    LEAD = 2 /* launches; the very next one has started already, and asks for its own */
};

typedef struct weights {
    const char *start;
    int64_t bytes;
} weights;

/* A launch's first packed argument, which is its largest. It may have none. */
static weights weights_of(const kiln_gpu_launch *launch) {
    for (int i = 0; i < launch->kernel->arguments.count; i++) {
        const kiln_gpu_argument *argument = &launch->kernel->arguments.items[i];
        if (argument->kind == KILN_GPU_PACKED)
            return (weights){kiln_cuda_pointer(launch->addresses[i]),
                             (int64_t)argument->packing.bytes};
    }
    return (weights){0};
}

static kiln_cuda_prefetch fetched_by(const kiln_gpu_kernel *kernel, weights wanted) {
    int64_t bytes = wanted.bytes / ALIGNMENT * ALIGNMENT;
    return (kiln_cuda_prefetch){
        wanted.start, (uint32_t)bytes,
        (uint32_t)kiln_round_up(kiln_ceil_div(bytes, kernel->groups), ALIGNMENT)};
}

/* Deals the start of a launch's weights out to the launches before it, the nearest first. */
static void lead_up_to(const kiln_gpu_launch *launches, int index, weights left,
                       kiln_cuda_prefetch *out_prefetches) {
    for (int i = index - 1; i > 0 && left.bytes >= ALIGNMENT; i--) {
        const kiln_gpu_kernel *kernel = launches[i].kernel;
        if (kernel->estimate_us > LONG_LAUNCH_US)
            return;
        int64_t bytes = kiln_min(left.bytes, (int64_t)(BYTES_PER_US * kernel->estimate_us));
        out_prefetches[i] = fetched_by(kernel, (weights){left.start, bytes});
        left.start += out_prefetches[i].bytes;
        left.bytes -= out_prefetches[i].bytes;
    }
}

/* Larger weights are better streamed by their own kernel than competing with an earlier one's. */
static void fetch_small_weights_ahead(const kiln_gpu_launch *launches, int count,
                                      int64_t most_bytes, kiln_cuda_prefetch *out_prefetches) {
    for (int i = 0; i + LEAD < count; i++) {
        weights wanted = weights_of(&launches[i + LEAD]);
        if (wanted.bytes <= most_bytes && launches[i].kernel->estimate_us <= LONG_LAUNCH_US)
            out_prefetches[i] = fetched_by(launches[i].kernel, wanted);
    }
}

void kiln_cuda_plan_prefetches(const kiln_gpu_launch *launches, int count, size_t cache_bytes,
                               kiln_cuda_prefetch *out_prefetches) {
    const int64_t cache = (int64_t)cache_bytes,
                  kept = cache * 2 / 5; /* what L2 can be trusted with */
    int64_t all_bytes = 0;
    for (int i = 0; i < count; i++)
        all_bytes += weights_of(&launches[i]).bytes;
    if (all_bytes > cache * 5 / 4) /* else most of them stay in L2 from one run to the next */
        fetch_small_weights_ahead(launches, count, cache / 32, out_prefetches);
    for (int i = 0; i < count; i++) {
        weights large = weights_of(&launches[i]);
        if (large.bytes >= kept) {
            lead_up_to(launches, i, (weights){large.start, kept}, out_prefetches);
            return;
        }
    }
}
