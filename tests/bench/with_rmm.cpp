// RMM's pool, which starts at 1 GiB and grows as it needs.
#include "contender.h"

#include <memory>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

namespace
{

using pool_resource = rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>;

rmm::mr::cuda_memory_resource upstream;
std::unique_ptr<pool_resource> pool;

void open_pool(lane * /*lanes*/, int /*count*/)
{
    pool = std::make_unique<pool_resource>(&upstream, size_t{1} << 30);
}

uint64_t allocate(const lane *lane, size_t bytes)
{
    return reinterpret_cast<uint64_t>(pool->allocate(bytes, rmm::cuda_stream_view{lane->stream}));
}

void release(const lane *lane, uint64_t address, size_t bytes)
{
    pool->deallocate(reinterpret_cast<void *>(address), bytes, rmm::cuda_stream_view{lane->stream});
}

// Its way to declare a use is to free on the stream that made it.
void release_used(const lane *user, const lane * /*owner*/, uint64_t address, size_t bytes)
{
    release(user, address, bytes);
}

void close_pool(lane * /*lanes*/, int /*count*/)
{
    pool.reset();
}

} // namespace

PEER_MODULE = {open_pool, allocate, release, release_used, close_pool};
