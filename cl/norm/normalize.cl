/* y = x / max(|x|, eps) along lines. Then dx = (g - y * sum(g * y)) / |x|, or g / eps if that was
 * the divisor. */
#include "lib/common.h"
#include "norm/lines.h"

/* inverses[line] = 1 / |x|. */
kernel void normalize_forward(TENSOR(out), TENSOR(inverses), TENSOR(x), struct lines lines,
                              float inverse_eps)
{
    OPEN(out);
    OPEN(inverses);
    OPEN(x);
    GROUP_SCRATCH;
    const line at = locate_line(lines);
    const vec inverse = 1.0f / sqrt((float)at.length) / line_moments(SCRATCH, at, x, false).stddev;
    store_per_line(inverses, at, inverse);

    const vec factor = inverse > inverse_eps ? (vec)inverse_eps : inverse;
    FOR_LINE (i, n, at)
        store(out, i, n, load(x, i, n) * factor);
}

kernel void normalize_backward(TENSOR(out), TENSOR(inverses), TENSOR(x), TENSOR(grad),
                               struct lines lines, float inverse_eps)
{
    OPEN(out);
    OPEN(inverses);
    OPEN(x);
    OPEN(grad);
    GROUP_SCRATCH;
    const line at = locate_line(lines);
    const vec inverse = load_per_line(inverses, at.index, at);

    blocked_sum products = {0};
    FOR_LINE (i, n, at)
        blocked_add(&products, load(x, i, n) * inverse * load(grad, i, n));
    const vec along = line_sum(SCRATCH, at, products);

    FOR_LINE (i, n, at) {
        const vec y = load(x, i, n) * inverse, g = load(grad, i, n);
        store(out, i, n, inverse > inverse_eps ? g * inverse_eps : (g - y * along) * inverse);
    }
}
