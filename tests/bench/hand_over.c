/* One thread allocates on its stream, and passes each block through a ring to another, which
 * records a use on its own stream and frees it. The figure is wall time over the blocks passed. */
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    RING_SLOTS = 256
};

struct slot {
    uint64_t address; /* 0 ends the run */
    uint32_t bytes;
    float latency; /* of the allocation, if it was timed */
};

struct run {
    const struct contender *contender;
    const struct lane *lanes;
    uint32_t sizes[SIZE_COUNT];
    double latencies[TAIL_PAIRS];
    _Alignas(CACHE_LINE) struct slot ring[RING_SLOTS];
    _Alignas(CACHE_LINE) atomic_size_t written;
    _Alignas(CACHE_LINE) atomic_size_t read;
    _Alignas(CACHE_LINE) size_t known_read; /* the producer's, as is the rest */
    size_t known_written;
    uint64_t random;
};

static void *consume(void *argument)
{
    struct run *run = argument;
    check_cuda(cuda.CtxSetCurrent(cuda.context));
    size_t timed = 0;
    for (size_t read = 0, written = 0;; read++) {
        while (read == written)
            written = atomic_load_explicit(&run->written, memory_order_acquire);
        struct slot slot = run->ring[read % RING_SLOTS];
        if (!slot.address)
            return NULL;
        double start = slot.latency > 0 ? now() : 0;
        run->contender->release_used(&run->lanes[1], &run->lanes[0], slot.address, slot.bytes);
        if (slot.latency > 0)
            run->latencies[timed++ % TAIL_PAIRS] = slot.latency + (now() - start);
        atomic_store_explicit(&run->read, read + 1, memory_order_release);
    }
}

static void wait_for_backlog(struct run *run, size_t most)
{
    while (run->known_written - run->known_read > most)
        run->known_read = atomic_load_explicit(&run->read, memory_order_acquire);
}

static void pass(struct run *run, struct slot slot)
{
    wait_for_backlog(run, RING_SLOTS - 1);
    run->ring[run->known_written++ % RING_SLOTS] = slot;
    atomic_store_explicit(&run->written, run->known_written, memory_order_release);
}

static void produce(struct run *run, size_t blocks, bool timed)
{
    while (blocks-- > 0) {
        struct slot slot = {.bytes = run->sizes[next_random(&run->random) % SIZE_COUNT]};
        double start = timed ? now() : 0;
        slot.address = run->contender->allocate(&run->lanes[0], slot.bytes);
        slot.latency = timed ? (float)(now() - start) : 0;
        pass(run, slot);
    }
}

static double run_window(struct run *run)
{
    double start = now();
    size_t blocks = 0;
    for (; now() < start + WINDOW_NANOSECONDS; blocks += RING_SLOTS)
        produce(run, RING_SLOTS, false);
    wait_for_backlog(run, 0);
    return (now() - start) / (double)blocks;
}

struct result run_hand_over(const struct workload *workload, const struct contender *contender)
{
    struct lane *lanes = open_lanes(contender, 2);
    struct run run = {.contender = contender, .lanes = lanes, .random = 0x2545f4914f6cdd1d};
    draw_sizes(workload, run.sizes);
    pthread_t consumer;
    pthread_create(&consumer, NULL, consume, &run);

    struct warmth warmth = {0};
    do
        run_window(&run);
    while (!is_warm(&warmth));
    struct result result = {.mean = run_window(&run)};
    result.grew = has_grown(&warmth);
    produce(&run, TAIL_PAIRS, true);
    pass(&run, (struct slot){0});
    pthread_join(consumer, NULL);
    close_lanes(contender, lanes, 2);
    result.tail = quantile(run.latencies, TAIL_PAIRS, 0.99);
    return result;
}
