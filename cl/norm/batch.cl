/* Batch norm and group norm. Forward and backward each take sums along lines, merge them over each
 * set of lines, and then write the result. Arrays between these steps have a float for each line.
 *
 * With r = 1 / sqrt(variance + eps), z = (x - mean) * r and h = g * weight, and means over a set:
 *   y = z * weight + bias
 *   dx = r * (h - mean(h) - z * mean(h * z)), or r * h if the statistics were given */
#include "lib/common.h"
#include "norm/batch_types.h"
#include "norm/lines.h"

INLINE tensor floats(global const float *data)
{
    const tensor t = {(global uchar *)data, F32};
    return t;
}

INLINE vec of_line(global const float *values, line at)
{
    return load_per_line(floats(values), at.index, at);
}

INLINE vec of_channel(tensor t, line at, int channels, float otherwise)
{
    return present(t) ? load_per_line(t, at.index % channels, at) : (vec)otherwise;
}

/* This work-item's lines of the work-group's set. */
#define FOR_MEMBERS(l, sets)                                                                       \
    for (int k = local_id(), l;                                                                    \
         k < sets.members && (l = group_id() * sets.set_step + k * sets.member_step, true);        \
         k += LOCAL_SIZE)

kernel void batch_norm_moments(global float *means, global float *stddevs, TENSOR(x),
                               struct lines lines)
{
    OPEN(x);
    GROUP_SCRATCH;
    const line at = locate_line(lines);
    const moments measured = line_moments(SCRATCH, at, x, true);
    store_per_line(floats(means), at, measured.mean);
    store_per_line(floats(stddevs), at, measured.stddev);
}

/* Gives each line its set's mean and r. With no line_means, those are the running statistics;
 * otherwise the running statistics that are present move towards them. */
kernel void batch_norm_merge(global float *means, global float *rs, TENSOR(line_means),
                             TENSOR(line_stddevs), TENSOR(running_mean), int mean_step,
                             TENSOR(running_var), int var_step, struct line_sets sets, float eps,
                             float momentum, float unbias)
{
    OPEN(line_means);
    OPEN(line_stddevs);
    OPEN(running_mean);
    OPEN(running_var);
    GROUP_SCRATCH;
    const int set = group_id();
    const bool measured = present(line_means);

    /* From the first line's mean, so that equal means merge to exactly that. */
    const float origin = measured ? load1(line_means, set * sets.set_step) : 0.0f;
    float offsets = 0.0f, squares = 0.0f;
    if (measured)
        FOR_MEMBERS (l, sets)
            offsets += load1(line_means, l) - origin;
    float mean = origin + group_sum(SCRATCH, offsets) / sets.members;
    if (measured) {
        FOR_MEMBERS (l, sets) {
            const float offset = load1(line_means, l) - mean, stddev = load1(line_stddevs, l);
            squares += stddev * stddev + offset * offset;
        }
    }
    float variance = group_sum(SCRATCH, squares) / sets.members;

    if (!measured) {
        mean = load1(running_mean, set * mean_step);
        variance = load1(running_var, set * var_step);
    }

    /* An r of 0 would turn an overflow into a plausible result. */
    const float r = is_non_finite(variance) ? NAN : 1.0f / sqrt(variance + eps);
    FOR_MEMBERS (l, sets) {
        means[l] = mean;
        rs[l] = r;
    }

    /* This comes last, because PoCL 7.1 runs it twice if a loop follows. */
    if (measured && local_id() == 0) {
        float new_mean = momentum * mean, new_var = momentum * unbias * variance;
        if (present(running_mean))
            new_mean += (1.0f - momentum) * load1(running_mean, set * mean_step);
        if (present(running_var))
            new_var += (1.0f - momentum) * load1(running_var, set * var_step);
        const bool finite = !is_non_finite(new_mean) && !is_non_finite(new_var);
        if (finite && present(running_mean))
            store1(running_mean, set * mean_step, new_mean);
        if (finite && present(running_var))
            store1(running_var, set * var_step, new_var);
    }
}

