/* Reductions that take several passes. The first finds a shift or a scale that keeps the next
 * from overflowing or cancelling: see cl/reduce/statistic_kinds.h. */
#include "ops/families.h"
#include "ops/reduce/reduce.h"
#include "tensor/walk.h"

#include "reduce/statistic_kinds.h"

#include <clamp/ops/reduce.h>

#include <math.h>

enum { A, B, TOTAL };

struct statistic_attrs {
    axis_set axes;
    bool keep_axes;
    double parameter; /* a variance's correction, or a norm's order */
};

struct statistic {
    struct op op;
    enum statistic_kind kind;
    /* Sets call->saved from x [blocks, length, width]. */
    void (*run_passes)(struct op_call *call, clamp_tensor *x);
};

static const struct statistic *definition(const struct op_call *call)
{
    return (const struct statistic *)call->op;
}

static double parameter_of(const struct op_call *call)
{
    return ((const struct statistic_attrs *)call->attrs)->parameter;
}

static void find_extreme(struct op_call *call, clamp_tensor *x, enum reduce_kind kind)
{
    if (x->shape.dims[1] == 0)
        op_fail(call, "an axis to reduce is empty, so there is no element to choose");
    call->saved[A] = reduce_terms(x, (struct terms){TERM_PLAIN}, kind, 1);
}

static void max_passes(struct op_call *call, clamp_tensor *x)
{
    find_extreme(call, x, REDUCE_MAX);
}

static void min_passes(struct op_call *call, clamp_tensor *x)
{
    find_extreme(call, x, REDUCE_MIN);
}

static void argmax_passes(struct op_call *call, clamp_tensor *x)
{
    find_extreme(call, x, REDUCE_MAX);
    call->saved[TOTAL] =
        reduce_terms(x, (struct terms){TERM_POSITION, call->saved[A]}, REDUCE_MIN, 1);
}

/* The mean is kept as the first element and a distance from it. One fp32 number would be too coarse
 * where the elements are close together and far from zero. */
static void var_passes(struct op_call *call, clamp_tensor *x)
{
    double length = (double)x->shape.dims[1];
    if (!(parameter_of(call) >= 0))
        op_fail(call, "the correction must be 0 or more, not %g", parameter_of(call));
    if (length > 0)
        call->saved[A] = tensor_clone(tensor_slice(x, 1, 0, 1, 1), CLAMP_F32);
    call->saved[B] =
        reduce_terms(x, (struct terms){TERM_PLAIN, call->saved[A]}, REDUCE_SUM, length);
    struct terms squares = {TERM_SQUARE, call->saved[A], call->saved[B], 1 / fmax(length, 1)};
    call->saved[TOTAL] = reduce_terms(x, squares, REDUCE_SUM, 1);
}

static void norm_passes(struct op_call *call, clamp_tensor *x)
{
    double p = parameter_of(call);
    if (!(p >= 1))
        op_fail(call, "p must be 1 or more, not %g", p);
    if (p != 1)
        call->saved[A] = reduce_terms(x, (struct terms){TERM_POWER, .p = 1}, REDUCE_MAX, 1);
    call->saved[TOTAL] =
        reduce_terms(x, (struct terms){TERM_POWER, call->saved[A], .p = p}, REDUCE_SUM, 1);
}

static void logsumexp_passes(struct op_call *call, clamp_tensor *x)
{
    call->saved[A] = reduce_terms(x, (struct terms){TERM_PLAIN}, REDUCE_MAX, 1);
    call->saved[TOTAL] = reduce_terms(x, (struct terms){TERM_EXP, call->saved[A]}, REDUCE_SUM, 1);
}

/* The kernels' p. */
static double constant_of(const struct op_call *call, bool for_backward)
{
    const struct statistic_attrs *attrs = call->attrs;
    if (definition(call)->kind != STATISTIC_VARIANCE)
        return attrs->parameter;
    double length = (double)reduced_length(call->in[0]->shape, attrs->axes);
    double numerator = for_backward ? 2 : length, freedom = length - attrs->parameter;
    return freedom > 0 ? numerator / freedom : INFINITY;
}

static clamp_tensor *epilogue(const struct op_call *call, const clamp_tensor *total,
                              const clamp_tensor *grad, clamp_dtype dtype, struct shape shape)
{
    clamp_context *ctx = call->ctx;
    clamp_tensor *out = tensor_new(ctx, dtype, shape);
    int64_t count = shape_count(shape);
    LAUNCH(ctx, KERNEL("reduce/statistics.cl", "statistic_epilogue"),
           grid_items(spans_in(ctx, count)), arg_tensor(out), arg_tensor(call->saved[A]),
           arg_tensor(total), arg_tensor(grad), arg_int(count), arg_int(definition(call)->kind),
           arg_float(constant_of(call, grad != NULL)));
    return out;
}

