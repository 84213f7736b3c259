#include "host.h"

#include "base/compiler.h"
#include "base/host.h"

#include <stdlib.h>
#include <string.h>

_Atomic uint64_t host_calls;
_Atomic uint64_t failing_host_call = UINT64_MAX;
_Atomic int64_t host_blocks;

static void *counted(void *memory)
{
    if (host_calls++ != failing_host_call) {
        host_blocks++;
        return memory;
    }
    free(memory);
    return NULL;
}

void *host_allocate(size_t bytes)
{
    return counted(calloc(1, bytes));
}

void *host_allocate_isolated(size_t bytes)
{
    size_t padded = round_up(bytes, CACHE_LINE);
    return counted(memset(aligned_alloc(CACHE_LINE, padded), 0, padded));
}

void *host_resize(void *memory, size_t bytes)
{
    if (host_calls++ == failing_host_call)
        return NULL;
    host_blocks += !memory;
    return realloc(memory, bytes);
}

void host_free(void *memory)
{
    host_blocks -= memory != NULL;
    free(memory);
}
