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

/* Frees a live block that is more than a block to shelve. */
void block_finish_free(struct cache *cache, struct segment *segment, uint32_t *tag);

static ALWAYS_INLINE void block_free_and_unlock(struct block block)
{
    struct cache *cache = block.cache;
    cache->native_blocks -= (*block.tag & BLOCK_NATIVE) != 0;
    cache->fence = 0; /* its stream may have used the block until now */
    if (!(*block.tag & BLOCK_USED) && !cache->per_thread &&
        shelf_put(block.segment->heap, &block.segment->span, block.tag))
        lock_release(&cache->lock);
    else
        block_finish_free(cache, block.segment, block.tag);
}

/* Locks the cache of the live block that starts at an address of this segment. */
static ALWAYS_INLINE bool block_lock_live_in(struct segment *segment, berth_ptr address,
                                             struct block *block)
{
    if (unlikely(!block_lock_in(segment, address, block)))
        return false;
    if (likely(block->tag && !(*block->tag & TAG_FREED)))
        return true;
    lock_release(&block->cache->lock);
    return false;
}

/* The fast path of a free. False, with nothing changed, where block_lock() has to look further. */
static ALWAYS_INLINE bool block_try_to_free(struct allocator *allocator, berth_ptr address)
{
    struct block block;
    if (unlikely(
            !block_lock_live_in(table_find(&allocator->store.table, address), address, &block)))
        return false;
    block_free_and_unlock(block);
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

#endif
