/* Dropout. Its backward is the same kernel on the gradient. */
#include "lib/common.h"
#include "lib/dropout_mask.h"

kernel void dropout_apply(TENSOR(out), TENSOR(x), int count, struct dropout_mask mask)
{
    OPEN(out);
    OPEN(x);
    FOR_VECTORS (i, n, SPAN_BEGIN, SPAN_END(count))
        store(out, i, n, load(x, i, n) * dropout_factors(mask, i));
}
