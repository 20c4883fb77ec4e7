/* Numbers are read and written with a point, though the host program has chosen a decimal comma. */
#include "engine/device.h"
#include "engine/model.h"
#include "support/expect.h"

#include "support/run.h"
#include <kiln/vision.h>

#include <kiln/profile.h>

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each multiplies by 1.5. */
static const char darknet[] =
    "[net]\nwidth=1\nheight=1\nchannels=3\n[upsample]\nstride=1\nscale=1.5";
static const char caffe[] =
    "input: 'x' input_shape { dim: [1, 3, 1, 1] }"
    "layer { type: 'Power' bottom: 'x' top: 'y' power_param { scale: 1.5 } }";

static const kiln_build_options on_cpu = {.device = "cpu", .threads = 1};

static kiln_model *model_of(const char *text) {
    kiln_model *model;
    KILN_EXPECT_OK(
        kiln_model_open_memory(&(kiln_memory_file){"net", text, strlen(text)}, NULL, &model));
    return model;
}

/* Takes the model, and checks the score of a grey pixel of 10. */
static void expect_score(kiln_model *model, const kiln_build_options *build, float score,
                         const char *words) {
    kiln_classifier *classifier;
    kiln_image *image;
    kiln_classes classes;
    KILN_EXPECT_OK(kiln_classifier_create(model, build, NULL, &classifier));
    KILN_EXPECT_OK(
        kiln_image_from_pixels(&(kiln_pixels){(uint8_t[]){10}, 1, 1, KILN_CHANNELS_GRAY}, &image));
    KILN_EXPECT_OK(kiln_classifier_run(classifier, (const kiln_image *[]){image}, 1, &classes));
    assert_float_equal(classes.items[0].score, score, 1e-3 * score);
    assert_non_null(strstr(kiln_classifier_describe(classifier).preprocessing, words));
    kiln_image_free(image);
    kiln_classifier_destroy(classifier);
    kiln_model_close(model);
}

static void models_are_read(void **state) {
    (void)state;
    expect_score(model_of(darknet), &on_cpu, 15.0f / 255, "scale 0.00392");
    expect_score(model_of(caffe), &on_cpu, 15, "scale 1");
}

static void a_configuration_is_read(void **state) {
    (void)state;
    static const char text[] = "[property]\nonnx-file=a\nnet-scale-factor=0.5\noffsets=1.25;2;3";
    kiln_blob *bytes;
    kiln_arena arena = {0};
    kiln_nvinfer config;
    KILN_EXPECT_OK(kiln_blob_borrow(text, strlen(text), &bytes));
    KILN_EXPECT_OK(kiln_nvinfer_parse(&arena, bytes, &config));
    assert_true(config.scale == 0.5 && config.offsets.items[0] == 1.25);
    kiln_blob_release(bytes);
    kiln_arena_free(&arena);
}

static void json_is_written_and_read(void **state) {
    (void)state;
    kiln_model *model = model_of(caffe);
    KILN_EXPECT_OK(kiln_model_set_vision_options(model, &(kiln_vision_options){.scale = {0.25f}}));
    const kiln_blob *stored = kiln_source_find(model->source, KILN_FILE_RECIPE).bytes;
    assert_non_null(memmem(stored->data, stored->size, "0.25", 4));
    expect_score(model, &on_cpu, 3.75f, "scale 0.25");
}

static void kernel_source_is_written(void **state) {
    (void)state;
    static const char *const ids[] = {"cuda", "opencl"};
    int tried = 0;
    for (size_t i = 0; i < KILN_COUNT_OF(ids); i++) {
        kiln_device *device = NULL;
        kiln_status_free(kiln_test_open_device(ids[i], 1, &device));
        if (!device)
            continue;
        kiln_device_close(device);
        tried++;
        expect_score(model_of(caffe),
                     &(kiln_build_options){ids[i], KILN_PRECISION_FP32, .skip_tuning = true}, 15,
                     "");
    }
    if (!tried)
        skip();
}

static void reports_are_written(void **state) {
    (void)state;
    kiln_step_profile step = {
        .name = "a", .kernel = "k", .time_ms = 1.25, .mean_ms = 1.25, .median_ms = 1.25};
    kiln_profile profile = {"net", "cpu",          "a processor",  KILN_PRECISION_FP32,
                            1,     .steps = &step, .step_count = 1};
    for (kiln_report_format format = KILN_REPORT_TEXT; format <= KILN_REPORT_TRTEXEC; format++) {
        char *text;
        KILN_EXPECT_OK(kiln_profile_report(&profile, format, &text));
        assert_null(strstr(text, "1,25"));
        assert_true(strstr(text, "1.25") ||
                    strstr(text, "1249.999")); /* a trace has microseconds */
        ;
        free(text);
    }
}

static void the_hosts_locale_is_left_alone(void **state) {
    (void)state;
    char text[8];
    snprintf(text, sizeof text, "%.1f", 1.5);
    assert_string_equal(text, "1,5");
}

int main(void) {
    setenv("LOCPATH", KILN_LOCALES, 1);
    if (!setlocale(LC_NUMERIC, "comma"))
        return KILN_TEST_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_are_read),
        cmocka_unit_test(a_configuration_is_read),
        cmocka_unit_test(json_is_written_and_read),
        cmocka_unit_test(kernel_source_is_written),
        cmocka_unit_test(reports_are_written),
        cmocka_unit_test(the_hosts_locale_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
