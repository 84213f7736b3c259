/** @file
 * Events, which order streams with each other and with the host.
 */
#ifndef BERTH_EVENT_H
#define BERTH_EVENT_H

#include <berth/status.h>

/** Flags for berth_event_create(). */
enum berth_event_flags {
    BERTH_EVENT_TIMING = 1, /**< Keeps the time, for berth_event_elapsed(). */
};

/** Creates an event, with 0 or ::berth_event_flags. Until it is recorded, it counts as complete. */
BERTH_API berth_status berth_event_create(berth_device *device, uint32_t flags, berth_event **out);

/** Makes the event stand for the work queued so far on a stream of its own context. */
BERTH_API berth_status berth_event_record(berth_event *event, berth_stream *stream);

/** Makes later work on @p stream, which may be on any GPU, wait for the event.
 *
 * The host does not wait. NULL is the default stream of the event's device. An event that was
 * recorded in a capture makes the stream join that, and it may have joined even if the call fails.
 */
BERTH_API berth_status berth_event_wait(berth_event *event, berth_stream *stream);

/** Sets @p complete to 1 if the event's work is done, and to 0 if it is not. */
BERTH_API berth_status berth_event_query(berth_event *event, int *complete);

/** Waits for the event's work. */
BERTH_API berth_status berth_event_synchronize(berth_event *event);

/** The seconds from @p start to @p end: two complete ::BERTH_EVENT_TIMING events of one context. */
BERTH_API berth_status berth_event_elapsed(berth_event *start, berth_event *end, double *seconds);

/** The `CUevent`, borrowed; NULL for NULL. */
BERTH_API void *berth_event_native(const berth_event *event);

/** Adds a reference. NULL is ignored. */
BERTH_API void berth_event_retain(berth_event *event);

/** Drops a reference. NULL is ignored. */
BERTH_API void berth_event_release(berth_event *event);

#endif
