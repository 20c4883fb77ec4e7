/* A stream, and the copies on it. kiln_gpu_driver describes the functions. */
#ifndef KILN_BACKEND_CUDA_QUEUE_H
#define KILN_BACKEND_CUDA_QUEUE_H

#include "backend/cuda/device.h"

struct kiln_gpu_queue {
    kiln_cuda_device *device;
    CUstream own, stream; /* `stream` is the one in use: `own`, or a caller's */
    CUevent handover;     /* the end of the work so far, for the next stream to wait for */
    /* For timing, made on first use. */
    kiln_gpu_memory *run_log;
    kiln_gpu_function *marker;
};

kiln_status kiln_cuda_create_queue(kiln_gpu_device *device, kiln_gpu_queue **out_queue);
void kiln_cuda_destroy_queue(kiln_gpu_queue *queue);
kiln_status kiln_cuda_upload(kiln_gpu_queue *queue, kiln_gpu_address to, const void *from,
                             size_t bytes);
kiln_status kiln_cuda_download(kiln_gpu_queue *queue, void *to, kiln_gpu_address from,
                               size_t bytes);
kiln_status kiln_cuda_finish(kiln_gpu_queue *queue);
kiln_status kiln_cuda_use_stream(kiln_gpu_queue *queue, bool has_stream, void *stream);
kiln_status kiln_cuda_mark_stream(kiln_gpu_queue *queue);

#endif
