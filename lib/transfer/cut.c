#include "transfer/cut.h"

#include "array/walk.h"

struct cut cut_plan(const struct view *view, int64_t most)
{
    int axis = view->ndim - 1;
    int64_t inner = 1;
    for (; axis >= 0 && inner * view->shape[axis] <= most; axis--)
        inner *= view->shape[axis];
    if (axis < 0)
        return (struct cut){axis, .chunks = 1};

    struct cut cut = {axis, most / inner};
    cut.chunks_per_line = (int64_t)divide_up((uint64_t)view->shape[axis], (uint64_t)cut.length);
    cut.chunks = view_count(view) / inner / view->shape[axis] * cut.chunks_per_line;
    return cut;
}

int64_t cut_chunk(const struct cut *cut, const struct view *whole, int64_t index, struct view *out)
{
    *out = *whole;
    if (cut->axis < 0)
        return 0;
    int64_t line = index / cut->chunks_per_line;
    int64_t line_length = whole->shape[cut->axis];
    int64_t start = index % cut->chunks_per_line * cut->length;
    int64_t length = line_length - start < cut->length ? line_length - start : cut->length;
    view_narrow(out, cut->axis, start, length, 1);

    int64_t rest = line;
    for (int axis = cut->axis; axis-- > 0; rest /= whole->shape[axis])
        view_narrow(out, axis, rest % whole->shape[axis], 1, 1);
    return (line * line_length + start) * (view_count(out) / length);
}
