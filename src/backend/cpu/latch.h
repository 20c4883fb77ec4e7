/* A count that threads wait on until it reaches a total. It starts zeroed, and is used once. */
#ifndef KILN_BACKEND_CPU_LATCH_H
#define KILN_BACKEND_CPU_LATCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct kiln_latch {
    _Atomic uint32_t state;
} kiln_latch;

/* What was written before this is seen by those that find the latch open. */
void kiln_latch_add(kiln_latch *latch, uint32_t amount, uint32_t total);

/* Whether the latch is open, or opens within that many turns of spinning. */
bool kiln_latch_spin(const kiln_latch *latch, uint32_t total, int turns);

/* Sleeps until the latch is open. */
void kiln_latch_wait(kiln_latch *latch, uint32_t total);

#endif
