/* The kinds of value that options take, and the options that commands share. */
#include "options.h"

#include <math.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static kiln_status expected(const char *what, const char *text) {
    return kiln_fail(KILN_BAD_ARGUMENT, "expected %s, not '%s'", what, text);
}

/* Reads digits, and the spaces around them. False if there are none, or too many for an int. */
static bool scan_whole(const char **cursor, int *out_value) {
    const char *c = *cursor + strspn(*cursor, " "), *first = c;
    int64_t value = 0;
    for (; *c >= '0' && *c <= '9' && value <= INT32_MAX; c++)
        value = value * 10 + (*c - '0');
    *out_value = (int)kiln_min(value, INT32_MAX);
    *cursor = c + strspn(c, " ");
    return c > first && value <= INT32_MAX;
}

kiln_status kiln_option_flag(kiln_call *call, const char *text, void *field) {
    (void)call, (void)text;
    *(bool *)field = true;
    return NULL;
}

kiln_status kiln_option_string(kiln_call *call, const char *text, void *field) {
    (void)call;
    *(const char **)field = text;
    return *text ? NULL : kiln_fail(KILN_BAD_ARGUMENT, "the value is empty");
}

kiln_status kiln_option_strings(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_string(call, text, &text));
    return KILN_APPEND(&call->arena, *(kiln_string_list *)field, text);
}

kiln_status kiln_option_whole(kiln_call *call, const char *text, void *field) {
    (void)call;
    const char *rest = text;
    return scan_whole(&rest, field) && !*rest ? NULL : expected("a whole number", text);
}

kiln_status kiln_option_count(kiln_call *call, const char *text, void *field) {
    (void)call;
    const char *rest = text;
    bool is_valid = scan_whole(&rest, field) && !*rest && *(int *)field > 0;
    return is_valid ? NULL : expected("a whole number from 1 up", text);
}

kiln_status kiln_option_number(kiln_call *call, const char *text, void *field) {
    (void)call;
    char *end;
    double value = kiln_parse_double(text, &end);
    *(double *)field = value;
    return end > text && !*end && isfinite(value) ? NULL : expected("a number", text);
}

kiln_status kiln_option_nonnegative(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_number(call, text, field));
    return *(double *)field >= 0 ? NULL : expected("a number from 0 up", text);
}

kiln_status kiln_option_result_file(kiln_call *call, const char *text, void *field) {
    text = strcmp(text, "/dev/stdout") == 0 ? "-" : text;
    const char *earlier = *(const char **)field;
    KILN_TRY(kiln_option_string(call, text, field));
    for (int i = 0; i < call->result_files.count; i++) {
        if (call->result_files.items[i] == earlier) { /* of a repeated option, the last counts */
            call->result_files.items[i] = text;
            return NULL;
        }
    }
    return KILN_APPEND(&call->arena, call->result_files, text);
}

kiln_status kiln_option_result_folder(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_string(call, text, field));
    struct stat info;
    if (stat(text, &info) == 0 && !S_ISDIR(info.st_mode))
        return kiln_fail(KILN_BAD_ARGUMENT, "%s is a file, not a folder", text);
    return KILN_APPEND(&call->arena, call->result_folders, text);
}

static kiln_status parse_device(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_string(call, text, field));
    return kiln_device_check_name(text);
}

static kiln_status parse_batches(kiln_call *call, const char *text, void *field) {
    kiln_int_list batches = {0};
    const char *rest = text;
    do {
        int batch;
        if (!scan_whole(&rest, &batch) || batch < 1 || (*rest && *rest != ','))
            return expected("sizes from 1 up, such as 1,2,4", text);
        KILN_TRY(KILN_APPEND(&call->arena, batches, batch));
    } while (*rest++);
    kiln_build_options *build = field;
    build->batches = batches.items;
    build->batch_count = batches.count;
    return NULL;
}

static kiln_status parse_batch(kiln_call *call, const char *text, void *field) {
    int batch;
    KILN_TRY(kiln_option_count(call, text, &batch));
    return parse_batches(call, text, field);
}

static bool scan_precision(const char *text, size_t length, kiln_precision *out_precision) {
    for (int precision = KILN_PRECISION_AUTO; precision <= KILN_PRECISION_FP16; precision++) {
        const char *name = kiln_precision_name(precision);
        *out_precision = precision;
        if (length == strlen(name) && strncasecmp(text, name, length) == 0)
            return true;
    }
    return false;
}

static kiln_status parse_precision(kiln_call *call, const char *text, void *field) {
    (void)call;
    return scan_precision(text, strlen(text), field) ? NULL : expected("fp32 or fp16", text);
}

