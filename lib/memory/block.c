#include "memory/block.h"

#include "memory/uses.h"

static bool lock_segment(struct allocator *allocator, berth_ptr address, struct block *block)
{
    struct table *table = &allocator->store.table;
    return block_lock_in(table_find(table, address), address, block) ||
           block_lock_in(table_find(table, address - MEMORY_STEP), address, block);
}

enum standing block_classify(struct allocator *allocator, berth_ptr address)
{
    struct block block;
    if (!lock_segment(allocator, address, &block))
        return ADDRESS_FOREIGN;
    const uint32_t *tag = span_block_around(&block.segment->span, address);
    enum standing standing = ADDRESS_FREED;
    if (tag && !(*tag & BLOCK_PENDING))
        standing = block.tag ? ADDRESS_BLOCK : ADDRESS_INTERIOR;
    lock_release(&block.cache->lock);
    return standing;
}

bool block_lock(struct allocator *allocator, berth_ptr address, struct block *block)
{
    if (!lock_segment(allocator, address, block))
        return false;
    if (block->tag && !(*block->tag & BLOCK_PENDING))
        return true;
    lock_release(&block->cache->lock);
    return false;
}

void block_free_and_unlock(struct block block)
{
    block_end_life(block);
    if (*block.tag & BLOCK_USED)
        uses_defer(block);
    else
        cache_give(block);

    /* Only its own thread can name a per-thread stream, so its fence cannot be left for later. */
    if (block.cache->per_thread)
        cache_fence(block.cache);
    lock_release(&block.cache->lock);
}
