/* The public handles, which tie the layers below together. */
#ifndef DEVICE_DEVICE_H
#define DEVICE_DEVICE_H

#include "base/fork.h"
#include "base/trace.h"
#include "device/pressure.h"
#include "memory/allocator.h"

#include <berth/berth.h>

struct berth_stream {
    berth_device *device;
    CUstream handle;
    /* Pinned, and its timeline held. NULL for the per-thread token, a stream per caller. */
    struct cache *cache;
    /* Each is also one of the device's. The default stream starts with none, and ends with it. */
    atomic_uint references;
};

struct berth_device {
    struct trace *trace;
    berth_stream default_stream;
    struct allocator allocator;

    struct list link; /* in the registry */
    struct pressure pressure;
    atomic_uint references;
    _Atomic uint64_t refusals;
};

static inline struct context *device_context(const berth_device *device)
{
    return device->allocator.context;
}

/* How a trace names a stream. */
static inline uint64_t trace_key(const berth_device *device, const struct timeline *timeline)
{
    return timeline == device->default_stream.cache->timeline ? 0 : timeline->id;
}

/* What every call on a handle checks first. */
#define check_handle(handle)                                                                       \
    (is_forked() ? fail_forked() : (handle) ? BERTH_OK : fail_null(#handle))

/* Undoes an opening that went as far as it did. Needs the growth lock. */
struct leaks device_dismantle(berth_device *device);

/* Creates the CUDA stream of `stream`. As with a request, a refusal is filled in and sets neither
 * the status nor a message. Goes between allocator_enter() and allocator_leave(). */
berth_status stream_start(berth_stream *stream, unsigned flags, berth_refusal *refusal);
void stream_finish(berth_stream *stream);

/* Replaces NULL by the default stream, and checks that any other is of the device's context. */
berth_status stream_resolve(berth_device *device, berth_stream **stream);

#endif
