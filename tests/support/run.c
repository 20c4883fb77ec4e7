#include "support/run.h"

#include "base/random.h"
#include "graph/element.h"
#include "graph/ops.h"
#include "optimize/optimize.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTES = 256,
    GUARD_VALUE = 0xff, /* NaN as a float, so that an element left unwritten fails too */
};

static void fill_input(const kiln_tensor *tensor, uint32_t seed, void *values) {
    for (int64_t i = 0; i < kiln_shape_elements(&tensor->shape); i++) {
        int64_t bits = kiln_random_bits(seed, (uint32_t)i) >> 8;
        if (tensor->dtype == KILN_FLOAT32)
            kiln_store_real(tensor->dtype, values, i, (double)(bits % 2048) / 1024 - 1);
        else if (tensor->dtype == KILN_UINT8 || tensor->dtype == KILN_BOOL)
            kiln_store_integer(tensor->dtype, values, i,
                               tensor->dtype == KILN_BOOL ? bits & 1 : bits);
        else
            kiln_store_integer(tensor->dtype, values, i, bits % 10 - 5);
    }
}

kiln_status kiln_test_make_inputs(kiln_arena *arena, const kiln_graph *graph, uint32_t seed,
                                  void ***out_inputs) {
    void **inputs = *out_inputs = KILN_NEW(arena, void *, graph->inputs.count);
    if (!inputs)
        return kiln_no_memory();
    for (int port = 0; port < graph->inputs.count; port++) {
        const kiln_tensor *tensor = graph->inputs.items[port].tensor;
        inputs[port] = kiln_arena_alloc(arena, kiln_tensor_bytes(tensor), 1);
        if (!inputs[port])
            return kiln_no_memory();
        fill_input(tensor, kiln_random_bits(seed, port), inputs[port]);
    }
    return NULL;
}

static kiln_status evaluate_node(kiln_arena *arena, const kiln_node *node, void **tensors) {
    const void **inputs = KILN_NEW(arena, const void *, node->input_count);
    if (!inputs)
        return kiln_no_memory();
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? tensors[node->inputs[i]->id] : NULL;
    void *outputs[KILN_MAX_NODE_OUTPUTS];
    for (int i = 0; i < node->output_count; i++) {
        outputs[i] = kiln_arena_alloc(arena, kiln_tensor_bytes(node->outputs[i]), 1);
        if (!outputs[i])
            return kiln_no_memory();
        tensors[node->outputs[i]->id] = outputs[i];
    }
    return kiln_op_info_of(node->op)->reference(node, &(kiln_operands){inputs, outputs});
}

kiln_status kiln_test_evaluate(kiln_arena *arena, const kiln_graph *graph, void *const *inputs,
                               void ***out_tensors) {
    void **tensors = *out_tensors = KILN_NEW(arena, void *, graph->tensors.count);
    if (!tensors)
        return kiln_no_memory();
    for (int id = 0; id < graph->tensors.count; id++)
        if (graph->tensors.items[id]->values)
            tensors[id] = graph->tensors.items[id]->values->data;
    for (int port = 0; port < graph->inputs.count; port++)
        tensors[graph->inputs.items[port].tensor->id] = inputs[port];
    for (int i = 0; i < graph->nodes.count; i++)
        KILN_TRY(evaluate_node(arena, graph->nodes.items[i], tensors));
    return NULL;
}

static kiln_status make_guarded_outputs(kiln_arena *arena, const kiln_graph *graph,
                                        void ***out_outputs) {
    void **outputs = *out_outputs = KILN_NEW(arena, void *, graph->outputs.count);
    if (!outputs)
        return kiln_no_memory();
    for (int port = 0; port < graph->outputs.count; port++) {
        size_t size = kiln_tensor_bytes(graph->outputs.items[port].tensor) + 2 * GUARD_BYTES;
        char *bytes = kiln_arena_alloc(arena, size, 1);
        if (!bytes)
            return kiln_no_memory();
        memset(bytes, GUARD_VALUE, size);
        outputs[port] = bytes + GUARD_BYTES;
    }
    return NULL;
}

static kiln_status check_guards(const kiln_port *port, const unsigned char *output) {
    const unsigned char *end = output + kiln_tensor_bytes(port->tensor);
    for (int i = 0; i < GUARD_BYTES; i++)
        if (output[-1 - i] != GUARD_VALUE || end[i] != GUARD_VALUE)
            return kiln_fail(KILN_DEVICE_ERROR, "a write went outside output '%s'", port->name);
    return NULL;
}

static kiln_status run_once(kiln_arena *arena, kiln_session *session, const kiln_graph *graph,
                            void *const *inputs, void ***out_outputs) {
    const kiln_backend *backend = session->program->device->backend;
    KILN_TRY(make_guarded_outputs(arena, graph, out_outputs));
    kiln_bindings bindings = {(const void *const *)inputs, *out_outputs};
    int overflow_step;
    KILN_TRY(backend->submit(session, &bindings));
    KILN_TRY(backend->wait(session, &overflow_step));
    if (overflow_step != KILN_NO_OVERFLOW)
        return kiln_fail(KILN_DEVICE_ERROR, "FP16 overflowed in step %d", overflow_step);
    for (int port = 0; port < graph->outputs.count; port++)
        KILN_TRY(check_guards(&graph->outputs.items[port], (*out_outputs)[port]));
    return NULL;
}

