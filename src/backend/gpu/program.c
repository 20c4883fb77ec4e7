#include "backend/gpu/program.h"

#include "backend/host_threads.h"

#include <stdio.h>
#include <stdlib.h>

/* -1 unless the variable holds a small whole number. */
static int number_from_environment(const char *name) {
    const char *text = getenv(name);
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : -1;
    return end != text && !*end && value >= 0 && value <= 1000 ? (int)value : -1;
}

/* A processor behind OpenCL compiles slowly and gains little, so it is tuned only on request. */
static kiln_gpu_tuning decide_tuning(const kiln_gpu_device *device,
                                     const kiln_compile_options *options) {
    int count = number_from_environment("KILN_GPU_CANDIDATES");
    int forced = number_from_environment("KILN_GPU_CANDIDATE");
    bool is_by_hand = count > 0 || forced >= 0;
    return (kiln_gpu_tuning){
        .max_candidates = count > 0 ? count : KILN_GPU_DEFAULT_CANDIDATES,
        .measures = !options->skip_tuning && forced < 0 && (device->base.is_gpu || count > 0),
        .has_budget = !is_by_hand,
        .first = kiln_max(forced, 0),
        .log_path = getenv("KILN_GPU_TUNE_LOG"),
    };
}

static kiln_status decide_precision(const kiln_graph *graph, const kiln_compile_options *options,
                                    kiln_precision *out_precision) {
    bool fits = false;
    if (options->precision == KILN_PRECISION_FP16)
        KILN_TRY(kiln_gpu_check_fp16_range(graph, options->observer, &fits));
    *out_precision = fits ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32;
    return NULL;
}

static bool touches_fp16(const kiln_plan *plan, const kiln_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++) {
        if (kiln_plan_view(plan, tensors[i])->dtype == KILN_FLOAT16)
            return true;
    }
    return false;
}

static void label_step(const kiln_plan *plan, kiln_step *step, const kiln_gpu_kernel *kernel) {
    bool is_fp16 = touches_fp16(plan, step->inputs.items, step->inputs.count) ||
                   touches_fp16(plan, step->outputs.items, step->outputs.count);
    for (int i = 0; i < kernel->arguments.count; i++) {
        const kiln_gpu_argument *argument = &kernel->arguments.items[i];
        is_fp16 |= argument->kind == KILN_GPU_PACKED && argument->packing.dtype == KILN_FLOAT16;
    }
    step->precision = is_fp16 ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32;
    snprintf(step->kernel, sizeof step->kernel, "%s", kernel->name);
}

static kiln_status prepare_steps(kiln_gpu_program *program, const kiln_gpu_tuning *tuning,
                                 const kiln_compile_options *options, pthreadpool_t threads) {
    const kiln_plan *plan = program->base.plan;
    program->steps = KILN_NEW(&plan->graph->arena, kiln_gpu_step, program->lowered.tasks.count);
    if (!program->steps)
        return kiln_no_memory();
    KILN_TRY(kiln_gpu_choose_kernels(program, tuning, options, threads));
    for (int i = 0; i < program->lowered.tasks.count; i++)
        label_step(plan, plan->steps.items[i], program->steps[i].kernel);
    return kiln_gpu_upload_weights(program, threads);
}

static kiln_status build(kiln_gpu_program *program, kiln_graph *graph,
                         const kiln_compile_options *options) {
    const kiln_gpu_device *device = program->device;
    const kiln_gpu_tuning tuning = decide_tuning(device, options);
    const kiln_gpu_wishes wishes = {program->base.precision == KILN_PRECISION_FP16 ? KILN_FLOAT16
                                                                                   : KILN_FLOAT32,
                                    tuning.max_candidates, options->without_winograd};
    kiln_status status = kiln_gpu_lower_graph(device, graph, wishes, &program->lowered);
    program->base.plan = program->lowered.plan;
    KILN_TRY(status);

    kiln_thread_pool pool = {0};
    KILN_TRY(kiln_thread_pool_start(&pool, device->host_threads ? device->host_threads
                                                                : kiln_available_threads()));
    status = prepare_steps(program, &tuning, options, kiln_thread_pool_handle(&pool));
    kiln_thread_pool_stop(&pool);
    return status;
}

kiln_status kiln_gpu_compile(kiln_device *device, kiln_graph *graph,
                             const kiln_compile_options *options, kiln_program **out_program) {
    *out_program = NULL;
    kiln_gpu_program *program = calloc(1, sizeof *program);
    if (!program) {
        kiln_graph_destroy(graph);
        return kiln_no_memory();
    }
    program->base.device = device;
    program->device = (kiln_gpu_device *)device;
    kiln_status status = decide_precision(graph, options, &program->base.precision);
    if (status)
        kiln_graph_destroy(graph);
    else
        status = build(program, graph, options);
    if (status)
        kiln_gpu_destroy_program(&program->base);
    else
        *out_program = &program->base;
    return status;
}

void kiln_gpu_destroy_program(kiln_program *base) {
    kiln_gpu_program *program = (kiln_gpu_program *)base;
    if (!program)
        return;
    kiln_gpu_device *device = program->device;
    for (int i = 0; i < program->functions.count; i++)
        device->driver->unload(device, program->functions.items[i]);
    for (int i = 0; i < program->weights.count; i++)
        device->driver->release(device, program->weights.items[i]);
    kiln_blob_release(base->kernels);
    kiln_plan_destroy(base->plan);
    free(program);
}
