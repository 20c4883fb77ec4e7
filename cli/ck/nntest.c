/* kiln ck fullyconnected, conv and the other nntest programs: their inputs, and one operator. */
#include "ck/nntest.h"

#include "backend/opencl/opencl.h"
#include "base/clock.h"
#include "ck/variables.h"
#include "import/paths.h"
#include "measure/optest/runner.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct program {
    kiln_nntest_run run;
    float weight, bias; /* one constant for all */
    bool prints_input, prints_weights, prints_output;
    int platform, device; /* CK's choice for OpenCL, or -1 */
    kiln_case_graph built;
    const void *inputs[KILN_MAX_CASE_INPUTS];
    kiln_engine *engine;
    kiln_context *context;
} program;

static kiln_status read_variables(program *p) {
    const kiln_nntest_settings *settings = p->run.call->settings;
    kiln_nntest_variables v = {0};
    const kiln_op_case *c = &p->run.tested;
    p->run.tested = kiln_nntest_case(&v, settings->op, settings->side);
    bool is_conv = c->op == KILN_CASE_CONV;
    if (is_conv || c->op == KILN_CASE_FULLYCONNECTED) {
        p->weight = (float)kiln_nntest_number(&v, "CK_IN_WEIGHTS_CONST_VALUE", is_conv ? 1.1 : 1);
        p->bias = (float)kiln_nntest_number(&v, "CK_IN_BIAS_CONST_VALUE", is_conv ? 1.1 : 0);
    }
    p->prints_input = kiln_nntest_whole(&v, "CK_PRINT_IN_TENSOR", 0, 0);
    p->prints_weights = kiln_nntest_whole(&v, "CK_PRINT_WEIGHTS_TENSOR", 0, 0);
    p->prints_output = kiln_nntest_whole(&v, "CK_PRINT_OUT_TENSOR", 0, 0);
    p->platform = kiln_nntest_whole(&v, "CK_COMPUTE_PLATFORM_ID", -1, 0);
    p->device = kiln_nntest_whole(&v, "CK_COMPUTE_DEVICE_ID", -1, 0);
    p->run.threshold = kiln_nntest_number(&v, "CK_ABS_DIFF_THRESHOLD", 0.001);
    p->run.row_sum = NAN;
    if (c->op == KILN_CASE_SOFTMAX && kiln_nntest_number(&v, "CK_DIFF_MIN", 0) == 0)
        p->run.row_sum = kiln_nntest_number(&v, "CK_SOFTMAX_BATCH_SUM", 1);
    KILN_TRY(v.status);
    if (p->run.threshold < 0)
        return kiln_fail(KILN_BAD_INPUT, "CK_ABS_DIFF_THRESHOLD must not be below 0");
    if (c->op == KILN_CASE_SOFTMAX && (c->input.dims[2] != 1 || c->input.dims[3] != 1))
        return kiln_fail(KILN_BAD_INPUT, "softmax needs CK_IN_SHAPE_H and CK_IN_SHAPE_W to be 1");
    return NULL;
}

/* ---- Values ---- */

/* A matrix of gemm may come from a file of raw floats. Gives NULL if it does not. */
static kiln_status read_matrix(kiln_call *call, const kiln_port *port, const void **out_values) {
    *out_values = NULL;
    const char *name = kiln_ck_text("CK_DATASET_FILENAME", NULL);
    if (!name)
        return NULL;
    const char *folder = kiln_ck_text("CK_DATASET_PATH", "");
    bool lacks_slash = kiln_is_folder(folder) && folder[strlen(folder) - 1] != '/';
    const char *path = kiln_arena_printf(&call->arena, "%s%s%s.%s", folder, lacks_slash ? "/" : "",
                                         name, port->name);
    if (!path)
        return kiln_no_memory();
    if (!kiln_path_exists(path))
        return NULL;
    kiln_blob *file;
    KILN_TRY(kiln_blob_map_file(path, &file));
    KILN_TRY(kiln_call_keep(call, file));
    const int64_t *dims = port->tensor->shape.dims;
    if (file->size != kiln_tensor_bytes(port->tensor))
        return kiln_fail(KILN_BAD_INPUT,
                         "%s: a %" PRId64 "x%" PRId64 " matrix takes %zu bytes, but there are %zu",
                         path, dims[2], dims[3], kiln_tensor_bytes(port->tensor), file->size);
    *out_values = file->data;
    return NULL;
}