static kiln_status run_twice(kiln_arena *arena, kiln_session *session, const kiln_graph *graph,
                             void *const *inputs, void ***out_outputs) {
    void **again;
    KILN_TRY(run_once(arena, session, graph, inputs, out_outputs));
    KILN_TRY(run_once(arena, session, graph, inputs, &again));
    for (int i = 0; i < graph->outputs.count; i++) {
        const kiln_port *port = &graph->outputs.items[i];
        if (memcmp(again[i], (*out_outputs)[i], kiln_tensor_bytes(port->tensor)) != 0)
            return kiln_fail(KILN_DEVICE_ERROR, "output '%s' differs between runs", port->name);
    }
    return NULL;
}

static kiln_status compile(kiln_device *device, const kiln_graph *graph,
                           const kiln_compile_options *options, kiln_program **out_program) {
    kiln_graph *clone;
    KILN_TRY(kiln_graph_clone(graph, &clone));
    kiln_status status = device->backend->wants_optimized_graph ? kiln_optimize(clone) : NULL;
    if (status) {
        kiln_graph_destroy(clone);
        return status;
    }
    return device->backend->compile(device, clone, options, out_program);
}

kiln_status kiln_test_run(kiln_arena *arena, kiln_device *device, const kiln_graph *graph,
                          const kiln_compile_options *options, void *const *inputs,
                          void ***out_outputs) {
    const kiln_backend *backend = device->backend;
    kiln_program *program;
    kiln_session *session;
    KILN_TRY(compile(device, graph, options, &program));
    kiln_status status = backend->create_session(program, &session);
    if (!status) {
        status = run_twice(arena, session, graph, inputs, out_outputs);
        backend->destroy_session(session);
    }
    backend->destroy_program(program);
    return status;
}

double kiln_test_disagreement(const float *expected, const float *actual, int64_t count) {
    double difference = 0, magnitude = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(expected[i]) || !isfinite(actual[i])) {
            if (expected[i] != actual[i])
                return INFINITY;
            continue;
        }
        difference = fmax(difference, fabs((double)expected[i] - actual[i]));
        magnitude = fmax(magnitude, fabsf(expected[i]));
    }
    return difference > 0 ? difference / magnitude : 0;
}

/* The element that differs most; the first NaN if there is one. */
static int64_t worst_element(const kiln_tensor *tensor, const void *expected, const void *actual) {
    int64_t worst = 0;
    double largest = 0;
    for (int64_t i = 0; i < kiln_shape_elements(&tensor->shape); i++) {
        double difference = fabs(kiln_load_real(tensor->dtype, expected, i) -
                                 kiln_load_real(tensor->dtype, actual, i));
        if (isnan(difference))
            return i;
        worst = difference > largest ? i : worst;
        largest = fmax(largest, difference);
    }
    return worst;
}

kiln_status kiln_test_compare(const kiln_tensor *tensor, const void *expected, const void *actual,
                              kiln_precision precision) {
    double bound = precision == KILN_PRECISION_FP16 ? 2e-2 : 2e-4, error;
    if (tensor->dtype == KILN_FLOAT32)
        error = kiln_test_disagreement(expected, actual, kiln_shape_elements(&tensor->shape));
    else
        error = memcmp(expected, actual, kiln_tensor_bytes(tensor)) == 0 ? 0 : INFINITY;
    if (error <= bound)
        return NULL;
    int64_t worst = worst_element(tensor, expected, actual);
    return kiln_fail(KILN_DEVICE_ERROR, "off by %.3g: element %" PRId64 " of %s is %g, not %g",
                     error, worst, kiln_shape_name(&tensor->shape).text,
                     kiln_load_real(tensor->dtype, actual, worst),
                     kiln_load_real(tensor->dtype, expected, worst));
}

static kiln_status check(kiln_arena *arena, kiln_device *device, const kiln_graph *graph,
                         const kiln_compile_options *options) {
    void **inputs, **expected, **actual;
    KILN_TRY(kiln_test_make_inputs(arena, graph, 1, &inputs));
    KILN_TRY(kiln_test_evaluate(arena, graph, inputs, &expected));
    KILN_TRY(kiln_test_run(arena, device, graph, options, inputs, &actual));
    for (int i = 0; i < graph->outputs.count; i++) {
        const kiln_port *port = &graph->outputs.items[i];
        kiln_status status = kiln_test_compare(port->tensor, expected[port->tensor->id], actual[i],
                                               options->precision);
        KILN_TRY(kiln_annotate(status, "output '%s'", port->name));
    }
    return NULL;
}

kiln_status kiln_test_check(kiln_device *device, const kiln_graph *graph,
                            const kiln_compile_options *options) {
    kiln_arena arena = {0};
    kiln_status status = check(&arena, device, graph, options);
    kiln_arena_free(&arena);
    return status;
}

kiln_status kiln_test_open_device(const char *id, int threads, kiln_device **out_device) {
    size_t length = strcspn(id, ":");
    kiln_device_options options = {id[length] ? (int)strtol(id + length + 1, NULL, 10) : 0,
                                   threads};
    for (const kiln_backend *const *backend = kiln_backends; *backend; backend++) {
        if (strlen((*backend)->name) != length || strncmp((*backend)->name, id, length) != 0)
            continue;
        int count;
        KILN_TRY((*backend)->count_devices(&count));
        if (options.index >= count)
            return kiln_fail(KILN_UNAVAILABLE, "there is no device %s", id);
        return (*backend)->open(&options, out_device);
    }
    return kiln_fail(KILN_BAD_ARGUMENT, "no back end is named '%s'", id);
}
