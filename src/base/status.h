/* Making failures, and adding context to them on the way up. */
#ifndef KILN_BASE_STATUS_H
#define KILN_BASE_STATUS_H

#include <kiln/status.h>
#include <kiln/types.h>

#include <stdarg.h>
#include <stddef.h>

#define KILN_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KILN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define KILN_FAILURE __attribute__((returns_nonnull, warn_unused_result))

/* Returns from the calling function if `call` fails. */
#define KILN_TRY(call)                   \
    do {                                 \
        kiln_status try_status = (call); \
        if (try_status)                  \
            return try_status;           \
    } while (0)

/* For the public functions: returns from the calling one if the argument is NULL. */
#define KILN_NEED(argument)                                                               \
    do {                                                                                  \
        if (!(argument))                                                                  \
            return kiln_fail(KILN_BAD_ARGUMENT, "%s: `%s` is NULL", __func__, #argument); \
    } while (0)

KILN_FAILURE kiln_status kiln_fail(kiln_code code, const char *format, ...) KILN_PRINTF(2);
KILN_FAILURE kiln_status kiln_vfail(kiln_code code, const char *format, va_list arguments);

/* Allocates nothing. */
KILN_FAILURE kiln_status kiln_no_memory(void);

/* Takes `status` and returns it as "context: message". Success passes through. */
kiln_status kiln_annotate(kiln_status status, const char *format, ...) KILN_PRINTF(2);

/* Takes both, and returns the first that is a failure. */
kiln_status kiln_first_failure(kiln_status first, kiln_status second);

/* Clang 14's analyzer ignores returns_nonnull, and would follow a failure on as if
 * it were a success. */
#if defined(__clang_analyzer__) && !defined(KILN_DEFINES_STATUS)
#define KILN_NOT_NULL(status) ((status) ?: (__builtin_unreachable(), (kiln_status)NULL))
#define kiln_fail(...) KILN_NOT_NULL(kiln_fail(__VA_ARGS__))
#define kiln_vfail(...) KILN_NOT_NULL(kiln_vfail(__VA_ARGS__))
#define kiln_no_memory() KILN_NOT_NULL(kiln_no_memory())
#define kiln_annotate(status, ...)                                               \
    ({                                                                           \
        kiln_status annotated = (status);                                        \
        annotated ? KILN_NOT_NULL(kiln_annotate(annotated, __VA_ARGS__)) : NULL; \
    })
#endif

/* Both accept a NULL observer. kiln_progress fails with KILN_CANCELLED if the caller asks. */
void kiln_notice(const kiln_observer *observer, const char *format, ...) KILN_PRINTF(2);
kiln_status kiln_progress(const kiln_observer *observer, const char *task, int64_t done,
                          int64_t total);

#endif
