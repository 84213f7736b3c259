#include "base/lock.h"

#include <sched.h>
#include <time.h>

enum {
    SPINS = 256,
    YIELDS = 32,
    NAP_NANOSECONDS = 50 * 1000,
};

/* The holder is usually gone within a spin, but it may be preempted or inside the driver. */
static void back_off(unsigned round)
{
    if (round >= SPINS + YIELDS) {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    } else if (round >= SPINS) {
        sched_yield();
    } else {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }
}

void lock_contend(struct lock *lock)
{
    unsigned round = 0;
    do {
        while (atomic_load_explicit(&lock->held, memory_order_relaxed))
            back_off(round++);
    } while (atomic_exchange_explicit(&lock->held, true, memory_order_acquire));
}
