/* A job that fits a card of 5936 MiB runs the same on a bigger card limited to 5936 MiB. */
#include "support/check.h"

#define CARD (5936 * MIB)

/* Sizes a workspace from what is free, as a convolution library does. Returns that size. */
static size_t run_job(const char *options)
{
    berth_device *device = open_with(options);
    berth_ptr weights = allocate(device, 2 * GIB, NULL);
    size_t first_workspace = 0;
    for (int step = 0; step < 3; step++) {
        berth_ptr activations = allocate(device, GIB + (size_t)step * 300 * MIB, NULL);
        berth_ptr workspace = 0;
        size_t granted = 0;
        uint64_t available = usage_of(device).available;
        OK(berth_malloc_up_to(device, 64 * MIB, SIZE_MAX, NULL, &workspace, &granted));
        assert_int_equal(granted, available);
        assert_in_range(nvml_used(0), CARD - 16 * MIB, CARD);
        first_workspace = step ? first_workspace : granted;
        OK(berth_free(device, workspace));
        OK(berth_free(device, activations));
    }
    OK(berth_free(device, weights));
    close_device(device);
    return first_workspace;
}

SIMULATED(the_job_fits_the_small_card, "memory=5936MiB")
{
    assert_in_range(run_job(NULL), CARD - 3 * GIB - 534 * MIB, CARD - 3 * GIB - 518 * MIB);
}

TEST(the_job_runs_alike_on_a_big_card_with_that_quota)
{
    berth_device *bare = open_with(NULL);
    uint64_t context = nvml_used(0);
    close_device(bare);
    assert_int_equal(run_job("quota=5936MiB"), CARD - 3 * GIB - context);
    if (simulated)
        assert_int_equal(inspect(0).peak, CARD);
}
