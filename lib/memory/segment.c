#include "memory/segment.h"

#include "base/host.h"

_Static_assert(MEMORY_STEP >= UINT64_C(1) << TABLE_PAGE_BITS, "a segment spans a page's end");

/* Every free reads a record. Packed together, away from the tags, they cost fewer TLB entries. */
struct slab {
    struct segment segments[30];
    struct slab *next;
};

void store_init(struct store *store, struct account *account)
{
    store->account = account;
    list_init(&store->spare);
}

void store_destroy(struct store *store)
{
    for (struct slab *slab = store->slabs, *next; slab; slab = next) {
        next = slab->next;
        host_free(slab);
    }
    table_destroy(&store->table);
}

/* A spare record, still on the list. */
static struct segment *find_spare(struct store *store)
{
    if (list_is_empty(&store->spare)) {
        struct slab *slab = host_allocate_isolated(sizeof *slab);
        if (!slab)
            return NULL;
        slab->next = store->slabs;
        store->slabs = slab;
        for (size_t i = 0; i < COUNT_OF(slab->segments); i++)
            list_append(&store->spare, &slab->segments[i].link);
    }
    return CONTAINER_OF(store->spare.next, struct segment, link);
}

berth_status segment_create(struct store *store, enum pool pool, uint64_t bytes,
                            struct segment **out)
{
    *out = NULL;
    struct segment *segment = find_spare(store);
    if (!segment || !span_init(&segment->span, bytes, pool_shift(pool)))
        return fail_host_memory();

    CUdeviceptr base = 0;
    store->allocations++;
    CUresult result = cu.MemAlloc(&base, bytes);
    if (result != CUDA_SUCCESS) {
        span_destroy(&segment->span);
        return result == CUDA_ERROR_OUT_OF_MEMORY ? BERTH_OK : fail_driver(result, "cuMemAlloc");
    }

    list_remove(&segment->link);
    segment->span.base = base;
    segment->pool = pool;
    account_charge(store->account, bytes);
    if (!table_add(&store->table, base, bytes, segment)) {
        if (segment_destroy(store, segment) != CUDA_SUCCESS)
            segment_forget(store, segment);
        return fail_host_memory();
    }
    *out = segment;
    return BERTH_OK;
}

CUresult segment_destroy(struct store *store, struct segment *segment)
{
    store->frees++;
    CUresult result = cu.MemFree(segment->span.base);
    if (result == CUDA_SUCCESS)
        segment_forget(store, segment);
    return result;
}

void segment_forget(struct store *store, struct segment *segment)
{
    table_remove(&store->table, segment->span.base, segment_bytes(segment));
    account_credit(store->account, segment_bytes(segment));
    span_destroy(&segment->span);
    list_append(&store->spare, &segment->link);
}
