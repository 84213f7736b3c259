/* Tests that are programs under `berth run`. */
#ifndef SUPPORT_RUN_H
#define SUPPORT_RUN_H

#include "processes.h"

#define HEADROOM (128 * MIB)
#define REFUSED(call) assert_int_equal(call, CUDA_ERROR_OUT_OF_MEMORY)

/* A test's first statement. It starts the test again, under `berth run` with these flags. */
#define RUN_WITH(flags) enter_run(__func__, flags)
void enter_run(const char *test, const char *flags);

/* The run's group_dir. */
const char *run_folder(void);

/* What cuMemGetInfo() says is free. */
uint64_t free_memory(void);

/* NVML's figure for GPU 0 is within a quota; on the simulator, it always has been. */
void expect_within(uint64_t quota);

/* On GPU 0. */
CUmemoryPool new_pool_that_keeps_all(void);

/* Frees on the default stream, and waits for that. */
CUresult give_pooled(uint64_t address);

/* The driver's own entry. */
#define UNHOOKED(symbol) (__extension__(__typeof__(symbol) *) find_unhooked(#symbol))
void *find_unhooked(const char *symbol);

#endif
