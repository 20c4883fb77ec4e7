/* Lowering: from nodes to kernels that could compute them. Nothing here touches a device. */
#ifndef KILN_BACKEND_GPU_KERNEL_H
#define KILN_BACKEND_GPU_KERNEL_H

#include "base/text.h"
#include "plan/plan.h"

#include <pthreadpool.h>

#define KILN_GPU_ACCESS_BYTES 16 /* the widest load or store */

typedef struct kiln_gpu_device kiln_gpu_device;

/* Constants in the form that one kernel wants. Only the chosen kernel's are ever packed. */
typedef struct kiln_gpu_packing {
    size_t bytes;
    kiln_dtype dtype; /* of its elements, so that the tuner can stand random ones in */
    void (*pack)(const void *recipe, pthreadpool_t threads, void *out_zeroed);
    const void *recipe; /* lives in the lowering's arena */
} kiln_gpu_packing;

typedef struct kiln_gpu_argument {
    enum {
        KILN_GPU_VIEW,    /* the address of a view's first element */
        KILN_GPU_PACKED,  /* the address of packed constants */
        KILN_GPU_SCRATCH, /* the address of `scratch_bytes`, zeroed when the session is made */
    } kind;
    const kiln_view *view; /* NULL passes a null address */
    /* With a view: the driver's own recipe for a descriptor that is passed in place of the address.
     */
    const void *descriptor;
    kiln_gpu_packing packing;
    size_t scratch_bytes;
} kiln_gpu_argument;

/* One way to compute a task. Its source is `definitions`, the driver's prelude, then `file`.
 * Addresses are arguments, so layers of one shape share a binary. */
typedef struct kiln_gpu_kernel {
    const char *name;                       /* for reports: "conv tiled 64x32" */
    const char *file;                       /* among the portable kernels or the driver's own */
    const char *definitions;                /* #define lines; THREADS is added */
    int groups, threads;                    /* a one-dimensional launch */
    int shared_bytes;                       /* CUDA's dynamic shared memory */
    KILN_LIST(kiln_gpu_argument) arguments; /* after those of STEP_PARAMETERS */
    double estimate_us;                     /* the cost model's guess */
    bool is_reserve; /* the last candidate, for when the device refuses all the others */
} kiln_gpu_kernel;

/* The nodes of one step, and the kernels to choose from. The tuner times as many as it can afford,
 * in this order. The first has the lowest estimate, and wins without tuning. */
typedef struct kiln_gpu_task {
    KILN_LIST(const kiln_node *) nodes;
    KILN_LIST(kiln_gpu_kernel) candidates;
    int wave; /* tasks of one wave may run side by side; set after lowering */
} kiln_gpu_task;

typedef struct kiln_gpu_lowering {
    const kiln_gpu_device *device;
    const kiln_plan *plan;
    kiln_arena *arena;   /* for all that a task points to */
    const bool *claimed; /* by node index: already in a task */
    int max_candidates;  /* how many one task should propose */
    bool without_winograd;
} kiln_gpu_lowering;

/* Lowest estimate first; equal ones keep their order. */
void kiln_gpu_sort_candidates(kiln_gpu_task *task);

/* The greatest power of two that divides a value, or each of several that are or-ed together. */
static inline int kiln_lowest_bit(uint64_t value) {
    return (int)(value & -value);
}

/* The stride of an axis of size 1, or of none, is never used. Giving 0 lets more layers share a
 * binary. */
static inline int64_t kiln_view_stride(const kiln_view *view, int axis) {
    return axis >= 0 && axis < view->shape.rank && view->shape.dims[axis] > 1 ? view->strides[axis]
                                                                              : 0;
}

/* How many elements along `axis` one aligned access can move: 1 unless they are adjacent. */
int kiln_view_run(const kiln_view *view, int axis);

/* These append `#define` lines for integers: NAME; NAME and `suffix` joined; NAME_H and NAME_W. */
void kiln_gpu_define(kiln_text *text, const char *name, int64_t value);
void kiln_gpu_define_part(kiln_text *text, const char *name, const char *suffix, int64_t value);
void kiln_gpu_define_pair(kiln_text *text, const char *name, int64_t h, int64_t w);

/* Appends an expression of type float, exact for any value. */
void kiln_gpu_write_float(kiln_text *text, float value);
void kiln_gpu_define_float(kiln_text *text, const char *name, float value);

/* Appends `#define NAME(v) ...`, the activation of a float. For KILN_ACT_PRELU the expression reads
 * a float called `slope`. The functions that it calls are in the kernel file "activation.h". */
void kiln_gpu_define_activation(kiln_text *text, const char *name, kiln_activation activation);

#endif
