/* Plain values that the whole API shares. */
#ifndef KILN_TYPES_H
#define KILN_TYPES_H

#include <stdbool.h>
#include <stdint.h>

#define KILN_MAX_RANK 6

/* Dimensions from the outermost in; pictures are N, C, H, W. Rank 0 is a scalar. */
typedef struct kiln_shape {
    int rank;
    int64_t dims[KILN_MAX_RANK];
} kiln_shape;

typedef enum kiln_dtype {
    KILN_FLOAT32,
    KILN_FLOAT16, /* a way for devices to store values; no input or output has this type */
    KILN_INT32,
    KILN_INT64,
    KILN_UINT8,
    KILN_BOOL, /* one byte, 0 or 1 */
} kiln_dtype;

typedef enum kiln_precision {
    KILN_PRECISION_AUTO, /* FP16 on devices that are fast at it, else FP32 */
    KILN_PRECISION_FP32, /* true FP32, never TF32 */
    KILN_PRECISION_FP16, /* FP16 storage, FP32 sums */
} kiln_precision;

/* Lets a caller follow slow work. Either function may be NULL. Both are called on the thread that
 * called kiln. */
typedef struct kiln_observer {
    /* One line that a person should see, such as why a GPU was passed over. */
    void (*notice)(void *user, const char *message);
    /* Returning false stops the work with KILN_CANCELLED. */
    bool (*progress)(void *user, const char *task, int64_t done, int64_t total);
    void *user;
} kiln_observer;

#endif