kernel void batch_norm_apply(TENSOR(out), TENSOR(x), global const float *means,
                             global const float *rs, TENSOR(weight), TENSOR(bias),
                             struct lines lines, int channels)
{
    OPEN(out);
    OPEN(x);
    OPEN(weight);
    OPEN(bias);
    const line at = locate_line(lines);
    const vec mean = of_line(means, at), shift = of_channel(bias, at, channels, 0.0f);
    const vec factor = of_line(rs, at) * of_channel(weight, at, channels, 1.0f);
    FOR_LINE (i, n, at)
        store(out, i, n, (load(x, i, n) - mean) * factor + shift);
}

/* The sums of g and of g * z, which are the lines' shares of the bias's and the weight's gradient.
 * x is absent if only the first is wanted. */
kernel void batch_norm_sum_grads(global float *g_sums, global float *gz_sums, TENSOR(grad),
                                 TENSOR(x), global const float *means, global const float *rs,
                                 struct lines lines)
{
    OPEN(grad);
    OPEN(x);
    GROUP_SCRATCH;
    const line at = locate_line(lines);
    const vec mean = of_line(means, at), r = of_line(rs, at);
    blocked_sum gs = {0}, products = {0};
    FOR_LINE (i, n, at) {
        const vec g = load(grad, i, n);
        blocked_add(&gs, g);
        if (present(x))
            blocked_add(&products, first_n((load(x, i, n) - mean) * r, n, 0.0f) * g);
    }
    const vec g_sum = line_sum(SCRATCH, at, gs), gz_sum = line_sum(SCRATCH, at, products);
    store_per_line(floats(g_sums), at, g_sum);
    store_per_line(floats(gz_sums), at, gz_sum);
}

INLINE void add_to_channel(tensor total, bool accumulate, float sum)
{
    if (present(total) && local_id() == 0)
        store1(total, group_id(), accumulate ? load1(total, group_id()) + sum : sum);
}

/* Replaces those sums with the set's mean(h) and mean(h * z). A set has `count` elements. If it is
 * a channel, the parameters' gradients may be present. */
kernel void batch_norm_merge_grads(global float *g_sums, global float *gz_sums, TENSOR(weight),
                                   struct line_sets sets, float count, TENSOR(weight_grad),
                                   int adds_to_weight, TENSOR(bias_grad), int adds_to_bias)
{
    OPEN(weight);
    OPEN(weight_grad);
    OPEN(bias_grad);
    GROUP_SCRATCH;
    float g = 0.0f, gz = 0.0f, h = 0.0f, hz = 0.0f;
    FOR_MEMBERS (l, sets) {
        const float w = present(weight) ? load1(weight, l % sets.channels) : 1.0f;
        g += g_sums[l];
        gz += gz_sums[l];
        h += w * g_sums[l];
        hz += w * gz_sums[l];
    }
    g = group_sum(SCRATCH, g);
    gz = group_sum(SCRATCH, gz);
    h = group_sum(SCRATCH, h) / count;
    hz = group_sum(SCRATCH, hz) / count;
    FOR_MEMBERS (l, sets) {
        g_sums[l] = h;
        gz_sums[l] = hz;
    }
    add_to_channel(weight_grad, adds_to_weight, gz);
    add_to_channel(bias_grad, adds_to_bias, g);
}

/* x is absent if the statistics were given. */
kernel void batch_norm_backward(TENSOR(out), TENSOR(grad), TENSOR(x), global const float *means,
                                global const float *rs, global const float *h_means,
                                global const float *hz_means, TENSOR(weight), struct lines lines,
                                int channels)
{
    OPEN(out);
    OPEN(grad);
    OPEN(x);
    OPEN(weight);
    const line at = locate_line(lines);
    const vec mean = of_line(means, at), r = of_line(rs, at);
    const vec h_mean = of_line(h_means, at), hz_mean = of_line(hz_means, at);
    const vec w = of_channel(weight, at, channels, 1.0f);
    FOR_LINE (i, n, at) {
        vec h = load(grad, i, n) * w;
        if (present(x))
            h = h - h_mean - (load(x, i, n) - mean) * r * hz_mean;
        store(out, i, n, r * h);
    }
}
