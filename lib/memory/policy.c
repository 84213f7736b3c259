#include "memory/policy.h"

#define SHARED_SEGMENT_MOST (16 * MIB)

static uint64_t limit_of(const struct account *account)
{
    return smaller(account_room(account, account->held), account->gpu->info.total_memory);
}

void policy_update(struct allocator *allocator)
{
    /* Every hit reads this line, so a store that changes nothing would cost each thread a miss. */
    bool is_near = allocator->account.held > limit_of(&allocator->account) / 2;
    if (atomic_load(&allocator->is_near_limit) != is_near)
        atomic_store(&allocator->is_near_limit, is_near);
}

bool policy_spares_shelves(struct allocator *allocator, const struct heap *heap)
{
    return !atomic_load(&allocator->is_near_limit) && allocator->max_cache == UNLIMITED &&
           heap->shelf_load < smaller(2 * heap->taken, SHELF_MOST_LOAD);
}

uint64_t policy_segment_bytes(const struct allocator *allocator, uint64_t bytes)
{
    const struct account *account = &allocator->account;
    enum pool pool = pool_of(bytes);
    if (pool != POOL_MEDIUM)
        return round_up(bytes, MEMORY_STEP);

    /* Room for more of the same, in proportion to what the program holds and may yet take. */
    uint64_t most = smaller(SHARED_SEGMENT_MOST, account->held / 2);
    most = smaller(most, limit_of(account) / 32);
    most = smaller(most, smaller(allocator->max_cache, account_room(account, 0)));
    uint64_t block = pool_length(pool, bytes) << pool_shift(pool);
    return round_up(larger(block, round_down(round_down(most, MEMORY_STEP), block)), MEMORY_STEP);
}
