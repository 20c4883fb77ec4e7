#include "gpu/rig.h"

#include "backend/gpu/driver.h"
#include "base/random.h"
#include "support/run.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static kiln_device *device_under_test;

static int hand_out_device(void **state) {
    *state = device_under_test;
    return 0;
}

int rig_run_on_gpus(const struct CMUnitTest *tests, size_t count) {
    int devices = 0, failures = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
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
    return devices ? failures != 0 : KILN_TEST_SKIPPED;
}

kiln_builder rig_begin(void) {
    kiln_builder b = {0};
    KILN_EXPECT_OK(kiln_graph_create(&b.graph));
    kiln_begin_layer(&b, "first", "test");
    return b;
}

kiln_graph *rig_end(kiln_builder *b, kiln_tensor *output) {
    kiln_add_output(b, "y", output);
    KILN_EXPECT_OK(kiln_builder_take_status(b));
    KILN_EXPECT_OK(kiln_graph_link(b->graph));
    return b->graph;
}

kiln_tensor *rig_weights(kiln_builder *b, kiln_shape shape, float size) {
    kiln_tensor *weights;
    KILN_EXPECT_OK(kiln_graph_add_constant(b->graph, KILN_FLOAT32, &shape, &weights));
    kiln_random_fill(weights->id, -size, size, weights->values->data, kiln_shape_elements(&shape));
    return weights;
}

rig rig_build(kiln_device *device, const kiln_graph *graph, kiln_compile_options options) {
    rig r = {device->backend};
    kiln_graph *clone;
    KILN_EXPECT_OK(kiln_graph_clone(graph, &clone));
    KILN_EXPECT_OK(r.backend->compile(device, clone, &options, &r.program));
    KILN_EXPECT_OK(r.backend->create_session(r.program, &r.session));
    KILN_EXPECT_OK(kiln_test_make_inputs(&r.arena, graph, 1, &r.inputs));
    r.outputs = KILN_NEW(&r.arena, void *, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        size_t count = kiln_shape_elements(&graph->outputs.items[i].tensor->shape);
        r.outputs[i] = memset(KILN_NEW(&r.arena, float, count), 0xff, count * sizeof(float));
    }
    return r;
}

int rig_run(rig *r) {
    int overflow;
    KILN_EXPECT_OK(r->backend->submit(
        r->session, &(kiln_bindings){(const void *const *)r->inputs, r->outputs}));
    KILN_EXPECT_OK(r->backend->wait(r->session, &overflow));
    return overflow;
}

void rig_free(rig *r) {
    r->backend->destroy_session(r->session);
    r->backend->destroy_program(r->program);
    kiln_arena_free(&r->arena);
}

double rig_disagreement(rig *r, const kiln_graph *graph) {
    void **expected;
    KILN_EXPECT_OK(kiln_test_evaluate(&r->arena, graph, r->inputs, &expected));
    double worst = 0;
    for (int i = 0; i < graph->outputs.count; i++) {
        const kiln_tensor *output = graph->outputs.items[i].tensor;
        worst = fmax(worst, kiln_test_disagreement(expected[output->id], r->outputs[i],
                                                   kiln_shape_elements(&output->shape)));
    }
    return worst;
}
