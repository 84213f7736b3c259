/** @file
 * Sharing arrays between the processes of one machine, without a copy.
 *
 * The process that created an array with ::BERTH_ARRAY_SHAREABLE is its *owner*. The memory stays
 * alive, and charged to the owner, until the owner and every importer have released it or died, and
 * every token for it has been imported or revoked.
 *
 * Within a process, work on a shared array orders itself as on any other. Between processes, one
 * calls berth_array_hand_over() and tells the other, which calls berth_array_take_over().
 */
#ifndef BERTH_SHARE_H
#define BERTH_SHARE_H

#include <berth/array.h>

/** Plain, versioned bytes that stand for an array: send them any way you like. */
typedef struct berth_token {
    unsigned char bytes[512]; /**< With a checksum. */
} berth_token;

/** Makes a token for a shareable or imported array, or a view of one, and hands the array over.
 *
 * The token keeps the memory alive until it is first imported or revoked. After that it opens as
 * long as anyone holds the array and the owner lives.
 */
BERTH_API berth_status berth_array_export(berth_array *array, berth_token *out);

/** Ends a token's hold on the memory. Any process may call this that sees the owner's `group_dir`
 * under the same path. It is not an error if the hold has ended already. */
BERTH_API berth_status berth_token_revoke(const berth_token *token);

/** Opens a token, and waits for the work that was queued on the array before its export.
 *
 * A device on another GPU than the memory's needs peer access, which is tested; without it this is
 * ::BERTH_ERROR_PEER_UNAVAILABLE. No context is made on the memory's GPU, and the importer is not
 * charged for the memory. In the owner's own process the result is a view of the original, on the
 * original's device.
 *
 * The last release of an import waits for the GPU.
 */
BERTH_API berth_status berth_array_import(berth_device *device, const berth_token *token,
                                          berth_array **out);

/** Makes this process's work so far on the array's storage visible to berth_array_take_over() in
 * others.
 *
 * The owner records the interprocess event on @p stream, and does not wait. An importer waits for
 * its work instead, since an event that a killed process left unfinished can never be used again.
 */
BERTH_API berth_status berth_array_hand_over(berth_array *array, berth_stream *stream);

/** Waits, on the host, for the work before the latest hand-over by another process.
 *
 * ::BERTH_ERROR_OWNER_GONE if the owner died before that was done. The array can still be used, and
 * holds whatever had been written.
 */
BERTH_API berth_status berth_array_take_over(berth_array *array);

/** Sets @p alive to 1 if the process that owns the array's memory lives, and otherwise to 0. */
BERTH_API berth_status berth_array_owner_is_alive(berth_array *array, int *alive);

/** What a token says. This struct may grow at the end. */
typedef struct berth_token_info {
    unsigned char memory_handle[64]; /**< A `CUipcMemHandle`. */
    unsigned char event_handle[64];  /**< The `CUipcEventHandle` of the owner's hand-overs. */
    char gpu_uuid[48];               /**< The memory's GPU, as berth_device_info::uuid. */
    uint64_t offset;                 /**< Bytes from the handle's base to the first element. */
    int32_t dtype;                   /**< A ::berth_dtype. */
    int32_t ndim;                    /**< The number of dimensions. */
    int64_t shape[BERTH_MAX_DIMS];   /**< The length of each. */
    int64_t strides[BERTH_MAX_DIMS]; /**< The step of each, in elements. */
} berth_token_info;

/** Checks and reads a token, without the driver.
 *
 * A program that does not use berth can open the raw handles. berth cannot see it do so: revoke the
 * token once that program is done.
 */
BERTH_API berth_status berth_token_describe(const berth_token *token, berth_token_info *out,
                                            size_t out_size);

#endif
