/** @file
 * berth's own kernels. They are loaded on a device when it first needs one, which takes a little
 * of its quota and waits for the work queued in its context.
 *
 * With a NULL stream, an operation runs on the default stream of its first operand's device, and
 * operands on different GPUs are ::BERTH_ERROR_DEVICE_MISMATCH. Pinned arrays are on no GPU, so one
 * chooses the device only if all operands are pinned. With a stream, it runs there: on another GPU
 * than an operand's it needs verified peer access, or else gives ::BERTH_ERROR_PEER_UNAVAILABLE
 * before any launch.
 *
 * A new result is in C order, in the memory of the stream's device.
 */
#ifndef BERTH_COMPUTE_H
#define BERTH_COMPUTE_H

#include <berth/dtype.h>
#include <berth/status.h>

/** Sets every element to @p value, which points to one element of @p dtype.
 *
 * A value that an integer array cannot hold, NaN among them, is ::BERTH_ERROR_INVALID_ARGUMENT.
 * A fraction is dropped.
 */
BERTH_API berth_status berth_array_fill(berth_array *array, berth_dtype dtype, const void *value,
                                        berth_stream *stream);

/** A new array with the elements converted to @p dtype.
 *
 * To a floating type they round to the nearest. Between integers they wrap around. From floating to
 * integer they round towards zero and stop at the type's ends, and NaN becomes 0.
 */
BERTH_API berth_status berth_array_cast(berth_array *array, berth_dtype dtype, berth_stream *stream,
                                        berth_array **out);

/** `a op b`, with both broadcast to one shape and promoted to one dtype, as in NumPy. */
BERTH_API berth_status berth_binary(berth_op op, berth_array *a, berth_array *b,
                                    berth_stream *stream, berth_array **out);

/** The same into an existing array, to whose shape both are broadcast. It may overlap them.
 *
 * As in NumPy, a floating result cannot go into an integer array, nor a signed into an unsigned.
 */
BERTH_API berth_status berth_binary_into(berth_op op, berth_array *a, berth_array *b,
                                         berth_stream *stream, berth_array *into);

/** Flags for berth_binary_scalar(). */
enum berth_scalar_flags {
    BERTH_SCALAR_FIRST = 1, /**< `value op array`, in place of `array op value`. */
};

/** `array op value`, where @p value points to one element of @p dtype.
 *
 * Like a Python number in NumPy, the value takes the array's dtype, and an integer must fit it.
 * Only a floating value with an integer array makes the result ::BERTH_F64.
 */
BERTH_API berth_status berth_binary_scalar(berth_op op, berth_array *array, berth_dtype dtype,
                                           const void *value, uint32_t flags, berth_stream *stream,
                                           berth_array **out);

/** The same into an existing array, as for berth_binary_into(). */
BERTH_API berth_status berth_binary_scalar_into(berth_op op, berth_array *array, berth_dtype dtype,
                                                const void *value, uint32_t flags,
                                                berth_stream *stream, berth_array *into);

/** The sum (::BERTH_ADD), ::BERTH_MIN or ::BERTH_MAX of all elements, as an array with no
 * dimensions.
 *
 * A sum of integers is ::BERTH_I64; any other result has the array's dtype. The sum of no elements
 * is 0, and their min or max is ::BERTH_ERROR_INVALID_ARGUMENT. The same array gives the same bits
 * on the same model of GPU.
 */
BERTH_API berth_status berth_reduce(berth_op op, berth_array *array, berth_stream *stream,
                                    berth_array **out);

/** The same along one axis, which the result lacks. A negative axis counts from the end. */
BERTH_API berth_status berth_reduce_axis(berth_op op, berth_array *array, int axis,
                                         berth_stream *stream, berth_array **out);

#endif
