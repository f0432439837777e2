/* A graph on the reference's tape. */
#include "graph.h"

#include <float.h>

/* The weights and biases of norms and of linear. */
static bool is_taken_as_it_is(const struct vertex *v, int i)
{
    return v->kind->typing == WIDE_RANGE ? i > 0 : v->kind->typing == PRODUCT && i == 2;
}

clamp_dtype reference_dtype(const struct graph *graph, const struct vertex *v)
{
    enum typing typing = v->kind->typing;
    if (typing == VIEW || typing == CAST)
        return typing == VIEW ? v->in[0]->dtype : (clamp_dtype)v->settings[0];

    clamp_dtype widest = v->in[0]->dtype;
    bool only_scalars = true;
    for (int i = 0; i < v->in_count; i++) {
        if (!is_taken_as_it_is(v, i) && v->in[i]->dtype != widest)
            widest = CLAMP_F32;
        only_scalars &= v->in[i]->values.rank == 0;
    }
    if (!graph->autocast)
        return typing == REDUCTION ? CLAMP_F32 : widest;
    if (graph->level == CLAMP_O1 || (graph->level == CLAMP_O2 && only_scalars))
        return typing == PRODUCT ? graph->precision : typing == WIDEST ? widest : CLAMP_F32;
    return typing == REDUCTION && graph->level == CLAMP_O2 ? CLAMP_F32 : graph->precision;
}

struct bounded bounded_stored(struct bounded x, clamp_dtype dtype)
{
    double low = round_to_dtype(x.value - x.error, dtype);
    double high = round_to_dtype(x.value + x.error, dtype);
    return (struct bounded){x.value, fmax(x.error, fmax(x.value - low, high - x.value))};
}

static double rounding_error(double size, clamp_dtype dtype)
{
    double half_a_subnormal = dtype == CLAMP_F16 ? 0x1p-25 : FLT_MIN;
    return isfinite(round_to_dtype(size, dtype)) ? unit_roundoff(dtype) * size + half_a_subnormal
                                                 : INFINITY;
}

/* A gradient is kept in `dtype`. An op's gradient for one operand is added up in fp32 and rounded
 * once, while the total of all uses is rounded each time that a term is added to it. */
struct rounding {
    struct gradient_hook hook;
    clamp_dtype dtype;
    bool is_total;
};

static struct bounded allow_for_rounding(const struct gradient_hook *hook, uint32_t node,
                                         struct total total)
{
    (void)node;
    const struct rounding *rounding = (const struct rounding *)hook;
    clamp_dtype added_in = rounding->is_total ? rounding->dtype : CLAMP_F32;
    if (total.terms > 1)
        total.sum.error += (total.terms - 1) * rounding_error(total.size, added_in);
    return rounding->is_total ? total.sum : bounded_stored(total.sum, rounding->dtype);
}

static const struct gradient_hook *rounding_hook(clamp_dtype dtype, bool is_total)
{
    struct rounding rounding = {{allow_for_rounding}, dtype, is_total};
    return scratch_copy(&rounding, sizeof rounding);
}

/* v as one op's operand. */
static struct array use(const struct vertex *v, clamp_dtype rounded_to)
{
    const struct gradient_hook *hook = rounding_hook(v->grad_dtype, false);
    struct array operand = array_new(v->values.rank, v->values.dims);
    for (int i = 0; i < operand.count; i++) {
        real x = v->values.data[i];
        operand.data[i] = r_substitute(x, round_to_dtype(x.value, rounded_to), hook);
    }
    return operand;
}

const real *reference_forward(const struct vertex *v)
{
    struct array operands[MAX_OPERANDS + 1] = {{0}};
    for (int i = 0; i < v->in_count; i++) {
        bool rounds = v->kind->typing == PRODUCT && !is_taken_as_it_is(v, i);
        operands[i] = use(v->in[i], rounds ? v->dtype : CLAMP_F32);
    }
    struct array result = v->kind->reference(operands, v->args);
    if (!CHECKF(array_has_shape(&result, array_shape(&v->values)), "%s's plan has the wrong shape",
                v->kind->name))
        abort();
    return result.data;
}

void reference_adopt(struct vertex *v, const real *elements, bool ends_recompute)
{
    /* The gradient of a leaf is fp32, and so are those of its views. */
    v->grad_dtype = !v->kind                                     ? CLAMP_F32
                    : v->kind->typing == VIEW && !ends_recompute ? v->in[0]->grad_dtype
                                                                 : v->dtype;
    const struct gradient_hook *hook = rounding_hook(v->grad_dtype, true);
    for (int i = 0; i < v->values.count; i++)
        v->values.data[i] =
            r_substitute(elements ? elements[i] : r_constant(0), v->values.data[i].value, hook);
}

void reference_backward(const struct vertex *root, const double *grads)
{
    r_backward(use(root, CLAMP_F32).data, grads, root->values.count);
}
