/* The slow path of an allocation: the order in which a request tries its sources, from those that
 * cost nothing to those that tie streams together or wait. It is refused only after all of them. */
#include "memory/allocator.h"
#include "memory/hit.h"
#include "memory/pending.h"
#include "memory/policy.h"
#include "memory/reclaim.h"
#include "memory/supply.h"

enum {
    MOST_RETRIES = 32 /* for hits that were under way, and a driver with less than it claims */
};

static bool grow(struct allocator *allocator, struct request *request)
{
    reclaim_orphans(allocator);
    if (allocator->max_cache != UNLIMITED)
        reclaim_down_to(allocator, allocator->max_cache);
    account_measure(&allocator->account);
    /* Other code may have taken the process past the quota; the cache must not keep it there. */
    reclaim_bytes(allocator, account_shortfall(&allocator->account, 0));

    uint64_t bytes = policy_segment_bytes(allocator, request->bytes);
    return account_shortfall(&allocator->account, bytes) == 0 &&
           supply_from_driver(allocator, request, bytes);
}

static bool grow_in_place_of_idle(struct allocator *allocator, struct request *request)
{
    uint64_t bytes = round_up(request->bytes, MEMORY_STEP);
    if (bytes > allocator->account.gpu->info.total_memory || !reclaim_make_room(allocator, bytes))
        return false;
    if (supply_from_driver(allocator, request, bytes))
        return true;

    /* The quota has room and the GPU has not. */
    uint64_t held = allocator->account.held;
    reclaim_down_to(allocator, 0);
    return allocator->account.held < held && supply_from_driver(allocator, request, bytes);
}

static bool squeeze(struct allocator *allocator, struct request *request, bool may_drain)
{
    return supply_from_pool(allocator, request) || supply_from_idle(allocator, request) ||
           grow_in_place_of_idle(allocator, request) || supply_from_any_pool(request) ||
           supply_from_loan(allocator, request, may_drain);
}

static bool serve(struct allocator *allocator, struct request *request)
{
    if (request->bytes > LARGE_MOST) {
        account_measure(&allocator->account);
        return false;
    }
    reclaim_collect(allocator);
    if (supply_from_pool(allocator, request) || supply_from_retired(allocator, request) ||
        grow(allocator, request) || squeeze(allocator, request, false))
        return true;
    reclaim_settle(allocator);
    return squeeze(allocator, request, !allocator_sees_capture(allocator));
}

/* Lowers a request that could not be served, at least by a sixteenth if `available` was wrong. */
static void lower(struct request *request, uint64_t available)
{
    uint64_t bytes = available;
    if (bytes >= request->bytes)
        bytes = excess(request->bytes, larger(request->bytes / 16, 256));
    request->bytes = larger(bytes, request->least);
}

static void serve_or_refuse(struct allocator *allocator, struct request *request)
{
    for (int retries = 0; request->bytes > 0 && !serve(allocator, request);) {
        uint64_t segment = round_up(request->bytes, MEMORY_STEP);
        berth_status reason = account_shortfall(&allocator->account, segment)
                                  ? BERTH_ERROR_QUOTA_EXCEEDED
                                  : BERTH_ERROR_OUT_OF_MEMORY;
        berth_refusal refusal = {0};
        request->status = allocator_refuse(allocator, reason, request->bytes, &refusal);
        if (request->status != BERTH_OK)
            return;
        if (refusal.available >= request->bytes && retries++ < MOST_RETRIES) {
            /* Frees take no growth lock, and one has come in since. */
            atomic_store(&allocator->is_contested, true);
            continue;
        }
        if (request->bytes == request->least) {
            request->refusal = refusal;
            return;
        }
        lower(request, refusal.available);
    }
}

/* What one stream can do for itself, without the growth lock. */
static bool serve_alone(struct allocator *allocator, struct request *request)
{
    if (!hit_is_possible(allocator, request->bytes))
        return false;
    if (supply_from_hit(allocator, request))
        return true;
    pending_collect(request->cache);
    return supply_from_hit(allocator, request) || supply_from_pool(allocator, request);
}

void allocator_miss(struct allocator *allocator, struct request *request)
{
    if (request->bytes == 0 || serve_alone(allocator, request))
        return;
    struct guard guard;
    request->status = allocator_enter(allocator, &guard, "allocating");
    if (request->status != BERTH_OK)
        return;
    serve_or_refuse(allocator, request);
    if (allocator_is_contested(allocator))
        atomic_store(&allocator->is_contested, false);
    allocator_leave(allocator, &guard);
}
