/* What the workloads share: lanes, sizes and the clock. */
#ifndef BENCH_RIG_H
#define BENCH_RIG_H

#include "bench.h"

#include <time.h>

#define WINDOW_NANOSECONDS 30e6

enum {
    MOST_WARM_WINDOWS = 30,
    TAIL_PAIRS = 2048, /* on each thread */
    SIZE_COUNT = 4096,
};

/* Opens the contender on new streams. */
struct lane *open_lanes(const struct contender *contender, int count);
void close_lanes(const struct contender *contender, struct lane *lanes, int count);

/* Called after each window of warming up, with a zeroed struct at first. A cache is warm once a
 * whole window took no memory from the GPU, or after MOST_WARM_WINDOWS. */
struct warmth {
    size_t unused;
    int windows;
};
bool is_warm(struct warmth *warmth);

/* Since the last call of either. */
bool has_grown(struct warmth *warmth);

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
