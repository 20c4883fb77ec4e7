/* Fails each allocation of an engine's whole life in turn. A failure that kiln gets over, as it
 * does in the cache, must leave the answers right.
 *
 * `test_engine_allocation DEVICE MODEL [WEIGHTS]` does the same for any small network. */
#include "engine/scarcity.h"
#include "measure/inputs.h"
#include "measure/verify.h"
#include "support/expect.h"

#include <kiln/profile.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LAYERS "tests/data/layers/"
#define DARKNET(name) LAYERS "darknet-" name "/net.cfg", LAYERS "darknet-" name "/net.weights"
#define CAFFE(name) LAYERS "caffe-" name "/net.prototxt", LAYERS "caffe-" name "/net.caffemodel"

typedef struct subject {
    const char *device, *model, *weights;
} subject;

/* What a life with memory to spare made. Each piece of work makes one part again. */
typedef struct life {
    subject subject;
    kiln_build_options options;
    kiln_arena arena;
    kiln_device *device;
    kiln_model *model;
    kiln_graph *graph;
    const void *const *inputs;
    kiln_engine *engine, *saved;
    kiln_context *context; /* it has run */
    kiln_profile *profile;
    char engine_file[32];
} life;

static const kiln_profile_options timing = {.runs = 1, .warmup_runs = 1, .skip_ceilings = true};

static int be_born(void **state) {
    life *l = calloc(1, sizeof *l);
    if (!l)
        return -1;
    *l = (life){*(const subject *)*state, .engine_file = "/tmp/kiln-test-XXXXXX"};
    l->options = (kiln_build_options){l->subject.device, .threads = 1, .skip_tuning = true,
                                      .allow_seeded_weights = true};
    *state = l;
    close(mkstemp(l->engine_file));
    kiln_status status = kiln_device_open(l->subject.device, 1, NULL, &l->device);
    if (kiln_status_code(status) == KILN_UNAVAILABLE) {
        kiln_status_free(status);
        return 0;
    }
    KILN_EXPECT_OK(status);
    KILN_EXPECT_OK(kiln_model_open(l->subject.model, l->subject.weights, &l->model));
    KILN_EXPECT_OK(kiln_model_import(l->model, &l->options, KILN_IMPORT_TO_RUN, &l->graph));
    KILN_EXPECT_OK(kiln_seeded_inputs(l->graph, &l->arena, &l->inputs));
    KILN_EXPECT_OK(kiln_engine_build_on(l->device, l->model, &l->options, &l->engine));
    KILN_EXPECT_OK(kiln_context_create(l->engine, &l->context));
    KILN_EXPECT_OK(kiln_context_run(l->context, &(kiln_request){l->inputs}));
    return 0;
}

static int die(void **state) {
    life *l = *state;
    kiln_profile_free(l->profile);
    kiln_context_destroy(l->context);
    kiln_engine_destroy(l->engine);
    kiln_engine_destroy(l->saved);
    kiln_graph_destroy(l->graph);
    kiln_model_close(l->model);
    kiln_device_close(l->device);
    kiln_arena_free(&l->arena);
    unlink(l->engine_file);
    free(l);
    return 0;
}

static kiln_status answer_from(const life *l, const char *path, const char *weights) {
    kiln_model *model;
    kiln_engine *engine;
    kiln_context *context = NULL;
    KILN_TRY(kiln_model_open(path, weights, &model));
    kiln_status status = kiln_engine_build_on(l->device, model, &l->options, &engine);
    kiln_model_close(model);
    if (!status)
        status = kiln_context_create(engine, &context);
    if (!status)
        status = kiln_context_run(context, &(kiln_request){l->inputs});
    for (int i = 0; !status && i < l->graph->outputs.count; i++) {
        kiln_array actual = kiln_context_output(context, i);
        kiln_array expected = kiln_context_output(l->context, i);
        assert_int_equal(actual.bytes, expected.bytes);
        assert_memory_equal(actual.data, expected.data, expected.bytes);
    }
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    return status;
}

static kiln_status answer(void *user) {
    const life *l = user;
    return answer_from(l, l->subject.model, l->subject.weights);
}

