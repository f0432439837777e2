/* The two losses, with the label smoothing that only PyTorch's metadata tells of. */
#include "onnx/ops/ops.h"
#include "onnx/torch.h"

/* The labels' weights in a sum, where ours do not take any. `smoothing` is as PyTorch's. */
static clamp_tensor *weighted(const struct step *step, clamp_tensor *log_probabilities,
                              clamp_nll_loss_opts opts, double smoothing)
{
    struct value *x = step->in[0];
    struct shape per_class = SHAPE(x->shape.dims[1]);
    while (per_class.rank < x->shape.rank - 1)
        per_class = shape_with(per_class, 1, 1);
    struct value *weights = value_reshape(step->in[2], per_class);
    clamp_tensor *labels = step_tensor(step, 1);
    clamp_tensor *terms = clamp_mul(log_probabilities, value_tensor(weights));

    const clamp_reduction reduction = opts.reduction;
    opts.reduction = CLAMP_REDUCE_NONE;
    clamp_tensor *losses = clamp_nll_loss(terms, labels, &opts);
    if (smoothing != 0) {
        clamp_tensor *ignored = clamp_compare_scalar(labels, CLAMP_EQ, (double)opts.ignore_index);
        clamp_tensor *spread =
            clamp_masked_fill(clamp_mean(terms, CLAMP_DIMS(1), false), ignored, 0);
        losses =
            clamp_sub(clamp_mul_scalar(losses, 1 - smoothing), clamp_mul_scalar(spread, smoothing));
    }
    if (reduction == CLAMP_REDUCE_NONE)
        return losses;
    clamp_tensor *total = clamp_sum(losses, CLAMP_ALL_AXES, false);
    if (reduction == CLAMP_REDUCE_SUM)
        return total;
    opts.reduction = CLAMP_REDUCE_SUM;
    return clamp_div(total, clamp_neg(clamp_nll_loss(value_tensor(value_expand(weights, x->shape)),
                                                     labels, &opts)));
}

static clamp_nll_loss_opts options_of(const struct step *step)
{
    return (clamp_nll_loss_opts){
        CLAMP_NLL_LOSS_DEFAULTS,
        .ignore_index = step_int(step, "ignore_index", INT32_MIN),
        .reduction = step_is(step, "reduction", "none")  ? CLAMP_REDUCE_NONE
                     : step_is(step, "reduction", "sum") ? CLAMP_REDUCE_SUM
                                                         : CLAMP_REDUCE_MEAN,
    };
}

static struct value *nll_loss(const struct step *step)
{
    const clamp_nll_loss_opts opts = options_of(step);
    clamp_tensor *x = step_tensor(step, 0);
    return step_result(step, step->in[2] ? weighted(step, x, opts, 0)
                                         : clamp_nll_loss(x, step_tensor(step, 1), &opts));
}

static struct value *cross_entropy(const struct step *step)
{
    const clamp_nll_loss_opts opts = options_of(step);
    const double smoothing = torch_call_is(step->node, "cross_entropy_loss")
                                 ? torch_argument(step->node, 5, "label_smoothing", 0)
                                 : 0;
    clamp_tensor *logits = step_tensor(step, 0);
    if (step_wants(step, 1))
        step->out[1] = step_result(step, clamp_log_softmax(logits, 1));
    if (step->in[2])
        return step_result(step, weighted(step, clamp_log_softmax(logits, 1), opts, smoothing));
    return step_result(
        step, clamp_cross_entropy(logits, step_tensor(step, 1),
                                  CLAMP_CROSS_ENTROPY_OPTS(.label_smoothing = smoothing,
                                                           .ignore_index = opts.ignore_index,
                                                           .reduction = opts.reduction)));
}

#define LOSS_ATTRIBUTES "ignore_index reduction=mean|sum|none"

const struct onnx_op onnx_loss_ops[] = {
    {"SoftmaxCrossEntropyLoss", cross_entropy, 2, 1, 1, LOSS_ATTRIBUTES},
    {"NegativeLogLikelihoodLoss", nll_loss, 2, 1, 0, LOSS_ATTRIBUTES},
    {0},
};
