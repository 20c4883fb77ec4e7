#include "backend/cpu/latch.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Set by a thread about to sleep. Without it, opening the latch needs no system call. */
#define HAS_SLEEPERS 0x80000000U

void kiln_latch_add(kiln_latch *latch, uint32_t amount, uint32_t total) {
    uint32_t before = atomic_fetch_add_explicit(&latch->state, amount, memory_order_release);
    if (before + amount == (total | HAS_SLEEPERS))
        syscall(SYS_futex, &latch->state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

bool kiln_latch_spin(const kiln_latch *latch, uint32_t total, int turns) {
    while ((atomic_load_explicit(&latch->state, memory_order_acquire) & ~HAS_SLEEPERS) != total) {
        if (turns-- == 0)
            return false;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return true;
}

void kiln_latch_wait(kiln_latch *latch, uint32_t total) {
    for (;;) {
        uint32_t state = atomic_fetch_or(&latch->state, HAS_SLEEPERS) | HAS_SLEEPERS;
        if (state == (total | HAS_SLEEPERS))
            return;
        syscall(SYS_futex, &latch->state, FUTEX_WAIT_PRIVATE, state, NULL, NULL, 0);
    }
}
