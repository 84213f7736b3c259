#include "device/refusal.h"

#include "quota/gpu.h"

#include <stdio.h>

static _Thread_local berth_refusal last_refusal;

static const char *remedy(enum refused what, const berth_refusal *refusal)
{
    if (refusal->status == BERTH_ERROR_OUT_OF_MEMORY)
        return "Free some memory or ask for less; nvidia-smi shows who else holds the GPU";
    if (what == REFUSED_CONTEXT)
        return "The quota counts the context, which takes its full size at first even when lean: "
               "raise the quota, or set overhead=none to bound this handle's own memory alone";

    uint64_t unused = excess(refusal->quota, refusal->in_use);
    if (refusal->requested <= excess(unused, refusal->overhead))
        return "What is left is scattered between live blocks, or less than the 2 MiB step in "
               "which GPU memory is taken: free some memory, ask for less, or raise the quota";
    if (refusal->requested <= unused)
        return "It would fit but for the overhead: free some memory, raise the quota, or set "
               "overhead=none to bound this handle's own memory alone";
    return "Free some memory, ask for less, or raise the quota";
}

berth_status fail_refused(enum refused what, const berth_refusal *refusal)
{
    static const char *const purposes[] = {
        [REFUSED_BLOCK] = "",
        [REFUSED_STREAM] = " for a stream",
        [REFUSED_CONTEXT] = " to open the device",
    };
    char reason[64] = "the GPU is out of memory";
    if (refusal->status == BERTH_ERROR_QUOTA_EXCEEDED)
        snprintf(reason, sizeof reason, "over the quota of %s", SIZE_TEXT(refusal->quota));

    last_refusal = *refusal;
    return fail((berth_status)refusal->status,
                "GPU %d cannot give %s%s: %s, with %s of %soverhead and %s held (%s in use); at "
                "most %s is available. %s",
                refusal->ordinal, SIZE_TEXT(refusal->requested), purposes[what], reason,
                SIZE_TEXT(refusal->overhead),
                refusal->flags & BERTH_USAGE_OVERHEAD_ESTIMATED ? "estimated " : "",
                SIZE_TEXT(refusal->held), SIZE_TEXT(refusal->in_use), SIZE_TEXT(refusal->available),
                remedy(what, refusal));
}

berth_status berth_last_refusal(berth_refusal *out, size_t out_size)
{
    return export_struct(&last_refusal, sizeof last_refusal, out, out_size);
}
