#include "backend/cuda/sequence.h"

#include "backend/cuda/function.h"
#include "backend/cuda/tensor_map.h"

#include <stdlib.h>

enum {
    STEP_PARAMETER_COUNT = 4,
    MAX_ARGUMENTS = 32
};

/* What a kernel node points to while the driver copies it: STEP_PARAMETERS, then the arguments. */
typedef struct node_parameters {
    CUtensorMap map;
    CUDA_KERNEL_NODE_PARAMS node;
    void *overflow;
    kiln_cuda_stamps stamps;
    kiln_cuda_prefetch prefetch;
    int step;
    void *addresses[MAX_ARGUMENTS], *pointers[STEP_PARAMETER_COUNT + MAX_ARGUMENTS];
} node_parameters;

static const kiln_gpu_launch *launch_at(const kiln_gpu_sequence *sequence, int index) {
    return index < sequence->count ? &sequence->launches[index] : &sequence->marker;
}

static kiln_status fill_parameters(const kiln_gpu_sequence *sequence, int index,
                                   kiln_cuda_stamps stamps, node_parameters *p) {
    const kiln_gpu_launch *launch = launch_at(sequence, index);
    const kiln_gpu_kernel *kernel = launch->kernel;
    if (kernel->arguments.count > MAX_ARGUMENTS)
        return kiln_fail(KILN_UNSUPPORTED, "kernel '%s' has too many arguments", kernel->name);
    *p = (node_parameters){
        .node = {launch->function->entry,
                 {kernel->groups, 1, 1},
                 {kernel->threads, 1, 1},
                 launch->function->shared_bytes,
                 p->pointers},
        .overflow = kiln_cuda_pointer(launch->overflow),
        .stamps = stamps,
        .prefetch = sequence->prefetches[index],
        .step = launch->step,
        .pointers = {&p->overflow, &p->stamps, &p->prefetch, &p->step},
    };
    for (int i = 0; i < kernel->arguments.count; i++) {
        const kiln_cuda_tensor_map *map = kernel->arguments.items[i].descriptor;
        p->addresses[i] = kiln_cuda_pointer(launch->addresses[i]);
        p->pointers[STEP_PARAMETER_COUNT + i] = map ? (void *)&p->map : &p->addresses[i];
        if (map)
            KILN_TRY(kiln_cuda_encode_tensor_map(&sequence->queue->device->api, map,
                                                 p->addresses[i], &p->map));
    }
    return NULL;
}

/* Adds a node after `count` earlier ones. Where steps overlap it starts as soon as they have all
 * started, and it is the kernel that waits for them to end. */
static kiln_status add_node(const kiln_cuda_device *device, CUgraph graph,
                            const node_parameters *parameters, const CUgraphNode *earlier,
                            int count, CUgraphNode *out_node) {
    static const CUgraphEdgeData overlapping = {.from_port = CU_GRAPH_PORT_PROGRAMMATIC,
                                                .type = CU_GRAPH_DEPENDENCY_PROGRAMMATIC};
    const kiln_cuda_api *api = &device->api;
    int ordinary = device->overlaps_steps ? 0 : count;
    KILN_TRY(KILN_CUDA(api, cuGraphAddKernelNode, out_node, graph, ordinary ? earlier : NULL,
                       ordinary, &parameters->node));
    for (int i = ordinary; i < count; i++)
        KILN_TRY(
            KILN_CUDA(api, cuGraphAddDependencies, graph, &earlier[i], out_node, &overlapping, 1));
    return NULL;
}

