/* Failures of the driver and of the host's memory, in every public call. */
#include "host.h"
#include "journeys.h"

#include <glob.h>
#include <stdio.h>

#define SWEEP_TESTS(name)                                                                          \
    SIMULATED(name##_outlasts_any_one_failure, JOURNEYS_MACHINE)                                   \
    {                                                                                              \
        sweep_faults(name);                                                                        \
    }                                                                                              \
    SIMULATED(name##_ends_cleanly_when_the_context_is_lost, JOURNEYS_MACHINE)                      \
    {                                                                                              \
        sweep_losses(name);                                                                        \
    }
JOURNEYS(SWEEP_TESTS)

SIMULATED(starting_outlasts_any_one_failure, "")
{
    sweep_first_calls(listing);
}

static void export_and_stay(int ordinal)
{
    berth_device *device = open_on(ordinal, in_folder("lean=true"));
    berth_array *array = new_array(device, BERTH_I32, SHAPE(4), BERTH_ARRAY_SHAREABLE);
    OK(berth_array_write(array, (int32_t[]){1, 2, 3, 4}, 16, NULL));
    OK(berth_array_export(array, &board->tokens[0]));
    reach_step_and_stay(1);
}

static int start_owner(void)
{
    share_a_machine(JOURNEYS_MACHINE);
    int owner = start_child(export_and_stay, 1);
    await_step(1);
    return owner;
}

SIMULATED(importing_outlasts_any_one_failure_and_ends_cleanly_when_the_context_is_lost, "")
{
    int owner = start_owner();
    sweep_faults(importing);
    sweep_losses(importing);
    sweep_faults(importing_from_a_peer);
    sweep_losses(importing_from_a_peer);
    kill_child(owner);
}

static int expect_steps_for(const char *header, const char *steps)
{
    FILE *file = fopen(header, "r");
    int count = 0;
    for (char line[256], name[128]; fgets(line, sizeof line, file);) {
        if (sscanf(line, "BERTH_API berth_status %100[a-z_]", name) != 1)
            continue;
        char call[sizeof name + 1];
        snprintf(call, sizeof call, "%s(", name);
        if (!strstr(steps, call))
            fail_msg("no journey takes %s() as a step", name);
        count++;
    }
    fclose(file);
    return count;
}

SIMULATED(every_public_call_that_has_a_status_is_swept, "")
{
    int owner = start_owner();
#define LIST_STEPS(name) list_steps(name);
    JOURNEYS(LIST_STEPS)
    list_steps(listing);
    const char *steps = list_steps(importing);
    kill_child(owner);

    glob_t headers;
    int calls = 0;
    assert_int_equal(glob(data_path("../include/berth/*.h"), 0, NULL, &headers), 0);
    for (size_t i = 0; i < headers.gl_pathc; i++)
        calls += expect_steps_for(headers.gl_pathv[i], steps);
    globfree(&headers);
    assert_true(calls > 80);
}

TEST(after_a_kernel_has_faulted_calls_say_so_and_everything_can_be_released)
{
    berth_device *device = open_with(NULL);
    berth_stream *stream = new_stream(device);
    berth_array *arrays[] = {counting(device, 4, 1),
                             new_array(device, BERTH_I32, SHAPE(4), BERTH_ARRAY_PINNED_HOST),
                             new_array(device, BERTH_I32, SHAPE(4), BERTH_ARRAY_MANAGED)};
    berth_ptr block = allocate(device, MIB, stream);
    OK(berth_record_use(device, block, NULL));
    warm_up(device);
    start_cuda();
    fault_context(device);

    berth_ptr more = 0;
    FAILS(berth_device_synchronize(device), CONTEXT_LOST, "faulted");
    FAILS(berth_malloc(device, GIB, stream, &more), CONTEXT_LOST, "faulted");
    FAILS(berth_array_copy(arrays[0], arrays[1], stream), CONTEXT_LOST, "faulted");
    OK(berth_free(device, block));
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        berth_array_release(arrays[i]);
    berth_stream_release(stream);
    close_device(device);
    assert_false(has_primary_context(0));
    assert_int_equal(host_blocks, 1); /* the table of GPUs */
}

SIMULATED(a_large_pageable_copy_outlasts_any_one_failure, JOURNEYS_MACHINE)
{
#ifdef __SANITIZE_ADDRESS__
    skip_because("a sanitizer makes it take minutes");
#endif
    if (paged)
        skip_because("the backing plays no part in it");
    sweep_faults(large_host_copies);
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