static kiln_status make_input(program *p, kiln_nntest_random *random, int index) {
    kiln_call *call = p->run.call;
    const kiln_port *port = &p->built.graph->inputs.items[index];
    bool is_gemm = p->run.tested.op == KILN_CASE_GEMM;
    if (is_gemm)
        KILN_TRY(read_matrix(call, port, &p->inputs[index]));
    if (!p->inputs[index]) {
        int64_t count = kiln_shape_elements(&port->tensor->shape);
        float *values = KILN_NEW(&call->arena, float, count);
        if (!values)
            return kiln_no_memory();
        kiln_nntest_fill(random, values, count);
        p->inputs[index] = values;
    }
    if (!p->prints_input)
        return NULL;
    return kiln_nntest_print(is_gemm ? port->name : "Input", &port->tensor->shape,
                             p->inputs[index]);
}

static void fill_with(const kiln_tensor *constant, float value) {
    float *values = constant->values->data;
    for (int64_t i = 0, count = kiln_shape_elements(&constant->shape); i < count; i++)
        values[i] = value;
}

static kiln_status make_values(program *p) {
    kiln_nntest_random random = kiln_nntest_seed(p->run.tested.seed);
    for (int i = 0; i < p->built.graph->inputs.count; i++)
        KILN_TRY(make_input(p, &random, i));
    const kiln_tensor *weights = p->built.weights;
    if (!weights)
        return NULL;
    float *values = weights->values->data;
    if (p->run.tested.op == KILN_CASE_DEPTHWISECONV) { /* drawn tap by tap, for every filter */
        for (int64_t tap = 0; tap < p->built.terms; tap++)
            for (int64_t filter = 0; filter < weights->shape.dims[0]; filter++)
                kiln_nntest_fill(&random, &values[filter * p->built.terms + tap], 1);
    } else {
        fill_with(weights, p->weight);
        fill_with(p->built.bias, p->bias);
    }
    return p->prints_weights ? kiln_nntest_print("Weights", &weights->shape, values) : NULL;
}

/* ---- The run ---- */

/* CK's choice counts unless kiln is told of another back end, or of a device by its number. */
static kiln_status choose_device(const program *p, const char **device) {
    bool is_open = !*device || strcmp(*device, "auto") == 0 || strcmp(*device, "opencl") == 0;
    if (!is_open || (p->platform < 0 && p->device < 0))
        return NULL;
    int index;
    KILN_TRY(kiln_annotate(
        kiln_opencl_device_index(kiln_max(p->platform, 0), kiln_max(p->device, 0), &index),
        "CK_COMPUTE_PLATFORM_ID and CK_COMPUTE_DEVICE_ID"));
    *device = kiln_arena_printf(&p->run.call->arena, "opencl:%d", index);
    return *device ? NULL : kiln_no_memory();
}

static kiln_status set_up(program *p) {
    kiln_nntest_run *run = &p->run;
    kiln_call *call = run->call;
    kiln_build_options build = call->build;
    build.precision = KILN_PRECISION_FP32;
    build.without_winograd = true;
    KILN_TRY(choose_device(p, &build.device));
    KILN_TRY(kiln_case_build(&run->tested, &p->built));
    KILN_TRY(make_values(p));
    run->output_shape = p->built.output;
    if (run->tested.op == KILN_CASE_FULLYCONNECTED)
        for (int i = 0; i < 3; i++)
            run->output_shape.dims[1 + i] = run->tested.output[i];
    run->output = KILN_NEW(&call->arena, float, kiln_shape_elements(&run->output_shape));
    if (!run->output)
        return kiln_no_memory();
    kiln_graph *graph = p->built.graph;
    p->built.graph = NULL;
    KILN_TRY(kiln_engine_build_graph(NULL, call->command->name, graph, &build, &p->engine));
    run->device = kiln_engine_describe(p->engine).device;
    return kiln_context_create(p->engine, &p->context);
}

