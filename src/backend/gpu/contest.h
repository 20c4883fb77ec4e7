/* The tuner's record of a choice among kernels. */
#ifndef KILN_BACKEND_GPU_CONTEST_H
#define KILN_BACKEND_GPU_CONTEST_H

#include "backend/gpu/cache.h"
#include "backend/gpu/lower.h"

typedef struct kiln_gpu_trial {
    const kiln_gpu_kernel *kernel;
    kiln_blob *binary;
    kiln_gpu_function *function; /* NULL until it is built, and if the device cannot run it */
    kiln_status refusal;         /* why it cannot */
    double compile_ms, time_us;  /* by itself */
    double in_network_us;        /* between its neighbours; infinite unless it was rehearsed */
    bool is_finalist;
} kiln_gpu_trial;

/* All the tasks that have one list of candidates. */
typedef struct kiln_gpu_contest {
    int step;  /* the first of them */
    int uses;  /* how many there are */
    int quota; /* how many of the candidates to try */
    const kiln_gpu_task *task;
    kiln_gpu_trial *trials; /* by candidate */
    kiln_gpu_entry entry;   /* has a binary once there is a winner */
    bool was_cached;
} kiln_gpu_contest;

/* Sets the quotas. */
void kiln_gpu_share_budget(const kiln_gpu_device *device, kiln_gpu_contest *const *contests,
                           int count);

/* Runs the whole network on stand-in data, and changes a contest's choice wherever another timed
 * candidate makes the network faster. Does nothing for a network slow enough that its steps hardly
 * affect each other. */
kiln_status kiln_gpu_rehearse(kiln_gpu_device *device, const kiln_gpu_lowered *lowered,
                              kiln_gpu_contest *const *contest_of_step,
                              const kiln_observer *observer);

#endif
