/** @file
 * All of berth's public API.
 *
 * Every call works from any thread, whatever CUDA context is current, and leaves the thread's
 * context as it found it. A call that fails returns a ::berth_status, sets the handle or pointer it
 * would have returned to null, and leaves a message for berth_last_error().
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
