/* The last step of the reductions that take several passes, and their gradients. */
#include "lib/common.h"
#include "lib/layout.h"
#include "reduce/statistic_kinds.h"
#include "reduce/terms.h"

INLINE vec root(vec total, float p)
{
    return p == 2.0f ? sqrt(total) : magnitude_power(total, 1.0f / p);
}

INLINE vec result_of(int kind, vec a, vec total, float p)
{
    switch (kind) {
    case STATISTIC_VARIANCE:
        return total * p;
    case STATISTIC_NORM:
        return total == 0.0f ? 0.0f : non_finite(a) ? a : usable_scale(a) * root(total, p);
    case STATISTIC_LOGSUMEXP:
        return usable_shift(a) + log(total);
    default:
        return a;
    }
}

/* A result's slope at x is factor_of(result) * slope_of(x). */
INLINE vec factor_of(int kind, vec total, float p)
{
    switch (kind) {
    case STATISTIC_VARIANCE:
        return p;
    case STATISTIC_NORM:
        return total == 0.0f ? 0.0f : p == 1.0f ? (vec)1.0f : root(total, p) / total;
    case STATISTIC_LOGSUMEXP:
        return total == 0.0f ? 0.0f : 1.0f / total;
    default:
        return 1.0f / total;
    }
}

INLINE vec slope_of(int kind, vec x, vec a, vec b, float p)
{
    switch (kind) {
    case STATISTIC_VARIANCE:
        return x - a - b;
    case STATISTIC_NORM:
        return x == 0.0f || x != x ? x : copysign(term_of(TERM_POWER, x, a, b, p - 1.0f, 0), x);
    case STATISTIC_LOGSUMEXP:
        return term_of(TERM_EXP, x, a, b, p, 0);
    default:
        return term_of(TERM_EQUAL, x, a, b, p, 0);
    }
}

/* out = result_of() in forward, where `grad` is absent, and grad * factor_of() in backward. */
kernel void statistic_epilogue(TENSOR(out), TENSOR(in_a), TENSOR(totals), TENSOR(grad), int count,
                               int kind, float p)
{
    OPEN(out);
    OPEN(in_a);
    OPEN(totals);
    OPEN(grad);
    if (kind == STATISTIC_ARGMAX) {
        for (int i = SPAN_BEGIN; i < SPAN_END(count); i++)
            ELEMENTS(out, int)[i] = ELEMENTS(totals, int)[i] - POSITION_BIAS;
        return;
    }
    FOR_VECTORS (i, n, SPAN_BEGIN, SPAN_END(count)) {
        const vec a = present(in_a) ? load(in_a, i, n) : 0.0f;
        const vec total = present(totals) ? load(totals, i, n) : 0.0f;
        store(out, i, n,
              present(grad) ? load(grad, i, n) * factor_of(kind, total, p)
                            : result_of(kind, a, total, p));
    }
}

/* `weights` comes from statistic_epilogue. Like a and b, it is broadcast. */
kernel void statistic_backward(struct layout layout, TENSOR(out), TENSOR(in), TENSOR(in_a),
                               TENSOR(in_b), TENSOR(weights), int kind, float p)
{
    OPEN(out);
    OPEN(in);
    OPEN(in_a);
    OPEN(in_b);
    OPEN(weights);
    const row_span at = locate_span(&layout, global_id());
    FOR_VECTORS (i, n, at.begin, at.end) {
        const vec a = present(in_a) ? LOAD_OPERAND(2, in_a) : 0.0f;
        const vec b = present(in_b) ? LOAD_OPERAND(3, in_b) : 0.0f;
        STORE_OPERAND(0, out,
                      LOAD_OPERAND(4, weights) * slope_of(kind, LOAD_OPERAND(1, in), a, b, p));
    }
}
