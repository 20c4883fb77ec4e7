/* Writing candidates for the portable kernels. kernels/operands.h describes what they are told.
 *
 * A lowering function describes a kernel piece by piece, then proposes it, and may go on to the
 * next. The first failure is kept in the draft, and later calls do nothing. */
#ifndef KILN_BACKEND_GPU_PORTABLE_DRAFT_H
#define KILN_BACKEND_GPU_PORTABLE_DRAFT_H

#include "backend/gpu/driver.h"

#define KILN_NO_LANES (-1)
#define KILN_UNIT_REGISTERS 65536 /* in the cost model */

typedef struct kiln_draft {
    const kiln_gpu_lowering *lowering;
    const kiln_gpu_device *device;
    const kiln_node *node; /* the task's first */
    kiln_gpu_task *task;
    kiln_status status;

    /* The kernel so far. */
    kiln_gpu_kernel kernel;
    kiln_text definitions, operands;
    bool moves_single_lanes; /* operands added while this is set get no wider accesses */
    bool guards_output;
    double bytes;
} kiln_draft;

/* Makes a task of one node, or of an LRN and the pool that follows it. */
kiln_status kiln_gpu_lower_portable(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                    kiln_gpu_task *task);

/* By operator family. */
void kiln_draft_elementwise(kiln_draft *d);
void kiln_draft_remap(kiln_draft *d);
void kiln_draft_pool(kiln_draft *d);
void kiln_draft_pool_index(kiln_draft *d);
void kiln_draft_resize(kiln_draft *d);
void kiln_draft_grid_sample(kiln_draft *d);
void kiln_draft_roi_align(kiln_draft *d);
void kiln_draft_lrn(kiln_draft *d);
void kiln_draft_reduce(kiln_draft *d);
void kiln_draft_normalize(kiln_draft *d);
void kiln_draft_moments(kiln_draft *d);
void kiln_draft_top_k(kiln_draft *d);
void kiln_draft_unpool(kiln_draft *d);
void kiln_draft_local(kiln_draft *d);
void kiln_draft_conv(kiln_draft *d);
void kiln_draft_matmul(kiln_draft *d);
void kiln_draft_suppress_boxes(kiln_draft *d);
void kiln_draft_merge_boxes(kiln_draft *d);
void kiln_draft_sample_picture(kiln_draft *d);
void kiln_draft_select_boxes(kiln_draft *d);

/* Inputs are those of the task's first node, and NULL if absent. Outputs are its last node's. */
const kiln_node *kiln_draft_last_node(const kiln_draft *d);
const kiln_view *kiln_draft_input_view(const kiln_draft *d, int slot);
const kiln_view *kiln_draft_output_view(const kiln_draft *d, int slot);

void kiln_draft_define(kiln_draft *d, const char *name, int64_t value);
void kiln_draft_define_float(kiln_draft *d, const char *name, float value);
/* Defines NAME_H and NAME_W. */
void kiln_draft_define_pair(kiln_draft *d, const char *name, int64_t h, int64_t w);
/* Makes the kernel compute in integers unless `dtype` is a float. */
void kiln_draft_compute_in(kiln_draft *d, kiln_dtype dtype);

/* Operands, in the order of the kernel's arguments. Views are copied, and NULL adds nothing. */
void kiln_draft_read(kiln_draft *d, const char *name, const kiln_view *view, int lane_axis);
void kiln_draft_write(kiln_draft *d, const char *name, const kiln_view *view, int lane_axis);
/* With lanes along memory. */
void kiln_draft_read_packed(kiln_draft *d, const char *name, kiln_gpu_packing packing);
void kiln_draft_scratch(kiln_draft *d, const char *name, int64_t ints);

/* Visits a shape in steps, by default of 1. */
typedef struct kiln_walk {
    kiln_shape shape;
    const int64_t *order; /* strides; the axis with the least goes fastest */
    int64_t steps[KILN_MAX_RANK];
} kiln_walk;

int64_t kiln_walk_count(const kiln_walk *walk);
/* Defines NAME_COUNT and NAME_AT. */
void kiln_draft_walk(kiln_draft *d, const char *name, const kiln_walk *walk);
/* Defines WIDTH, LANE_AXIS and LANE_COUNT. */
void kiln_draft_lanes(kiln_draft *d, const kiln_shape *shape, int lane_axis, int width);

/* How a kernel is launched, and a guess at its cost. */
typedef struct kiln_draft_launch {
    int64_t groups;
    int threads;
    double instructions; /* for each thread, counting a load as about 8 */
    double round_trips;  /* loads that must wait for each other, past the first */
    int registers;       /* for each thread, if they are many */
    bool is_pipelined;   /* a thread seldom waits for its own arithmetic */
} kiln_draft_launch;

/* One thread for each item, in groups small enough to reach every compute unit. */
kiln_draft_launch kiln_draft_spread(const kiln_draft *d, int64_t items, double instructions);
/* For a group that shares one line: a thread for each member if it can, and at least 32. */
int kiln_draft_threads_for_line(const kiln_draft *d, int64_t members, int local_bytes_each);
double kiln_draft_estimate(const kiln_draft *d, kiln_draft_launch launch);
/* The place of the lowest estimate, which becomes infinite; or -1 if all are. */
int kiln_take_lowest(double *estimates, int count);
bool kiln_draft_fits(const kiln_draft *d, int64_t threads, int64_t local_bytes);
void kiln_draft_propose(kiln_draft *d, const char *file, kiln_draft_launch launch,
                        const char *name_format, ...) KILN_PRINTF(4);
/* Drops all but the candidates with the lowest estimates. */
void kiln_draft_keep_best(kiln_draft *d, int count);

/* The axis longer than 1 with the least stride, or 0. */
int kiln_view_fastest_axis(const kiln_view *view);

#endif
