#include "memory/policy.h"

#define SHARED_SEGMENT_MOST (16 * MIB)

enum {
    SPLIT_GENEROUS = 4 * 8,
    SPLIT_STRICT = 8,
};

static uint64_t limit_of(const struct account *account)
{
    return smaller(account_room(account, account->held), account->gpu->info.total_memory);
}

void policy_update(struct allocator *allocator)
{
    bool is_near = allocator->account.held > limit_of(&allocator->account) / 2;
    const uint32_t eighths[POOL_COUNT] = {
        [POOL_SMALL] = UINT32_MAX,
        [POOL_MEDIUM] = UINT32_MAX,
        [POOL_LARGE] = is_near ? SPLIT_STRICT : SPLIT_GENEROUS,
    };
    /* Every hit reads these, so a store that changes nothing would still cost each thread a miss.
     */
    for (enum pool pool = 0; pool < POOL_COUNT; pool++)
        if (atomic_load(&allocator->split_eighths[pool]) != eighths[pool])
            atomic_store(&allocator->split_eighths[pool], eighths[pool]);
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
