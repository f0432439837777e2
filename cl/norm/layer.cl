/* Layer norm of x [rows][length], and RMS norm, which is the same but not `centred`.
 *
 * With r = 1 / sqrt(variance + eps), z = (x - mean) * r and h = g * weight:
 *   y = z * weight + bias
 *   dx = r * (h - mean(h) - z * mean(h * z)), without mean(h) for RMS norm */
#include "lib/common.h"
#include "norm/lines.h"

/* A work-group takes a row. stats[row] = (mean, r). */
kernel void norm_forward(TENSOR(out), global float2 *stats, TENSOR(x), TENSOR(weight), TENSOR(bias),
                         int length, int centred, float eps)
{
    OPEN(out);
    OPEN(x);
    OPEN(weight);
    OPEN(bias);
    GROUP_SCRATCH;
    const line at = row_at(group_id(), length);
    const moments row = line_moments(SCRATCH, at, x, centred);
    const float mean = row.mean.s0, stddev = row.stddev.s0, square = stddev * stddev + eps;
    const float r = 1.0f / (is_non_finite(square) ? stddev : sqrt(square));
    if (local_id() == 0)
        stats[at.index] = (float2)(mean, r);

    const int start = at.index * length;
    FOR_GROUP_VECTORS (i, n, 0, length) {
        vec y = (load(x, start + i, n) - mean) * r;
        if (present(weight))
            y *= load(weight, i, n);
        if (present(bias))
            y += load(bias, i, n);
        store(out, start + i, n, y);
    }
}

/* Adds to the work-group's own row of fp32 `parts`. */
INLINE void add_to_part(tensor parts, int i, int n, bool is_first, vec term)
{
    const tensor floats = {parts.data, F32};
    if (present(parts))
        store(floats, i, n, is_first ? term : load(floats, i, n) + term);
}

/* A work-group takes `rows_per_group` rows, and leaves their share of the weight's and the bias's
 * gradient in a row of weight_parts and bias_parts. What is not wanted is absent, as is what only
 * it would need. */
kernel void norm_backward(TENSOR(out), TENSOR(weight_parts), TENSOR(bias_parts), TENSOR(grad),
                          global const float2 *stats, TENSOR(x), TENSOR(weight), int rows,
                          int rows_per_group, int length, int centred, int accumulate)
{
    OPEN(out);
    OPEN(weight_parts);
    OPEN(bias_parts);
    OPEN(grad);
    OPEN(x);
    OPEN(weight);
    GROUP_SCRATCH;
    const int first = group_id() * rows_per_group, part = group_id() * length;
    for (int row = first; row < min(first + rows_per_group, rows); row++) {
        const float mean = stats[row].x, r = stats[row].y;
        const int start = row * length;

        blocked_sum hs = {0}, products = {0};
        FOR_GROUP_VECTORS (i, n, 0, length) {
            const vec g = load(grad, start + i, n);
            const vec z = present(x) ? first_n((load(x, start + i, n) - mean) * r, n, 0.0f) : 0.0f;
            const vec h = present(weight) ? g * load(weight, i, n) : g;
            blocked_add(&hs, h);
            blocked_add(&products, h * z);
            add_to_part(weight_parts, part + i, n, row == first, g * z);
            add_to_part(bias_parts, part + i, n, row == first, g);
        }
        const line at = row_at(row, length);
        const float mean_h = line_sum(SCRATCH, at, hs).s0 / length;
        const float mean_product = line_sum(SCRATCH, at, products).s0 / length;

        FOR_GROUP_VECTORS (i, n, 0, present(out) ? length : 0) {
            const vec g = load(grad, start + i, n), z = (load(x, start + i, n) - mean) * r;
            const vec h = present(weight) ? g * load(weight, i, n) : g;
            const vec dx = r * (h - (centred ? mean_h : 0.0f) - z * mean_product);
            store(out, start + i, n, accumulate ? load(out, start + i, n) + dx : dx);
        }
    }
}