/* Each launch follows all those of the wave before its own. */
static kiln_status record(const kiln_gpu_sequence *sequence, const kiln_cuda_stamps *stamps,
                          kiln_cuda_graph *g) {
    const kiln_cuda_device *device = sequence->queue->device;
    g->nodes = calloc(sequence->count + 1, sizeof *g->nodes);
    if (!g->nodes)
        return kiln_no_memory();
    KILN_TRY(KILN_CUDA(&device->api, cuGraphCreate, &g->graph, 0));
    for (int i = 0, previous_wave = 0, wave = 0; i < sequence->count + (stamps != NULL); i++) {
        if (!launch_at(sequence, i)->joins_previous) {
            previous_wave = wave;
            wave = i;
        }
        node_parameters parameters;
        KILN_TRY(
            fill_parameters(sequence, i, stamps ? stamps[i] : (kiln_cuda_stamps){0}, &parameters));
        KILN_TRY(add_node(device, g->graph, &parameters, &g->nodes[previous_wave],
                          wave - previous_wave, &g->nodes[i]));
    }
    return KILN_CUDA(&device->api, cuGraphInstantiate, &g->executable, g->graph, NULL, NULL, 0);
}

static void discard(const kiln_cuda_device *device, kiln_cuda_graph *g) {
    if (g->executable)
        kiln_status_free(KILN_CUDA_IN(device, cuGraphExecDestroy, g->executable));
    if (g->graph)
        kiln_status_free(KILN_CUDA_IN(device, cuGraphDestroy, g->graph));
    free(g->nodes);
    *g = (kiln_cuda_graph){0};
}

kiln_status kiln_cuda_record(const kiln_gpu_sequence *sequence, const kiln_cuda_stamps *stamps,
                             kiln_cuda_graph *graph) {
    const kiln_cuda_device *device = sequence->queue->device;
    kiln_status status = KILN_CUDA_WITHIN(device, record(sequence, stamps, graph));
    if (status)
        discard(device, graph);
    return status;
}

kiln_status kiln_cuda_create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                      int count, kiln_gpu_sequence **out_sequence) {
    *out_sequence = NULL;
    kiln_gpu_sequence *sequence =
        calloc(1, sizeof *sequence + (count + 1) * sizeof *sequence->prefetches);
    if (!sequence)
        return kiln_no_memory();
    sequence->queue = queue;
    sequence->launches = launches;
    sequence->count = count;
    kiln_cuda_plan_prefetches(launches, count, queue->device->cache_bytes, sequence->prefetches);
    kiln_status status = kiln_cuda_record(sequence, NULL, &sequence->plain);
    if (status)
        free(sequence);
    else
        *out_sequence = sequence;
    return status;
}

void kiln_cuda_destroy_sequence(kiln_gpu_sequence *sequence) {
    if (!sequence)
        return;
    kiln_cuda_device *device = sequence->queue->device;
    discard(device, &sequence->plain);
    discard(device, &sequence->stamped);
    kiln_cuda_driver.release(&device->gpu, sequence->launch_logs);
    free(sequence);
}

static kiln_status set_launch(const kiln_gpu_sequence *sequence, int index,
                              kiln_cuda_stamps stamps) {
    node_parameters parameters;
    KILN_TRY(fill_parameters(sequence, index, stamps, &parameters));
    return KILN_CUDA(&sequence->queue->device->api, cuGraphExecKernelNodeSetParams,
                     sequence->plain.executable, sequence->plain.nodes[index], &parameters.node);
}

kiln_status kiln_cuda_set_launch(kiln_gpu_sequence *sequence, int index, kiln_cuda_stamps stamps) {
    return KILN_CUDA_WITHIN(sequence->queue->device, set_launch(sequence, index, stamps));
}

kiln_status kiln_cuda_update_sequence(kiln_gpu_sequence *sequence, int index) {
    discard(sequence->queue->device, &sequence->stamped);
    return kiln_cuda_set_launch(sequence, index, (kiln_cuda_stamps){0});
}

kiln_status kiln_cuda_run_sequence(kiln_gpu_sequence *sequence) {
    return KILN_CUDA_IN(sequence->queue->device, cuGraphLaunch, sequence->plain.executable,
                        sequence->queue->stream);
}
