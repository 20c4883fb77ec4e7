/* What commands share once their arguments are parsed: the model, the console and result files. */
#include "command.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PROGRESS_INTERVAL_MS = 200
};

/* There is one terminal, so there is one of these. */
static struct {
    bool is_shown;
    double next_ms;
} progress_line;

static bool is_capable_terminal(int descriptor) {
    const char *terminal = getenv("TERM");
    return isatty(descriptor) && !(terminal && strcmp(terminal, "dumb") == 0);
}

bool kiln_wants_color(void) {
    const char *refusal = getenv("NO_COLOR");
    return !(refusal && *refusal) && is_capable_terminal(STDOUT_FILENO);
}

void kiln_clear_progress(void) {
    if (progress_line.is_shown)
        fputs("\r\033[K", stderr);
    progress_line.is_shown = false;
}

static bool show_progress(void *user, const char *task, int64_t done, int64_t total) {
    (void)user;
    double now_ms = kiln_now_ms();
    if (now_ms < progress_line.next_ms)
        return true;
    if (total > 1)
        fprintf(stderr, "\r%.60s %" PRId64 "/%" PRId64 "\033[K", task, done, total);
    else
        fprintf(stderr, "\r%.60s\033[K", task);
    progress_line.is_shown = true;
    progress_line.next_ms = now_ms + PROGRESS_INTERVAL_MS;
    return true;
}

void kiln_say(const char *format, ...) {
    kiln_text line = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf_printable(&line, format, arguments);
    va_end(arguments);
    kiln_clear_progress();
    fprintf(stderr, "kiln: %s\n", line.failed ? "out of memory" : line.data);
    kiln_text_free(&line);
}

static void show_notice(void *user, const char *message) {
    (void)user;
    kiln_say("%s", message);
}

kiln_observer kiln_console_observer(void) {
    progress_line.next_ms = kiln_now_ms() + PROGRESS_INTERVAL_MS; /* quick work shows none */
    return (kiln_observer){show_notice, is_capable_terminal(STDERR_FILENO) ? show_progress : NULL};
}

kiln_status kiln_call_open_model(kiln_call *call, kiln_model **out_model) {
    const char *weights = call->operands.count > 1 ? call->operands.items[1] : NULL;
    KILN_TRY(kiln_model_open(call->operands.items[0], weights, out_model));
    kiln_status status = kiln_call_protect_model(call, *out_model);
    if (status) {
        kiln_model_close(*out_model);
        *out_model = NULL;
    }
    return status;
}

kiln_status kiln_call_single_build(kiln_call *call, const kiln_model *model,
                                   kiln_build_options *out_build) {
    KILN_TRY(kiln_model_resolve_options(model, &call->build, &call->arena, out_build));
    if (out_build->batch_count <= 1)
        return NULL;
    return kiln_options_for_batch(out_build, out_build->batches, &call->arena, out_build);
}

void kiln_mention_seeded_weights(const kiln_model *model) {
    if (!kiln_source_has_weights(model->source))
        kiln_say("%s comes without weights, so seeded ones stand in", model->name);
}

kiln_status kiln_call_keep(kiln_call *call, kiln_blob *blob) {
    kiln_status status = KILN_APPEND(&call->arena, call->blobs, blob);
    if (status)
        kiln_blob_release(blob);
    return status;
}

kiln_status kiln_call_write(const char *path, kiln_text *text) {
    kiln_status status = text->failed ? kiln_no_memory() : NULL;
    if (!status && path && strcmp(path, "-") != 0) {
        status = kiln_write_file(path, text->data, text->length);
    } else if (!status && path && text->length) {
        kiln_clear_progress();
        fwrite(text->data, 1, text->length, stdout); /* main checks the stream at the end */
        fflush(stdout);
    }
    kiln_text_free(text);
    return status;
}

kiln_status kiln_call_print(const kiln_call *call, kiln_text *text) {
    for (int i = 0; i < call->result_files.count; i++)
        if (strcmp(call->result_files.items[i], "-") == 0)
            return kiln_call_write(NULL, text);
    return kiln_call_write("-", text);
}

kiln_status kiln_call_report(const kiln_call *call, kiln_text *text, kiln_json *json) {
    kiln_text document = {0};
    kiln_json_finish(json, &document);
    kiln_status status = kiln_call_write(call->json_path, &document);
    return kiln_first_failure(status, kiln_call_print(call, text));
}
