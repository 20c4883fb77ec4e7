#include "backend/cuda/sequence.h"

#include "backend/cuda/prefetch.h"
#include "backend/cuda/tensor_map.h"

#include <stdlib.h>
#include <string.h>

/* STEP_PARAMETERS, then the kernel's own. */
enum {
    STEP_PARAMETER_COUNT = 4,
    MAX_ARGUMENTS = 32
};

/* Events between launches would stop them from overlapping, and events between runs would part
 * them. So a kernel that is given a log notes the device's clock as its wait ends, which is when
 * the work before it ended. A log is a count, then nanoseconds. */
enum {
    STAMPED_RUNS = 3
};
typedef struct launch_log {
    uint64_t count, ns[STAMPED_RUNS];
} launch_log;

typedef struct recording {
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode *nodes;
} recording;

struct kiln_gpu_sequence {
    kiln_gpu_queue *queue;
    const kiln_cuda_api *api;
    const kiln_gpu_launch *launches;
    int count;
    recording plain;
    /* For timing launches, made on first use: the same kernels with a log each, then a marker. */
    recording stamped;
    kiln_gpu_launch marker;
    kiln_gpu_memory *launch_logs;
    kiln_cuda_prefetch prefetches[]; /* by launch, and one for the marker */
};

/* What a kernel node points to while the driver copies it. */
typedef struct node_parameters {
    CUtensorMap map;
    CUDA_KERNEL_NODE_PARAMS node;
    void *overflow, *log, *addresses[MAX_ARGUMENTS];
    int step;
    void *pointers[STEP_PARAMETER_COUNT + MAX_ARGUMENTS];
} node_parameters;

static kiln_status fill_parameters(const kiln_gpu_sequence *sequence, int index, void *log,
                                   node_parameters *p) {
    const kiln_gpu_launch *launch =
        index < sequence->count ? &sequence->launches[index] : &sequence->marker;
    const kiln_gpu_kernel *kernel = launch->kernel;
    if (kernel->arguments.count > MAX_ARGUMENTS)
        return kiln_fail(KILN_UNSUPPORTED, "kernel '%s' has too many arguments", kernel->name);
    p->overflow = kiln_cuda_pointer(launch->overflow);
    p->log = log;
    p->step = launch->step;
    p->pointers[0] = &p->overflow;
    p->pointers[1] = &p->log;
    p->pointers[2] = (void *)&sequence->prefetches[index];
    p->pointers[3] = &p->step;
    for (int i = 0; i < kernel->arguments.count; i++) {
        const kiln_cuda_tensor_map *map = kernel->arguments.items[i].descriptor;
        p->addresses[i] = kiln_cuda_pointer(launch->addresses[i]);
        p->pointers[STEP_PARAMETER_COUNT + i] = map ? (void *)&p->map : &p->addresses[i];
        if (map)
            KILN_TRY(kiln_cuda_encode_tensor_map(sequence->api, map, p->addresses[i], &p->map));
    }
    p->node = (CUDA_KERNEL_NODE_PARAMS){launch->function->entry,
                                        {kernel->groups, 1, 1},
                                        {kernel->threads, 1, 1},
                                        kernel->shared_bytes,
                                        p->pointers};
    return NULL;
}

/* With `logs`, each launch gets one and the marker is added. */
static kiln_status record(const kiln_gpu_sequence *sequence, launch_log *logs, recording *r) {
    static const CUgraphEdgeData overlapping = {.from_port = CU_GRAPH_PORT_PROGRAMMATIC,
                                                .type = CU_GRAPH_DEPENDENCY_PROGRAMMATIC};
    const kiln_cuda_api *api = sequence->api;
    bool overlaps = sequence->queue->device->overlaps_steps;
    r->nodes = calloc(sequence->count + 1, sizeof *r->nodes);
    if (!r->nodes)
        return kiln_no_memory();
    KILN_TRY(KILN_CUDA(api, cuGraphCreate, &r->graph, 0));
    for (int i = 0; i < sequence->count + (logs != NULL); i++) {
        node_parameters parameters;
        KILN_TRY(fill_parameters(sequence, i, logs ? &logs[i] : NULL, &parameters));
        const CUgraphNode *previous = i > 0 ? &r->nodes[i - 1] : NULL;
        bool follows = previous && !overlaps;
        KILN_TRY(KILN_CUDA(api, cuGraphAddKernelNode, &r->nodes[i], r->graph,
                           follows ? previous : NULL, follows, &parameters.node));
        if (previous && overlaps)
            KILN_TRY(KILN_CUDA(api, cuGraphAddDependencies, r->graph, previous, &r->nodes[i],
                               &overlapping, 1));
    }
    return KILN_CUDA(api, cuGraphInstantiate, &r->executable, r->graph, NULL, NULL, 0);
}

