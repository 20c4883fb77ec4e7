/* The public API, as a program would use it. */
#include "base/blob.h"
#include "base/random.h"
#include "support/expect.h"

#include <kiln/kiln.h>

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CASE "tests/data/layers/darknet-shortcut/net"
#define INPUT "input: 'x' input_shape { dim: 1 dim: 2 dim: 3 dim: 4 }\n"
#define LAYER(type, rest) "layer { name: 'y' type: '" type "' bottom: 'x' top: 'y' " rest " }\n"
#define CONVOLUTION INPUT LAYER("Convolution", "convolution_param { num_output: 5 kernel_size: 2 }")

enum {
    PICTURE = 2 * 3 * 4,
    MAX_BATCH = 4,
    THREADS = 4
};

static float pictures[MAX_BATCH * PICTURE];
static const void *const inputs[] = {pictures};

static kiln_status try_build(const char *prototxt, kiln_build_options options,
                             kiln_engine **out_engine) {
    kiln_model *model;
    kiln_memory_file file = {"net.prototxt", prototxt, strlen(prototxt)};
    KILN_EXPECT_OK(kiln_model_open_memory(&file, NULL, &model));
    options.device = options.device ? options.device : "cpu";
    options.threads = 1;
    kiln_status status = kiln_engine_build(model, &options, out_engine);
    kiln_model_close(model);
    return status;
}

static kiln_engine *build(const char *prototxt, const int *batches, int count) {
    kiln_engine *engine;
    kiln_build_options options = {
        .batches = batches, .batch_count = count, .allow_seeded_weights = true};
    KILN_EXPECT_OK(try_build(prototxt, options, &engine));
    return engine;
}

static kiln_context *context_of(const kiln_engine *engine) {
    kiln_context *context;
    KILN_EXPECT_OK(kiln_context_create(engine, &context));
    return context;
}

/* Also checks that a run writes nothing past the caller's output. */
static void expect_padding_to_be_invisible(const char *prototxt) {
    kiln_engine *engine = build(prototxt, (int[]){4, 2, 4}, 3);
    kiln_context *context = context_of(engine);
    assert_int_equal(kiln_engine_describe(engine).batch_count, 2);
    for (int batch = 1; batch <= MAX_BATCH; batch++) {
        kiln_engine *exact = build(prototxt, &batch, 1);
        kiln_context *exact_context = context_of(exact);
        KILN_EXPECT_OK(kiln_context_run(exact_context, &(kiln_request){inputs}));
        kiln_array expected = kiln_context_output(exact_context, 0);
        size_t count = expected.bytes / sizeof(float);

        float own[512] = {0};
        own[count] = 77;
        for (int is_own = 0; is_own < 2; is_own++) {
            void *const outputs[] = {own};
            KILN_EXPECT_OK(
                kiln_context_run(context, &(kiln_request){inputs, is_own ? outputs : NULL, batch}));
            kiln_array actual = kiln_context_output(context, 0);
            assert_int_equal(actual.bytes, kiln_engine_output(engine, 0, batch).bytes);
            assert_memory_equal(actual.shape.dims, expected.shape.dims,
                                expected.shape.rank * sizeof(int64_t));
            for (size_t i = 0; i < count; i++)
                assert_float_equal(((float *)actual.data)[i], ((float *)expected.data)[i], 1e-5);
        }
        assert_true(own[count] == 77);

        const void *buffer = memcpy(kiln_context_input_buffer(context, 0, batch), pictures,
                                    kiln_engine_input(engine, 0, batch).bytes);
        KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){&buffer, .batch = batch}));
        assert_memory_equal(kiln_context_output(context, 0).data, own, expected.bytes);
        kiln_context_destroy(exact_context);
        kiln_engine_destroy(exact);
    }
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static void a_smaller_batch_runs_padded(void **state) {
    (void)state;
    expect_padding_to_be_invisible(CONVOLUTION);
    expect_padding_to_be_invisible(
        INPUT LAYER("Permute", "permute_param { order: 2 order: 0 order: 1 order: 3 }"));
    expect_padding_to_be_invisible(
        INPUT LAYER("Reshape", "reshape_param { shape { dim: 1 dim: -1 dim: 4 } }"));
}

