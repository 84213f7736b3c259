/* An application hands a library its own streams, and changes the current device between calls. */
#include "support/arrays.h"

struct library {
    berth_device *devices[2];
};

/* Knows nothing but the stream. Returns where its scratch memory was. */
static berth_ptr library_call(struct library *library, CUstream handle, uint32_t word)
{
    int ordinal = -1;
    void *context = NULL;
    OK(berth_stream_locate(handle, &ordinal, &context));
    berth_device **device = library->devices;
    while (*device && berth_device_context(*device) != context)
        device++;
    if (!*device)
        OK(berth_device_open_context(context, NULL, device));
    assert_int_equal(berth_device_ordinal(*device), ordinal);

    berth_stream *stream = NULL;
    OK(berth_stream_wrap(*device, handle, &stream));
    berth_ptr scratch = allocate(*device, MIB, stream);
    fill(handle, scratch, MIB, word);
    assert_true(holds(handle, scratch, MIB, word));

    berth_array *words = NULL;
    berth_array *largest = NULL;
    OK(berth_array_wrap(*device, scratch, BERTH_I32, SHAPE(1000), NULL, NULL, NULL, stream,
                        &words));
    OK(berth_reduce(BERTH_MAX, words, stream, &largest));
    assert_int_equal(berth_array_location(largest), ordinal);
    expect_result(largest, BERTH_I32, VALUES(word));
    berth_array_release(words);

    berth_device *owner = NULL;
    OK(berth_pointer_owner(scratch, &owner));
    OK(berth_free(owner, scratch));
    berth_device_release(owner);
    berth_stream_release(stream);
    return scratch;
}

static void call_with_any_context_current(CUcontext first, CUcontext second)
{
    const CUcontext contexts[] = {first, second, NULL};
    const CUstream streams[] = {create_stream_in(first), create_stream_in(second)};
    struct library library = {0};
    berth_ptr scratch[2] = {0};
    for (uint32_t call = 0; call < 12; call++) {
        CUcontext owner = NULL;
        CU(cuda.CtxSetCurrent(contexts[(call + 1) % 3]));
        scratch[call % 2] = library_call(&library, streams[call % 2], call);
        assert_ptr_equal(current_context(), contexts[(call + 1) % 3]);
        CU(cuda.PointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, scratch[call % 2]));
        assert_ptr_equal(owner, contexts[call % 2]);
    }
    for (int i = 0; i < 2; i++) {
        assert_int_equal(counters_of(library.devices[i]).driver_allocations, 2);
        CU(cuda.CtxSetCurrent(contexts[!i]));
        close_device(library.devices[i]);
        assert_false(is_allocated(scratch[i]));
        CU(cuda.StreamSynchronize(streams[i]));
    }
}

TEST(scratch_memory_follows_the_stream_between_two_gpus)
{
    need_gpus(2);
    call_with_any_context_current(use_primary_context(1), use_primary_context(0));
}

TEST(scratch_memory_follows_the_stream_between_two_contexts)
{
    CUcontext created = NULL;
    start_cuda();
    CU(cuda.CtxCreate(&created, 0, 0));
    call_with_any_context_current(created, use_primary_context(0));
}

static void call_on_two_of_sixteen(int seed)
{
    int first = seed % 16;
    int second = (first + 1 + seed / 16) % 16;
    call_with_any_context_current(use_primary_context(first), use_primary_context(second));
    for (int gpu = 0; gpu < 16; gpu++) {
        bool is_used = gpu == first || gpu == second;
        assert_int_equal(inspect(gpu).launches, is_used ? 6 : 0);
        assert_int_equal(inspect(gpu).contexts_created, is_used);
    }
}

SIMULATED(launches_follow_the_stream_on_any_topology, "")
{
    for_each_seed("gpus=16 peers=0-1,2>3,5>4,8-9 lying=6-7,10>11", 32, call_on_two_of_sixteen);
}