static void discard(const kiln_cuda_api *api, recording *r) {
    if (r->executable)
        api->cuGraphExecDestroy(r->executable);
    if (r->graph)
        api->cuGraphDestroy(r->graph);
    free(r->nodes);
    *r = (recording){0};
}

kiln_status kiln_cuda_create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                      int count, kiln_gpu_sequence **out_sequence) {
    *out_sequence = NULL;
    kiln_gpu_sequence *sequence = calloc(1, sizeof *sequence + (count + 1) * sizeof *sequence->prefetches);
    if (!sequence)
        return kiln_no_memory();
    *sequence = (kiln_gpu_sequence){queue, &queue->device->api, launches, count};
    kiln_cuda_plan_prefetches(launches, count, queue->device->cache_bytes, sequence->prefetches);
    kiln_cuda_enter(queue->device);
    kiln_status status = kiln_cuda_leave(queue->device, record(sequence, NULL, &sequence->plain));
    if (status)
        kiln_cuda_destroy_sequence(sequence);
    else
        *out_sequence = sequence;
    return status;
}

void kiln_cuda_destroy_sequence(kiln_gpu_sequence *sequence) {
    if (!sequence)
        return;
    kiln_cuda_device *device = sequence->queue->device;
    kiln_cuda_enter(device);
    discard(sequence->api, &sequence->plain);
    discard(sequence->api, &sequence->stamped);
    kiln_cuda_leave(device, NULL);

    kiln_cuda_driver.release(&device->gpu, sequence->launch_logs);
    free(sequence);
}

static kiln_status set_launch(kiln_gpu_sequence *sequence, int index, void *log) {
    node_parameters parameters;
    kiln_cuda_enter(sequence->queue->device);
    kiln_status status = fill_parameters(sequence, index, log, &parameters);
    if (!status)
        status =
            KILN_CUDA(sequence->api, cuGraphExecKernelNodeSetParams, sequence->plain.executable,
                      sequence->plain.nodes[index], &parameters.node);
    return kiln_cuda_leave(sequence->queue->device, status);
}

kiln_status kiln_cuda_update_sequence(kiln_gpu_sequence *sequence, int index) {
    discard(sequence->api, &sequence->stamped);
    return set_launch(sequence, index, NULL);
}

static kiln_status launch(const kiln_gpu_sequence *sequence, const recording *r) {
    return KILN_CUDA_IN(sequence->queue->device, cuGraphLaunch, r->executable,
                        sequence->queue->stream);
}

kiln_status kiln_cuda_run_sequence(kiln_gpu_sequence *sequence) {
    return launch(sequence, &sequence->plain);
}

/* Empties the logs, queues the runs back to back, and fetches what they noted. */
static kiln_status run_logged(const kiln_gpu_sequence *sequence, const recording *r, int runs,
                              kiln_gpu_memory *logs, size_t bytes, void *out_logs) {
    kiln_gpu_queue *queue = sequence->queue;
    KILN_TRY(KILN_CUDA_IN(queue->device, cuMemsetD8Async, logs, 0, bytes, queue->stream));
    for (int i = 0; i < runs; i++)
        KILN_TRY(launch(sequence, r));
    KILN_TRY(kiln_cuda_download(queue, out_logs, (kiln_gpu_address){logs}, bytes));
    return kiln_cuda_finish(queue);
}

