/* Fills and copies. Their memory is checked when they are queued, and again when they run.
 * All host memory is pageable. */
#include "memory.h"
#include "stream.h"

#include <stdlib.h>
#include <string.h>

enum {
    PART_BYTES = 64 * 1024
};

struct transfer {
    struct work work;
    CUdeviceptr to;
    CUdeviceptr from; /* 0: the source is `data`, repeated */
    uint64_t bytes;
    size_t data_bytes;
    unsigned char data[];
};

/* Sets `lost` if the data would cross a lying link. */
static CUresult check_access(CUcontext context, CUdeviceptr address, uint64_t bytes, bool *lost)
{
    CUcontext owner = NULL;
    TRY(memory_owner(address, bytes, &owner));
    if (!context_reaches(context, owner))
        return violation(CUDA_ERROR_INVALID_VALUE,
                         "work on GPU %d touches %#llx in another context on GPU %d, without peer "
                         "access",
                         context->device, address, owner->device);
    *lost |= owner != context && (config.lying[context->gpu] >> owner->gpu & 1);
    return CUDA_SUCCESS;
}

static CUresult check_transfer(const struct transfer *transfer, CUcontext context, bool *lost)
{
    if (transfer->from)
        TRY(check_access(context, transfer->from, transfer->bytes, lost));
    return check_access(context, transfer->to, transfer->bytes, lost);
}

static CUresult run_transfer(const struct work *work, CUcontext context)
{
    static unsigned char part[PART_BYTES];
    const struct transfer *transfer = (const struct transfer *)work;
    bool lost = false;
    if (check_transfer(transfer, context, &lost) != CUDA_SUCCESS)
        return CUDA_ERROR_ILLEGAL_ADDRESS;

    for (uint64_t done = 0; done < transfer->bytes && !lost; done += sizeof part) {
        size_t bytes = smaller(sizeof part, transfer->bytes - done);
        for (size_t i = 0; !transfer->from && i < bytes; i++)
            part[i] = transfer->data[(done + i) % transfer->data_bytes];
        if ((transfer->from && !memory_read(transfer->from + done, part, bytes)) ||
            !memory_write(transfer->to + done, part, bytes))
            return violation(CUDA_ERROR_UNKNOWN, "the file behind the GPU's memory has failed");
    }
    return CUDA_SUCCESS;
}

static CUresult submit(CUstream handle, struct transfer plan, const void *data)
{
    CUstream stream = NULL;
    bool lost = false;
    TRY(stream_resolve(handle, &stream));
    if (plan.bytes == 0)
        return CUDA_SUCCESS;
    REQUIRE(plan.from || data);
    TRY(check_transfer(&plan, stream->context, &lost));

    struct transfer *transfer = malloc(sizeof *transfer + plan.data_bytes);
    if (!transfer)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *transfer = plan;
    transfer->work.run = run_transfer;
    if (data)
        memcpy(transfer->data, data, plan.data_bytes);
    return stream_submit(stream, &transfer->work);
}

static CUresult download(void *to, CUdeviceptr from, size_t bytes, CUstream handle)
{
    CUstream stream = NULL;
    bool lost = false;
    TRY(stream_resolve(handle, &stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    REQUIRE(to);
    TRY(check_access(stream->context, from, bytes, &lost));
    TRY(queue_wait(stream->queue, (struct point){0}));
    TRY(stream_finish(stream));
    return lost || memory_read(from, to, bytes) ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    ENTER(MemsetD8Async);
    return submit(stream, (struct transfer){.to = to, .bytes = count, .data_bytes = 1}, &value);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    ENTER(MemsetD32Async);
    REQUIRE(to % 4 == 0 && count <= SIZE_MAX / 4);
    return submit(stream, (struct transfer){.to = to, .bytes = 4 * count, .data_bytes = 4}, &value);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(MemcpyDtoDAsync);
    return submit(stream, (struct transfer){.to = to, .from = from, .bytes = bytes}, NULL);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    ENTER(MemcpyHtoDAsync);
    return submit(stream, (struct transfer){.to = to, .bytes = bytes, .data_bytes = bytes}, from);
}

/* It returns once the source is staged. The data may not have arrived, as cuda.h allows. */
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes)
{
    ENTER(MemcpyHtoD);
    return submit(NULL, (struct transfer){.to = to, .bytes = bytes, .data_bytes = bytes}, from);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(MemcpyDtoHAsync);
    return download(to, from, bytes, stream);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes)
{
    ENTER(MemcpyDtoH);
    return download(to, from, bytes, NULL);
}
