/* Losses that have a term for each element. Terms that are summed are never stored, so they cannot
 * overflow 16 bits on the way. */
#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include "loss/kinds.h"

#include <clamp/ops/loss.h>

#include <float.h>

enum { INPUT, TARGET };
enum { TERMS_PER_GROUP = 4096 };

struct loss_attrs {
    enum loss_kind kind;
    int64_t reduction;
    double delta;
};

static bool check_arguments(const struct op_call *call)
{
    const struct loss_attrs *attrs = call->attrs;
    if (!shape_equal(call->in[INPUT]->shape, call->in[TARGET]->shape))
        return op_fail(call, "the input and the target must have the same shape. Reshape one");
    if (attrs->reduction < CLAMP_REDUCE_MEAN || attrs->reduction > CLAMP_REDUCE_NONE)
        return op_fail(call, "%lld is not a clamp_reduction", (long long)attrs->reduction);
    if (attrs->kind == LOSS_HUBER && !(attrs->delta >= FLT_MIN))
        return op_fail(call, "delta must be positive, not %g", attrs->delta);
    return true;
}

static double divisor_of(const struct op_call *call)
{
    const struct loss_attrs *attrs = call->attrs;
    return attrs->reduction == CLAMP_REDUCE_MEAN ? (double)tensor_count(call->in[INPUT]) : 1;
}

static void loss_forward(struct op_call *call)
{
    const struct loss_attrs *attrs = call->attrs;
    if (!check_arguments(call))
        return;
    bool summed = attrs->reduction != CLAMP_REDUCE_NONE;
    int64_t count = tensor_count(call->in[INPUT]), groups = ceil_div(count, TERMS_PER_GROUP);
    clamp_tensor *out = summed ? tensor_new(call->ctx, CLAMP_F32, SHAPE(groups))
                               : tensor_new(call->ctx, call->dtype, call->in[INPUT]->shape);
    LAUNCH(call->ctx, KERNEL("loss/pointwise.cl", "loss_forward"), grid_groups(groups),
           arg_tensor(out), arg_tensor(tensor_contiguous(call->in[INPUT])),
           arg_tensor(tensor_contiguous(call->in[TARGET])), arg_int(count),
           arg_int(TERMS_PER_GROUP), arg_int(attrs->kind), arg_float(attrs->delta),
           arg_int(summed));
    if (summed)
        out =
            tensor_reshape(reduce(out, 1, REDUCE_SUM, divisor_of(call), call->dtype), SCALAR_SHAPE);
    call->out = out;
}

static void add_gradient(struct op_call *call, int which)
{
    clamp_context *ctx = call->ctx;
    const struct loss_attrs *attrs = call->attrs;
    int64_t count = tensor_count(call->in[which]);
    clamp_tensor *grad = tensor_new(ctx, grad_dtype(call, which), call->in[which]->shape);
    LAUNCH(ctx, KERNEL("loss/pointwise.cl", "loss_backward"), grid_items(spans_in(ctx, count)),
           arg_tensor(grad), arg_tensor(tensor_contiguous(call->in[INPUT])),
           arg_tensor(tensor_contiguous(call->in[TARGET])),
           arg_tensor(tensor_contiguous(call->grad)), arg_int(count), arg_int(attrs->kind),
           arg_float(attrs->delta), arg_int(attrs->reduction != CLAMP_REDUCE_NONE),
           arg_float(count > 0 ? 1 / divisor_of(call) : 0), arg_int(which == TARGET));
    grad_add(call, which, grad);
}

static void loss_backward(struct op_call *call)
{
    for (int which = INPUT; which <= TARGET; which++)
        if (grad_wanted(call, which))
            add_gradient(call, which);
}

#define LOSS_OP(op_name, op_class, advice)                                                         \
    {                                                                                              \
        .name = op_name, .policy = op_class, .nan_advice = advice,                                 \
        .inputs = {{"input", IN_FLOAT, ANY_GRAD}, {"target", IN_FLOAT, ANY_GRAD}},                 \
        .forward = loss_forward, .backward = loss_backward,                                        \
    }
static const struct op losses[] = {
    [LOSS_MSE] = LOSS_OP("mse_loss", OP_REDUCTION, EMPTY_MEAN_ADVICE),
    [LOSS_L1] = LOSS_OP("l1_loss", OP_REDUCTION, EMPTY_MEAN_ADVICE),
    [LOSS_HUBER] = LOSS_OP("huber_loss", OP_REDUCTION, EMPTY_MEAN_ADVICE),
    [LOSS_BCE] = LOSS_OP("binary_cross_entropy", OP_ALWAYS_FLOAT,
                         "It cannot take an input or a target outside [0, 1]. For logits, use "
                         "clamp_binary_cross_entropy_with_logits."),
    [LOSS_BCE_WITH_LOGITS] =
        LOSS_OP("binary_cross_entropy_with_logits", OP_REDUCTION, EMPTY_MEAN_ADVICE),
};

static clamp_tensor *apply(enum loss_kind kind, clamp_tensor *input, clamp_tensor *target,
                           const clamp_loss_opts *given)
{
    clamp_loss_opts opts = {CLAMP_LOSS_DEFAULTS};
    options_read(clamp_tensor_context(input), losses[kind].name, &opts, given);
    struct loss_attrs attrs = {kind, opts.reduction};
    return DISPATCH(&losses[kind], INPUTS(input, target), ATTRS(attrs));
}

clamp_tensor *clamp_mse_loss(clamp_tensor *input, clamp_tensor *target, const clamp_loss_opts *opts)
{
    return apply(LOSS_MSE, input, target, opts);
}

clamp_tensor *clamp_l1_loss(clamp_tensor *input, clamp_tensor *target, const clamp_loss_opts *opts)
{
    return apply(LOSS_L1, input, target, opts);
}

clamp_tensor *clamp_binary_cross_entropy(clamp_tensor *input, clamp_tensor *target,
                                         const clamp_loss_opts *opts)
{
    return apply(LOSS_BCE, input, target, opts);
}

clamp_tensor *clamp_binary_cross_entropy_with_logits(clamp_tensor *input, clamp_tensor *target,
                                                     const clamp_loss_opts *opts)
{
    return apply(LOSS_BCE_WITH_LOGITS, input, target, opts);
}

clamp_tensor *clamp_huber_loss(clamp_tensor *input, clamp_tensor *target,
                               const clamp_huber_loss_opts *given)
{
    clamp_huber_loss_opts opts = {CLAMP_HUBER_LOSS_DEFAULTS};
    options_read(clamp_tensor_context(input), "clamp_huber_loss", &opts, given);
    struct loss_attrs attrs = {LOSS_HUBER, opts.reduction, opts.delta};
    return DISPATCH(&losses[LOSS_HUBER], INPUTS(input, target), ATTRS(attrs));
}

const struct op *const loss_ops[] = {
    &losses[LOSS_MSE],
    &losses[LOSS_L1],
    &losses[LOSS_HUBER],
    &losses[LOSS_BCE],
    &losses[LOSS_BCE_WITH_LOGITS],
    NULL,
};
