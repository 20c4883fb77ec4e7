/* Timing by the device's own clock. Events between launches would stop them from overlapping, and
 * events between runs would part them. So a kernel notes the clock as its wait ends, which is when
 * the work before it ended. */
#include "backend/cuda/sequence.h"

#include "backend/gpu/lower.h"

#include <stdlib.h>

enum {
    STAMPED_RUNS = 3,
    LAST_RUN = STAMPED_RUNS - 1,
    RUN_LOG_ENTRIES = 1024
};

/* What one launch notes, in nanoseconds. */
typedef struct launch_log {
    uint64_t count, starts[STAMPED_RUNS];
    uint64_t end; /* of the last run, if the launch has others beside it */
} launch_log;

/* A kernel that does nothing but note the end of the last launch. */
static const kiln_gpu_kernel marker = {
    .name = "marker",
    .file = "nothing.cl",
    .definitions = "#define OPERANDS(EACH_OPERAND)\n#define GUARDS_OUTPUT 0",
    .groups = 1,
    .threads = 1};

/* Empties the logs, queues the runs back to back, and fetches what they noted. */
static kiln_status run_logged(kiln_gpu_queue *queue, const kiln_cuda_graph *graph, int runs,
                              kiln_gpu_memory *logs, size_t bytes, void *out_logs) {
    KILN_TRY(KILN_CUDA_IN(queue->device, cuMemsetD8Async, logs, 0, bytes, queue->stream));
    for (int i = 0; i < runs; i++)
        KILN_TRY(KILN_CUDA_IN(queue->device, cuGraphLaunch, graph->executable, queue->stream));
    KILN_TRY(kiln_cuda_download(queue, out_logs, (kiln_gpu_address){logs}, bytes));
    return kiln_cuda_finish(queue);
}

/* A run's start is the end of the one before. The first run only lets the host get ahead. */
static kiln_status time_some_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    uint64_t log[RUN_LOG_ENTRIES], *starts = log + 1;
    KILN_TRY(run_logged(sequence->queue, &sequence->plain, count + 2, sequence->queue->run_log,
                        (count + 3) * sizeof *log, log));
    for (int i = 0; i < count; i++)
        out_ms[i] = (double)(starts[i + 2] - starts[i + 1]) * 1e-6;
    return NULL;
}

kiln_status kiln_cuda_time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    enum {
        MOST = RUN_LOG_ENTRIES - 3
    };
    kiln_gpu_queue *queue = sequence->queue;
    if (!queue->run_log)
        KILN_TRY(kiln_cuda_driver.allocate(&queue->device->gpu, RUN_LOG_ENTRIES * sizeof(uint64_t),
                                           &queue->run_log));
    kiln_status status =
        kiln_cuda_set_launch(sequence, 0, (kiln_cuda_stamps){(uint64_t *)queue->run_log});
    for (int done = 0; done < count && !status; done += MOST)
        status = time_some_runs(sequence, (int)kiln_min(count - done, MOST), out_ms + done);
    return kiln_first_failure(status, kiln_cuda_set_launch(sequence, 0, (kiln_cuda_stamps){0}));
}

static kiln_status load_marker(kiln_cuda_device *device, kiln_gpu_function **out_function) {
    kiln_text source = {0};
    kiln_blob *binary = NULL;
    kiln_status status = kiln_gpu_kernel_source(&kiln_cuda_driver, &marker, &source);
    if (!status)
        status = kiln_cuda_compile(&device->compiler, source.data, &binary);
    if (!status)
        status = kiln_cuda_driver.load(&device->gpu, binary, &marker, out_function);
    kiln_blob_release(binary);
    kiln_text_free(&source);
    return status;
}

static int end_of_wave(const kiln_gpu_sequence *sequence, int first) {
    int end = first + 1;
    while (end < sequence->count && sequence->launches[end].joins_previous)
        end++;
    return end;
}

static kiln_status record_stamped(kiln_gpu_sequence *sequence, size_t log_bytes) {
    kiln_gpu_queue *queue = sequence->queue;
    if (!queue->marker)
        KILN_TRY(load_marker(queue->device, &queue->marker));
    sequence->marker = (kiln_gpu_launch){&marker, queue->marker};
    if (!sequence->launch_logs)
        KILN_TRY(kiln_cuda_driver.allocate(&queue->device->gpu, log_bytes, &sequence->launch_logs));
    kiln_cuda_stamps *stamps = calloc(sequence->count + 1, sizeof *stamps);
    if (!stamps)
        return kiln_no_memory();
    launch_log *logs = (launch_log *)sequence->launch_logs; /* on the device */
    for (int first = 0, end; first <= sequence->count; first = end) {
        end = end_of_wave(sequence, first);
        for (int i = first; i < end; i++)
            stamps[i] = (kiln_cuda_stamps){&logs[i].count, end - first > 1 ? &logs[i].end : NULL};
    }
    kiln_status status = kiln_cuda_record(sequence, stamps, &sequence->stamped);
    free(stamps);
    return status;
}

/* When the wave before `first` ended: as the earliest launch of this one saw it. */
static uint64_t start_of_wave(const kiln_gpu_sequence *sequence, const launch_log *logs,
                              int first) {
    uint64_t start = UINT64_MAX;
    for (int i = first, end = end_of_wave(sequence, first); i < end; i++)
        start = logs[i].starts[LAST_RUN] < start ? logs[i].starts[LAST_RUN] : start;
    return start;
}

/* Launches that run side by side are taken in the order in which they end. Each is given the time
 * since the one before it ended, and the last that until the wave's end. */
static void share_wave(launch_log *logs, int count, uint64_t start, uint64_t end, double *out_ms) {
    for (int left = count; left > 0; left--) {
        launch_log *next = logs;
        for (int i = 1; i < count; i++)
            next = logs[i].end < next->end ? &logs[i] : next;
        uint64_t until = left == 1 || next->end > end ? end : next->end;
        out_ms[next - logs] = until > start ? (double)(until - start) * 1e-6 : 0;
        start = until > start ? until : start;
        next->end = UINT64_MAX;
    }
}

kiln_status kiln_cuda_time_launches(kiln_gpu_sequence *sequence, double *out_ms) {
    size_t bytes = (sequence->count + 1) * sizeof(launch_log);
    if (!sequence->stamped.executable)
        KILN_TRY(record_stamped(sequence, bytes));
    launch_log *logs = calloc(1, bytes);
    if (!logs)
        return kiln_no_memory();
    kiln_status status = run_logged(sequence->queue, &sequence->stamped, STAMPED_RUNS,
                                    sequence->launch_logs, bytes, logs);
    /* The first wave is timed from the end of the run before, as a user would wait for it. */
    uint64_t start = logs[sequence->count].starts[LAST_RUN - 1];
    for (int first = 0, end; first < sequence->count && !status; first = end) {
        end = end_of_wave(sequence, first);
        uint64_t next_start = start_of_wave(sequence, logs, end);
        share_wave(logs + first, end - first, start, next_start, out_ms + first);
        start = next_start;
    }
    free(logs);
    return status;
}
