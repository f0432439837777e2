/* The loss scaler, and the first pass over the gradients. One reduction finds both the norm and any
 * overflow: an infinity or NaN anywhere makes the norm non-finite, and nothing else does. */
#include "lib/common.h"
#include "step/types.h"

/* The L2 norm of t[begin..end). If the squares leave fp32's range they are summed again, in a
 * unit that brings them back. */
INLINE float group_l2_norm(local float *memory, tensor t, int begin, int end)
{
    vec squares = 0.0f, most = 0.0f;
    FOR_GROUP_VECTORS (i, n, begin, end) {
        const vec v = fabs(load(t, i, n));
        squares += v * v;
        most = v > most ? v : most;
    }
    const float sum = group_sum(memory, vec_sum(squares)),
                largest = group_max(memory, vec_max(most));

    const bool again = largest > 0x1p50f || (largest > 0.0f && largest < 0x1p-50f);
    const float unit = largest > 1.0f ? 0x1p90f : 0x1p-90f;
    squares = 0.0f;
    FOR_GROUP_VECTORS (i, n, begin, again ? end : begin) {
        const vec v = load(t, i, n) * (1.0f / unit);
        squares += v * v;
    }
    const float scaled_sum = group_sum(memory, vec_sum(squares));
    return again ? sqrt(scaled_sum) * unit : sqrt(sum);
}

/* A work-group for each block. With no table of blocks, they cover all `total` elements in order.
 */
kernel void amp_block_norms(TENSOR(norms), TENSOR(grads), int total,
                            global const struct block *blocks,
                            global const struct parameter_settings *settings)
{
    OPEN(norms);
    OPEN(grads);
    GROUP_SCRATCH;
    int start, count, number = group_id();
    if (blocks) {
        const struct block block = blocks[group_id()];
        number = block.number;
        start = block.start;
        count = settings[block.parameter].active ? block.count : 0;
    } else {
        start = group_id() * BLOCK_ELEMENTS;
        count = min(BLOCK_ELEMENTS, total - start);
    }
    const float norm = group_l2_norm(SCRATCH, grads, start, start + count);
    if (local_id() == 0)
        ELEMENTS(norms, float)[number] = norm;
}

/* One work-group. The gradients are to be divided by the scale, if there is a scaler, and by
 * `batches`.
 */
kernel void amp_judge(global struct verdict *verdict, global struct scaler_state *scaler,
                      TENSOR(norms), int count, float batches, float max_norm)
{
    OPEN(norms);
    GROUP_SCRATCH;
    const float scaled_norm = group_l2_norm(SCRATCH, norms, 0, count);
    if (local_id() != 0)
        return;

    const float unscale = 1.0f / (scaler ? scaler->scale : 1.0f) / batches;
    const float norm = scaled_norm * unscale;
    const bool overflow = is_non_finite(norm);
    const bool clips = !overflow && norm + 1e-6f > max_norm; /* PyTorch's 1e-6 */
    verdict->factor = clips ? max_norm / (norm + 1e-6f) * unscale : unscale;
    verdict->norm = norm;
    verdict->skip = overflow || (scaler && scaler->status.bad_loss) ? 1.0f : 0.0f;
    if (scaler) {
        scaler->status.overflow |= overflow;
        scaler->status.grad_norm = norm;
    }
}

kernel void amp_scale_loss(TENSOR(out), TENSOR(loss), global struct scaler_state *scaler)
{
    OPEN(out);
    OPEN(loss);
    if (global_id() != 0)
        return;
    const float value = load1(loss, 0);
    store1(out, 0, value * scaler->scale);
    scaler->status.bad_loss |= is_non_finite(value);
    scaler->status.loss_sum += value;
    scaler->status.losses++;
}

kernel void amp_update_scale(global struct scaler_state *scaler, struct scaler_rules rules)
{
    if (global_id() != 0)
        return;
    const struct step_status status = scaler->status, none = {0};
    scaler->last_scale = scaler->scale;
    scaler->last_status = status;
    scaler->status = none;

    if (status.replayed_from > 0.0f)
        scaler->scale = status.replayed_from;
    if (status.bad_loss)
        return; /* no scale can cure that */
    if (status.overflow || status.replayed_from > 0.0f) {
        BACK_OFF(scaler, rules);
    } else if (++scaler->clean_steps >= rules.interval) {
        scaler->clean_steps = 0;
        scaler->tolerance = rules.hysteresis;
        scaler->scale = fmin(scaler->scale * rules.growth, rules.ceiling);
    }
}
