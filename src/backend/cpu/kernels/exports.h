/* The kernels of the instruction set being compiled. kernels.h says what each does. */
#ifndef KILN_BACKEND_CPU_KERNELS_EXPORTS_H
#define KILN_BACKEND_CPU_KERNELS_EXPORTS_H

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/vector.h"

void KERNEL(gemm)(const kiln_cpu_gemm *gemm);
void KERNEL(folded_gemm)(const kiln_cpu_gemm *gemm, int fold);
int64_t KERNEL(mark_nonzero)(const kiln_cpu_gemm *gemm, uint64_t *out_marks);
void KERNEL(sparse_gemm)(const kiln_cpu_gemm *gemm, const uint64_t *marks, float *sums);
void KERNEL(sparse_row)(const kiln_cpu_sparse_row *row);
void KERNEL(depthwise_row)(const kiln_cpu_depthwise_row *row);
void KERNEL(sliding)(const kiln_cpu_sliding *sliding);
void KERNEL(apply_epilogue)(const kiln_cpu_target *target, int first_row, int rows, int columns);
void KERNEL(blend)(const kiln_cpu_blend *blend, int64_t floats);
extern const kiln_cpu_winograd_form KERNEL(winograd_forms)[];

void KERNEL(pool_row)(const kiln_cpu_pool_row *row);
void KERNEL(resize_row)(const kiln_cpu_resize_row *row);
void KERNEL(mix_rows)(const kiln_cpu_sample *samples, const kiln_cpu_block *block);
void KERNEL(lrn)(const kiln_lrn_attrs *lrn, const kiln_cpu_block *block, float *squares);

void KERNEL(activate)(const kiln_activation *activation, const kiln_cpu_block *block);
void KERNEL(combine)(kiln_cpu_formula formula, const kiln_cpu_block *block);
void KERNEL(copy)(int rows, int columns, const kiln_cpu_matrix *to, const kiln_cpu_matrix *from);
void KERNEL(shuffle)(const kiln_cpu_pick *picks, const kiln_cpu_block *block);

void KERNEL(reduce)(kiln_reduce_kind kind, float divisor, const kiln_cpu_lines *lines);
void KERNEL(softmax)(bool logarithm, const kiln_cpu_lines *lines);
void KERNEL(normalize)(const kiln_normalize_attrs *normalize, const kiln_cpu_lines *lines);
void KERNEL(best)(const kiln_top_k_attrs *top, const kiln_cpu_lines *lines, int64_t *out_indices);

#endif