static kiln_status answer_from_engine_file(void *user) {
    const life *l = user;
    return answer_from(l, l->engine_file, NULL);
}

static kiln_status open_device(void *user) {
    kiln_device *device;
    KILN_TRY(kiln_device_open(((const life *)user)->subject.device, 2, NULL, &device));
    kiln_device_close(device);
    return NULL;
}

static kiln_status save(void *user) {
    const life *l = user;
    return kiln_engine_save(l->saved, l->model, l->engine_file);
}

static kiln_status verify(void *user) {
    const life *l = user;
    kiln_arena arena = {0};
    kiln_verification job = {l->engine, l->graph, l->inputs, kiln_tolerance(KILN_PRECISION_FP16)};
    kiln_status status = kiln_verify(&job, &arena);
    kiln_arena_free(&arena);
    assert_true(status || job.passed);
    return status;
}

static kiln_status check(void *user) {
    const life *l = user;
    kiln_spot_check result;
    KILN_TRY(kiln_engine_check(l->engine, l->model, NULL, &result));
    assert_true(result.error <= result.bound);
    return NULL;
}

static kiln_status profile(void *user) {
    kiln_profile *result;
    KILN_TRY(kiln_engine_profile(((const life *)user)->engine, &timing, &result));
    kiln_profile_free(result);
    return NULL;
}

static kiln_status report(void *user) {
    for (int format = KILN_REPORT_TEXT; format <= KILN_REPORT_TRTEXEC; format++) {
        char *text;
        KILN_TRY(kiln_profile_report(((const life *)user)->profile, format, &text));
        free(text);
    }
    return NULL;
}

static void starve(life *l, const char *name, kiln_test_work *work) {
    if (!l->device)
        skip();
    print_message("%s, %s on %s: %ld allocations\n", l->subject.model, name, l->subject.device,
                  kiln_test_fail_each_allocation(work, l));
}

static void building_and_running(void **state) {
    starve(*state, "opening the device", open_device);
    starve(*state, "building", answer);
}

static void saving_and_loading(void **state) {
    life *l = *state;
    const kiln_named_shape input = {"data", kiln_engine_input(l->engine, 0, 0).shape};
    const char *output = kiln_engine_output(l->engine, 0, 0).name;
    kiln_build_options stored = l->options;
    stored.batches = (int[]){1};
    stored.shapes = &input;
    stored.outputs = &output;
    stored.batch_count = stored.shape_count = stored.output_count = 1;
    KILN_EXPECT_OK(kiln_engine_build_on(l->device, l->model, &stored, &l->saved));
    starve(l, "saving", save);
    starve(l, "loading", answer_from_engine_file);
}

static void measuring(void **state) {
    life *l = *state;
    starve(l, "verifying", verify);
    starve(l, "checking", check);
    starve(l, "profiling", profile);
    KILN_EXPECT_OK(kiln_engine_profile(l->engine, &timing, &l->profile));
    starve(l, "reporting", report);
}

#define ON(test, ...) \
    cmocka_unit_test_prestate_setup_teardown(test, be_born, die, (&(subject){__VA_ARGS__}))

int main(int argc, char **argv) {
    if (argc > 2) {
        const struct CMUnitTest chosen[] = {ON(building_and_running, argv[1], argv[2], argv[3])};
        return cmocka_run_group_tests(chosen, NULL, NULL);
    }
    const struct CMUnitTest tests[] = {
        ON(building_and_running, "cpu", CAFFE("batchnorm-scale")),
        ON(building_and_running, "cpu", DARKNET("yolo-two-heads")),
        ON(building_and_running, "cpu", "tests/data/small.onnx"),
        ON(building_and_running, "reference", LAYERS "caffe-v1-format/net.prototxt"),
        ON(building_and_running, "opencl", DARKNET("upsample")),
        ON(building_and_running, "cuda", DARKNET("upsample")),
        ON(saving_and_loading, "cpu", DARKNET("shortcut")),
        ON(measuring, "cpu", DARKNET("shortcut")),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
