/* Losses that are an elementwise op and then a reduction. */
#include "ops/elementwise.h"
#include "ops/families.h"

#include <clamp/ops/loss.h>
#include <clamp/ops/reduce.h>

static const struct elementwise mse_op = {
    {ELEMENTWISE_OP("mse_loss", OP_REDUCTION),
     .inputs = {{"input", IN_FLOAT, ANY_GRAD}, {"target", IN_FLOAT, ANY_GRAD}}},
    "(a - b) * (a - b)",
    {"2.0f * (a - b) * g", "2.0f * (b - a) * g"},
};

static clamp_tensor *reduced_loss(const struct elementwise *op, clamp_tensor *input,
                                  clamp_tensor *target, const clamp_loss_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(input ? input : target);
    clamp_loss_opts opts = {CLAMP_LOSS_DEFAULTS};
    options_read(ctx, op->op.name, &opts, given);
    if (input && target && !shape_equal(input->shape, target->shape))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the input is %s but the target is %s. Reshape one",
             op->op.name, SHAPE_TEXT(input->shape), SHAPE_TEXT(target->shape));
    if (opts.reduction < CLAMP_REDUCE_MEAN || opts.reduction > CLAMP_REDUCE_NONE)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: %lld is not a clamp_reduction", op->op.name,
             (long long)opts.reduction);

    clamp_tensor *terms = ELEMENTWISE(op, OF(input), OF(target));
    if (opts.reduction == CLAMP_REDUCE_NONE)
        return terms;
    return (opts.reduction == CLAMP_REDUCE_SUM ? clamp_sum : clamp_mean)(terms, CLAMP_ALL_AXES,
                                                                         false);
}

clamp_tensor *clamp_mse_loss(clamp_tensor *input, clamp_tensor *target, const clamp_loss_opts *opts)
{
    return reduced_loss(&mse_op, input, target, opts);
}

const struct op *const loss_ops[] = {&mse_op.op, NULL};
