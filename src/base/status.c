#define KILN_DEFINES_STATUS
#include "base/status.h"

#include "base/text.h"

#include <stdlib.h>

struct kiln_error {
    kiln_code code;
    char *message;
};

static struct kiln_error no_memory = {KILN_NO_MEMORY, "out of memory"};

kiln_status kiln_no_memory(void) {
    return &no_memory;
}

/* Takes the text. */
static kiln_status make_error(kiln_code code, kiln_text *message) {
    kiln_status status = message->failed ? NULL : malloc(sizeof *status);
    if (!status) {
        kiln_text_free(message);
        return &no_memory;
    }
    *status = (struct kiln_error){code, message->data};
    return status;
}

kiln_status kiln_vfail(kiln_code code, const char *format, va_list arguments) {
    kiln_text message = {0};
    kiln_text_vprintf(&message, format, arguments);
    return make_error(code, &message);
}

kiln_status kiln_fail(kiln_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_status status = kiln_vfail(code, format, arguments);
    va_end(arguments);
    return status;
}

kiln_status kiln_annotate(kiln_status status, const char *format, ...) {
    if (!status)
        return NULL;
    kiln_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&message, format, arguments);
    va_end(arguments);
    kiln_text_printf(&message, ": %s", status->message);
    kiln_code code = status->code;
    kiln_status_free(status);
    return make_error(code, &message);
}

kiln_status kiln_first_failure(kiln_status first, kiln_status second) {
    if (!first)
        return second;
    kiln_status_free(second);
    return first;
}

kiln_code kiln_status_code(kiln_status status) {
    return status ? status->code : KILN_OK;
}

const char *kiln_status_message(kiln_status status) {
    return status ? status->message : "success";
}

void kiln_status_free(kiln_status status) {
    if (!status || status == &no_memory)
        return;
    free(status->message);
    free(status);
}

void kiln_notice(const kiln_observer *observer, const char *format, ...) {
    if (!observer || !observer->notice)
        return;
    kiln_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&message, format, arguments);
    va_end(arguments);
    if (!message.failed)
        observer->notice(observer->user, message.data);
    kiln_text_free(&message);
}

kiln_status kiln_progress(const kiln_observer *observer, const char *task, int64_t done,
                          int64_t total) {
    if (observer && observer->progress && !observer->progress(observer->user, task, done, total))
        return kiln_fail(KILN_CANCELLED, "cancelled while %s", task);
    return NULL;
}
