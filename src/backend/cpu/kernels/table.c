#include "backend/cpu/kernels/exports.h"

const kiln_cpu_kernels KERNEL(kernels) = {
    .name = ISA_NAME,
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .strip_rows = ACCUMULATORS / PANEL_VECTORS,
    .gemm = KERNEL(gemm),
    .mark_nonzero = KERNEL(mark_nonzero),
    .sparse_gemm = KERNEL(sparse_gemm),
    .sparse_row = KERNEL(sparse_row),
    .depthwise_row = KERNEL(depthwise_row),
    .blend = KERNEL(blend),
    .winograd_forms = KERNEL(winograd_forms),
    .pool_row = KERNEL(pool_row),
    .resize_row = KERNEL(resize_row),
    .lrn = KERNEL(lrn),
    .activate = KERNEL(activate),
    .combine = KERNEL(combine),
    .copy = KERNEL(copy),
    .reduce = KERNEL(reduce),
    .softmax = KERNEL(softmax),
    .normalize = KERNEL(normalize),
};
