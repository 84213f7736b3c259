#include "context/capture.h"

#include "context/guard.h"

_Atomic uint64_t graphs_gone;

/* The driver calls this on a thread of its own, from which it must not be called back. */
static void note_gone(void *graph)
{
    atomic_store(&((struct timeline *)graph)->reached, GRAPH_GONE);
    timeline_release(graph);
    atomic_fetch_add(&graphs_gone, 1);
}

/* Hands the graph a reference to its timeline. The timeline's `farewell` says that it has one. If
 * the graph will not take it, what is kept for the graph stays for good. */
static CUresult attach(struct timeline *graph, CUgraph native)
{
    CUresult result = CUDA_SUCCESS;
    lock_acquire(&graph->lock);
    if (!graph->farewell) {
        CUuserObject object = NULL;
        result =
            cu.UserObjectCreate(&object, graph, note_gone, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        if (result == CUDA_SUCCESS) {
            timeline_retain(graph);
            graph->farewell = GRAPH_GONE;
            result = INSIST(cu.GraphRetainUserObject(native, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
        }
    }
    lock_release(&graph->lock);
    return result;
}

CUresult capture_find(struct context *context, CUstream handle, struct timeline **graph)
{
    *graph = NULL;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph native = NULL;
    CUresult result = cu.StreamGetCaptureInfo(handle, &status, &id, &native, NULL, NULL);
    if (result != CUDA_SUCCESS || status == CU_STREAM_CAPTURE_STATUS_NONE)
        return result;
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    struct timeline *found = timeline_get_special(context, NULL, TIMELINE_GRAPH | id);
    result = found ? attach(found, native) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        *graph = found;
    else if (found)
        timeline_release(found);
    return result;
}

struct timeline *capture_alias(const struct timeline *graph, CUstream handle)
{
    return timeline_get_special(graph->context, handle,
                                graph->id ^ TIMELINE_GRAPH ^ TIMELINE_ALIAS);
}

CUresult capture_note_work(struct timeline *alias)
{
    struct guard guard;
    CUresult result = guard_enter(&guard, alias->context);
    if (result != CUDA_SUCCESS)
        return result;
    lock_acquire(&alias->lock);
    if (!alias->captured)
        result = cu.EventCreate(&alias->captured, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = cu.EventRecord(alias->captured, alias->handle);
    lock_release(&alias->lock);
    guard_leave(&guard);
    return result;
}

CUresult capture_follow(struct timeline *alias, CUstream follower)
{
    lock_acquire(&alias->lock);
    CUresult result = cu.StreamWaitEvent(follower, alias->captured, 0);
    lock_release(&alias->lock);
    return result;
}
