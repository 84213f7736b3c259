/* The fast path of an allocation: one stream's lock, no host memory, and of the driver only the
 * questions that make it safe to go on. Each function returns 0 for a miss, whatever the reason. */
#ifndef MEMORY_HIT_H
#define MEMORY_HIT_H

#include "memory/policy.h"

static ALWAYS_INLINE bool hit_is_possible(size_t bytes)
{
    return bytes - 1 < LARGE_MOST;
}

static ALWAYS_INLINE berth_ptr hit_and_unlock(struct allocator *allocator, struct cache *cache,
                                              size_t bytes, bool native)
{
    enum pool pool = pool_of(bytes);
    const struct heap *heap = &cache->heaps[pool];
    uint32_t length = (uint32_t)pool_length(pool, bytes);
    uint32_t hole = likely(heap->headroom) ? heap_find(heap, length) : 0;
    berth_ptr address = 0;
    if (likely(hole && policy_may_split(allocator, pool, heap->holes[hole].length, length)))
        address = cache_take(cache, pool, hole, bytes, native);
    lock_release(&cache->lock);
    return address;
}

/* For a pinned cache, and the held handle of its stream. */
static ALWAYS_INLINE berth_ptr hit(struct allocator *allocator, struct cache *cache,
                                   CUstream handle, size_t bytes)
{
    if (unlikely(native_check_kept(allocator->context, handle) != CUDA_SUCCESS))
        return 0;
    lock_acquire(&cache->lock);
    return hit_and_unlock(allocator, cache, bytes, false);
}

/* A valid handle with an ID seen before shows by itself that the context is alive. */
static ALWAYS_INLINE berth_ptr hit_native(struct allocator *allocator, CUstream handle,
                                          size_t bytes)
{
    uint64_t id = LEGACY_STREAM_ID;
    bool known = native_is_legacy(handle) ? context_is_alive(allocator->context)
                                          : native_query_id(handle, &id) == CUDA_SUCCESS;
    struct cache *cache = likely(known) ? roster_lock_hinted(&allocator->roster, id) : NULL;
    return likely(cache) ? hit_and_unlock(allocator, cache, bytes, true) : 0;
}

#endif
