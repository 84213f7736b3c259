/** @file
 * Looking into the simulated driver, and making it fail, from a test.
 *
 * These functions are in the simulator's `libcuda.so.1`, not in libberth: link that, or find them
 * in it with `dlsym`. Calls are named as in the CUDA and NVML manuals, with no version suffix.
 */
#ifndef BERTH_SIM_H
#define BERTH_SIM_H

#include <berth/types.h>

/** What the simulator has seen of one GPU. Sizes are in bytes. */
typedef struct berth_sim_stats {
    uint64_t used;                     /**< By this process: the figure that NVML gives. */
    uint64_t peak;                     /**< The most that it has been, after any call. */
    uint64_t contexts;                 /**< That this process has now. */
    uint64_t contexts_created;         /**< That this process ever made. */
    uint64_t allocations;              /**< Live ones of this process. */
    uint64_t streams;                  /**< That this process created and did not destroy. */
    uint64_t events;                   /**< Likewise. */
    uint64_t machine_used;             /**< By all live processes of the machine. */
    uint64_t machine_peak;             /**< The most that they have used together. */
    uint64_t machine_contexts_created; /**< By all processes, dead ones included. */
} berth_sim_stats;

/** Reads the figures of a GPU, numbered as NVML does: without `CUDA_VISIBLE_DEVICES`.
 * It does not start CUDA. Returns 0, or -1 if there is no such GPU. */
BERTH_API int berth_sim_inspect(int gpu, berth_sim_stats *out, size_t out_size);

/** How often this process made a call, such as "cuMemAlloc", or any call if @p name is NULL.
 * `UINT64_MAX` for a call that is not simulated. */
BERTH_API uint64_t berth_sim_calls(const char *name);

/** Lets @p skip calls through and makes the next @p count fail with @p result, to no effect.
 * A NULL @p name counts calls of every kind. Returns 0, or -1 for a call that is not simulated. */
BERTH_API int berth_sim_fail(const char *name, uint64_t skip, uint64_t count, int result);

/** How often this process did what would crash or corrupt on hardware, such as using a destroyed
 * stream or freed memory. Each time also prints a line on standard error. */
BERTH_API uint64_t berth_sim_violations(void);

#endif
