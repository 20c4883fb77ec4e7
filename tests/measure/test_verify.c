/* `verify` against faults planted in a device. */
#include "measure/inputs.h"
#include "measure/verify.h"
#include "support/expect.h"

#include <string.h>

#define CONV(name, bottom, parameters)                                                    \
    "layer { name: '" name "' type: 'Convolution' bottom: '" bottom "' top: '" name "'\n" \
    "  convolution_param { num_output: 8 " parameters " } }\n" RELU(name)
#define DENSE(name, bottom)                                                                \
    "layer { name: '" name "' type: 'InnerProduct' bottom: '" bottom "' top: '" name "'\n" \
    "  inner_product_param { num_output: 12 } }\n" RELU(name)
#define RELU(top) "layer { name: '" top "_relu' type: 'ReLU' bottom: '" top "' top: '" top "' }\n"

/* The optimiser moves c's stride into b, and fuses each dense layer's ReLU through a reshape. */
static const char *const layers[] = {
    "input: 'x' input_shape { dim: 1 dim: 3 dim: 9 dim: 9 }\n",
    CONV("a", "x", "kernel_size: 3 pad: 1"),
    CONV("b", "a", "kernel_size: 3 pad: 1"),
    CONV("c", "b", "kernel_size: 1 stride: 2"),
    DENSE("d", "c"),
    DENSE("e", "d"),
};

static const kiln_backend *real;
static const char *faulty_layer;

static bool is_named(const kiln_graph *graph, int layer, const char *name) {
    return name && strcmp(graph->layers.items[layer].name, name) == 0;
}

/* Swaps the faulty layer's ReLU for a slightly leaky one. */
static kiln_status compile_with_fault(kiln_device *device, kiln_graph *graph,
                                      const kiln_compile_options *options,
                                      kiln_program **out_program) {
    for (int i = 0; i < graph->nodes.count; i++) {
        kiln_node *node = graph->nodes.items[i];
        if (node->op == KILN_OP_CONV && is_named(graph, node->layers.items[0], faulty_layer))
            node->activation = (kiln_activation){KILN_ACT_LEAKY, 0.05f};
    }
    return real->compile(device, graph, options, out_program);
}

static kiln_status submit_with_fault(kiln_session *session, const kiln_bindings *bindings) {
    KILN_TRY(real->submit(session, bindings));
    *(float *)bindings->outputs[0] += 1;
    return NULL;
}

typedef struct trial {
    kiln_arena arena;
    kiln_backend backend;
    kiln_device *device;
    kiln_engine *engine;
    kiln_graph *graph;
    kiln_verification job;
} trial;

static void run_trial(trial *t, const char *layer, bool spoils_whole_runs) {
    KILN_EXPECT_OK(kiln_device_open("cpu", 1, NULL, &t->device));
    real = t->device->backend;
    t->backend = *real;
    t->backend.compile = compile_with_fault;
    t->backend.submit = spoils_whole_runs ? submit_with_fault : real->submit;
    t->device->backend = &t->backend;
    faulty_layer = layer;

    const char *text = "";
    for (size_t i = 0; i < KILN_COUNT_OF(layers); i++)
        text = kiln_arena_printf(&t->arena, "%s%s", text, layers[i]);
    kiln_model *model;
    kiln_build_options options = {.threads = 1, .allow_seeded_weights = true};
    KILN_EXPECT_OK(kiln_model_open_memory(&(kiln_memory_file){"net.prototxt", text, strlen(text)},
                                          NULL, &model));
    KILN_EXPECT_OK(kiln_engine_build_on(t->device, model, &options, &t->engine));
    KILN_EXPECT_OK(kiln_model_import(model, &options, KILN_IMPORT_TO_RUN, &t->graph));
    kiln_model_close(model);
    t->job = (kiln_verification){t->engine, t->graph, .bound = kiln_tolerance(KILN_PRECISION_FP32)};
    KILN_EXPECT_OK(kiln_seeded_inputs(t->graph, &t->arena, &t->job.inputs));
    KILN_EXPECT_OK(kiln_verify(&t->job, &t->arena));
}

static void end_trial(trial *t) {
    kiln_graph_destroy(t->graph);
    kiln_engine_destroy(t->engine);
    kiln_device_close(t->device);
    kiln_arena_free(&t->arena);
}

static void a_sound_device_passes_every_step(void **state) {
    (void)state;
    trial t = {0};
    run_trial(&t, NULL, false);
    assert_true(t.job.passed);
    for (int i = 0; i < t.job.step_count; i++)
        assert_int_equal(t.job.steps[i].verdict, KILN_VERDICT_OK);
    end_trial(&t);
}

static void the_faulty_step_alone_is_blamed(void **state) {
    (void)state;
    const char *const names[] = {"a", "b", "c", "d", "e"};
    for (size_t n = 0; n < KILN_COUNT_OF(names); n++) {
        trial t = {0};
        run_trial(&t, names[n], false);
        assert_false(t.job.passed);
        assert_true(t.job.first_failure >= 0);
        const kiln_step *step = t.job.steps[t.job.first_failure].step;
        assert_true(is_named(t.graph, step->layers.items[0], names[n]));
        for (int i = t.job.first_failure + 1; i < t.job.step_count; i++) {
            assert_int_equal(t.job.steps[i].verdict, KILN_VERDICT_OK);
            assert_true(t.job.steps[i].inherited_error > t.job.bound);
        }
        end_trial(&t);
    }
}

static void a_fault_of_whole_runs_is_caught(void **state) {
    (void)state;
    trial t = {0};
    run_trial(&t, NULL, true);
    assert_false(t.job.passed);
    assert_int_equal(t.job.first_failure, -1);
    end_trial(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_device_passes_every_step),
        cmocka_unit_test(the_faulty_step_alone_is_blamed),
        cmocka_unit_test(a_fault_of_whole_runs_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
