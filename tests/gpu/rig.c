#include "gpu/rig.h"

#include "backend/gpu/driver.h"
#include "backend/host.h"
#include "base/random.h"
#include "graph/element.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_device *device_under_test;

void rig_check(kiln_status status, const char *what) {
    if (status)
        fail_msg("%s: %s", what, kiln_status_message(status));
}

static int hand_out_device(void **state) {
    *state = device_under_test;
    return 0;
}

int rig_run_on_gpus(const struct CMUnitTest *tests, size_t count) {
    int devices = 0, failures = 0;
    for (const kiln_backend *const *backend = kiln_backends; *backend; backend++) {
        if ((*backend)->compile != kiln_gpu_compile)
            continue;
        kiln_status status = (*backend)->open(&(kiln_device_options){0}, &device_under_test);
        printf("%s: %s\n", (*backend)->name,
               status ? kiln_status_message(status) : device_under_test->description);
        kiln_status_free(status);
        if (status)
            continue;
        devices++;
        failures += _cmocka_run_group_tests((*backend)->name, tests, count, hand_out_device, NULL);
        (*backend)->close(device_under_test);
    }
    return devices ? failures != 0 : 77;
}

kiln_builder rig_begin(void) {
    kiln_builder b = {0};
    rig_ok(kiln_graph_create(&b.graph));
    kiln_begin_layer(&b, "first", "test");
    return b;
}

kiln_graph *rig_end(kiln_builder *b, kiln_tensor *output) {
    kiln_add_output(b, "y", output);
    rig_ok(kiln_builder_take_status(b));
    rig_ok(kiln_graph_link(b->graph));
    return b->graph;
}

kiln_tensor *rig_weights(kiln_builder *b, kiln_shape shape, float size) {
    kiln_tensor *weights;
    rig_ok(kiln_graph_add_constant(b->graph, KILN_FLOAT32, &shape, &weights));
    kiln_random_fill(weights->id, -size, size, weights->values->data, kiln_shape_elements(&shape));
    return weights;
}

static size_t bytes_of(const kiln_tensor *tensor) {
    return kiln_shape_elements(&tensor->shape) * kiln_dtype_size(tensor->dtype);
}

rig rig_build(kiln_device *device, const kiln_graph *graph, kiln_compile_options options) {
    rig r = {device->backend};
    kiln_graph *clone;
    rig_ok(kiln_graph_clone(graph, &clone));
    rig_ok(r.backend->compile(device, clone, &options, &r.program));
    rig_ok(r.backend->create_session(r.program, &r.session));
    for (int i = 0; i < graph->inputs.count; i++) {
        const kiln_tensor *input = graph->inputs.items[i].tensor;
        r.inputs[i] = malloc(bytes_of(input) + 1);
        assert_non_null(r.inputs[i]);
        kiln_random_fill(100 + i, -1, 1, r.inputs[i], kiln_shape_elements(&input->shape));
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        size_t bytes = bytes_of(graph->outputs.items[i].tensor);
        r.outputs[i] = malloc(bytes + 1);
        assert_non_null(r.outputs[i]);
        memset(r.outputs[i], 0xff, bytes);
    }
    return r;
}

int rig_run(rig *r) {
    int overflow;
    rig_ok(r->backend->submit(r->session,
                              &(kiln_bindings){(const void *const *)r->inputs, r->outputs}));
    rig_ok(r->backend->wait(r->session, &overflow));
    return overflow;
}

void rig_free(rig *r) {
    r->backend->destroy_session(r->session);
    r->backend->destroy_program(r->program);
    for (int i = 0; i < RIG_MAX_PORTS; i++) {
        free(r->inputs[i]);
        free(r->outputs[i]);
    }
}

static double disagreement(const kiln_tensor *tensor, const void *actual, const void *expected) {
    double difference = 0, magnitude = 1e-30;
    for (int64_t i = 0; i < kiln_shape_elements(&tensor->shape); i++) {
        double wanted = kiln_load_real(tensor->dtype, expected, i);
        double error = fabs(kiln_load_real(tensor->dtype, actual, i) - wanted);
        difference = isnan(error) ? INFINITY : fmax(difference, error);
        magnitude = fmax(magnitude, fabs(wanted));
    }
    return difference / magnitude;
}

double rig_disagreement(const rig *r, const kiln_graph *graph) {
    kiln_device *device;
    rig_ok(kiln_reference_backend.open(&(kiln_device_options){.threads = 1}, &device));
    rig reference = rig_build(device, graph, (kiln_compile_options){KILN_PRECISION_FP32});
    for (int i = 0; i < graph->inputs.count; i++)
        memcpy(reference.inputs[i], r->inputs[i], bytes_of(graph->inputs.items[i].tensor));
    rig_run(&reference);
    double worst = 0;
    for (int i = 0; i < graph->outputs.count; i++)
        worst = fmax(worst, disagreement(graph->outputs.items[i].tensor, r->outputs[i],
                                         reference.outputs[i]));
    rig_free(&reference);
    kiln_reference_backend.close(device);
    return worst;
}
