/* Shelves put off the merging of short blocks, which are the most often asked for again.
 *
 * A shelved block stays a block, marked TAG_FREED, in a stack for its length. Shelving it and
 * taking it down touch its own tag and no neighbour's. So that requests meet shelved blocks, their
 * lengths are rounded up to 16 steps for each power of two.
 *
 * Shelves never cost a request its memory: whoever needs to see every hole clears them first. */
#ifndef HEAP_SHELF_H
#define HEAP_SHELF_H

#include "heap/heap.h"

enum {
    SHELF_STEP_BITS = 4,
    /* A block weighs its length and a toll, so the load bounds both the memory that lies on the
     * shelves and the time that it takes to clear them. */
    SHELF_TOLL = 32,
    SHELF_MOST_LOAD = 4096 * SHELF_TOLL,
};

void shelf_clear(struct heap *heap);

/* For a length up to HEAP_LONGEST_SHELVED. */
static ALWAYS_INLINE uint32_t shelf_round_up(uint32_t length)
{
    uint32_t slack = (UINT32_MAX >> __builtin_clz(length)) >> (SHELF_STEP_BITS + 1);
    return (length + slack) & ~slack;
}

/* Shelves the block with this tag, in the record of a hole. False if it may not be. */
static ALWAYS_INLINE bool shelf_put(struct heap *heap, struct span *span, uint32_t *tag)
{
    uint32_t length = *tag & TAG_LENGTH;
    if (length > heap->longest_shelved || unlikely(heap->shelf_load >= SHELF_MOST_LOAD) ||
        unlikely(!heap->headroom))
        return false;
    *tag = TAG_BLOCK | TAG_FREED | length;
    heap->headroom--;
    heap->taken -= length;
    heap->shelf_load += length + SHELF_TOLL;

    uint32_t *shelf = &heap->shelves[heap_bin_of(length)];
    uint32_t number = heap_new_hole(heap);
    struct hole *hole = &heap->holes[number];
    hole->span = span;
    hole->first = (uint32_t)(tag - span->tags);
    hole->length = length;
    hole->next = *shelf;
    *shelf = number;
    return true;
}

/* The address of a shelved block of at least a rounded-up length, now taken again; or 0. */
static ALWAYS_INLINE uint64_t shelf_take(struct heap *heap, uint32_t length, uint32_t marks)
{
    uint32_t *shelf = &heap->shelves[heap_bin_of(length)];
    uint32_t number = *shelf;
    if (unlikely(!number))
        return 0;
    struct hole hole = heap->holes[number];
    *shelf = hole.next;
    heap_retire_hole(heap, number);

    hole.span->tags[hole.first] = TAG_BLOCK | marks | hole.length;
    heap->headroom++;
    heap->taken += hole.length;
    heap->shelf_load -= hole.length + SHELF_TOLL;
    return hole.span->base + ((uint64_t)hole.first << hole.span->shift);
}

#endif
