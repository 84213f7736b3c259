/** @file
 * The caller's own kernels, launched with their arrays checked and ordered.
 */
#ifndef BERTH_KERNEL_H
#define BERTH_KERNEL_H

#include <berth/status.h>

/** Code that is loaded on a device. Reference-counted; keeps its device alive. */
typedef struct berth_module berth_module;

/** A kernel of a module. Reference-counted; keeps its module alive. */
typedef struct berth_kernel berth_kernel;

/** Loads PTX, a cubin or a fatbin. The image is not needed afterwards, and PTX needs no final NUL.
 *
 * A module takes GPU memory, so the quota can refuse it. The driver waits for the work queued in
 * the context. A bad image is ::BERTH_ERROR_INVALID_ARGUMENT, with the compiler's log, and one that
 * is not for this GPU or driver is ::BERTH_ERROR_UNSUPPORTED.
 */
BERTH_API berth_status berth_module_load(berth_device *device, const void *image, size_t bytes,
                                         berth_module **out);

/** Adds a reference. NULL is ignored. */
BERTH_API void berth_module_retain(berth_module *module);

/** Drops a reference. The last one waits for the GPU, and unloads the code. NULL is ignored. */
BERTH_API void berth_module_release(berth_module *module);

/** Finds a kernel by the name that it has in the image: its own, if it is `extern "C"`. */
BERTH_API berth_status berth_module_kernel(berth_module *module, const char *name,
                                           berth_kernel **out);

/** Adds a reference. NULL is ignored. */
BERTH_API void berth_kernel_retain(berth_kernel *kernel);

/** Drops a reference. NULL is ignored. */
BERTH_API void berth_kernel_release(berth_kernel *kernel);

/** The `CUfunction`, borrowed; NULL for NULL. */
BERTH_API void *berth_kernel_native(const berth_kernel *kernel);

/** The threads of a launch. A second or third dimension that is left 0 counts as 1. This struct may
 * grow at the end. */
typedef struct berth_launch {
    uint32_t grid[3];      /**< In blocks. If the first is 0, nothing runs. */
    uint32_t block[3];     /**< In threads. */
    uint32_t shared_bytes; /**< Of dynamic shared memory for each block. */
} berth_launch;

/** One argument of a kernel: an array with its access, or else a value with its size. They come in
 * arrays, so this struct never grows. */
typedef struct berth_argument {
    berth_array *array; /**< Passed as the address of its element with all indices 0. */
    uint32_t access;    /**< What the kernel does to the array: see ::berth_access. */
    uint32_t size;      /**< Of the value. */
    const void *value;  /**< Copied before the launch returns. */
} berth_argument;

/** Queues a kernel on a stream of its module's context; NULL is that device's default stream.
 *
 * Nothing is launched unless every array can be reached from there, as for
 * berth_array_begin_access(), and the quotas of the module's and the stream's device have room for
 * the kernel's local memory. On drivers for CUDA 12.4 or later, the arguments' number and sizes are
 * checked too. There may be up to 256, and @p arguments may be NULL if @p count is 0.
 */
BERTH_API berth_status berth_kernel_launch(berth_kernel *kernel, const berth_launch *launch,
                                           size_t launch_size, const berth_argument *arguments,
                                           size_t count, berth_stream *stream);

#endif
