/* How big a new segment is, and how big a hole may be split: generous while there is room, and
 * strict as the limit nears. These are preferences; before a refusal, any hole that fits will do.
 */
#ifndef MEMORY_POLICY_H
#define MEMORY_POLICY_H

#include "memory/allocator.h"

/* Follows the account. Both need the growth lock. */
void policy_update(struct allocator *allocator);
uint64_t policy_segment_bytes(const struct allocator *allocator, uint64_t bytes);

/* Whether a hole may be split for `length` granules. A segment made for just that request may. */
static ALWAYS_INLINE bool policy_may_split(struct allocator *allocator, enum pool pool,
                                           uint64_t hole_length, uint64_t length)
{
    uint32_t eighths = atomic_load_explicit(&allocator->split_eighths[pool], memory_order_relaxed);
    return hole_length < length * eighths / 8 + (MEMORY_STEP >> pool_shift(POOL_LARGE));
}

#endif
