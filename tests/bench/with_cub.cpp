// CUB's caching allocator, with a bin for every power of two from 256 B and no limit on its cache.
#include "contender.h"

#include <cub/util_allocator.cuh>
#include <memory>
#include <stdexcept>

namespace
{

std::unique_ptr<cub::CachingDeviceAllocator> allocator;
cudaEvent_t used;

void check(cudaError_t error)
{
    if (error != cudaSuccess)
        throw std::runtime_error(cudaGetErrorName(error));
}

void open_cache(lane * /*lanes*/, int /*count*/)
{
    allocator = std::make_unique<cub::CachingDeviceAllocator>(2U, 8U);
    check(cudaEventCreateWithFlags(&used, cudaEventDisableTiming));
}

uint64_t allocate(const lane *lane, size_t bytes)
{
    void *pointer = nullptr;
    check(allocator->DeviceAllocate(0, &pointer, bytes, lane->stream));
    return reinterpret_cast<uint64_t>(pointer);
}

void release(const lane * /*lane*/, uint64_t address, size_t /*bytes*/)
{
    check(allocator->DeviceFree(0, reinterpret_cast<void *>(address)));
}

// It knows only the stream that allocated, so that one must wait for the user.
void release_used(const lane *user, const lane *owner, uint64_t address, size_t bytes)
{
    check(cudaEventRecord(used, user->stream));
    check(cudaStreamWaitEvent(owner->stream, used));
    release(owner, address, bytes);
}

void close_cache(lane * /*lanes*/, int /*count*/)
{
    allocator.reset();
    check(cudaEventDestroy(used));
}

} // namespace

PEER_MODULE = {open_cache, allocate, release, release_used, close_cache};
