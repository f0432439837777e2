/* Running sums along one axis of a contiguous tensor. */
#include "lib/common.h"
#include "lib/indices.h"
#include "norm/lines.h"

/* A work-group for each line. Each work-item sums a stretch of it, and then goes through that again
 * from the sum of the stretches before. Floats are summed in two levels, so that a long stretch
 * loses little to rounding. */
kernel void cumsum(TENSOR(out), TENSOR(in), struct lines lines, int backwards)
{
    OPEN(out);
    OPEN(in);
    local float reals[LOCAL_SIZE];
    local uint integers[LOCAL_SIZE];
    const int block = group_id() / lines.inner, column = group_id() - block * lines.inner;
    const int step = backwards ? -lines.inner : lines.inner;
    const int first =
        (block * lines.length + (backwards ? lines.length - 1 : 0)) * lines.inner + column;
    const int share = (lines.length - 1) / LOCAL_SIZE + 1;
    const int begin = min(local_id() * share, lines.length), end = min(begin + share, lines.length);

    float earlier = 0.0f, recent = 0.0f;
    uint whole = 0;
    if (LOCAL_SIZE > 1) {
        for (int i = begin; i < end; i++) {
            if (is_float(in.dtype))
                recent += load1(in, first + i * step);
            else
                whole += index_at(in, first + i * step);
        }
        reals[local_id()] = recent;
        integers[local_id()] = whole;
        barrier(CLK_LOCAL_MEM_FENCE);
        recent = 0.0f;
        whole = 0;
        for (int other = 0; other < local_id() && begin < end; other++) {
            earlier += reals[other];
            whole += integers[other];
        }
    }

    for (int i = begin; i < end; i++) {
        const int at = first + i * step;
        if (!is_float(in.dtype)) {
            whole += index_at(in, at);
            ELEMENTS(out, uint)[at] = whole;
            continue;
        }
        recent += load1(in, at);
        store1(out, at, earlier + recent);
        if ((i & 127) == 127) {
            earlier += recent;
            recent = 0.0f;
        }
    }
}
