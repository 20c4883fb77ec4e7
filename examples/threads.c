/* Serves a network with one input from several threads. They share the engine, and so the weights,
 * and each has its own context.
 *
 *     threads MODEL [WEIGHTS] */
#include <kiln/kiln.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    THREADS = 4,
    RUNS = 25
};

/* Returns its kiln_status. */
static void *serve(void *engine) {
    void *input = calloc(1, kiln_engine_input(engine, 0, 0).bytes);
    if (!input)
        abort();
    kiln_context *context = NULL;
    kiln_status status = kiln_context_create(engine, &context);
    for (int run = 0; run < RUNS && !status; run++)
        status = kiln_context_run(context, &(kiln_request){.inputs = (const void *[]){input}});
    kiln_context_destroy(context);
    free(input);
    return status;
}

/* Takes the status, and gives 1 if it is a failure. */
static int report(kiln_status status) {
    if (!status)
        return 0;
    fprintf(stderr, "%s\n", kiln_status_message(status));
    kiln_status_free(status);
    return 1;
}

static int serve_from_threads(kiln_engine *engine) {
    if (kiln_engine_describe(engine).input_count != 1) {
        fputs("this example is for networks with one input\n", stderr);
        return 1;
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, serve, engine) != 0)
            abort();
    int failed = 0;
    for (int i = 0; i < THREADS; i++) {
        void *status = NULL;
        pthread_join(threads[i], &status);
        failed |= report(status);
    }
    if (!failed)
        printf("%d threads made %d runs each\n", THREADS, RUNS);
    return failed;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fputs("usage: threads MODEL [WEIGHTS]\n", stderr);
        return 2;
    }
    /* The callers' threads fill the processor, so a run needs no helpers. */
    kiln_build_options options = {.threads = 1};
    kiln_model *model = NULL;
    kiln_engine *engine = NULL;
    int failed = report(kiln_model_open(argv[1], argv[2], &model)) ||
                 report(kiln_engine_build(model, &options, &engine)) || serve_from_threads(engine);
    kiln_engine_destroy(engine);
    kiln_model_close(model);
    return failed;
}
