#include "backend/latch.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Set by a thread about to sleep. Without it, opening the latch needs no system call. */
#define HAS_SLEEPERS 0x80000000U
/* A longer wait means that a thread has lost its processor. */
#define SPINS_BEFORE_SLEEPING 10000

void kiln_futex_wait(_Atomic uint32_t *word, uint32_t seen) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

void kiln_futex_wake(_Atomic uint32_t *word, int most_threads) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, most_threads, NULL, NULL, 0);
}

void kiln_latch_add(kiln_latch *latch, int amount, uint32_t total) {
    if (atomic_fetch_add(&latch->state, amount) + amount == (total | HAS_SLEEPERS)) {
        atomic_fetch_and(&latch->state, ~HAS_SLEEPERS);
        kiln_futex_wake(&latch->state, INT_MAX);
    }
}

bool kiln_latch_spin(const kiln_latch *latch, uint32_t total, int turns) {
    while ((atomic_load(&latch->state) & ~HAS_SLEEPERS) != total) {
        if (turns-- == 0)
            return false;
        kiln_spin_pause();
    }
    return true;
}

void kiln_latch_wait(kiln_latch *latch, uint32_t total, bool is_crowded) {
    if (kiln_latch_spin(latch, total, is_crowded ? 0 : SPINS_BEFORE_SLEEPING))
        return;
    for (;;) {
        uint32_t state = atomic_fetch_or(&latch->state, HAS_SLEEPERS) | HAS_SLEEPERS;
        if (state == (total | HAS_SLEEPERS))
            return;
        kiln_futex_wait(&latch->state, state);
    }
}
