/* A number that threads wait on: by spinning, or asleep. It starts zeroed, and stays below 2^31. */
#ifndef KILN_BACKEND_LATCH_H
#define KILN_BACKEND_LATCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define KILN_CACHE_LINE 64

typedef struct kiln_latch {
    _Atomic uint32_t state;
} kiln_latch;

/* The latch is open while it equals `total`. What was written before this call is seen by those
 * that find it open. */
void kiln_latch_add(kiln_latch *latch, int amount, uint32_t total);

/* Whether the latch is open, or opens within that many turns of spinning. */
bool kiln_latch_spin(const kiln_latch *latch, uint32_t total, int turns);

/* Returns once the latch is open. It spins for a few tenths of a millisecond before it sleeps,
 * unless the thread that it waits for may need this processor. */
void kiln_latch_wait(kiln_latch *latch, uint32_t total, bool is_crowded);

/* One turn of spinning. */
static inline void kiln_spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Sleeps if `word` still holds `seen`. It may wake for no reason. */
void kiln_futex_wait(_Atomic uint32_t *word, uint32_t seen);
void kiln_futex_wake(_Atomic uint32_t *word, int most_threads);

#endif
