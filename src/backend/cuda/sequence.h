/* Launches as one CUDA graph. kiln_gpu_driver describes the functions that it lists. */
#ifndef KILN_BACKEND_CUDA_SEQUENCE_H
#define KILN_BACKEND_CUDA_SEQUENCE_H

#include "backend/cuda/prefetch.h"
#include "backend/cuda/queue.h"

/* As the kernels' Stamps: where a launch notes the device's clock. Either may be NULL. */
typedef struct kiln_cuda_stamps {
    uint64_t *starts, *end;
} kiln_cuda_stamps;

typedef struct kiln_cuda_graph {
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode *nodes;
} kiln_cuda_graph;

struct kiln_gpu_sequence {
    kiln_gpu_queue *queue;
    const kiln_gpu_launch *launches;
    int count;
    kiln_cuda_graph plain;
    /* For timing launches, made on first use: the same kernels with stamps, then a marker. */
    kiln_cuda_graph stamped;
    kiln_gpu_launch marker;
    kiln_gpu_memory *launch_logs;
    kiln_cuda_prefetch prefetches[]; /* by launch, and one for the marker */
};

kiln_status kiln_cuda_create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                      int count, kiln_gpu_sequence **out_sequence);
void kiln_cuda_destroy_sequence(kiln_gpu_sequence *sequence);
kiln_status kiln_cuda_update_sequence(kiln_gpu_sequence *sequence, int index);
kiln_status kiln_cuda_run_sequence(kiln_gpu_sequence *sequence);
kiln_status kiln_cuda_time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms);
kiln_status kiln_cuda_time_launches(kiln_gpu_sequence *sequence, double *out_ms);

/* Builds the graph of the launches. With `stamps`, which has one to spare, the marker is added. */
kiln_status kiln_cuda_record(const kiln_gpu_sequence *sequence, const kiln_cuda_stamps *stamps,
                             kiln_cuda_graph *graph);

/* Changes one launch of the plain graph, for the runs queued from now on. */
kiln_status kiln_cuda_set_launch(kiln_gpu_sequence *sequence, int index, kiln_cuda_stamps stamps);

#endif
