/* The CUDA driver, as a program that links kiln would use it for its own work. */
#ifndef KILN_TESTS_ENGINE_CUDA_CALLER_H
#define KILN_TESTS_ENGINE_CUDA_CALLER_H

#include <stddef.h>

/* The calls give 0 for success. */
typedef struct kiln_test_cuda {
    int (*retain_context)(void **out_context, int device);
    int (*set_context)(void *context);
    int (*create_stream)(void **out_stream, unsigned flags);
    int (*allocate)(float **out_pointer, size_t bytes);
    int (*upload)(float *to, const float *from, size_t bytes);
    int (*download)(float *to, const float *from, size_t bytes);
    int (*get_memory)(size_t *out_free, size_t *out_total);
} kiln_test_cuda;

/* Makes the first device's context current, and keeps it for good. Skips the test without one. */
kiln_test_cuda kiln_test_enter_cuda(void);

/* By every process, so it is exact only on a GPU that nothing else is using. */
long kiln_test_cuda_bytes_used(const kiln_test_cuda *cuda);

#endif
