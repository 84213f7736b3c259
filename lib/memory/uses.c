#include "memory/uses.h"

#include "base/host.h"

struct use {
    struct use *another; /* of the same block */
    struct timeline *timeline;
    enum use_kind kind;

    /* Once the block is freed. It is in the pending list through the first use that is left. */
    uint64_t ticket;
    struct segment *segment;
    uint32_t *tag;
    struct use *next;
};

static berth_ptr address_of(struct block block)
{
    const struct span *span = &block.segment->span;
    return span->base + ((uint64_t)(block.tag - span->tags) << span->shift);
}

static struct use *as_use(uint64_t value)
{
    return (struct use *)(uintptr_t)value;
}

/* Returns the block's next use. */
static struct use *retire(struct cache *cache, struct use *use)
{
    timeline_release(use->timeline);
    use->next = cache->spare_uses;
    cache->spare_uses = use;
    return use->another;
}

static void strengthen(struct use *use, enum use_kind kind)
{
    if (kind <= use->kind)
        return;
    if (kind == USE_NATIVE)
        timeline_promise(use->timeline);
    use->kind = kind;
}

/* Ends a use of a block that is being freed. */
static uint64_t take_ticket(const struct use *use, uint64_t bytes)
{
    switch (use->kind) {
    case USE_HELD:
        return timeline_ticket(use->timeline, bytes);
    case USE_LOAN:
        return timeline_mark(use->timeline, false);
    default:
        return timeline_end_promise(use->timeline);
    }
}

bool uses_add(struct block block, struct timeline *timeline, enum use_kind kind)
{
    struct cache *cache = block.cache;
    if (timeline == cache->timeline)
        return true;
    berth_ptr address = address_of(block);
    struct use *first = *block.tag & BLOCK_USED ? as_use(map_get(&cache->uses, address)) : NULL;
    for (struct use *use = first; use; use = use->another) {
        if (use->timeline == timeline) {
            strengthen(use, kind);
            return true;
        }
    }

    if (!cache->spare_uses)
        cache->spare_uses = host_allocate(sizeof(struct use));
    struct use *use = cache->spare_uses;
    if (!use || !map_put(&cache->uses, address, (uintptr_t)use))
        return false;
    cache->spare_uses = use->next;
    *use = (struct use){.another = first, .timeline = timeline_retain(timeline), .kind = USE_HELD};
    strengthen(use, kind);
    *block.tag |= BLOCK_USED;
    return true;
}

void uses_defer(struct block block)
{
    struct cache *cache = block.cache;
    uint64_t bytes = span_block_bytes(&block.segment->span, *block.tag);
    struct use *first = as_use(map_remove(&cache->uses, address_of(block)));
    first->next = cache->pending;
    cache->pending = first;
    cache->pending_bytes += bytes;
    block.segment->pending++;
    *block.tag = (*block.tag & ~(BLOCK_USED | BLOCK_NATIVE)) | BLOCK_PENDING;

    for (struct use *use = first; use; use = use->another) {
        use->segment = block.segment;
        use->tag = block.tag;
        use->ticket = take_ticket(use, bytes);
    }
}

/* The timelines that one collection has polled, so that it asks the driver once for each. */
struct polled {
    const struct timeline *timelines[16];
    size_t count;
};

static bool is_over(const struct use *use, struct polled *polled)
{
    if (timeline_has_reached(use->timeline, use->ticket))
        return true;
    for (size_t i = 0; i < smaller(polled->count, COUNT_OF(polled->timelines)); i++)
        if (polled->timelines[i] == use->timeline)
            return false;
    polled->timelines[polled->count++ % COUNT_OF(polled->timelines)] = use->timeline;
    timeline_poll(use->timeline);
    return timeline_has_reached(use->timeline, use->ticket);
}

/* Gives back the blocks of a detached list that are ready, and makes the rest pending again. */
static void sift(struct cache *cache, struct use *list)
{
    struct polled polled = {0};
    while (list) {
        struct use *use = list;
        struct block block = {cache, use->segment, use->tag};
        list = list->next;
        while (use && is_over(use, &polled))
            use = retire(cache, use);

        if (use) {
            use->next = cache->pending;
            cache->pending = use;
        } else {
            cache->pending_bytes -= span_block_bytes(&block.segment->span, *block.tag);
            block.segment->pending--;
            cache_give(block);
        }
    }
}

static struct use *detach_pending(struct cache *cache)
{
    struct use *list = cache->pending;
    cache->pending = NULL;
    return list;
}

void uses_collect(struct cache *cache)
{
    if (cache->pending)
        sift(cache, detach_pending(cache));
}

CUresult uses_settle(struct cache *cache, bool may_drain)
{
    lock_acquire(&cache->lock);
    struct use *list = detach_pending(cache);
    lock_release(&cache->lock);

    CUresult result = CUDA_SUCCESS;
    for (const struct use *first = list; first; first = first->next)
        for (const struct use *use = first; use && result == CUDA_SUCCESS; use = use->another)
            result = timeline_await(use->timeline, use->ticket, may_drain);

    lock_acquire(&cache->lock);
    sift(cache, list);
    lock_release(&cache->lock);
    return result;
}

static void retire_all(struct cache *cache, struct use *use)
{
    while (use)
        use = retire(cache, use);
}

void uses_destroy(struct cache *cache)
{
    for (size_t slot = 0; slot < cache->uses.capacity; slot++) {
        for (struct use *use = as_use(cache->uses.entries[slot].value); use;) {
            if (use->kind == USE_NATIVE)
                timeline_break_promise(use->timeline);
            use = retire(cache, use);
        }
    }
    map_clear(&cache->uses);
    while (cache->pending) {
        struct use *first = cache->pending;
        cache->pending = first->next;
        retire_all(cache, first);
    }
    while (cache->spare_uses) {
        struct use *use = cache->spare_uses;
        cache->spare_uses = use->next;
        host_free(use);
    }
}
