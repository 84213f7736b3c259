#include "stream.h"

#include <stdlib.h>

struct CUgraph_st {
    CUcontext context;
};

static CUstream capturing; /* a list */
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult invalidate(CUstream stream)
{
    stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static bool forbids_unsafe_calls(CUstream stream)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (stream->capture_thread == thread_number())
        return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = capturing; stream; stream = stream->next_capturing)
        if (forbids_unsafe_calls(stream))
            result = invalidate(stream);
    return result;
}

CUresult capture_forbid_in(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = capturing; stream; stream = stream->next_capturing)
        if (stream->context == context)
            result = invalidate(stream);
    return result;
}

CUresult capture_forbid_on(CUstream stream)
{
    return stream->capture == CU_STREAM_CAPTURE_STATUS_NONE ? CUDA_SUCCESS : invalidate(stream);
}

CUresult capture_check_legacy(CUstream stream, bool invalidates)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream other = capturing; other; other = other->next_capturing) {
        if (stream->kind != QUEUE_LEGACY || other->kind != QUEUE_BLOCKING ||
            other->context != stream->context)
            continue;
        if (invalidates)
            invalidate(other);
        result = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    return result;
}

void capture_abandon(CUstream stream)
{
    CUstream *link = &capturing;
    while (*link && *link != stream)
        link = &(*link)->next_capturing;
    if (*link)
        *link = stream->next_capturing;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode)
{
    ENTER(StreamBeginCapture);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstream stream = NULL;
    TRY(stream_resolve(handle, &stream));
    if (stream->kind == QUEUE_LEGACY)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->capture_thread = thread_number();
    stream->next_capturing = capturing;
    capturing = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out)
{
    ENTER(StreamEndCapture);
    REQUIRE(out);
    *out = NULL;
    CUstream stream = NULL;
    TRY(stream_resolve(handle, &stream));
    CUstreamCaptureStatus status = stream->capture;
    if (status == CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_ILLEGAL_STATE;
    capture_abandon(stream);
    if (stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        stream->capture_thread != thread_number())
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    *out = malloc(sizeof **out);
    if (!*out)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*out)->context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(GraphDestroy);
    REQUIRE(graph);
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(call_begin(CALL_ThreadExchangeStreamCaptureMode));
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
