#include "backend/cuda/prefetch.h"

#include "backend/cuda/device.h"

#include <stdlib.h>

#define BYTES_PER_US 1.5e6 /* half of the bus */
#define LONG_LAUNCH_US 10  /* a longer one's activations would push the weights out again */
enum {
    ALIGNMENT = 256
};

/* The stretch of one allocation that holds some weights. */
typedef struct stretch {
    kiln_gpu_memory *memory;
    int64_t start, end;
} stretch;

static void extend(stretch *s, const kiln_gpu_launch *launch) {
    for (int i = 0; i < launch->kernel->arguments.count; i++) {
        const kiln_gpu_argument *argument = &launch->kernel->arguments.items[i];
        kiln_gpu_address address = launch->addresses[i];
        if (argument->kind != KILN_GPU_PACKED)
            continue;
        if (!s->memory)
            *s = (stretch){address.memory, (int64_t)address.offset};
        if (address.memory == s->memory)
            s->end = kiln_max(s->end, (int64_t)(address.offset + argument->packing.bytes));
    }
}

/* Weights lie in the order of their launches. The prefetches run ahead through them at a steady
 * rate, but no further than L2 can be trusted to keep. */
void kiln_cuda_plan_prefetches(const kiln_gpu_launch *launches, int count, size_t cache_bytes,
                               kiln_cuda_prefetch *out_prefetches) {
    int64_t lead = getenv("X_LEAD") ? atoi(getenv("X_LEAD")) << 20 : (int64_t)cache_bytes / 4;
    stretch all = {0};
    for (int i = 0; i < count; i++)
        extend(&all, &launches[i]);
    int64_t fetched = all.start, used = all.start;
    for (int i = 0; i < count; i++) {
        const kiln_gpu_kernel *kernel = launches[i].kernel;
        stretch own = {all.memory, used, used};
        extend(&own, &launches[i]);
        used = own.end;
        fetched = kiln_round_up(kiln_max(fetched, used), ALIGNMENT);
        int64_t bytes = kiln_min(kiln_min(own.start + lead, all.end) - fetched,
                                 (int64_t)(BYTES_PER_US * kernel->estimate_us));
        if (i == 0 || bytes < ALIGNMENT || kernel->estimate_us > LONG_LAUNCH_US)
            continue;
        bytes -= bytes % ALIGNMENT;
        out_prefetches[i] = (kiln_cuda_prefetch){
            kiln_cuda_pointer((kiln_gpu_address){all.memory, fetched}), (uint32_t)bytes,
            (uint32_t)kiln_round_up(kiln_ceil_div(bytes, kernel->groups), ALIGNMENT)};
        fetched += bytes;
    }
}
