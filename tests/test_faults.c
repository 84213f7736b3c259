/* Failures of the driver and of the host's memory. This program replaces the library's host.c. */
#include "base/host.h"
#include "support/check.h"

#include <stdlib.h>

static uint64_t host_calls;
static uint64_t failing_call = UINT64_MAX;
static int64_t host_blocks;

static void *counted(void *memory)
{
    if (host_calls++ != failing_call) {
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
    if (host_calls++ == failing_call)
        return NULL;
    host_blocks += !memory;
    return realloc(memory, bytes);
}

void host_free(void *memory)
{
    host_blocks -= memory != NULL;
    free(memory);
}

/* Only one call fails in a run, so the second try must succeed. */
#define PERSIST(call)                                                                              \
    do {                                                                                           \
        if ((call) != BERTH_OK) {                                                                  \
            assert_true(berth_last_error()[0]);                                                    \
            OK(call);                                                                              \
        }                                                                                          \
    } while (0)

static void take_every_path(const berth_options *options)
{
    berth_device *device = NULL;
    berth_stream *stream = NULL;
    berth_event *event = NULL;
    berth_ptr blocks[3];
    PERSIST(berth_device_open(0, options, &device));
    PERSIST(berth_stream_create(device, &stream));
    PERSIST(berth_event_create(device, 0, &event));
    PERSIST(berth_malloc(device, 9 * MIB, NULL, &blocks[0]));
    PERSIST(berth_malloc(device, 256, stream, &blocks[1]));
    PERSIST(berth_record_use(device, blocks[0], stream));
    PERSIST(berth_record_use_native(device, blocks[0], NULL));
    OK(berth_free(device, blocks[0]));
    PERSIST(berth_malloc_native(device, 10 * MIB, CU_STREAM_PER_THREAD, &blocks[0]));
    PERSIST(berth_malloc(device, MIB, NULL, &blocks[2]));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        OK(berth_free(device, blocks[i]));
    PERSIST(berth_device_trim(device, 0));
    berth_event_release(event);
    berth_stream_release(stream);
    close_device(device);
}

static void sweep(const char *call)
{
    berth_options *options = NULL;
    OK(berth_options_create("quota=12MiB overhead=none context=private lean=true", &options));
    take_every_path(options);
    int64_t lasting = host_blocks;
    uint64_t before = call ? sim.calls(call) : host_calls;
    take_every_path(options);
    uint64_t count = (call ? sim.calls(call) : host_calls) - before;
    assert_true(count > 0);

    for (uint64_t skip = 0; skip < count; skip++) {
        if (call)
            sim.inject(call, skip, 1, CUDA_ERROR_UNKNOWN);
        else
            failing_call = host_calls + skip;
        take_every_path(options);
        assert_int_equal(host_blocks, lasting);
        assert_int_equal(inspect(0).used, 0);
    }
    if (call)
        sim.inject(call, 0, 0, 0);
    berth_options_destroy(options);
}

SIMULATED(each_host_allocation_may_fail, "")
{
    sweep(NULL);
}

SIMULATED(each_driver_call_that_takes_or_orders_something_may_fail, "")
{
    const char *const calls[] = {
        "cuCtxCreate",      "cuCtxSetLimit",      "cuStreamCreate",    "cuStreamGetId",
        "cuMemAlloc",       "cuMemFree",          "cuEventCreate",     "cuEventRecord",
        "cuEventQuery",     "cuEventSynchronize", "cuStreamWaitEvent", "cuStreamIsCapturing",
        "cuCtxPushCurrent",
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        sweep(calls[i]);
}

SIMULATED(a_sticky_error_has_a_clear_status, "")
{
    berth_device *device = open_with(NULL);
    sim.inject("cuCtxSynchronize", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(berth_device_synchronize(device), CONTEXT_LOST, "faulted");
    close_device(device);
}

TEST(a_warm_cache_allocates_no_host_memory)
{
    berth_device *device = open_with(NULL);
    berth_ptr blocks[300];
    uint64_t before = 0;
    for (int pass = 0; pass < 2; pass++) {
        before = host_calls;
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = allocate(device, 256 + 16 * i, NULL);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            OK(berth_free(device, blocks[i * 7 % COUNT_OF(blocks)]));
    }
    assert_int_equal(host_calls, before);
    close_device(device);
}
