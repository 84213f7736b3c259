/* Recorded uses. A block that other streams use stays pending after its free, until each of them
 * has passed that moment. All but uses_settle() need the cache's lock. */
#ifndef MEMORY_USES_H
#define MEMORY_USES_H

#include "memory/cache.h"

/* In order of strength: each covers all work that the one before it does. */
enum use_kind {
    USE_HELD,   /* work until the free, or until the stream's last holder left */
    USE_LOAN,   /* work until the free */
    USE_NATIVE, /* work until the free, when the stream is promised to exist still */
};

/* False, with nothing changed, if the host is out of memory. */
bool uses_add(struct block block, struct timeline *timeline, enum use_kind kind);

/* Frees a block that has uses. */
void uses_defer(struct block block);

/* Gives back the pending blocks that are ready. Never waits. */
void uses_collect(struct cache *cache);

/* Waits for the blocks that are pending now, and gives them back. See timeline_await() for
 * `may_drain`. Needs the growth lock, and takes the cache's. */
CUresult uses_settle(struct cache *cache, bool may_drain);

void uses_destroy(struct cache *cache);

#endif
