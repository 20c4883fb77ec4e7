/* Runs a network on inputs of zeros, and prints where each output is largest.
 *
 *     run MODEL [WEIGHTS] */
#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_largest(kiln_array output) {
    if (output.dtype != KILN_FLOAT32 || output.bytes == 0)
        return;
    const float *values = output.data;
    size_t best = 0;
    for (size_t i = 1; i < output.bytes / sizeof *values; i++)
        if (values[i] > values[best])
            best = i;
    printf("%s: %g at %zu\n", output.name, values[best], best);
}

static kiln_status run_on_zeros(const kiln_engine *engine, kiln_context *context) {
    kiln_engine_info info = kiln_engine_describe(engine);
    const void **inputs = calloc(info.input_count, sizeof *inputs);
    if (!inputs)
        abort();
    /* Any memory would do. On a GPU the context's own saves a copy. */
    for (int i = 0; i < info.input_count; i++)
        inputs[i] = memset(kiln_context_input_buffer(context, i, 0), 0,
                           kiln_engine_input(engine, i, 0).bytes);

    kiln_status status = kiln_context_run(context, &(kiln_request){.inputs = inputs});
    for (int i = 0; !status && i < info.output_count; i++)
        print_largest(kiln_context_output(context, i));
    free(inputs);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fputs("usage: run MODEL [WEIGHTS]\n", stderr);
        return 2;
    }
    kiln_model *model = NULL;
    kiln_engine *engine = NULL;
    kiln_context *context = NULL;
    kiln_status status = kiln_model_open(argv[1], argv[2], &model);
    if (!status)
        status = kiln_engine_build(model, NULL, &engine);
    if (!status)
        status = kiln_context_create(engine, &context);
    if (!status)
        status = run_on_zeros(engine, context);

    int exit_status = status ? 1 : 0;
    if (status)
        fprintf(stderr, "%s\n", kiln_status_message(status));
    kiln_status_free(status);
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    kiln_model_close(model);
    return exit_status;
}
