/* Cross-entropy of logits [rows][classes] against labels [rows] or probabilities [rows][classes];
 * a work-group takes one row.
 *
 * With x shifted by its maximum, s = log(sum(exp(x))), smoothing e and the target's probabilities
 * t:
 *
 *   q = (1 - e) * t + e / classes
 *   loss = sum(q * (s - x))
 *   dloss / dx = exp(x - s) * sum(q) - q
 *   dloss / dt = (1 - e) * (s - x)
 *
 * The NLL loss is the same with no shift and s = 0. */
#include "lib/common.h"
#include "lib/exponentials.h"
#include "lib/fault.h"
#include "lib/indices.h"

INLINE bool is_soft(tensor target)
{
    return is_float(target.dtype);
}

/* q, without a label's share. */
INLINE vec smoothed_target(tensor target, int i, int n, int classes, float smoothing)
{
    return (is_soft(target) ? (1.0f - smoothing) * load(target, i, n) : 0.0f) + smoothing / classes;
}

/* Kahan's summation: plain sums of 50,000 similar terms lose three digits. */
typedef struct {
    vec sum, lost;
} kahan_sum;

INLINE void kahan_add(kahan_sum *total, vec v, int n)
{
    const vec term = first_n(v, n, 0.0f) - total->lost, next = total->sum + term;
    total->lost = non_finite(next) ? 0.0f : (next - total->sum) - term;
    total->sum = next;
}

/* stats[row] = (maximum, s, loss, sum(q)). The last is 0 for a label that is ignored. */
kernel void cross_entropy_rows(global float4 *stats, TENSOR(logits), TENSOR(target), int classes,
                               int ignored, float smoothing, int normalize, FAULT_SINK)
{
    OPEN(logits);
    OPEN(target);
    GROUP_SCRATCH;
    const int row = group_id(), summed = normalize ? classes : 0;
    const tensor x = advance(logits, row * classes);

    vec most = normalize ? -INFINITY : 0.0f;
    FOR_GROUP_VECTORS (i, n, 0, summed) {
        const vec v = first_n(load(x, i, n), n, -INFINITY);
        most = MAX_KEEPING_NAN(most, v);
    }
    const float shift = group_max(SCRATCH, vec_max(most));

    kahan_sum exps = {0}, masses = {0}, costs = {0};
    FOR_GROUP_VECTORS (i, n, 0, summed) {
        const vec v = load(x, i, n) - shift;
        kahan_add(&exps, vec_exp(v), n);
        if (is_soft(target) || smoothing > 0.0f) {
            const vec q = smoothed_target(target, row * classes + i, n, classes, smoothing);
            kahan_add(&masses, q, n);
            kahan_add(&costs, q == 0.0f ? 0.0f : q * -v, n);
        }
    }
    const float exp_sum = group_sum(SCRATCH, vec_sum(exps.sum));
    float mass = group_sum(SCRATCH, vec_sum(masses.sum)),
          cost = group_sum(SCRATCH, vec_sum(costs.sum));
    if (local_id() != 0)
        return;

    if (!is_soft(target)) {
        const int label = index_at(target, row);
        if (label == ignored) {
            stats[row] = 0.0f;
            return;
        }
        const bool valid = index_in_range(FAULTS, label, classes, row);
        mass = 1.0f;
        cost += valid ? (1.0f - smoothing) * (shift - load1(x, label)) : NAN;
    }
    const float log_sum = normalize ? log(exp_sum) : 0.0f;
    stats[row] = (float4)(shift, log_sum, mass * log_sum + cost, mass);
}

/* One work-group. divisor[0] is what the sum was divided by. */
kernel void cross_entropy_total(TENSOR(out), global float *divisor, global const float4 *stats,
                                int rows, int mean, int soft)
{
    OPEN(out);
    GROUP_SCRATCH;
    float sum = 0.0f, lost = 0.0f;
    int counted = 0;
    for (int row = local_id(); row < rows; row += LOCAL_SIZE) {
        const float term = stats[row].z - lost, next = sum + term;
        lost = is_non_finite(next) ? 0.0f : (next - sum) - term;
        sum = next;
        counted += soft || stats[row].w != 0.0f;
    }
    sum = group_sum(SCRATCH, sum);
    const float count = group_sum(SCRATCH, counted);
    if (local_id() == 0) {
        divisor[0] = mean ? count : 1.0f;
        store1(out, 0, sum / divisor[0]);
    }
}

/* Without a divisor, `grad` has an element for each row. The NLL loss has no logits. */
kernel void cross_entropy_backward(TENSOR(out), TENSOR(logits), TENSOR(target), TENSOR(grad),
                                   global const float4 *stats, TENSOR(divisor), int classes,
                                   int out_pitch, float smoothing, int for_target)
{
    OPEN(out);
    OPEN(logits);
    OPEN(target);
    OPEN(grad);
    OPEN(divisor);
    const bool soft = is_soft(target);
    const int row = group_id(), label = soft ? -1 : index_at(target, row);
    const float4 stat = stats[row];
    const bool counts = soft || stat.w != 0.0f;
    float g = present(divisor) ? load1(grad, 0) / load1(divisor, 0) : load1(grad, row);
    if (!soft && (label < 0 || label >= classes))
        g = NAN;

    FOR_GROUP_VECTORS (i, n, 0, classes) {
        const int at = row * classes + i;
        const vec q = smoothed_target(target, at, n, classes, smoothing) +
                      (IOTA + i == label ? (vec)(1.0f - smoothing) : 0.0f);
        vec slope = -q;
        if (present(logits) && counts) {
            const vec log_p = load(logits, at, n) - stat.x - stat.y;
            slope = for_target ? (smoothing - 1.0f) * log_p : vec_exp(log_p) * stat.w - q;
        }
        store(out, row * out_pitch + i, n, counts ? slope * g : (vec)0.0f);
    }
}