static void statistic_forward(struct op_call *call)
{
    const struct statistic_attrs *attrs = call->attrs;
    clamp_tensor *x = reduce_view(call->in[0], attrs->axes);
    if (!clamp_ok(call->ctx))
        return;
    definition(call)->run_passes(call, x);
    call->out = epilogue(call, call->saved[TOTAL], NULL,
                         definition(call)->kind == STATISTIC_ARGMAX ? CLAMP_I32 : call->dtype,
                         shape_reduced(call->in[0]->shape, attrs->axes, attrs->keep_axes));
}

static void statistic_backward(struct op_call *call)
{
    const struct statistic_attrs *attrs = call->attrs;
    if (!grad_wanted(call, 0))
        return;
    clamp_tensor *x = call->in[0], *a = call->saved[A], *b = call->saved[B];
    clamp_tensor *total = call->saved[TOTAL];
    if (definition(call)->kind == STATISTIC_EXTREME)
        total =
            reduce_terms(reduce_view(x, attrs->axes), (struct terms){TERM_EQUAL, a}, REDUCE_SUM, 1);

    struct shape reduced = shape_reduced(x->shape, attrs->axes, true);
    clamp_tensor *weights =
        epilogue(call, total, tensor_contiguous(call->grad), CLAMP_F32, reduced);
    clamp_tensor *grad = tensor_new(call->ctx, grad_dtype(call, 0), x->shape);
    a = a ? tensor_reshape(a, reduced) : NULL;
    b = b ? tensor_reshape(b, reduced) : NULL;
    struct layout layout = LAYOUT_OF(call->ctx, x->shape, grad, x, a, b, weights);
    LAUNCH(call->ctx, KERNEL("reduce/statistics.cl", "statistic_backward"), grid_for(&layout),
           ARG_STRUCT(layout), arg_tensor(grad), arg_tensor(x), arg_tensor(a), arg_tensor(b),
           arg_tensor(weights), arg_int(definition(call)->kind), arg_float(attrs->parameter));
    grad_add(call, 0, grad);
}

#define STATISTIC(op_name, op_class, kind, ...)                                                    \
    static const struct statistic op_name##_op = {                                                 \
        {.name = #op_name,                                                                         \
         .policy = op_class,                                                                       \
         .inputs = {{"input", IN_FLOAT, ANY_GRAD}},                                                \
         .forward = statistic_forward,                                                             \
         .backward = __VA_ARGS__},                                                                 \
        kind,                                                                                      \
        op_name##_passes,                                                                          \
    }
#define TOO_FEW "It needs more elements than its correction: give it more, or a correction of 0."
STATISTIC(max, OP_PLAIN, STATISTIC_EXTREME, statistic_backward);
STATISTIC(min, OP_PLAIN, STATISTIC_EXTREME, statistic_backward);
STATISTIC(argmax, OP_PLAIN, STATISTIC_ARGMAX, NULL);
STATISTIC(var, OP_REDUCTION, STATISTIC_VARIANCE, statistic_backward, .nan_advice = TOO_FEW,
          .infinity_advice = TOO_FEW);
STATISTIC(norm, OP_REDUCTION, STATISTIC_NORM, statistic_backward);
STATISTIC(logsumexp, OP_REDUCTION, STATISTIC_LOGSUMEXP, statistic_backward);

static clamp_tensor *apply(const struct statistic *statistic, clamp_tensor *x, clamp_dims axes,
                           bool keep_axes, double parameter)
{
    struct statistic_attrs attrs = {.keep_axes = keep_axes, .parameter = parameter};
    if (x)
        axis_set_from_dims(x->ctx, axes, x->shape.rank, &attrs.axes);
    return DISPATCH(&statistic->op, INPUTS(x), ATTRS(attrs));
}

#define WITHOUT_PARAMETER(name)                                                                    \
    clamp_tensor *clamp_##name(clamp_tensor *x, clamp_dims axes, bool keep_axes)                   \
    {                                                                                              \
        return apply(&name##_op, x, axes, keep_axes, 0);                                           \
    }
WITHOUT_PARAMETER(max)
WITHOUT_PARAMETER(min)
WITHOUT_PARAMETER(argmax)
WITHOUT_PARAMETER(logsumexp)

clamp_tensor *clamp_var(clamp_tensor *x, double correction, clamp_dims axes, bool keep_axes)
{
    return apply(&var_op, x, axes, keep_axes, correction);
}

clamp_tensor *clamp_norm(clamp_tensor *x, double p, clamp_dims axes, bool keep_axes)
{
    return apply(&norm_op, x, axes, keep_axes, p);
}

const struct op *const statistics_ops[] = {
    &max_op.op, &min_op.op, &argmax_op.op, &var_op.op, &norm_op.op, &logsumexp_op.op, NULL,
};
