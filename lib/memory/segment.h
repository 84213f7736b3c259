/* The segments backing: memory from cuMemAlloc, a whole number of steps at a time.
 * Creating and destroying a segment need the growth lock and a guard. */
#ifndef MEMORY_SEGMENT_H
#define MEMORY_SEGMENT_H

#include "heap/heap.h"
#include "memory/pool.h"
#include "memory/table.h"
#include "quota/account.h"

struct cache;

/* A free reads `owner` without a lock, so a record is reused, and freed only with the store. */
struct segment {
    /* Changes under the old or the new owner's lock, which guards the rest. */
    _Alignas(64) _Atomic(struct cache *) owner;
    struct heap *heap; /* its owner's, for its pool */
    struct list link;  /* in its owner, or among the spare records */
    struct span span;
    enum pool pool;
};

struct store {
    struct table table;
    struct account *account;
    struct slab *slabs; /* where the records lie */
    struct list spare;
    uint64_t allocations; /* driver calls */
    uint64_t frees;
};

void store_init(struct store *store, struct account *account);
void store_destroy(struct store *store);

/* Makes a segment with no owner; the quota has room for it. If the GPU has not, this succeeds
 * with NULL, since that may yet be remedied. */
berth_status segment_create(struct store *store, enum pool pool, uint64_t bytes,
                            struct segment **out);

/* Returns a segment that has no owner to the driver, which first waits for all of the context's
 * work. If that fails, the segment is left as it was. */
CUresult segment_destroy(struct store *store, struct segment *segment);

/* Drops the records of a segment whose memory is gone, or cannot be returned. */
void segment_forget(struct store *store, struct segment *segment);

static inline bool segment_is_idle(const struct segment *segment)
{
    return heap_span_is_idle(segment->heap, &segment->span);
}

static inline uint64_t segment_bytes(const struct segment *segment)
{
    return span_bytes(&segment->span);
}

#endif
