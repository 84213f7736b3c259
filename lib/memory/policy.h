/* How big a new segment is, and how big a hole may be split: generous while there is room, and
 * strict as the limit nears. These are preferences; before a refusal, any hole will do. */
#ifndef MEMORY_POLICY_H
#define MEMORY_POLICY_H

#include "memory/allocator.h"

/* Follows the account. Both need the growth lock. */
void policy_update(struct allocator *allocator);
uint64_t policy_segment_bytes(const struct allocator *allocator, uint64_t bytes);

/* Whether a heap with no hole for a request should grow, and not clear its shelves to make one.
 * Needs its cache's lock. */
bool policy_spares_shelves(struct allocator *allocator, const struct heap *heap);

/* Whether a hole may be split for `length` granules. A segment made for just that request may. */
static ALWAYS_INLINE bool policy_may_split(struct allocator *allocator, enum pool pool,
                                           uint64_t hole_length, uint64_t length)
{
    bool is_near = atomic_load_explicit(&allocator->is_near_limit, memory_order_relaxed);
    uint64_t most = (is_near ? length : 4 * length) + (MEMORY_STEP >> pool_shift(POOL_LARGE));
    return (pool != POOL_LARGE) | (hole_length < most); /* the pool cannot be predicted */
}

#endif
