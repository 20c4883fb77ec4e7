/* Launches as one CUDA graph, and their timing. kiln_gpu_driver describes the functions. */
#ifndef KILN_BACKEND_CUDA_SEQUENCE_H
#define KILN_BACKEND_CUDA_SEQUENCE_H

#include "backend/cuda/queue.h"

kiln_status kiln_cuda_create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                      int count, kiln_gpu_sequence **out_sequence);
void kiln_cuda_destroy_sequence(kiln_gpu_sequence *sequence);
kiln_status kiln_cuda_update_sequence(kiln_gpu_sequence *sequence, int index);
kiln_status kiln_cuda_run_sequence(kiln_gpu_sequence *sequence);
kiln_status kiln_cuda_time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms);
kiln_status kiln_cuda_time_launches(kiln_gpu_sequence *sequence, double *out_ms);

#endif
