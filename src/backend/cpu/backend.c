/* The CPU device: plans channels-last, lowers nodes to phases, and packs the weights. */
#include "backend/cpu/program.h"
#include "optimize/optimize.h"

#include <stdio.h>
#include <stdlib.h>

static kiln_status open_device(const kiln_device_options *options, kiln_device **out_device) {
    *out_device = NULL;
    kiln_cpu_machine machine;
    KILN_TRY(kiln_cpu_detect(&machine));
    KILN_TRY(kiln_host_open(&kiln_cpu_backend, options, out_device));
    kiln_host_device *device = (kiln_host_device *)*out_device;
    snprintf(device->base.description, sizeof device->base.description, "%s, %s, %d thread%s",
             machine.processor, machine.kernels->name, device->threads,
             device->threads == 1 ? "" : "s");
    return NULL;
}

static void destroy_program(kiln_program *base) {
    kiln_cpu_program *program = (kiln_cpu_program *)base;
    if (!program)
        return;
    kiln_blob_release(program->weights);
    kiln_plan_destroy(base->plan);
    free(program);
}

static kiln_status build(kiln_cpu_program *program, kiln_graph *graph,
                         const kiln_observer *observer) {
    static const kiln_layout_rules rules = {
        .float_type = KILN_FLOAT32, .channel_alignment = 1, .demand = kiln_cpu_demand};
    kiln_status status = kiln_optimize_strides(graph);
    if (status) {
        kiln_graph_destroy(graph);
        return status;
    }
    KILN_TRY(kiln_plan_create(graph, &rules, &program->host.base.plan));
    /* Three quarters more than the graph has, and 32 MB. Early layers gain most, and come first. */
    program->spare_floats = kiln_host_constant_bytes(graph) / sizeof(float) * 3 / 4 + (8 << 20);
    KILN_TRY(kiln_cpu_lower(program));
    KILN_TRY(kiln_plan_assign_memory(program->host.base.plan));
    program->host.scratch_bytes = kiln_cpu_scratch_bytes(program);
    return kiln_cpu_pack(program, observer);
}

kiln_status kiln_cpu_compile(const kiln_cpu_machine *machine, kiln_device *device,
                             kiln_graph *graph, const kiln_compile_options *options,
                             kiln_program **out_program) {
    *out_program = NULL;
    kiln_cpu_program *program = malloc(sizeof *program);
    if (!program) {
        kiln_graph_destroy(graph);
        return kiln_no_memory();
    }
    *program = (kiln_cpu_program){
        .host = {.base = {.device = device, .precision = KILN_PRECISION_FP32}, .run = kiln_cpu_run},
        .machine = *machine,
        .threads = ((const kiln_host_device *)device)->threads,
        .without_winograd = options->without_winograd,
    };
    kiln_status status = build(program, graph, options->observer);
    if (status)
        destroy_program(&program->host.base);
    else
        *out_program = &program->host.base;
    return status;
}

static kiln_status compile(kiln_device *device, kiln_graph *graph,
                           const kiln_compile_options *options, kiln_program **out_program) {
    *out_program = NULL;
    kiln_cpu_machine machine;
    kiln_status status = kiln_cpu_detect(&machine);
    if (!status)
        return kiln_cpu_compile(&machine, device, graph, options, out_program);
    kiln_graph_destroy(graph);
    return status;
}

const kiln_backend kiln_cpu_backend = {
    .name = "cpu",
    .wants_optimized_graph = true,
    .open = open_device,
    .compile = compile,
    .destroy_program = destroy_program,
    KILN_HOST_FUNCTIONS,
};
