/* The C API's side of bench/interfaces.py, which says what is measured.
 *
 *     c_api calls DEVICE MODEL
 *     c_api pictures DEVICE THREADS MODEL WEIGHTS < PATHS */
#include "base/clock.h"
#include "base/dynlib.h"

#include <kiln/kiln.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CALLS = 2000,
    FILL_BYTE = 0x3c, /* four of them are the float 0.0115 */
    MAX_PORTS = 16,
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

/* Memory that was never written would all be one cached page. */
static void *allocate_on_host(size_t bytes) {
    void *pointer = malloc(bytes);
    return pointer ? memset(pointer, FILL_BYTE, bytes) : NULL;
}

/* The driver's calls give 0 for success. */
static void *allocate_on_gpu(size_t bytes) {
    struct driver {
        int (*retain_context)(void **out_context, int device);
        int (*set_context)(void *context);
        int (*allocate)(void **out_pointer, size_t size);
        int (*fill)(void *pointer, unsigned char value, size_t size);
    } cuda;
    static const kiln_symbol symbols[] = {
        {"cuDevicePrimaryCtxRetain", offsetof(struct driver, retain_context)},
        {"cuCtxSetCurrent", offsetof(struct driver, set_context)},
        {"cuMemAlloc_v2", offsetof(struct driver, allocate)},
        {"cuMemsetD8_v2", offsetof(struct driver, fill)},
    };
    check(kiln_load_library((const char *[]){"libcuda.so.1", NULL}, symbols,
                            sizeof symbols / sizeof *symbols, &cuda));
    void *primary = NULL, *pointer = NULL;
    bool failed = cuda.retain_context(&primary, 0) || cuda.set_context(primary) ||
                  cuda.allocate(&pointer, bytes) || cuda.fill(pointer, FILL_BYTE, bytes);
    return failed ? NULL : pointer;
}

/* Prints a JSON array of each call's microseconds. The buffers last until the exit. */
static void time_calls(const kiln_engine *engine, kiln_context *context, bool on_gpu) {
    static void *buffers[2 * MAX_PORTS];
    kiln_engine_info info = kiln_engine_describe(engine);
    require(info.input_count <= MAX_PORTS && info.output_count <= MAX_PORTS, "too many ports");
    for (int i = 0; i < info.input_count + info.output_count; i++) {
        kiln_array port = i < info.input_count
                              ? kiln_engine_input(engine, i, 0)
                              : kiln_engine_output(engine, i - info.input_count, 0);
        buffers[i] = (on_gpu ? allocate_on_gpu : allocate_on_host)(port.bytes);
        require(buffers[i], "out of memory");
    }
    kiln_request request = {.inputs = (const void *const *)buffers,
                            .outputs = buffers + info.input_count,
                            .on_device = on_gpu,
                            .has_stream = on_gpu};
    static double times[CALLS];
    for (int i = 0; i < CALLS; i++) {
        double start = kiln_now_ms();
        check(kiln_context_run(context, &request));
        times[i] = (kiln_now_ms() - start) * 1000;
    }
    for (int i = 0; i < CALLS; i++)
        printf("%c%.2f", i ? ',' : '[', times[i]);
    puts("]");
}

static void calls(const kiln_model *model, const char *device) {
    kiln_build_options options = {
        .device = device, .threads = 1, .skip_tuning = true, .allow_seeded_weights = true};
    kiln_engine *engine = NULL;
    kiln_context *context = NULL;
    check(kiln_engine_build(model, &options, &engine));
    check(kiln_context_create(engine, &context));
    time_calls(engine, context, false);
    if (strcmp(device, "cuda") == 0)
        time_calls(engine, context, true);
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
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
    bool is_calls = argc >= 4 && strcmp(argv[1], "calls") == 0;
    require(is_calls || argc == 6, "bench/interfaces.py runs this program");
    char **files = argv + (is_calls ? 3 : 4);
    kiln_model *model = NULL;
    check(kiln_model_open(files[0], files[1], &model));
    if (is_calls)
        calls(model, argv[2]);
    else
        pictures(model, argv[2], atoi(argv[3]));
    kiln_model_close(model);
    return 0;
}
