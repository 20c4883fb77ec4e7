/* Which weights each launch pulls into L2 for a later one. A large fully connected layer is bound
 * by the memory bus, which the short layers before it leave idle. And a short layer in a network
 * too large for L2 has less time before its start than its weights take to arrive. */
#ifndef KILN_BACKEND_CUDA_PREFETCH_H
#define KILN_BACKEND_CUDA_PREFETCH_H

#include "backend/gpu/driver.h"

/* As the kernels' Prefetch: each group asks for `share` of the bytes. */
typedef struct kiln_cuda_prefetch {
    const char *start;
    uint32_t bytes, share;
} kiln_cuda_prefetch;

/* Fills one for each launch; they start zeroed. `cache_bytes` is the size of L2. */
void kiln_cuda_plan_prefetches(const kiln_gpu_launch *launches, int count, size_t cache_bytes,
                               kiln_cuda_prefetch *out_prefetches);

#endif
