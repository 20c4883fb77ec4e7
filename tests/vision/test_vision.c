/* NMS against its definition, and the public detector and classifier. */
#include "base/random.h"
#include "support/expect.h"
#include "vision/clustering.h"

#include <kiln/vision.h>

#include <math.h>
#include <string.h>

static double shared_length(double a, double a_size, double b, double b_size) {
    return fmax(0, fmin(a + a_size / 2, b + b_size / 2) - fmax(a - a_size / 2, b - b_size / 2));
}

static double iou(const kiln_candidate *a, const kiln_candidate *b) {
    double shared = shared_length(a->x, a->width, b->x, b->width) *
                    shared_length(a->y, a->height, b->y, b->height);
    return shared / (a->width * a->height + b->width * b->height - shared);
}

/* Sizes run from `smallest` up by a factor of `spread`. The class is the box's first place. */
static kiln_candidate *random_boxes(uint32_t seed, int count, float smallest, float spread) {
    kiln_candidate *boxes = test_malloc(count * sizeof *boxes);
    kiln_random_fill(seed, 0, 1, (float *)boxes, (size_t)count * KILN_CANDIDATE_FLOATS);
    for (int i = 0; i < count; i++) {
        boxes[i].width = smallest * powf(spread, boxes[i].width);
        boxes[i].height = smallest * powf(spread, boxes[i].height);
        boxes[i].class_id = (float)i;
    }
    return boxes;
}

static void suppression_equals_comparing_every_pair(void **state) {
    (void)state;
    static const float thresholds[] = {0, 0.05f, 0.3f, 0.45f, 0.8f};
    for (uint32_t seed = 0; seed < 20; seed++) {
        int total = 2 + (int)seed * 70, count = total, kept = 0;
        float threshold = thresholds[seed % KILN_COUNT_OF(thresholds)], spread = seed % 2 ? 3 : 50;
        kiln_candidate *boxes = random_boxes(seed, total, 0.03f, spread);
        kiln_candidate *expected = random_boxes(seed, total, 0.03f, spread);
        for (int i = 0; i < total; i++) {
            int other = 0;
            while (other < kept && iou(&expected[other], &expected[i]) <= threshold)
                other++;
            if (other == kept)
                expected[kept++] = expected[i];
        }
        KILN_EXPECT_OK(kiln_suppress((kiln_nms_rule){threshold}, boxes, &count));
        assert_int_equal(count, kept);
        assert_memory_equal(boxes, expected, kept * sizeof *boxes);
        test_free(boxes);
        test_free(expected);
    }
}

static void suppression_takes_a_hundred_thousand_boxes(void **state) {
    (void)state;
    int count = 100000;
    kiln_candidate *boxes = random_boxes(1, count, 1e-5f, 2);
    memcpy(boxes + count / 2, boxes, count / 2 * sizeof *boxes);
    KILN_EXPECT_OK(kiln_suppress((kiln_nms_rule){0.9f}, boxes, &count));
    assert_int_equal(count, 50000);
    test_free(boxes);
}

static kiln_model *model_of(const char *cfg) {
    kiln_model *model;
    KILN_EXPECT_OK(
        kiln_model_open_memory(&(kiln_memory_file){"net.cfg", cfg, strlen(cfg)}, NULL, &model));
    return model;
}

static const kiln_build_options in_pairs = {
    .device = "cpu", .threads = 1, .batches = (const int[]){2}, .batch_count = 1};

static void a_classifier_takes_any_count_of_pixel_buffers(void **state) {
    (void)state;
    kiln_model *model = model_of("[net]\nwidth=1\nheight=2\nchannels=3\n[avgpool]");
    kiln_classifier *classifier;
    KILN_EXPECT_OK(kiln_classifier_create(
        model, &in_pairs, &(kiln_vision_options){.scale = {1}, .top = 2}, &classifier));
    kiln_model_close(model);

    static const uint8_t rows[] = {10, 20, 30, 255, 30, 40, 50}; /* the fourth is a gap */
    static const kiln_channel_order orders[] = {KILN_CHANNELS_RGB, KILN_CHANNELS_BGR,
                                                KILN_CHANNELS_GRAY};
    kiln_image *images[3];
    for (int i = 0; i < 3; i++)
        KILN_EXPECT_OK(
            kiln_image_from_pixels(&(kiln_pixels){rows, 1, 2, orders[i], 4}, &images[i]));
    kiln_classes results[3];
    KILN_EXPECT_OK(kiln_classifier_run(classifier, (const kiln_image *const *)images, 3, results));
    for (int i = 0; i < 3; i++) {
        assert_int_equal(results[i].count, 2);
        assert_string_equal(results[i].items[0].label, i == 0 ? "2" : "0");
        assert_float_equal(results[i].items[0].score, i == 2 ? 20 : 40, 1e-4);
        kiln_image_free(images[i]);
    }
    kiln_classifier_destroy(classifier);
}