/* A run's start is the end of the one before. The first run only lets the host get ahead. */
static kiln_status time_some_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    uint64_t log[KILN_CUDA_RUN_LOG_ENTRIES], *ns = log + 1;
    KILN_TRY(run_logged(sequence, &sequence->plain, count + 2, sequence->queue->run_log,
                        (count + 3) * sizeof *log, log));
    for (int i = 0; i < count; i++)
        out_ms[i] = (double)(ns[i + 2] - ns[i + 1]) * 1e-6;
    return NULL;
}

kiln_status kiln_cuda_time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    enum {
        MOST = KILN_CUDA_RUN_LOG_ENTRIES - 3
    };
    kiln_gpu_queue *queue = sequence->queue;
    memset(out_ms, 0, count * sizeof *out_ms);
    if (sequence->count == 0)
        return NULL;
    if (!queue->run_log)
        KILN_TRY(kiln_cuda_driver.allocate(
            &queue->device->gpu, KILN_CUDA_RUN_LOG_ENTRIES * sizeof(uint64_t), &queue->run_log));
    kiln_status status = set_launch(sequence, 0, queue->run_log);
    for (int done = 0; done < count && !status; done += MOST)
        status = time_some_runs(sequence, (int)kiln_min(count - done, MOST), out_ms + done);
    kiln_status restored = set_launch(sequence, 0, NULL);
    if (status)
        kiln_status_free(restored);
    return status ? status : restored;
}

/* A kernel that does nothing but note the end of the last launch. */
static const kiln_gpu_kernel marker = {.name = "marker", .groups = 1, .threads = 1};

static kiln_status load_marker(kiln_cuda_device *device, kiln_gpu_function **out_function) {
    kiln_text source = {0};
    kiln_text_printf(&source,
                     "#define THREADS 1\n%s\nKERNEL run(STEP_PARAMETERS) { WAIT_FOR_INPUTS(); }\n",
                     kiln_embedded_find(kiln_cuda_driver.files, "prelude.h")->data);
    kiln_blob *binary = NULL;
    kiln_status status = source.failed ? kiln_no_memory()
                                       : kiln_cuda_compile(&device->compiler, source.data, &binary);
    if (!status)
        status = kiln_cuda_driver.load(&device->gpu, binary, &marker, out_function);
    kiln_blob_release(binary);
    kiln_text_free(&source);
    return status;
}

static kiln_status record_stamped(kiln_gpu_sequence *sequence, size_t log_bytes) {
    kiln_cuda_device *device = sequence->queue->device;
    if (!sequence->queue->marker)
        KILN_TRY(load_marker(device, &sequence->queue->marker));
    sequence->marker = (kiln_gpu_launch){&marker, sequence->queue->marker};
    if (!sequence->launch_logs)
        KILN_TRY(kiln_cuda_driver.allocate(&device->gpu, log_bytes, &sequence->launch_logs));
    kiln_cuda_enter(device);
    discard(sequence->api, &sequence->stamped);
    return kiln_cuda_leave(
        device, record(sequence, (launch_log *)sequence->launch_logs, &sequence->stamped));
}

kiln_status kiln_cuda_time_launches(kiln_gpu_sequence *sequence, double *out_ms) {
    enum {
        LAST = STAMPED_RUNS - 1
    };
    int count = sequence->count;
    size_t bytes = (count + 1) * sizeof(launch_log);
    if (!sequence->stamped.executable)
        KILN_TRY(record_stamped(sequence, bytes));
    launch_log *logs = calloc(1, bytes);
    if (!logs)
        return kiln_no_memory();
    kiln_status status =
        run_logged(sequence, &sequence->stamped, STAMPED_RUNS, sequence->launch_logs, bytes, logs);
    /* The first launch is timed from the end of the run before, as a user would wait for it. */
    for (int i = 0; i < count; i++)
        out_ms[i] =
            (double)(logs[i + 1].ns[LAST] - (i ? logs[i].ns[LAST] : logs[count].ns[LAST - 1])) *
            1e-6;
    free(logs);
    return status;
}
