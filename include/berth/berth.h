/** @file
 * All of berth's public API.
 *
 * These rules hold for every call, unless its own text says otherwise.
 *
 * **Parameters** come in one order: what the call acts on, its inputs, the stream, its outputs. The
 * size of a struct follows the pointer to it; pass `sizeof`, and later releases may add fields at
 * the end. No pointer may be NULL. Text and structs are copied, and not needed after the call.
 *
 * **Ownership.** A handle that comes through an output is a new reference, which the caller
 * releases. One that is returned is borrowed, and lasts as long as the handle it came from. Handles
 * keep alive whatever they need, so they may be released in any order.
 *
 * **Threads.** Any number may use a handle at once, and any may release it, whatever CUDA context
 * is current; a call leaves that as it found it. Only ::berth_options must not be changed while
 * another thread uses them. Callbacks run with no lock held. As with CUDA itself, do not call from
 * a signal handler or a stream's callback.
 *
 * **Failure.** A call returns a ::berth_status, sets the handle or pointer that it would have given
 * to null, and leaves a message for berth_last_error(). It leaks nothing, and may be tried again.
 *
 * **Compatibility.** A program that is built against one release works with every later one.
 */
#ifndef BERTH_BERTH_H
#define BERTH_BERTH_H

#include <berth/array.h>
#include <berth/compute.h>
#include <berth/copy.h>
#include <berth/device.h>
#include <berth/dlpack.h>
#include <berth/dtype.h>
#include <berth/event.h>
#include <berth/gpu.h>
#include <berth/group.h>
#include <berth/inspect.h>
#include <berth/kernel.h>
#include <berth/log.h>
#include <berth/memory.h>
#include <berth/options.h>
#include <berth/pressure.h>
#include <berth/route.h>
#include <berth/share.h>
#include <berth/status.h>
#include <berth/stream.h>
#include <berth/types.h>
#include <berth/usage.h>
#include <berth/view.h>

#endif
