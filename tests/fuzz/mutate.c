/* For formats of text with numbers in it. libFuzzer's own mutations seldom leave such a file whole,
 * so every other one only puts another number in the place of one. */
#include "fuzz.h"

#include <ctype.h>
#include <inttypes.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* A power of two up to 2^64, or its neighbour. */
static uint64_t pick_number(unsigned *seed)
{
    int power = rand_r(seed) % 65;
    return (power < 64 ? UINT64_C(1) << power : 0) + (uint64_t)(rand_r(seed) % 3 - 1);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    size_t start = (size_t)rand_r(&seed) % (size + 1);
    while (start < size && !isdigit(data[start]))
        start++;
    size_t end = start;
    while (end < size && isdigit(data[end]))
        end++;

    char number[24];
    size_t length = (size_t)snprintf(number, sizeof number, "%" PRIu64, pick_number(&seed));
    size_t new_size = size - (end - start) + length;
    if (rand_r(&seed) % 2 || start == end || new_size > most)
        return LLVMFuzzerMutate(data, size, most);
    memmove(data + start + length, data + end, size - end);
    memcpy(data + start, number, length);
    return new_size;
}
