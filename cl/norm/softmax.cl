/* Softmax and its logarithm along lines. With e = exp(x - max(x)) and p = e / sum(e):
 *   softmax:      y = p,                          dx = p * (g - sum(g * p))
 *   log-softmax:  y = x - max(x) - log(sum(e)),   dx = g - p * sum(g)
 * Backward works p out again from x, because a 16-bit y has lost the small differences from 1. */
#include "lib/common.h"
#include "lib/exponentials.h"
#include "norm/lines.h"

/* A line of nothing but -infinity is not shifted, so its sum of exponentials is 0. No other is. */
INLINE vec line_shift(local float *scratch, line at, tensor x)
{
    const vec most = line_max(scratch, at, x);
    return most == -INFINITY ? (vec)0.0f : most;
}

kernel void softmax_forward(TENSOR(out), TENSOR(x), struct lines lines, int logarithm)
{
    OPEN(out);
    OPEN(x);
    GROUP_SCRATCH;
    const line at = locate_line(lines);
    const vec shift = line_shift(SCRATCH, at, x);

    blocked_sum exps = {0};
    FOR_LINE (i, n, at)
        blocked_add(&exps, first_n(vec_exp(load(x, i, n) - shift), n, 0.0f));
    const vec sum = line_sum(SCRATCH, at, exps), divisor = sum == 0.0f ? (vec)1.0f : sum;

    const vec correction = logarithm ? log(divisor) : 1.0f / divisor;
    FOR_LINE (i, n, at) {
        const vec v = load(x, i, n) - shift;
        store(out, i, n, logarithm ? v - correction : vec_exp(v) * correction);
    }
}

kernel void softmax_backward(TENSOR(out), TENSOR(x), TENSOR(grad), struct lines lines,
                             int logarithm)
{
    OPEN(out);
    OPEN(x);
    OPEN(grad);
    GROUP_SCRATCH;
    const line at = locate_line(lines);
    const vec shift = line_shift(SCRATCH, at, x);

    blocked_sum exps = {0}, grads = {0};
    FOR_LINE (i, n, at) {
        const vec e = first_n(vec_exp(load(x, i, n) - shift), n, 0.0f), g = load(grad, i, n);
        blocked_add(&exps, e);
        blocked_add(&grads, logarithm ? g : g * e);
    }
    const vec sum = line_sum(SCRATCH, at, exps), inverse = 1.0f / sum;
    const vec common = line_sum(SCRATCH, at, grads) * inverse;

    FOR_LINE (i, n, at) {
        const vec e = vec_exp(load(x, i, n) - shift), g = load(grad, i, n);
        const vec dx = logarithm ? g - e * common : e * inverse * (g - common);
        store(out, i, n, sum == 0.0f ? (vec)0.0f : dx);
    }
}
