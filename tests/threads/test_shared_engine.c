/* Threads that share a model and an engine get the answers that one thread gets. CI also runs this
 * under ThreadSanitizer. */
#include <kiln/kiln.h>

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define NET "tests/data/layers/darknet-yolo-two-heads/net"

enum {
    THREADS = 4,
    RUNS = 20,
    LARGEST_BATCH = 3,
};

typedef struct worker {
    const kiln_model *model;
    const kiln_engine *engine; /* NULL to build one of its own */
    const char *device;
    int number;
    double sum; /* of all that it computed */
    kiln_status status;
} worker;

/* ThreadSanitizer cannot see into pthreadpool's own synchronisation, so runs use no helpers. */
static kiln_status build(const kiln_model *model, const char *device, kiln_engine **out_engine) {
    kiln_build_options options = {
        .device = device, .threads = 1, .batches = (int[]){1, LARGEST_BATCH}, .batch_count = 2};
    return kiln_engine_build(model, &options, out_engine);
}

static void run_batches(worker *self, const kiln_engine *engine, kiln_context *context) {
    size_t count = kiln_engine_input(engine, 0, 0).bytes / sizeof(float);
    float *input = malloc(count * sizeof *input);
    for (int run = 0; input && run < RUNS && !self->status; run++) {
        for (size_t i = 0; i < count; i++)
            input[i] = (float)((i + run) * (self->number + 1) % 17) / 17;
        kiln_request request = {.inputs = (const void *[]){input},
                                .batch = 1 + run % LARGEST_BATCH};
        self->status = kiln_context_run(context, &request);
        kiln_array output = kiln_context_output(context, run % 2);
        for (size_t i = 0; i < output.bytes / sizeof(float); i++)
            self->sum += ((const float *)output.data)[i];
    }
    free(input);
}

static void *work(void *argument) {
    worker *self = argument;
    kiln_engine *own = NULL;
    if (!self->engine)
        self->status = build(self->model, self->device, &own);
    const kiln_engine *engine = own ? own : self->engine;
    kiln_context *context = NULL;
    if (!self->status)
        self->status = kiln_context_create(engine, &context);
    if (!self->status)
        run_batches(self, engine, context);
    kiln_context_destroy(context);
    kiln_engine_destroy(own);
    return NULL;
}

static void check_threads(const char *device, bool shares_engine) {
    kiln_model *model = NULL;
    kiln_engine *engine = NULL;
    assert_null(kiln_model_open(NET ".cfg", NET ".weights", &model));
    if (shares_engine)
        assert_null(build(model, device, &engine));

    worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){model, engine, device, .number = i};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    for (int i = 0; i < THREADS; i++) {
        worker alone = {model, engine, device, .number = i};
        work(&alone);
        assert_null(workers[i].status);
        assert_true(alone.sum != 0);
        assert_true(workers[i].sum == alone.sum);
    }
    kiln_engine_destroy(engine);
    kiln_model_close(model);
}

static void threads_share_a_cpu_engine(void **state) {
    (void)state;
    check_threads("cpu", true);
}

static void threads_share_a_reference_engine(void **state) {
    (void)state;
    check_threads("reference", true);
}

static void threads_build_from_one_model(void **state) {
    (void)state;
    check_threads("cpu", false);
}

typedef struct watcher {
    const kiln_detector *original;
    const kiln_image *image;
    double sum; /* of the scores */
    kiln_status status;
} watcher;

static void *watch(void *argument) {
    watcher *self = argument;
    kiln_detector *detector = NULL;
    self->status = kiln_detector_share(self->original, &detector);
    for (int run = 0; run < RUNS && !self->status; run++) {
        kiln_boxes boxes = {0};
        self->status = kiln_detector_run(detector, &self->image, 1, &boxes);
        for (int i = 0; i < boxes.count; i++)
            self->sum += boxes.items[i].score;
    }
    kiln_detector_destroy(detector);
    return NULL;
}

static void threads_share_a_detector_and_an_image(void **state) {
    (void)state;
    static const uint8_t colours[] = {0, 90, 255, 200, 10, 30, 70, 140, 210, 255, 255, 0};
    kiln_model *model = NULL;
    kiln_detector *detector = NULL;
    kiln_image *image = NULL;
    kiln_build_options options = {.device = "cpu", .threads = 1};
    assert_null(kiln_model_open(NET ".cfg", NET ".weights", &model));
    assert_null(kiln_detector_create(model, &options, NULL, &detector));
    assert_null(kiln_image_from_pixels(&(kiln_pixels){colours, 2, 2}, &image));
    kiln_model_close(model);

    watcher watchers[THREADS], alone = {detector, image};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        watchers[i] = alone;
        assert_int_equal(pthread_create(&threads[i], NULL, watch, &watchers[i]), 0);
    }
    watch(&alone);
    assert_true(alone.sum > 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_null(watchers[i].status);
        assert_true(watchers[i].sum == alone.sum);
    }
    kiln_image_free(image);
    kiln_detector_destroy(detector);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_build_from_one_model),
        cmocka_unit_test(threads_share_a_cpu_engine),
        cmocka_unit_test(threads_share_a_reference_engine),
        cmocka_unit_test(threads_share_a_detector_and_an_image),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
