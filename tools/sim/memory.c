#include "memory.h"

#include "machine.h"
#include "stream.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_ADDRESS (UINT64_C(0x50) << 40)
#define WINDOW (UINT64_C(1) << 40) /* of addresses, for each GPU */

/* Bytes are stored XORed with this, so that memory never written reads as rubbish, not as zeros. */
#define POISON 0xa5

/* Small allocations share the charge for one step of memory. */
struct chunk {
    uint64_t filled;
    unsigned allocations;
};

struct allocation {
    CUdeviceptr base;
    uint64_t bytes;
    CUcontext context;
    struct chunk *chunk;
};

static struct allocation *allocations; /* in order of address */
static size_t count;
static size_t capacity;
static uint64_t cursors[MOST_GPUS]; /* offsets in the windows: where fresh addresses begin */

/* The first allocation that ends after an address. */
static size_t position_of(CUdeviceptr address)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (allocations[middle].base + allocations[middle].bytes <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct allocation *find(CUdeviceptr address)
{
    size_t position = position_of(address);
    return position < count && allocations[position].base <= address ? &allocations[position]
                                                                     : NULL;
}

static CUdeviceptr choose_address(int gpu, uint64_t bytes)
{
    if (config.addresses != ADDRESSES_FRESH || cursors[gpu] + bytes > WINDOW / 2)
        cursors[gpu] = config.addresses == ADDRESSES_UNALIGNED ? MIB + 512 : 0;
    uint64_t alignment = bytes > MIB && config.addresses != ADDRESSES_UNALIGNED ? STEP : 512;
    CUdeviceptr address =
        round_up(FIRST_ADDRESS + (uint64_t)gpu * WINDOW + cursors[gpu], alignment);
    for (size_t i = position_of(address); i < count && allocations[i].base < address + bytes; i++)
        address = round_up(allocations[i].base + allocations[i].bytes, alignment);
    cursors[gpu] = (address + bytes) % WINDOW;
    return address;
}

static bool charge(struct allocation *allocation)
{
    CUcontext context = allocation->context;
    if (allocation->bytes > MIB)
        return machine_take(context->gpu, round_up(allocation->bytes, STEP));

    uint64_t bytes = round_up(allocation->bytes, 512);
    if (!context->chunk || context->chunk->filled + bytes > STEP) {
        struct chunk *chunk = calloc(1, sizeof *chunk);
        if (!chunk || !machine_take(context->gpu, STEP)) {
            free(chunk);
            return false;
        }
        context->chunk = chunk;
    }
    allocation->chunk = context->chunk;
    allocation->chunk->filled += bytes;
    allocation->chunk->allocations++;
    return true;
}

static void credit(const struct allocation *allocation)
{
    CUcontext context = allocation->context;
    struct chunk *chunk = allocation->chunk;
    if (chunk && --chunk->allocations > 0)
        return;
    machine_give(context->gpu, round_up(allocation->bytes, STEP));
    if (context->chunk == chunk)
        context->chunk = NULL;
    free(chunk);
}

static void release(struct allocation *allocation)
{
    int gpu = allocation->context->gpu;
    fallocate(machine_memory_file(gpu), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)(allocation->base % WINDOW), (off_t)allocation->bytes);
    credit(allocation);
    own_stats[gpu].allocations--;
    count--;
    memmove(allocation, allocation + 1,
            (size_t)(allocations + count - allocation) * sizeof *allocation);
}

void memory_destroy(CUcontext context)
{
    for (size_t i = count; i-- > 0;)
        if (allocations[i].context == context)
            release(&allocations[i]);
    cursors[context->gpu] = 0; /* as on hardware, the next context gets the same addresses */
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes)
{
    ENTER(MemAlloc);
    struct allocation allocation = {.bytes = bytes};
    TRY(context_current(&allocation.context));
    TRY(capture_check_unsafe_call());
    REQUIRE(out && bytes);
    if (count == capacity) {
        void *bigger = realloc(allocations, (2 * capacity + 64) * sizeof *allocations);
        if (!bigger)
            return CUDA_ERROR_OUT_OF_MEMORY;
        allocations = bigger;
        capacity = 2 * capacity + 64;
    }
    if (!charge(&allocation))
        return CUDA_ERROR_OUT_OF_MEMORY;

    allocation.base = choose_address(allocation.context->gpu, bytes);
    size_t position = position_of(allocation.base);
    memmove(&allocations[position + 1], &allocations[position],
            (count++ - position) * sizeof allocation);
    allocations[position] = allocation;
    own_stats[allocation.context->gpu].allocations++;
    *out = allocation.base;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    ENTER(MemFree);
    if (!address)
        return CUDA_SUCCESS;
    TRY(capture_check_unsafe_call());
    struct allocation *allocation = find(address);
    if (!allocation || allocation->base != address)
        return violation(CUDA_ERROR_INVALID_VALUE, "freeing %#llx, which starts no allocation",
                         address);
    queues_drain(allocation->context);
    TRY(allocation->context->fault);
    release(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *unused, size_t *total)
{
    ENTER(MemGetInfo);
    CUcontext context = NULL;
    TRY(context_current(&context));
    REQUIRE(unused && total);
    *unused = machine_free_bytes(context->gpu);
    *total = config.memory;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    ENTER(MemGetAddressRange);
    CUcontext context = NULL;
    TRY(context_current(&context));
    const struct allocation *allocation = find(address);
    if (!allocation)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = allocation->base;
    if (bytes)
        *bytes = allocation->bytes;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(PointerGetAttribute);
    const struct allocation *allocation = find(address);
    REQUIRE(value && allocation);
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(CUcontext *)value = allocation->context;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = allocation->context->device;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = CU_MEMORYTYPE_DEVICE;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult memory_owner(CUdeviceptr address, uint64_t bytes, CUcontext *owner)
{
    const struct allocation *allocation = find(address);
    if (!allocation || bytes > allocation->base + allocation->bytes - address)
        return violation(CUDA_ERROR_INVALID_VALUE,
                         "%llu bytes at %#llx were freed, or never allocated",
                         (unsigned long long)bytes, address);
    *owner = allocation->context;
    return CUDA_SUCCESS;
}

static int file_of(CUdeviceptr address)
{
    return machine_memory_file((int)((address - FIRST_ADDRESS) / WINDOW));
}

bool memory_read(CUdeviceptr address, void *into, uint64_t bytes)
{
    unsigned char *host = into;
    memset(host, 0, bytes); /* what lies past the file's end */
    ssize_t got = 1;
    for (uint64_t done = 0; done < bytes && got > 0; done += (uint64_t)got)
        got = pread(file_of(address), host + done, bytes - done, (off_t)(address % WINDOW + done));
    for (uint64_t i = 0; i < bytes; i++)
        host[i] ^= POISON;
    return got >= 0;
}

bool memory_write(CUdeviceptr address, const void *from, uint64_t bytes)
{
    static unsigned char stored[64 * KIB];
    const unsigned char *host = from;
    for (uint64_t done = 0; done < bytes; done += sizeof stored) {
        size_t part = smaller(sizeof stored, bytes - done);
        for (size_t i = 0; i < part; i++)
            stored[i] = host[done + i] ^ POISON;
        if (pwrite(file_of(address), stored, part, (off_t)(address % WINDOW + done)) !=
            (ssize_t)part)
            return false;
    }
    return true;
}
