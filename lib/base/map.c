#include "base/map.h"

#include "base/host.h"

static size_t home_of(const struct map *map, uint64_t key)
{
    uint64_t scattered = key * UINT64_C(0x9e3779b97f4a7c15); /* 2^64 over the golden ratio */
    return scattered >> (64 - __builtin_ctzll(map->capacity));
}

/* The slot that holds the key, or else the empty one where it would go. */
static struct map_entry *probe(const struct map *map, uint64_t key)
{
    size_t slot = home_of(map, key);
    while (map->entries[slot].value && map->entries[slot].key != key)
        slot = (slot + 1) & (map->capacity - 1);
    return &map->entries[slot];
}

static bool grow(struct map *map)
{
    struct map bigger = {.capacity = map->capacity ? 2 * map->capacity : 16, .count = map->count};
    bigger.entries = host_allocate(bigger.capacity * sizeof *bigger.entries);
    if (!bigger.entries)
        return false;
    for (size_t slot = 0; slot < map->capacity; slot++)
        if (map->entries[slot].value)
            *probe(&bigger, map->entries[slot].key) = map->entries[slot];
    host_free(map->entries);
    *map = bigger;
    return true;
}

uint64_t map_get(const struct map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : 0;
}

bool map_put(struct map *map, uint64_t key, uint64_t value)
{
    if (2 * map->count >= map->capacity && !map_get(map, key) && !grow(map))
        return false;
    struct map_entry *entry = probe(map, key);
    map->count += !entry->value;
    *entry = (struct map_entry){key, value};
    return true;
}

uint64_t map_remove(struct map *map, uint64_t key)
{
    if (!map->count)
        return 0;
    struct map_entry *entry = probe(map, key);
    uint64_t value = entry->value;
    if (!value)
        return 0;

    /* Pull later entries back over the gap, so that no probe stops short of them. */
    size_t mask = map->capacity - 1;
    size_t gap = (size_t)(entry - map->entries);
    for (size_t slot = (gap + 1) & mask; map->entries[slot].value; slot = (slot + 1) & mask) {
        size_t home = home_of(map, map->entries[slot].key);
        if (((slot - home) & mask) >= ((slot - gap) & mask)) {
            map->entries[gap] = map->entries[slot];
            gap = slot;
        }
    }
    map->entries[gap].value = 0;
    map->count--;
    return value;
}

void map_clear(struct map *map)
{
    host_free(map->entries);
    *map = (struct map){0};
}
