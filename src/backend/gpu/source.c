/* Writing kernel source: whole programs, and the definitions that many kernels share. */
#include "backend/gpu/lower.h"
#include "base/file.h"
#include "base/half.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct expansion {
    const kiln_gpu_driver *driver;
    kiln_text *text;
    kiln_arena arena;
    kiln_map included;
} expansion;

static kiln_status expand_file(expansion *e, const char *name);

static kiln_status expand_text(expansion *e, const char *line) {
    static const char directive[] = "#include \"";
    while (*line) {
        size_t length = strcspn(line, "\n");
        if (strncmp(line, directive, strlen(directive)) == 0) {
            const char *start = line + strlen(directive);
            const char *name = kiln_arena_strndup(&e->arena, start, strcspn(start, "\"\n"));
            KILN_TRY(name ? expand_file(e, name) : kiln_no_memory());
        } else {
            kiln_text_append(e->text, line, length);
            kiln_text_append(e->text, "\n", 1);
        }
        line += length + (line[length] == '\n');
    }
    return NULL;
}

static kiln_status expand_file(expansion *e, const char *name) {
    if (kiln_map_get(&e->included, name))
        return NULL;
    const kiln_embedded_file *file = kiln_embedded_find(e->driver->files, name);
    if (!file)
        file = kiln_embedded_find(kiln_gpu_portable_files, name);
    if (!file)
        return kiln_fail(KILN_DEVICE_ERROR, "there is no kernel file called %s", name);
    KILN_TRY(kiln_map_put(&e->arena, &e->included, name, (void *)file));
    return expand_text(e, file->data);
}

/* For reading a kernel as its compiler sees it, and for checking it with other tools. */
static kiln_status keep_if_asked(const kiln_gpu_kernel *kernel, const kiln_text *source) {
    const char *folder = getenv("KILN_GPU_SOURCES");
    if (!folder || !*folder)
        return NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016" PRIx64 "-%s", folder,
             XXH3_64bits(source->data, source->length), kernel->file);
    KILN_TRY(kiln_make_folders(folder));
    return kiln_write_expendable_file(path, source->data, source->length);
}

kiln_status kiln_gpu_kernel_source(const kiln_gpu_driver *driver, const kiln_gpu_kernel *kernel,
                                   kiln_text *text) {
    expansion e = {driver, text};
    kiln_text_printf(text, "#define THREADS %d\n%s\n", kernel->threads, kernel->definitions);
    kiln_status status = expand_file(&e, "prelude.h");
    if (!status)
        status = expand_file(&e, kernel->file);
    kiln_arena_free(&e.arena);
    KILN_TRY(status);
    return text->failed ? kiln_no_memory() : keep_if_asked(kernel, text);
}

void kiln_gpu_define_part(kiln_text *text, const char *name, const char *suffix, int64_t value) {
    kiln_text_printf(text,
                     value < 0 ? "#define %s%s (%" PRId64 ")\n" : "#define %s%s %" PRId64 "\n",
                     name, suffix, value);
}

void kiln_gpu_define(kiln_text *text, const char *name, int64_t value) {
    kiln_gpu_define_part(text, name, "", value);
}

void kiln_gpu_define_pair(kiln_text *text, const char *name, int64_t h, int64_t w) {
    kiln_gpu_define_part(text, name, "_H", h);
    kiln_gpu_define_part(text, name, "_W", w);
}

void kiln_gpu_write_float(kiln_text *text, float value) {
    if (isfinite(value))
        kiln_text_printf(text, "(%.9ef)", value);
    else
        kiln_text_printf(text, "as_float(0x%xu)", (kiln_float_bits){.value = value}.bits);
}

void kiln_gpu_define_float(kiln_text *text, const char *name, float value) {
    kiln_text_printf(text, "#define %s ", name);
    kiln_gpu_write_float(text, value);
    kiln_text_printf(text, "\n");
}

/* In a formula, v is the value, and @ and $ stand for alpha and beta. */
static const char *const activation_formulas[KILN_ACT_COUNT] = {
    [KILN_ACT_NONE] = "(v)",
    [KILN_ACT_LINEAR] = "((v) * @ + $)",
    [KILN_ACT_RELU] = "at_least(v, 0.0f)",
    [KILN_ACT_LEAKY] = "leaky(v, @)",
    [KILN_ACT_PRELU] = "prelu(v, slope)",
    [KILN_ACT_CLIP] = "clip(v, @, $)",
    [KILN_ACT_SIGMOID] = "sigmoid(v)",
    [KILN_ACT_TANH] = "tanh(v)",
    [KILN_ACT_ELU] = "(elu(v, @) * $)",
    [KILN_ACT_SWISH] = "swish(v, @)",
    [KILN_ACT_MISH] = "mish(v)",
    [KILN_ACT_HARD_MISH] = "hard_swish(v, 0.5f, 1.0f)",
    [KILN_ACT_HARD_SIGMOID] = "clip((v) * @ + $, 0.0f, 1.0f)",
    [KILN_ACT_HARD_SWISH] = "hard_swish(v, 1.0f / 6, 0.5f)",
    [KILN_ACT_GELU] = "gelu(v)",
    [KILN_ACT_GELU_TANH] = "gelu_tanh(v)",
    [KILN_ACT_SOFTPLUS] = "softplus(v)",
    [KILN_ACT_THRESHOLD] = "((v) > @ ? 1.0f : 0.0f)",
    [KILN_ACT_EXP] = "exp(v)",
    [KILN_ACT_LOG] = "log(v)",
    [KILN_ACT_SQRT] = "sqrt(v)",
    [KILN_ACT_POWER] = "power(v, @)",
    [KILN_ACT_ABS] = "fabs(v)",
    [KILN_ACT_FLOOR] = "floor(v)",
    [KILN_ACT_CEIL] = "ceil(v)",
    [KILN_ACT_ROUND] = "rint(v)",
    [KILN_ACT_ERF] = "erf(v)",
    [KILN_ACT_SIN] = "sin(v)",
    [KILN_ACT_COS] = "cos(v)",
    [KILN_ACT_ATAN] = "atan(v)",
};

void kiln_gpu_define_activation(kiln_text *text, const char *name, kiln_activation activation) {
    kiln_text_printf(text, "#define %s(v) ", name);
    for (const char *c = activation_formulas[activation.kind]; *c; c++) {
        if (*c == '@' || *c == '$')
            kiln_gpu_write_float(text, *c == '@' ? activation.alpha : activation.beta);
        else
            kiln_text_append(text, c, 1);
    }
    kiln_text_append(text, "\n", 1);
}
