#include "base/host.h"

#include "base/compiler.h"

#include <stdlib.h>
#include <string.h>

void *host_allocate(size_t bytes)
{
    return calloc(1, bytes);
}

void *host_allocate_isolated(size_t bytes)
{
    size_t padded = round_up(bytes, CACHE_LINE);
    void *memory = aligned_alloc(CACHE_LINE, padded);
    return memory ? memset(memory, 0, padded) : NULL;
}

void *host_resize(void *memory, size_t bytes)
{
    return realloc(memory, bytes);
}

void host_free(void *memory)
{
    free(memory);
}
