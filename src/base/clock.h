#ifndef KILN_BASE_CLOCK_H
#define KILN_BASE_CLOCK_H

#include <time.h>

/* Monotonic, from an arbitrary start. */
static inline double kiln_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

#endif
