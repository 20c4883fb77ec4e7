#include "backend/cuda/queue.h"

#include <stdlib.h>

kiln_status kiln_cuda_create_queue(kiln_gpu_device *device, kiln_gpu_queue **out_queue) {
    *out_queue = NULL;
    kiln_gpu_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return kiln_no_memory();
    queue->device = (kiln_cuda_device *)device;
    kiln_status status =
        KILN_CUDA_IN(queue->device, cuStreamCreate, &queue->own, CU_STREAM_NON_BLOCKING);
    if (!status)
        status =
            KILN_CUDA_IN(queue->device, cuEventCreate, &queue->handover, CU_EVENT_DISABLE_TIMING);
    queue->stream = queue->own;
    if (status)
        kiln_cuda_destroy_queue(queue);
    else
        *out_queue = queue;
    return status;
}

void kiln_cuda_destroy_queue(kiln_gpu_queue *queue) {
    if (!queue)
        return;
    if (queue->handover)
        kiln_status_free(KILN_CUDA_IN(queue->device, cuEventDestroy, queue->handover));
    if (queue->own)
        kiln_status_free(KILN_CUDA_IN(queue->device, cuStreamDestroy, queue->own));
    kiln_cuda_driver.release(&queue->device->gpu, queue->run_log);
    kiln_cuda_driver.unload(&queue->device->gpu, queue->marker);
    free(queue);
}

/* The driver tells host from device memory by the address, so either side may be on the device. */
static kiln_status copy(kiln_gpu_queue *queue, void *to, const void *from, size_t bytes) {
    return bytes ? KILN_CUDA_IN(queue->device, cuMemcpyAsync, to, from, bytes, queue->stream)
                 : NULL;
}

kiln_status kiln_cuda_upload(kiln_gpu_queue *queue, kiln_gpu_address to, const void *from,
                             size_t bytes) {
    return copy(queue, kiln_cuda_pointer(to), from, bytes);
}

kiln_status kiln_cuda_download(kiln_gpu_queue *queue, void *to, kiln_gpu_address from,
                               size_t bytes) {
    return copy(queue, to, kiln_cuda_pointer(from), bytes);
}

kiln_status kiln_cuda_finish(kiln_gpu_queue *queue) {
    KILN_TRY(KILN_CUDA_IN(queue->device, cuStreamSynchronize, queue->stream));
    queue->stream = queue->own; /* from here on the caller may destroy its stream */
    return NULL;
}

kiln_status kiln_cuda_mark_stream(kiln_gpu_queue *queue) {
    return KILN_CUDA_IN(queue->device, cuEventRecord, queue->handover, queue->stream);
}

/* A caller's stream was marked when its work was queued, and may be gone by now. */
kiln_status kiln_cuda_use_stream(kiln_gpu_queue *queue, bool has_stream, void *stream) {
    CUstream next = has_stream ? stream : queue->own;
    if (next == queue->stream)
        return NULL;
    if (queue->stream == queue->own)
        KILN_TRY(kiln_cuda_mark_stream(queue));
    KILN_TRY(KILN_CUDA_IN(queue->device, cuStreamWaitEvent, next, queue->handover, 0));
    queue->stream = next;
    return NULL;
}
