/* CUDA's stream-ordered pool, which is behind cuMemAllocAsync, set to keep all that it has. */
#include "bench.h"

static CUmemoryPool pool;

static void open_pool(struct lane *lanes, int count)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    cuuint64_t keep = UINT64_MAX;
    (void)lanes, (void)count;
    check_cuda(cuda.MemPoolCreate(&pool, &properties));
    check_cuda(cuda.MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
}

static uint64_t allocate(const struct lane *lane, size_t bytes)
{
    CUdeviceptr address = 0;
    check_cuda(cuda.MemAllocFromPoolAsync(&address, bytes, pool, lane->stream));
    return address;
}

static void release(const struct lane *lane, uint64_t address, size_t bytes)
{
    (void)bytes;
    check_cuda(cuda.MemFreeAsync(address, lane->stream));
}

static void release_used(const struct lane *user, const struct lane *owner, uint64_t address,
                         size_t bytes)
{
    (void)owner;
    release(user, address, bytes);
}

static void close_pool(struct lane *lanes, int count)
{
    (void)lanes, (void)count;
    check_cuda(cuda.MemPoolDestroy(pool));
}

const struct contender cuda_pool_contender = {open_pool, allocate, release, release_used,
                                              close_pool};
