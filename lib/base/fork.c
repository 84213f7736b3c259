#include "base/fork.h"

#include <pthread.h>

bool forked_after_cuda;

static void note_fork(void)
{
    forked_after_cuda = true;
}

static void register_handler(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

void fork_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handler);
}
