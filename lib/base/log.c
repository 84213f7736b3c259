#include "base/log.h"

#include "base/fork.h"
#include "base/lock.h"

#include <stdarg.h>
#include <stdio.h>

struct sink {
    berth_log_fn fn;
    void *user;
};

static struct lock sink_lock;
static struct sink sink;

void berth_log_set(berth_log_fn fn, void *user)
{
    if (is_forked())
        return; /* the lock may have died with its holder, and a child logs nothing */
    lock_acquire(&sink_lock);
    sink = (struct sink){fn, user};
    lock_release(&sink_lock);
}

void log_message(berth_log_level level, const char *format, ...)
{
    lock_acquire(&sink_lock);
    struct sink target = sink;
    lock_release(&sink_lock);
    if (!target.fn)
        return;

    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    target.fn(level, message, target.user);
}