static void a_network_that_mixes_pictures_is_never_padded(void **state) {
    (void)state;
    kiln_engine *engine = build(INPUT LAYER("Softmax", "softmax_param { axis: 0 }"), (int[]){4}, 1);
    kiln_context *context = context_of(engine);
    KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){inputs, .batch = 4}));
    KILN_EXPECT_FAILURE(kiln_context_run(context, &(kiln_request){inputs, .batch = 3}),
                        KILN_BAD_ARGUMENT, "mixes its pictures");
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static void ragged_rows_leave_out_the_padding(void **state) {
    (void)state;
    kiln_engine *engine = build(
        "input: 'x' input_shape { dim: 1 dim: 6 dim: 1 dim: 1 }\n"
        "layer { name: 'p' type: 'PriorBox' bottom: 'x' bottom: 'x' top: 'p'\n"
        "  prior_box_param { min_size: 1 variance: 0.1 } }\n"
        "layer { name: 'f' type: 'Flatten' bottom: 'x' top: 'f' }\n"
        "layer { name: 's' type: 'Slice' bottom: 'f' top: 'l' top: 'c'\n"
        "  slice_param { slice_point: 4 } }\n"
        "layer { name: 'd' type: 'DetectionOutput' bottom: 'l' bottom: 'c' bottom: 'p' top: 'd'\n"
        "  detection_output_param { num_classes: 2 keep_top_k: 5 confidence_threshold: 0.5 } }\n",
        (int[]){4}, 1);
    kiln_context *context = context_of(engine);
    const float found_then_not[] = {0, 0, 0, 0, 0.1f, 0.9f, 0, 0, 0, 0, 0.9f, 0.1f};
    KILN_EXPECT_OK(
        kiln_context_run(context, &(kiln_request){(const void *[]){found_then_not}, .batch = 2}));
    kiln_array rows = kiln_context_output(context, 0);
    assert_int_equal(rows.shape.dims[2], 1);
    assert_int_equal(rows.bytes, 7 * sizeof(float));
    assert_float_equal(((const float *)rows.data)[2], 0.9f, 1e-6);
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static void an_engine_does_not_need_its_files(void **state) {
    (void)state;
    const char *const devices[] = {"cpu", "reference"};
    for (size_t i = 0; i < KILN_COUNT_OF(devices); i++) {
        char path[] = "/tmp/kiln-test-XXXXXX";
        int file = mkstemp(path);
        kiln_blob *weights;
        KILN_EXPECT_OK(kiln_blob_map_file(CASE ".weights", &weights));
        assert_int_equal(write(file, weights->data, weights->size), weights->size);
        kiln_blob_release(weights);

        kiln_model *model;
        kiln_engine *engine;
        KILN_EXPECT_OK(kiln_model_open(CASE ".cfg", path, &model));
        KILN_EXPECT_OK(
            kiln_engine_build(model, &(kiln_build_options){devices[i], .threads = 1}, &engine));
        assert_int_equal(ftruncate(file, 0), 0); /* a read of the mapping would now be fatal */
        kiln_engine *second;
        KILN_EXPECT_FAILURE(kiln_engine_build(model, NULL, &second), KILN_BAD_INPUT, "rewritten");
        KILN_EXPECT_FAILURE(kiln_engine_save(engine, model, path), KILN_BAD_INPUT, "rewritten");
        kiln_model_close(model);
        close(file);
        unlink(path);

        kiln_context *context = context_of(engine);
        const void *zeros = memset(kiln_context_input_buffer(context, 0, 0), 0,
                                   kiln_engine_input(engine, 0, 0).bytes);
        KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){&zeros}));
        kiln_context_destroy(context);
        kiln_engine_destroy(engine);
    }
}

typedef struct worker {
    const kiln_engine *engine;
    int picture;
    float expected[5 * 2 * 3];
    int mistakes;
} worker;

static void *run_repeatedly(void *argument) {
    worker *w = argument;
    kiln_context *context;
    kiln_status status = kiln_context_create(w->engine, &context);
    const void *input = pictures + w->picture * PICTURE;
    for (int i = 0; i < 200 && !status; i++) {
        status = kiln_context_submit(context, &(kiln_request){&input});
        status = status ? status : kiln_context_wait(context);
        kiln_array output = kiln_context_output(context, 0);
        w->mistakes += status || memcmp(output.data, w->expected, output.bytes) != 0;
    }
    w->mistakes += status != NULL;
    kiln_status_free(status);
    kiln_context_destroy(context);
    return NULL;
}

