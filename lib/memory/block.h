/* Finding a block by its address, and freeing it. */
#ifndef MEMORY_BLOCK_H
#define MEMORY_BLOCK_H

#include "memory/allocator.h"

/* Locks the segment's owner, if the segment holds the address. A segment moves only when idle, so
 * an owner that changed under us means that no live block is there. */
static ALWAYS_INLINE bool block_lock_in(struct segment *segment, berth_ptr address,
                                        struct block *block)
{
    struct cache *cache =
        likely(segment) ? atomic_load_explicit(&segment->owner, memory_order_acquire) : NULL;
    if (unlikely(!cache))
        return false;
    lock_acquire(&cache->lock);
    if (likely(atomic_load_explicit(&segment->owner, memory_order_relaxed) == cache &&
               span_holds(&segment->span, address))) {
        *block = (struct block){cache, segment, span_block_at(&segment->span, address)};
        return true;
    }
    lock_release(&cache->lock);
    return false;
}

/* Begins every free: the cache's stream may have used the block until now. */
static ALWAYS_INLINE void block_end_life(struct block block)
{
    block.cache->native_blocks -= (*block.tag & BLOCK_NATIVE) != 0;
    block.cache->fence = 0;
}

/* The fast path of a free, with no driver call. False, with nothing changed, if more is needed. */
static ALWAYS_INLINE bool block_free_plain(struct allocator *allocator, berth_ptr address)
{
    struct block block;
    if (unlikely(!block_lock_in(table_find(&allocator->store.table, address), address, &block)))
        return false;
    if (unlikely(!block.tag) ||
        unlikely((*block.tag & (BLOCK_USED | BLOCK_PENDING)) || block.cache->per_thread)) {
        lock_release(&block.cache->lock);
        return false;
    }
    block_end_life(block);
    cache_give(block);
    lock_release(&block.cache->lock);
    return true;
}

/* What an address is to an allocator. */
enum standing {
    ADDRESS_BLOCK,    /* the start of a live block */
    ADDRESS_INTERIOR, /* elsewhere in one */
    ADDRESS_FREED,    /* in the cache */
    ADDRESS_FOREIGN,
};

enum standing block_classify(struct allocator *allocator, berth_ptr address);

/* Locks the cache of the live block that starts at an address. False if there is none. */
bool block_lock(struct allocator *allocator, berth_ptr address, struct block *block);

void block_free_and_unlock(struct block block);

#endif
