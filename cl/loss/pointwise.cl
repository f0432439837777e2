/* Losses that have a term for each element x of the input and t of the target. */
#include "lib/common.h"
#include "lib/exponentials.h"
#include "loss/kinds.h"

/* PyTorch's limit, which keeps a certain and wrong probability from costing infinity. */
INLINE vec limited(vec logarithm)
{
    return logarithm < -100.0f ? -100.0f : logarithm;
}

INLINE vec if_probabilities(vec x, vec t, vec result)
{
    return x >= 0.0f && x <= 1.0f && t >= 0.0f && t <= 1.0f ? result : NAN;
}

INLINE vec loss_term(int kind, vec x, vec t, float delta)
{
    const vec error = fabs(x - t);
    switch (kind) {
    case LOSS_MSE:
        return error * error;
    case LOSS_L1:
        return error;
    case LOSS_HUBER:
        return error < delta ? 0.5f * error * error : delta * (error - 0.5f * delta);
    case LOSS_BCE:
        return if_probabilities(x, t, (t - 1.0f) * limited(log1p(-x)) - t * limited(log(x)));
    default:
        return (x > 0.0f ? 1.0f - t : -t) * x + log1p(vec_exp(-fabs(x)));
    }
}

/* sigmoid(x) - t, without cancelling where both are near 1. */
INLINE vec sigmoid_error(vec x, vec t)
{
    const vec tail = vec_exp(-fabs(x)), lesser = tail / (1.0f + tail);
    return x > 0.0f ? (1.0f - t) - lesser : lesser - t;
}

INLINE vec loss_slope(int kind, vec x, vec t, float delta, bool for_target)
{
    const vec error = for_target ? t - x : x - t;
    switch (kind) {
    case LOSS_MSE:
        return 2.0f * error;
    case LOSS_L1:
        return error > 0.0f ? 1.0f : error < 0.0f ? -1.0f : error;
    case LOSS_HUBER:
        return clip_magnitude(error, delta);
    case LOSS_BCE:
        return if_probabilities(x, t,
                                for_target ? limited(log1p(-x)) - limited(log(x))
                                           : error / fmax(x * (1.0f - x), 1e-12f));
    default:
        return for_target ? -x : sigmoid_error(x, t);
    }
}

/* A work-group takes `part` elements. It stores their terms, or with `summed` only the sum of
 * those. */
kernel void loss_forward(TENSOR(out), TENSOR(input), TENSOR(target), int count, int part, int kind,
                         float delta, int summed)
{
    OPEN(out);
    OPEN(input);
    OPEN(target);
    GROUP_SCRATCH;
    const int begin = group_id() * part;
    vec sums = 0.0f;
    FOR_GROUP_VECTORS (i, n, begin, min(begin + part, count)) {
        const vec terms = loss_term(kind, load(input, i, n), load(target, i, n), delta);
        sums += first_n(terms, n, 0.0f);
        if (!summed)
            store(out, i, n, terms);
    }
    const float sum = group_sum(SCRATCH, vec_sum(sums));
    if (summed && local_id() == 0)
        store1(out, group_id(), sum);
}

/* With `summed`, `grad` has one element, of which each term gets `share`. */
kernel void loss_backward(TENSOR(out), TENSOR(input), TENSOR(target), TENSOR(grad), int count,
                          int kind, float delta, int summed, float share, int for_target)
{
    OPEN(out);
    OPEN(input);
    OPEN(target);
    OPEN(grad);
    FOR_VECTORS (i, n, SPAN_BEGIN, SPAN_END(count)) {
        const vec g = summed ? (vec)(load1(grad, 0) * share) : load(grad, i, n);
        store(out, i, n,
              g * loss_slope(kind, load(input, i, n), load(target, i, n), delta, for_target));
    }
}