static kiln_status run_program(program *p) {
    kiln_nntest_run *run = &p->run;
    KILN_TRY(read_variables(p));
    KILN_TRY(kiln_nntest_read_expected(run));
    double start_ms = kiln_now_ms();
    KILN_TRY(set_up(p));
    run->setup_ms = kiln_now_ms() - start_ms;
    kiln_request request = {.inputs = p->inputs, .outputs = (void *[]){run->output}};
    KILN_TRY(kiln_context_run(p->context, &request));
    kiln_latency latency;
    KILN_TRY(kiln_time_case(p->context, p->inputs, 0, &run->call->arena, &latency));
    run->test_ms = latency.median;
    if (p->prints_output) {
        kiln_shape stored = kiln_engine_output(p->engine, 0, 0).shape;
        KILN_TRY(kiln_nntest_print("Output", &stored, run->output));
    }
    return kiln_nntest_report(run);
}

static kiln_status nntest(kiln_call *call) {
    program p = {.run = {.call = call}};
    kiln_status status = run_program(&p);
    kiln_context_destroy(p.context);
    kiln_engine_destroy(p.engine);
    kiln_graph_destroy(p.built.graph);
    return status;
}

static const kiln_option options[] = {
    {"expect", "FILE", kiln_option_string, offsetof(kiln_nntest_settings, expected_path),
     "validate against a saved tmp-ck-output.json or .bin"},
    {0},
};

#define SHAPE_VARIABLES "CK_IN_SHAPE_N, _C, _H and _W"
#define CONSTANT_VARIABLES "CK_IN_WEIGHTS_CONST_VALUE and CK_IN_BIAS_CONST_VALUE"
#define CONV_VARIABLES \
    SHAPE_VARIABLES ", CK_OUT_SHAPE_C, CK_CONV_KERNEL, _STRIDE and _PAD,\n" CONSTANT_VARIABLES
#define OUTPUT_VARIABLES SHAPE_VARIABLES ", and CK_OUT_SHAPE_C, _H and _W"

#define PROGRAM(program_name, case_op, default_side, what, variables)                             \
    const kiln_command kiln_ck_##program_name = {                                                 \
        .name = #program_name,                                                                    \
        .summary = "Run nntest's " what,                                                          \
        .details = "It reads " variables ".\nThe input comes from CK_SEED, and --expect uses "    \
                   "CK_ABS_DIFF_THRESHOLD. It writes\ntmp-ck-output.bin, tmp-ck-output.json and " \
                   "tmp-ck-timer.json in the current folder.",                                    \
        .shared = KILN_TAKES_DEVICE,                                                              \
        .groups = {{options}},                                                                    \
        .settings_size = sizeof(kiln_nntest_settings),                                            \
        .defaults = &(const kiln_nntest_settings){default_side, case_op},                         \
        .run = nntest,                                                                            \
    }

PROGRAM(fullyconnected, KILN_CASE_FULLYCONNECTED, 0, "fully connected layer",
        SHAPE_VARIABLES ", CK_OUT_SHAPE_C,\n" CONSTANT_VARIABLES);
PROGRAM(conv, KILN_CASE_CONV, KILN_NNTEST_CONV_SIDE, "convolution", CONV_VARIABLES);
PROGRAM(directconv, KILN_CASE_CONV, 5, "direct convolution", CONV_VARIABLES);
PROGRAM(winogradconv, KILN_CASE_CONV, 5, "Winograd convolution, computed directly", CONV_VARIABLES);
PROGRAM(depthwiseconv, KILN_CASE_DEPTHWISECONV, 0, "depthwise convolution",
        SHAPE_VARIABLES ",\nand CK_DEPTHWISE_KERNEL, _STRIDE, _PAD and _DEPTH_MULTIPLIER");
PROGRAM(avgpool, KILN_CASE_AVGPOOL, 0, "average pool",
        SHAPE_VARIABLES ",\nCK_POOL_KERNEL, _STRIDE, _PAD and _PAD_SCHEME, and CK_EXCLUDE_PADDING");
PROGRAM(softmax, KILN_CASE_SOFTMAX, 0, "softmax", "CK_IN_SHAPE_N and _C");
PROGRAM(gemm, KILN_CASE_GEMM, 0, "matrix product",
        "CK_GEMM_M, _N, _K, _ALPHA and _BETA, and CK_DATASET_PATH and _FILENAME");
PROGRAM(reshape, KILN_CASE_RESHAPE, 0, "reshape", OUTPUT_VARIABLES);
PROGRAM(resizebilinear, KILN_CASE_RESIZEBILINEAR, 0, "bilinear resize", OUTPUT_VARIABLES);
