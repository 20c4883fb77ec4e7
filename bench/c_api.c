/* The C API's side of bench/interfaces.py, which says what is measured. It is both a program,
 *
 *     c_api DEVICE THREADS MODEL WEIGHTS < PATHS
 *
 * and a library, so that C and Python can time their calls on the very same buffers. */
#include "base/clock.h"

#include <kiln/kiln.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_THREADS = 64
};

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "%s\n", otherwise);
        exit(1);
    }
}

static void check(kiln_status status) {
    require(!status, status ? kiln_status_message(status) : "");
}

/* It and its engine last until the exit. */
KILN_API kiln_context *bench_open(const char *path, const char *device);

/* `buffers` are the one input and then the outputs. */
KILN_API void bench_time_calls(kiln_context *context, void *const *buffers, bool on_gpu, int count,
                               double *out_seconds);

kiln_context *bench_open(const char *path, const char *device) {
    kiln_build_options options = {
        .device = device, .threads = 1, .skip_tuning = true, .allow_seeded_weights = true};
    kiln_model *model = NULL;
    kiln_engine *engine = NULL;
    kiln_context *context = NULL;
    check(kiln_model_open(path, NULL, &model));
    check(kiln_engine_build(model, &options, &engine));
    check(kiln_context_create(engine, &context));
    kiln_model_close(model);
    return context;
}

void bench_time_calls(kiln_context *context, void *const *buffers, bool on_gpu, int count,
                      double *out_seconds) {
    kiln_request request = {.inputs = (const void *const *)buffers,
                            .outputs = buffers + 1,
                            .on_device = on_gpu,
                            .has_stream = on_gpu};
    for (int i = 0; i < count; i++) {
        double start_ms = kiln_now_ms();
        check(kiln_context_run(context, &request));
        out_seconds[i] = (kiln_now_ms() - start_ms) / 1000;
    }
}

/* Threads take the lines of standard input in turn. */
static void *detect_listed(void *original) {
    kiln_detector *detector = NULL;
    check(kiln_detector_share(original, &detector));
    for (char path[4096]; fgets(path, sizeof path, stdin);) {
        path[strcspn(path, "\n")] = '\0';
        kiln_image *image = NULL;
        kiln_boxes boxes;
        check(kiln_image_load(path, &image));
        check(kiln_detector_run(detector, (const kiln_image *[]){image}, 1, &boxes));
        kiln_image_free(image);
    }
    kiln_detector_destroy(detector);
    return NULL;
}

static void pictures(const kiln_model *model, const char *device, int thread_count) {
    require(thread_count > 0 && thread_count <= MAX_THREADS, "too few or too many threads");
    kiln_build_options options = {.device = device, .threads = 1, .skip_tuning = true};
    kiln_detector *detector = NULL;
    check(kiln_detector_create(model, &options, NULL, &detector));
    pthread_t threads[MAX_THREADS];
    for (int i = 0; i < thread_count; i++)
        require(pthread_create(&threads[i], NULL, detect_listed, detector) == 0, "no thread");
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    kiln_detector_destroy(detector);
}

int main(int argc, char **argv) {
    require(argc == 5, "bench/interfaces.py runs this program");
    kiln_model *model = NULL;
    check(kiln_model_open(argv[3], argv[4], &model));
    pictures(model, argv[1], atoi(argv[2]));
    kiln_model_close(model);
    return 0;
}
