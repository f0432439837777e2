/* Placing elements by index. Each element of the source has a target: the number of an element of
 * the result, which is contiguous, or NO_TARGET. */
#include "lib/common.h"
#include "lib/fault.h"
#include "lib/layout.h"

#define NO_TARGET (-1)

/* The layout's operands are the targets, the result as if every index were 0, and the indices.
 * `winners`, if present, starts as -1 and ends as the last source element with each target. A
 * maximum of integers is the same in any order. */
kernel void scatter_locate(struct layout layout, TENSOR(targets), TENSOR(indices), TENSOR(winners),
                           int stride, int limit, global int *failed, FAULT_SINK)
{
    OPEN(targets);
    OPEN(indices);
    OPEN(winners);
    const row_span at = locate_span(&layout, global_id());
    for (int i = at.begin; i < at.end; i++) {
        const int position = at.row[0] + i * layout.step[0];
        const int index = ELEMENTS(indices, int)[at.row[2] + i * layout.step[2]];
        int target = NO_TARGET;
        if (index_in_range(FAULTS, index, limit, position))
            target = at.row[1] + i * layout.step[1] + index * stride;
        ELEMENTS(targets, int)[position] = target;
        if (target == NO_TARGET)
            atomic_or(failed, 1);
        else if (present(winners))
            atomic_max(ELEMENTS(winners, int) + target, position);
    }
}

/* Takes their targets from all but the winners, so that none repeats. */
kernel void scatter_drop_losers(TENSOR(targets), TENSOR(winners), int count)
{
    OPEN(targets);
    OPEN(winners);
    for (int i = SPAN_BEGIN; i < SPAN_END(count); i++) {
        const int target = ELEMENTS(targets, int)[i];
        if (target != NO_TARGET && ELEMENTS(winners, int)[target] != i)
            ELEMENTS(targets, int)[i] = NO_TARGET;
    }
}

/* out[targets] = source, or 0 if that is absent. No target repeats. */
kernel void scatter_put(TENSOR(out), TENSOR(source), TENSOR(targets), int count)
{
    OPEN(out);
    OPEN(source);
    OPEN(targets);
    for (int i = SPAN_BEGIN; i < SPAN_END(count); i++) {
        const int target = ELEMENTS(targets, int)[i];
        if (target == NO_TARGET)
            continue;
        if (out.dtype == I32)
            ELEMENTS(out, int)[target] = ELEMENTS(source, int)[i];
        else
            store1(out, target, present(source) ? load1(source, i) : 0.0f);
    }
}

/* out = in[targets], and 0 where there is none. */
kernel void scatter_take(TENSOR(out), TENSOR(in), TENSOR(targets), int count)
{
    OPEN(out);
    OPEN(in);
    OPEN(targets);
    for (int i = SPAN_BEGIN; i < SPAN_END(count); i++) {
        const int target = ELEMENTS(targets, int)[i];
        store1(out, i, target == NO_TARGET ? 0.0f : load1(in, target));
    }
}

kernel void scatter_nan_if_failed(TENSOR(out), global const int *failed, int count)
{
    OPEN(out);
    if (*failed)
        for (int i = SPAN_BEGIN; i < SPAN_END(count); i++)
            store1(out, i, NAN);
}