static void a_detector_gives_boxes_in_the_whole_pictures_pixels(void **state) {
    (void)state;
    /* Black makes every entry 0: a box of the anchor's size in the middle, scoring 1/4. */
    kiln_model *model =
        model_of("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[route]\nlayers=0,0\n"
                 "[yolo]\nclasses=1\nanchors=4,2");
    kiln_vision_options options = {
        .crop = {10, 0, 20, 40}, .has_threshold = true, .threshold = 0.2f};
    kiln_detector *detector;
    KILN_EXPECT_OK(kiln_detector_create(model, &in_pairs, &options, &detector));
    kiln_model_close(model);
    assert_int_equal(kiln_detector_describe(detector).class_count, 1);

    static const uint8_t black[40 * 30];
    kiln_image *image, *too_small;
    KILN_EXPECT_OK(
        kiln_image_from_pixels(&(kiln_pixels){black, 30, 40, KILN_CHANNELS_GRAY}, &image));
    KILN_EXPECT_OK(
        kiln_image_from_pixels(&(kiln_pixels){black, 29, 40, KILN_CHANNELS_GRAY}, &too_small));
    kiln_boxes found;
    KILN_EXPECT_FAILURE(kiln_detector_run(detector, (const kiln_image *[]){NULL}, 1, &found),
                        KILN_BAD_ARGUMENT, "image 0 is NULL");
    KILN_EXPECT_FAILURE(kiln_detector_run(detector, (const kiln_image *[]){too_small}, 1, &found),
                        KILN_BAD_INPUT, "crop");
    KILN_EXPECT_OK(kiln_detector_run(detector, (const kiln_image *[]){image}, 1, &found));
    assert_int_equal(found.count, 1);
    assert_memory_equal(&found.items[0].x, ((float[]){15, 15, 10, 10}), 4 * sizeof(float));
    kiln_image_free(image);
    kiln_image_free(too_small);
    kiln_detector_destroy(detector);
}

static void null_and_impossible_arguments_are_refused(void **state) {
    (void)state;
    kiln_detector *detector;
    kiln_image *image;
    KILN_EXPECT_FAILURE(kiln_detector_create(NULL, NULL, NULL, &detector), KILN_BAD_ARGUMENT,
                        "model");
    KILN_EXPECT_FAILURE(kiln_detector_share(NULL, &detector), KILN_BAD_ARGUMENT, "original");
    KILN_EXPECT_FAILURE(kiln_classifier_run(NULL, NULL, 0, NULL), KILN_BAD_ARGUMENT, "classifier");
    KILN_EXPECT_FAILURE(kiln_image_load(NULL, &image), KILN_BAD_ARGUMENT, "path");
    KILN_EXPECT_FAILURE(kiln_image_decode(NULL, 9, &image), KILN_BAD_ARGUMENT, "bytes");
    assert_null(kiln_detector_describe(NULL).engine);
    assert_null(kiln_image_pixels(NULL).data);
    kiln_model *model = model_of("[net]\ninputs=1\n[softmax]");
    KILN_EXPECT_FAILURE(kiln_model_set_vision_options(model, &(kiln_vision_options){.fit = 9}),
                        KILN_BAD_ARGUMENT, "fit");
    kiln_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(suppression_equals_comparing_every_pair),
        cmocka_unit_test(suppression_takes_a_hundred_thousand_boxes),
        cmocka_unit_test(a_classifier_takes_any_count_of_pixel_buffers),
        cmocka_unit_test(a_detector_gives_boxes_in_the_whole_pictures_pixels),
        cmocka_unit_test(null_and_impossible_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