static kiln_status parse_precisions(kiln_call *call, const char *text, void *field) {
    const char *rest = text;
    call->precisions.count = 0;
    do {
        rest += strspn(rest, " ");
        size_t length = strcspn(rest, ",");
        if (!scan_precision(rest, length, field))
            return expected("fp32, fp16, or both with a comma between", text);
        KILN_TRY(KILN_APPEND(&call->arena, call->precisions, *(kiln_precision *)field));
        rest += length;
    } while (*rest++);
    return NULL;
}

kiln_status kiln_call_add_shape(kiln_call *call, kiln_named_shape shape) {
    kiln_build_options *build = &call->build;
    kiln_named_shape *shapes = KILN_NEW(&call->arena, kiln_named_shape, build->shape_count + 1);
    if (!shapes)
        return kiln_no_memory();
    for (int i = 0; i < build->shape_count; i++)
        shapes[i] = build->shapes[i];
    shapes[build->shape_count++] = shape;
    build->shapes = shapes;
    return NULL;
}

static kiln_status parse_shape(kiln_call *call, const char *text, void *field) {
    (void)field;
    const char *equals = strrchr(text, '='), *rest = equals ? equals + 1 : text;
    kiln_named_shape named = {0};
    if (equals && !(named.name = kiln_arena_strndup(&call->arena, text, equals - text)))
        return kiln_no_memory();
    do {
        int size;
        if (named.shape.rank == KILN_MAX_RANK || !scan_whole(&rest, &size) || size < 1 ||
            !strchr("xX,", *rest))
            return expected("up to six sizes from 1 up, such as 1x3x224x224 or data=1x3x224x224",
                            text);
        named.shape.dims[named.shape.rank++] = size;
    } while (*rest++);
    KILN_TRY(kiln_shape_check(&named.shape));
    return kiln_call_add_shape(call, named);
}

static kiln_status parse_output(kiln_call *call, const char *text, void *field) {
    kiln_build_options *build = field;
    kiln_string_list names = {0};
    for (int i = 0; i < build->output_count; i++) {
        if (strcmp(build->outputs[i], text) == 0)
            return NULL;
        KILN_TRY(KILN_APPEND(&call->arena, names, build->outputs[i]));
    }
    KILN_TRY(kiln_option_strings(call, text, &names));
    build->outputs = names.items;
    build->output_count = names.count;
    return NULL;
}

#define FIELD(name) offsetof(kiln_call, name)

const kiln_shared_option kiln_shared_options[] = {
    {KILN_TAKES_DEVICE,
     {"device", "DEVICE", parse_device, FIELD(build.device),
      "auto (the default), cpu, cuda[:N], opencl[:N] or reference"}},
    {KILN_TAKES_PRECISION,
     {"precision", "TYPE", parse_precision, FIELD(build.precision),
      "fp32 or fp16; by default fp16 on GPUs that are fast at it"}},
    {KILN_TAKES_PRECISION_LIST,
     {"precision", "TYPE,...", parse_precisions, FIELD(build.precision),
      "fp32, fp16 or both; by default fp16 on GPUs that are fast at it"}},
    {KILN_TAKES_BATCH, {"batch", "N", parse_batch, FIELD(build), "the batch size"}},
    {KILN_TAKES_BATCH_LIST,
     {"batch", "N,...", parse_batches, FIELD(build), "one batch size, or several"}},
    {KILN_TAKES_SHAPE,
     {"shape", "[NAME=]NxCxHxW", parse_shape, FIELD(build),
      "an input's shape; repeat it for several inputs"}},
    {KILN_TAKES_OUTPUT,
     {"output", "NAME", parse_output, FIELD(build),
      "a tensor to give in place of the model's outputs; repeatable"}},
    {KILN_TAKES_DEVICE,
     {"threads", "N", kiln_option_count, FIELD(build.threads),
      "CPU threads; by default as many as the process may use"}},
    {KILN_TAKES_DEVICE,
     {"no-tune", NULL, kiln_option_flag, FIELD(build.skip_tuning),
      "choose kernels by the cost model alone: quicker, and reproducible"}},
    {KILN_TAKES_KERNELS,
     {"ignore-kernels", NULL, kiln_option_flag, FIELD(build.ignore_stored_kernels),
      "never run the compiled code that an engine file holds"}},
    {KILN_TAKES_JSON,
     {"json", "FILE", kiln_option_result_file, FIELD(json_path),
      "write the results as JSON; with -, standard output holds only that"}},
    {0},
};
