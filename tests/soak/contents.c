/* Writing patterns, and verifying them. */
#include "soak.h"

#include <inttypes.h>
#include <stdlib.h>

#define WORD sizeof(uint32_t)

/* A block is filled in spans, each with a value of its own. They cover it all, but where memory is
 * the simulator's file: there a span is only the start of its stretch, and the last is the end. */
#define STRETCH MIB
#define SPAN_BYTES (simulated ? 4 * KIB : STRETCH)
#define MOST_SPANS (LARGEST_BLOCK / STRETCH + 1)

struct span {
    size_t offset;
    size_t bytes;
};

static bool find_span(size_t block_bytes, size_t index, struct span *out)
{
    size_t offset = index * STRETCH;
    if (index > 0 && offset >= block_bytes)
        offset = larger(offset - STRETCH + SPAN_BYTES, excess(block_bytes, SPAN_BYTES));
    *out = (struct span){offset, smaller(excess(block_bytes, offset), SPAN_BYTES)};
    return out->bytes > 0;
}

static uint32_t *copy_of_span(const struct witness *witness, size_t index)
{
    return witness->words + index * SPAN_BYTES / WORD;
}

void block_write(const struct item *item, berth_stream *stream)
{
    struct span span;
    for (size_t i = 0; find_span(item->bytes, i, &span); i++)
        fill(berth_stream_native(stream), item->address + span.offset, span.bytes,
             pattern_at(item->pattern, i));
    OK(berth_event_record(item->filled, stream));
}

static void judge_span(const struct witness *witness, size_t index, struct span span)
{
    const uint32_t *words = copy_of_span(witness, index);
    uint32_t expected = pattern_at(witness->pattern, index);
    for (size_t i = 0; i < span.bytes / WORD; i++)
        if (words[i] != expected)
            fail_msg("the block of %zu bytes at %#" PRIx64 " had %#x at byte %zu, and not %#x",
                     witness->bytes, witness->address, words[i], span.offset + i * WORD, expected);
    soak->verified += span.bytes;
}

static void judge(struct witness *witness)
{
    struct span span;
    OK(berth_event_synchronize(witness->arrived));
    for (size_t i = 0; find_span(witness->bytes, i, &span); i++)
        judge_span(witness, i, span);
    witness->bytes = 0;
}

void block_verify(const struct item *item, berth_stream *stream, struct witness *witness)
{
    judge(witness);
    witness->address = item->address;
    witness->bytes = item->bytes;
    witness->pattern = item->pattern;

    struct span span;
    OK(berth_record_use(item->device, item->address, stream));
    OK(berth_event_wait(item->filled, stream));
    OK(berth_device_enter(item->device));
    for (size_t i = 0; find_span(item->bytes, i, &span); i++)
        CU(cuda.MemcpyDtoHAsync(copy_of_span(witness, i), item->address + span.offset, span.bytes,
                                berth_stream_native(stream)));
    OK(berth_device_leave(item->device));
    OK(berth_event_record(witness->arrived, stream));
}

void witness_open(struct witness *witness)
{
    void *words = NULL;
    witness->buffer = new_array(process.device, BERTH_U8, SHAPE(MOST_SPANS * SPAN_BYTES),
                                BERTH_ARRAY_PINNED_HOST);
    OK(berth_array_host_pointer(witness->buffer, &words));
    witness->words = words;
    OK(berth_event_create(process.device, 0, &witness->arrived));
}

void witness_close(struct witness *witness)
{
    judge(witness);
    berth_event_release(witness->arrived);
    berth_array_release(witness->buffer);
}

void array_write(const struct item *item, berth_stream *stream)
{
    size_t bytes = berth_array_bytes(item->array);
    uint32_t *words = malloc(bytes);
    for (size_t i = 0; i < bytes / WORD; i++)
        words[i] = pattern_at(item->pattern, i);
    OK(berth_array_write(item->array, words, bytes, stream));
    free(words);
}

void array_verify(const struct item *item, berth_stream *stream)
{
    size_t bytes = berth_array_bytes(item->array);
    uint32_t *words = malloc(bytes);
    OK(berth_array_read(item->array, words, bytes, stream));
    for (size_t i = 0; i < bytes / WORD; i++)
        if (words[i] != pattern_at(item->pattern, i))
            fail_msg("the array of %zu bytes with flags %u had %#x at element %zu, and not %#x",
                     bytes, berth_array_flags(item->array), words[i], i,
                     pattern_at(item->pattern, i));
    free(words);
    soak->verified += bytes;
}
