#include "memory/block.h"

#include "memory/uses.h"

enum standing block_classify(struct allocator *allocator, berth_ptr address)
{
    struct block block;
    struct table *table = &allocator->store.table;
    if (!block_lock_in(table_find(table, address), address, &block) &&
        !block_lock_in(table_find(table, address - MEMORY_STEP), address, &block))
        return ADDRESS_FOREIGN;
    const uint32_t *tag = span_block_around(&block.segment->span, address);
    enum standing standing = ADDRESS_FREED;
    if (tag && !(*tag & TAG_FREED))
        standing = block.tag ? ADDRESS_BLOCK : ADDRESS_INTERIOR;
    lock_release(&block.cache->lock);
    return standing;
}

bool block_lock(struct allocator *allocator, berth_ptr address, struct block *block)
{
    struct table *table = &allocator->store.table;
    return block_lock_live_in(table_find(table, address), address, block) ||
           block_lock_live_in(table_find(table, address - MEMORY_STEP), address, block);
}

void block_finish_free(struct cache *cache, struct segment *segment, uint32_t *tag)
{
    /* Only its own thread can name a per-thread stream, so its fence cannot be left for later. */
    if (unlikely(cache->per_thread))
        cache_fence(cache);
    if (unlikely(*tag & BLOCK_USED)) {
        uses_defer_and_unlock((struct block){cache, segment, tag});
        return;
    }
    heap_give(segment->heap, &segment->span, tag);
    lock_release(&cache->lock);
}
