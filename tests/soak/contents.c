/* Writing patterns, and verifying them. */
#include "soak.h"

#include <inttypes.h>
#include <stdlib.h>

#define WORD sizeof(uint32_t)

/* A block is filled in spans, each with a value of its own. They cover it all, but where memory is
 * the simulator's file: there a span is only the start of its stretch, and the last is the end. */
#define STRETCH MIB
#define SIMULATED_SPAN (4 * KIB)

struct span {
    size_t offset;
    size_t bytes;
};

static bool find_span(size_t block_bytes, size_t index, struct span *out)
{
    size_t offset = index * STRETCH;
    if (simulated && index > 0 && offset >= block_bytes)
        offset = larger(offset - STRETCH + SIMULATED_SPAN, excess(block_bytes, SIMULATED_SPAN));
    *out = (struct span){
        offset, smaller(excess(block_bytes, offset), simulated ? SIMULATED_SPAN : STRETCH)};
    return out->bytes > 0;
}

void block_write(const struct item *item, berth_stream *stream)
{
    struct span span;
    for (size_t i = 0; find_span(item->bytes, i, &span); i++)
        fill(berth_stream_native(stream), item->address + span.offset, span.bytes,
             pattern_at(item->pattern, i));
    OK(berth_event_record(item->filled, stream));
}

static void judge_span(const struct witness *witness, struct span span, uint32_t expected)
{
    for (size_t i = span.offset / WORD; i < (span.offset + span.bytes) / WORD; i++)
        if (witness->words[i] != expected)
            fail_msg("the block of %zu bytes at %#" PRIx64 " had %#x at byte %zu, and not %#x",
                     witness->bytes, witness->address, witness->words[i], i * WORD, expected);
    soak->verified += span.bytes;
}

static void judge(struct witness *witness)
{
    struct span span;
    OK(berth_event_synchronize(witness->arrived));
    for (size_t i = 0; find_span(witness->bytes, i, &span); i++)
        judge_span(witness, span, pattern_at(witness->pattern, i));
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
        CU(cuda.MemcpyDtoHAsync(witness->words + span.offset / WORD, item->address + span.offset,
                                span.bytes, berth_stream_native(stream)));
    OK(berth_device_leave(item->device));
    OK(berth_event_record(witness->arrived, stream));
}

void witness_open(struct witness *witness)
{
    void *words = NULL;
    witness->buffer =
        new_array(process.device, BERTH_U8, SHAPE(LARGEST_BLOCK), BERTH_ARRAY_PINNED_HOST);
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
