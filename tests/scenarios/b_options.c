/* A binding sets options one at a time. None resets another, and only the chosen GPU is touched. */
#include "support/check.h"

static void open_in_every_order(int chosen)
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    need_gpus(chosen + 1);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        berth_options *options = NULL;
        OK(berth_options_create(NULL, &options));
        for (int step = 0; step < 3; step++) {
            if (orders[i][step] == 0)
                OK(berth_options_set_size(options, "quota", 3 * GIB));
            else if (orders[i][step] == 1)
                OK(berth_options_set(options, "lean", "true"));
            else
                OK(berth_options_parse(options, "context=private, overhead=1GiB"));
            FAILS(berth_options_set(options, "gpu", "0"), INVALID_ARGUMENT, "'gpu'");
        }
        berth_device *device = NULL;
        OK(berth_device_open(chosen, options, &device));
        berth_options_destroy(options);

        size_t stack = 1;
        CUdevice used = -1;
        OK(berth_device_enter(device));
        CU(cuda.CtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
        CU(cuda.CtxGetDevice(&used));
        OK(berth_device_leave(device));
        assert_true(stack == 0 && used == chosen && !has_primary_context(chosen));
        assert_int_equal(usage_of(device).available, 2 * GIB);
        for (int other = 0; other < chosen; other++)
            assert_int_equal(nvml_used(other), 0);
        close_device(device);
    }
}

TEST(options_accumulate_in_any_order)
{
    open_in_every_order(0);
}

TEST(gpu_6_alone_is_touched)
{
    open_in_every_order(6);
    for (int gpu = 0; simulated && gpu < 8; gpu++)
        assert_int_equal(inspect(gpu).peak > 0, gpu == 6);
}