static void threads_share_an_engine(void **state) {
    (void)state;
    kiln_engine *engine = build(CONVOLUTION, NULL, 0);
    kiln_context *context = context_of(engine);
    worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){engine, i};
        kiln_request request = {(const void *[]){pictures + i * PICTURE},
                                (void *[]){workers[i].expected}};
        KILN_EXPECT_OK(kiln_context_run(context, &request));
        assert_int_equal(pthread_create(&threads[i], NULL, run_repeatedly, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(workers[i].mistakes, 0);
    }
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static bool refuse(void *user, const char *task, int64_t done, int64_t total) {
    (void)user, (void)task, (void)done, (void)total;
    return false;
}

static void a_build_that_cannot_be_met_says_why(void **state) {
    (void)state;
    const char *absent = "absent";
    const struct {
        kiln_build_options options;
        kiln_code code;
        const char *words;
    } cases[] = {
        {{.device = "tpu"}, KILN_BAD_ARGUMENT, "unknown device 'tpu'"},
        {{.device = "cpu:x"}, KILN_BAD_ARGUMENT, "unknown device"},
        {{.device = "cuda:99"}, KILN_UNAVAILABLE, "cuda:99"},
        {{.batches = (int[]){0}, .batch_count = 1}, KILN_BAD_ARGUMENT, "batch of 0"},
        {{.precision = 7}, KILN_BAD_ARGUMENT, "unknown precision"},
        {{.batch_count = 1}, KILN_BAD_ARGUMENT, "does not match its count"},
        {{.outputs = &absent, .output_count = 1}, KILN_BAD_ARGUMENT, "absent"},
        {{.observer.progress = refuse}, KILN_CANCELLED, "cancelled"},
    };
    kiln_engine *engine;
    for (size_t i = 0; i < KILN_COUNT_OF(cases); i++) {
        kiln_build_options options = cases[i].options;
        options.allow_seeded_weights = true;
        KILN_EXPECT_FAILURE(try_build(CONVOLUTION, options, &engine), cases[i].code,
                            cases[i].words);
        assert_null(engine);
    }
    KILN_EXPECT_FAILURE(try_build(CONVOLUTION, (kiln_build_options){0}, &engine), KILN_BAD_ARGUMENT,
                        "no weights");
}

static void a_bad_request_leaves_the_context_usable(void **state) {
    (void)state;
    kiln_engine *engine = build(CONVOLUTION, (int[]){2}, 1);
    kiln_context *context = context_of(engine);
    assert_null(kiln_context_output(context, 0).data);
    assert_null(kiln_engine_input(engine, 1, 0).name);
    assert_null(kiln_engine_output(engine, 0, 3).name);
    KILN_EXPECT_FAILURE(kiln_context_run(context, NULL), KILN_BAD_ARGUMENT, "input 'x'");
    KILN_EXPECT_FAILURE(kiln_context_run(context, &(kiln_request){inputs, .batch = 3}),
                        KILN_BAD_ARGUMENT, "1 to 2, not 3");
    KILN_EXPECT_FAILURE(kiln_context_run(context, &(kiln_request){inputs, .has_stream = true}),
                        KILN_BAD_ARGUMENT, "no stream");
    KILN_EXPECT_FAILURE(kiln_context_run(context, &(kiln_request){inputs, .on_device = true}),
                        KILN_BAD_ARGUMENT, "the caller's outputs");
    KILN_EXPECT_FAILURE(kiln_context_run(context, &(kiln_request){inputs, (void *[]){NULL}}),
                        KILN_BAD_ARGUMENT, "output 'y'");
    KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){inputs}));
    assert_string_equal(kiln_context_output(context, 0).name, "y");
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static void a_handle_that_was_never_made_is_refused(void **state) {
    (void)state;
    kiln_engine *engine;
    kiln_context *context;
    kiln_profile *profile;
    char *text;
    const kiln_status failures[] = {
        kiln_model_open("resnet50", NULL, NULL),
        kiln_engine_build(NULL, NULL, &engine),
        kiln_engine_save(NULL, NULL, NULL),
        kiln_engine_profile(NULL, NULL, &profile),
        kiln_engine_check(NULL, NULL, NULL, NULL),
        kiln_profile_report(NULL, KILN_REPORT_TEXT, &text),
        kiln_context_create(NULL, &context),
        kiln_context_run(NULL, NULL),
        kiln_context_wait(NULL),
        kiln_context_check_overflow(NULL, NULL),
    };
    for (size_t i = 0; i < KILN_COUNT_OF(failures); i++)
        KILN_EXPECT_FAILURE(failures[i], KILN_BAD_ARGUMENT, "is NULL");
    assert_true(!engine && !context && !profile && !text);
    assert_null(kiln_engine_describe(NULL).model);
    assert_null(kiln_engine_input(NULL, 0, 0).name);
    assert_null(kiln_context_input_buffer(NULL, 0, 0));
    assert_null(kiln_context_output(NULL, 0).data);
}

