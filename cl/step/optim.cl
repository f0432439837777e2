/* The second pass over the gradients: unscale, clip, update, and write the 16-bit copy. When the
 * verdict is to skip, nothing here changes anything. */
#include "lib/common.h"
#include "lib/random.h"
#include "step/types.h"

INLINE float schedule_factor(struct lr_schedule schedule, int steps)
{
    if (steps < schedule.warmup_steps)
        return (float)(steps + 1) / schedule.warmup_steps;
    steps -= schedule.warmup_steps;
    if (schedule.kind == SCHEDULE_STEP)
        return pown(schedule.gamma, steps / schedule.step_size);
    if (!schedule_has_end(schedule.kind))
        return 1.0f;
    const float done = fmin((float)steps / (schedule.total_steps - schedule.warmup_steps), 1.0f);
    const float left = schedule.kind == SCHEDULE_LINEAR ? 1.0f - done : 0.5f * (1.0f + cospi(done));
    return schedule.final_factor + (1.0f - schedule.final_factor) * left;
}

/* 1 - beta^steps, with no cancellation. */
INLINE float bias_of(float one_minus_beta, int steps)
{
    return -expm1(steps * log1p(-one_minus_beta));
}

/* A work-item for each tensor. */
kernel void optim_count_step(global struct optim_state *state,
                             global struct parameter_state *parameter_states,
                             global const struct parameter_settings *settings, int parameter_count,
                             global const struct verdict *verdict,
                             global struct scaler_state *scaler, float lr,
                             struct lr_schedule schedule, struct update_rule rule)
{
    const int parameter = global_id();
    if (parameter == 0) {
        state->lr = scaler->status.lr = lr * schedule_factor(schedule, state->steps);
        state->steps += verdict->skip == 0.0f;
    }
    if (parameter >= parameter_count || verdict->skip || !settings[parameter].active)
        return;
    const int steps = ++parameter_states[parameter].steps;
    parameter_states[parameter].first_correction = 1.0f / bias_of(rule.one_minus_beta1, steps);
    parameter_states[parameter].second_correction =
        1.0f / sqrt(bias_of(rule.one_minus_beta2, steps));
}

/* One of the two neighbours in the 16-bit type, the nearer being the likelier, so that the mean is
 * v. Updates too small for the type then still add up. */
INLINE vec round_stochastically(vec v, int dtype, vec chance)
{
    const uvec bits = convert_uvec(narrow16(v, dtype));
    const vec nearest = widen16(WIDE(convert_ushort)(bits), dtype);
    const vec other =
        widen16(WIDE(convert_ushort)(fabs(v) > fabs(nearest) ? bits + 1 : bits - 1), dtype);
    const ivec moves = chance * fabs(other - nearest) < fabs(v - nearest);
    return moves ? other : nearest;
}

/* A CPU's own prefetching falls behind on this many streams. */
INLINE void fetch_later(tensor t, int i)
{
    if (present(t))
        prefetch_element(t, i + 256);
}

/* A work-group for each block. `first` and `second` are the moments; `low` and `ema` may be absent.
 */
kernel void optim_update(TENSOR(weights), TENSOR(low), TENSOR(grads), TENSOR(first), TENSOR(second),
                         TENSOR(ema), global const struct block *blocks,
                         global const struct parameter_settings *settings,
                         global const struct parameter_state *parameter_states,
                         global const struct optim_state *state,
                         global const struct verdict *verdict, float limit, struct update_rule rule,
                         struct draw draw)
{
    OPEN(weights);
    OPEN(low);
    OPEN(grads);
    OPEN(first);
    OPEN(second);
    OPEN(ema);
    const struct block block = blocks[group_id()];
    const struct parameter_settings own = settings[block.parameter];
    if (verdict->skip || !(own.active || present(ema)))
        return;
    const struct parameter_state progress = parameter_states[block.parameter];
    const float lr = state->lr * own.lr_scale, factor = verdict->factor;
    draw.number = state->steps;
    const uint to_counter = (uint)block.number * BLOCK_ELEMENTS - block.start;

    FOR_GROUP_VECTORS (i, n, block.start, block.start + block.count) {
        fetch_later(weights, i);
        fetch_later(low, i);
        fetch_later(grads, i);
        fetch_later(first, i);
        fetch_later(second, i);
        vec w = load(weights, i, n);
        if (own.active) {
            vec g = clip_magnitude(load(grads, i, n) * factor, limit);
            if (rule.kind == UPDATE_ADAMW)
                w -= w * (lr * own.weight_decay);
            else if (own.weight_decay != 0.0f)
                g += w * own.weight_decay;

            if (rule.kind >= UPDATE_ADAM) {
                const vec m = rule.beta1 * load(first, i, n) + rule.one_minus_beta1 * g;
                vec v = rule.beta2 * load(second, i, n) + rule.one_minus_beta2 * g * g;
                v = v > FLT_MAX ? FLT_MAX : v; /* an infinity would freeze the weight for good */
                store(first, i, n, m);
                store(second, i, n, v);
                g = m * progress.first_correction /
                    (sqrt(v) * progress.second_correction + rule.eps);
            } else if (present(first)) {
                const vec velocity = rule.beta1 * load(first, i, n) + g;
                store(first, i, n, velocity);
                g = rule.kind == UPDATE_NESTEROV ? g + rule.beta1 * velocity : velocity;
            }
            w -= lr * g;

            if (rule.stochastic_rounding && is_16_bit(weights.dtype))
                w = round_stochastically(
                    w, weights.dtype, unit_interval(random_at(draw, as_int(to_counter + i)).first));
            store(weights, i, n, w);
            if (present(low))
                store(low, i, n, w);
        }
        if (present(ema)) {
            const vec average = load(ema, i, n);
            store(ema, i, n, average + rule.ema_weight * (w - average));
        }
    }
}

/* Running statistics are kept with an applied step, and undone with a skipped one. */
kernel void optim_settle_statistics(global float *statistics, global float *committed, int count,
                                    global const struct verdict *verdict)
{
    for (int i = SPAN_BEGIN; i < SPAN_END(count); i++) {
        if (verdict->skip)
            statistics[i] = committed[i];
        else
            committed[i] = statistics[i];
    }
}
