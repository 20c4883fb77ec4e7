/* From a graph to a plan with one task for each step. Nothing here calls the driver's device
 * functions, so a kiln_gpu_device filled in by hand serves as well as an opened one. */
#ifndef KILN_BACKEND_GPU_LOWER_H
#define KILN_BACKEND_GPU_LOWER_H

#include "backend/gpu/driver.h"

#define KILN_GPU_DEFAULT_CANDIDATES 24

typedef struct kiln_gpu_lowered {
    kiln_plan *plan;                /* with its memory assigned; its arena holds the rest */
    KILN_LIST(kiln_gpu_task) tasks; /* by step; the most promising candidates come first */
} kiln_gpu_lowered;

typedef struct kiln_gpu_wishes {
    kiln_dtype float_type;
    int max_candidates; /* for one task */
    bool without_winograd;
} kiln_gpu_wishes;

/* Takes the graph. The caller destroys `plan`, also after a failure. */
kiln_status kiln_gpu_lower_graph(const kiln_gpu_device *device, kiln_graph *graph,
                                 kiln_gpu_wishes wishes, kiln_gpu_lowered *out_lowered);

/* Numbers the tasks' waves, of up to `width` tasks each, and sorts the tasks by them. */
kiln_status kiln_gpu_form_waves(kiln_gpu_lowered *lowered, int width);

/* Appends a kernel's whole source. Each `#include "name"` is replaced by that file, the driver's or
 * a portable one, the first time that it appears. */
kiln_status kiln_gpu_kernel_source(const kiln_gpu_driver *driver, const kiln_gpu_kernel *kernel,
                                   kiln_text *text);

/* Appends a task's operators and shapes, for messages. */
void kiln_gpu_describe_task(const kiln_gpu_task *task, kiln_text *text);

extern const kiln_embedded_file kiln_gpu_portable_files[];

#endif