static void a_result_can_be_fed_back_in(void **state) {
    (void)state;
    kiln_engine *engine = build("input: 'x' input_shape { dim: 1 dim: 2 dim: 2 dim: 2 }\n" LAYER(
                                    "Permute", "permute_param { order: 0 order: 3 order: 2 }"),
                                NULL, 0);
    kiln_context *context = context_of(engine);
    KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){inputs}));
    kiln_array swapped = kiln_context_output(context, 0);
    KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){&swapped.data}));
    assert_memory_equal(kiln_context_output(context, 0).data, pictures, swapped.bytes);

    void *own = kiln_context_input_buffer(context, 0, 0);
    KILN_EXPECT_FAILURE(kiln_context_run(context, &(kiln_request){(const void *[]){own}, &own}),
                        KILN_BAD_ARGUMENT, "would overwrite input 'x'");
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static void a_run_on_the_host_waits_for_the_one_before(void **state) {
    (void)state;
    kiln_engine *engine = build(INPUT LAYER("AbsVal", ""), (int[]){2}, 1);
    kiln_context *context = context_of(engine);
    float results[2][PICTURE];
    for (int i = 0; i < 2; i++) {
        kiln_request padded = {(const void *[]){pictures + i * PICTURE}, (void *[]){results[i]}, 1};
        KILN_EXPECT_OK(kiln_context_submit(context, &padded));
    }
    KILN_EXPECT_OK(kiln_context_wait(context));
    for (int i = 0; i < 2 * PICTURE; i++)
        assert_true(results[i / PICTURE][i % PICTURE] == fabsf(pictures[i]));
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

static void a_profile_outlives_its_engine(void **state) {
    (void)state;
    kiln_engine *engine = build(CONVOLUTION, (int[]){1, 3}, 2);
    kiln_profile *profile;
    KILN_EXPECT_FAILURE(kiln_engine_profile(engine, &(kiln_profile_options){.batch = 2}, &profile),
                        KILN_BAD_ARGUMENT, "batch of 2");
    KILN_EXPECT_FAILURE(
        kiln_engine_profile(engine, &(kiln_profile_options){.observer.progress = refuse}, &profile),
        KILN_CANCELLED, "cancelled");
    kiln_profile_options options = {.runs = 7, .warmup_runs = 1, .skip_ceilings = true};
    KILN_EXPECT_OK(kiln_engine_profile(engine, &options, &profile));
    kiln_engine_destroy(engine);
    assert_int_equal(profile->batch, 3);
    assert_int_equal(profile->latency.sample_count, 7);
    for (int format = KILN_REPORT_TEXT; format <= KILN_REPORT_TRTEXEC; format++) {
        char *text;
        KILN_EXPECT_OK(kiln_profile_report(profile, format, &text));
        assert_non_null(strstr(text, format == KILN_REPORT_TEXT ? " y\n" : "\"y\""));
        free(text);
    }
    kiln_profile_free(profile);
}

int main(void) {
    kiln_random_fill(1, -1, 1, pictures, KILN_COUNT_OF(pictures));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_smaller_batch_runs_padded),
        cmocka_unit_test(a_network_that_mixes_pictures_is_never_padded),
        cmocka_unit_test(ragged_rows_leave_out_the_padding),
        cmocka_unit_test(an_engine_does_not_need_its_files),
        cmocka_unit_test(threads_share_an_engine),
        cmocka_unit_test(a_build_that_cannot_be_met_says_why),
        cmocka_unit_test(a_bad_request_leaves_the_context_usable),
        cmocka_unit_test(a_handle_that_was_never_made_is_refused),
        cmocka_unit_test(a_result_can_be_fed_back_in),
        cmocka_unit_test(a_run_on_the_host_waits_for_the_one_before),
        cmocka_unit_test(a_profile_outlives_its_engine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
