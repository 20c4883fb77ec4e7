/* How kiln reports failure. The library never prints, exits or aborts on bad input. */
#ifndef KILN_STATUS_H
#define KILN_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_API __attribute__((visibility("default")))

/* NULL is success. Anything else is a failure that the caller owns and frees. */
typedef struct kiln_error *kiln_status;

typedef enum kiln_code {
    KILN_OK,
    KILN_BAD_ARGUMENT, /* an option or a call that cannot be met */
    KILN_BAD_INPUT,    /* a file that is missing, damaged, or does not fit the others */
    KILN_UNSUPPORTED,  /* valid input that kiln does not implement */
    KILN_UNAVAILABLE,  /* a device, driver or program that is not there */
    KILN_NO_MEMORY,
    KILN_IO_ERROR, /* a result could not be written */
    KILN_DEVICE_ERROR,
    KILN_CANCELLED,
} kiln_code;

/* KILN_OK for NULL. Any thread. */
KILN_API kiln_code kiln_status_code(kiln_status status);

/* Names the file, the line or layer, and the cause. Valid until the status is freed. Any thread. */
KILN_API const char *kiln_status_message(kiln_status status);

/* Accepts NULL. Any thread, not only the one that got the status. */
KILN_API void kiln_status_free(kiln_status status);

#ifdef __cplusplus
}
#endif

#endif
