/* Cross-entropy of logits [rows][classes] against labels [rows]; a team takes one row.
 *
 * With x shifted by its maximum, s = log(sum(exp(x))) and smoothing e:
 *   loss = s - (1 - e) * x[label] - e * mean(x)
 *   dloss / dx[i] = exp(x[i] - s) - (1 - e) * (i == label) - e / classes */
#include "common.h"
#include "fault.h"

INLINE int label_at(tensor labels, int row)
{
    return labels.dtype == U8 ? labels.data[row] : ELEMENTS(labels, int)[row];
}

/* stats[row] = (maximum, s, loss, whether the row counts). */
kernel void cross_entropy_rows(global float4 *stats, TENSOR(logits), TENSOR(labels), int classes,
                               int ignored, float smoothing, FAULT_SINK)
{
    OPEN(logits);
    OPEN(labels);
    TEAM_MEMORY;
    const int row = team_index();
    const tensor x = advance(logits, row * classes);

    vec most = -INFINITY;
    FOR_TEAM_VECTORS (i, n, 0, classes) {
        const vec v = first_n(load(x, i, n), n, -INFINITY);
        most = MAX_KEEPING_NAN(most, v);
    }
    const float shift = team_max(TEAM, vec_max(most));

    vec exps = 0.0f, sums = 0.0f;
    FOR_TEAM_VECTORS (i, n, 0, classes) {
        const vec v = load(x, i, n) - shift;
        exps += first_n(exp(v), n, 0.0f);
        sums += first_n(v, n, 0.0f);
    }
    const float log_sum = log(team_sum(TEAM, vec_sum(exps)));
    const float mean = team_sum(TEAM, vec_sum(sums)) / classes;
    if (lane_index() != 0)
        return;

    const int label = label_at(labels, row);
    float loss = 0.0f;
    if (label != ignored) {
        loss = index_in_range(FAULTS, label, classes, row)
                   ? log_sum - (1.0f - smoothing) * (load1(x, label) - shift)
                   : NAN;
        if (smoothing > 0.0f)
            loss -= smoothing * mean;
    }
    stats[row] = (float4)(shift, log_sum, loss, label != ignored);
}

/* One team. divisor[0] is what the sum was divided by. */
kernel void cross_entropy_total(TENSOR(out), global float *divisor, global const float4 *stats,
                                int rows, int mean)
{
    OPEN(out);
    TEAM_MEMORY;
    float sum = 0.0f, lost = 0.0f; /* Kahan's summation */
    int counted = 0;
    for (int row = lane_index(); row < rows; row += LANES) {
        const float term = stats[row].z - lost, next = sum + term;
        lost = is_non_finite(next) ? 0.0f : (next - sum) - term;
        sum = next;
        counted += stats[row].w != 0.0f;
    }
    sum = team_sum(TEAM, sum);
    const float count = team_sum(TEAM, counted);
    if (lane_index() == 0) {
        divisor[0] = mean ? count : 1.0f;
        store1(out, 0, sum / divisor[0]);
    }
}

/* Without a divisor, `grad` has an element for each row. */
kernel void cross_entropy_backward(TENSOR(out), TENSOR(logits), TENSOR(labels), TENSOR(grad),
                                   global const float4 *stats, TENSOR(divisor), int classes,
                                   float smoothing)
{
    OPEN(out);
    OPEN(logits);
    OPEN(labels);
    OPEN(grad);
    OPEN(divisor);
    const int row = team_index(), label = label_at(labels, row);
    const float4 stat = stats[row];
    float g = present(divisor) ? load1(grad, 0) / load1(divisor, 0) : load1(grad, row);
    if (label < 0 || label >= classes)
        g = NAN;

    FOR_TEAM_VECTORS (i, n, 0, classes) {
        const vec p = exp(load(logits, row * classes + i, n) - stat.x - stat.y);
        const vec target =
            (IOTA + i == label ? (vec)(1.0f - smoothing) : 0.0f) + smoothing / classes;
        store(out, row * classes + i, n, stat.w != 0.0f ? (p - target) * g : (vec)0.0f);
    }
}
