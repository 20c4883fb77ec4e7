/* A CUDA driver and an NVRTC that hold their caller to NVIDIA's documented rules, and compute
 * nothing. They take the place of kiln_load_library in a test that links them. One thread only. */
#ifndef KILN_TESTS_CUDA_STAND_IN_H
#define KILN_TESTS_CUDA_STAND_IN_H

#include "backend/cuda/api.h"

struct CUstream_st {
    bool is_destroyed;
    int work, awaited; /* how much was queued on it; and on the last stream that it waited for */
};

typedef struct stand_in_machine {
    int architecture, driver_version, shared_kilobytes;
    int nvrtc_major, nvrtc_minor; /* the one that is installed */
    int newest_target;            /* of that */

    long countdown;           /* to the call that fails */
    const void *out_of_reach; /* another GPU's memory */
    bool loses_copies, has_lost_context;

    int live;          /* objects that are not yet destroyed */
    int context_depth; /* pushes less pops */
    int updates;       /* of a graph's kernels */
    int overlaps, tensor_maps;
    char options[128]; /* of the last compile */
} stand_in_machine;

extern stand_in_machine machine;

#endif
