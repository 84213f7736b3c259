/* A CUDA context, shared by all handles on it. Opening, changing and releasing one need its GPU's
 * growth lock. */
#ifndef CONTEXT_CONTEXT_H
#define CONTEXT_CONTEXT_H

#include "quota/gpu.h"

#include <stdatomic.h>

enum context_kind {
    CONTEXT_PRIMARY,
    CONTEXT_PRIVATE,
    CONTEXT_BORROWED,
};

struct context {
    CUcontext handle;
    unsigned long long id; /* a reset keeps the handle, and changes this */
    enum context_kind kind;
    struct gpu *gpu;

    /* Guarded by the growth lock. */
    struct list link;
    unsigned references;
    bool lean;
    unsigned most_streams; /* the driver keeps the memory of a destroyed stream for the next */
    uint64_t estimate;     /* this context's part of gpu->estimated */

    atomic_uint streams; /* that berth created and has not destroyed */

    pthread_mutex_t timelines_lock;
    struct list timelines;
};

berth_status context_open_primary(struct gpu *gpu, struct context **out);
berth_status context_open_private(struct gpu *gpu, struct context **out);
berth_status context_open_borrowed(struct gpu *gpu, CUcontext handle, struct context **out);
void context_release(struct context *context);

/* Sets the stack reserve of each thread, and gives the previous one. The context is current. */
CUresult context_exchange_stack(struct context *context, size_t *bytes);

/* Counts a stream that berth has just created. */
void context_count_stream(struct context *context);

/* A reset frees the context's streams and events, and the driver crashes on a handle to one. So
 * this comes before every use of a handle that berth has kept. */
static ALWAYS_INLINE bool context_is_alive(const struct context *context)
{
    unsigned long long id;
    return cu.CtxGetId(context->handle, &id) == CUDA_SUCCESS && id == context->id;
}

#endif
