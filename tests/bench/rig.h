/* What the workloads share: lanes, sizes and the clock. */
#ifndef BENCH_RIG_H
#define BENCH_RIG_H

#include "bench.h"

#include <time.h>

#define WARM_NANOSECONDS 100e6
#define TIMED_NANOSECONDS 50e6

enum {
    WARM_PAIRS = 4096, /* at least, on each thread */
    TAIL_PAIRS = 2048, /* on each thread */
    SIZE_COUNT = 4096,
};

/* Opens the contender on new streams. */
struct lane *open_lanes(const struct contender *contender, int count);
void close_lanes(const struct contender *contender, struct lane *lanes, int count);

/* The same for every contender. */
void draw_sizes(const struct workload *workload, uint32_t sizes[SIZE_COUNT]);

void *allocate_host(size_t count, size_t size);

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e9 * (double)time.tv_sec + (double)time.tv_nsec;
}

/* Xorshift; the state is not 0. */
static inline uint64_t next_random(uint64_t *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

#endif
