/** @file
 * Counting, finding and describing GPUs. These calls start CUDA, but create no context.
 *
 * Ordinals are CUDA's own, so they follow `CUDA_VISIBLE_DEVICES`.
 */
#ifndef BERTH_GPU_H
#define BERTH_GPU_H

#include <berth/status.h>

/** Counts the visible GPUs. A driver that sees none gives 0, not an error. */
BERTH_API berth_status berth_device_count(int *out);

/** Finds the ordinal of the GPU that @p id names.
 *
 * That is an ordinal ("6"), a UUID or a unique start of one ("GPU-62ac5f49"), a PCI address
 * ("0000:3b:00.0" or "3b:00.0"), or "local-rank": the rank that torchrun, MPI or Slurm gave this
 * process on its machine, modulo the number of GPUs.
 */
BERTH_API berth_status berth_device_find(const char *id, int *ordinal);

/** What is known of a GPU without a context. */
typedef struct berth_device_info {
    char name[256];        /**< Such as "NVIDIA H200". */
    char uuid[48];         /**< As `nvidia-smi -L` prints it: "GPU-" and 36 characters. */
    char pci_address[24];  /**< Such as "0000:3B:00.0". */
    uint64_t total_memory; /**< In bytes; what a percentage in the options refers to. */
    int32_t compute_major; /**< The compute capability's major number. */
    int32_t compute_minor; /**< Its minor number. */
} berth_device_info;

/** Describes a GPU. Pass `sizeof *out` as @p out_size. */
BERTH_API berth_status berth_device_describe(int ordinal, berth_device_info *out, size_t out_size);

/** The driver that berth loaded. */
typedef struct berth_driver_info {
    int32_t version;   /**< The CUDA version it supports: 12040 for 12.4. */
    int32_t simulated; /**< Nonzero for berth's simulator. */
} berth_driver_info;

/** Describes the driver. Pass `sizeof *out` as @p out_size. */
BERTH_API berth_status berth_driver_describe(berth_driver_info *out, size_t out_size);

#endif
