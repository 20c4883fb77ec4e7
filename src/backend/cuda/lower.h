/* Which nodes the tensor-core kernels take, and what their lowerings share. */
#ifndef KILN_BACKEND_CUDA_LOWER_H
#define KILN_BACKEND_CUDA_LOWER_H

#include "backend/cuda/device.h"

/* The cost models count clocks of one multiprocessor. */
#define KILN_CUDA_CLOCKS_PER_US 1750.0

/* The lowering hooks of kiln_gpu_driver. */
bool kiln_cuda_takes_conv(const kiln_gpu_device *device, kiln_dtype float_type,
                          const kiln_node *node);
kiln_layout kiln_cuda_conv_demand(const kiln_node *node, int slot);
kiln_status kiln_cuda_lower(const kiln_gpu_lowering *lowering, const kiln_node *node,
                            kiln_gpu_task *task);

/* Each leaves the task empty if `node` does not start what its kernels compute. */
kiln_status kiln_cuda_lower_conv(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                 kiln_gpu_task *task);
kiln_status kiln_cuda_lower_matmul(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                   kiln_gpu_task *task);

bool kiln_cuda_has_tensor_cores(const kiln_gpu_device *device, kiln_dtype float_type);

/* The unclaimed node that alone reads this one's result, so that the result need never be stored.
 * Or NULL. */
const kiln_node *kiln_cuda_only_reader(const kiln_gpu_lowering *lowering, const kiln_node *node);

/* Defines NAME_TYPE, the type that a view's elements are stored as. */
void kiln_cuda_define_type(kiln_text *text, const char *name, const kiln_view *view);

/* Appends `kernel` to the task's candidates, with this name and these definitions. Takes both. */
kiln_status kiln_cuda_add_candidate(kiln_arena *arena, kiln_gpu_kernel kernel, kiln_text *name,
                                    kiln_text *definitions, kiln_gpu_task *task);

#endif
