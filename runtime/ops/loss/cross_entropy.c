/* Losses over classes: see cl/loss/cross_entropy.cl. */
#include "device/fault.h"
#include "ops/families.h"

#include <clamp/ops/loss.h>

enum { LOGITS, TARGET };
enum { STATS, DIVISOR };

static bool find_class_axis(const struct op_call *call, int *axis)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    int rank = call->in[LOGITS]->shape.rank;
    return axis_resolve(call->ctx, rank == 1 && opts->class_axis == 1 ? 0 : opts->class_axis, rank,
                        axis);
}

/* Moves one axis to the end, or back from there. */
static clamp_tensor *move_class_axis(const clamp_tensor *tensor, int axis, bool back)
{
    int order[CLAMP_MAX_RANK], last = tensor->shape.rank - 1;
    for (int i = 0; i <= last; i++) {
        int source = i == last ? axis : i + (i >= axis);
        order[back ? source : i] = back ? i : source;
    }
    return tensor_permute(tensor, order);
}

/* An input as contiguous rows of classes, or a row's label. NULL if its values were not saved. */
static clamp_tensor *in_rows(const struct op_call *call, int i, int axis)
{
    clamp_tensor *input = call->in[i];
    if (!input->storage)
        return NULL;
    return tensor_contiguous(dtype_is_float(input->dtype) ? move_class_axis(input, axis, false)
                                                          : input);
}

static bool check_target(const struct op_call *call, int axis)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    struct shape logits = call->in[LOGITS]->shape, rows = shape_without(logits, axis);
    if (!dtype_is_float(call->in[TARGET]->dtype))
        return shape_equal(call->in[TARGET]->shape, rows) ||
               op_fail(call, "with the classes on axis %d, the labels must be %s%s", axis,
                       SHAPE_TEXT(rows),
                       axis < rows.rank ? ". For classes on the last axis, give class_axis = -1"
                                        : "");
    if (!shape_equal(call->in[TARGET]->shape, logits))
        return op_fail(call, "a float target holds probabilities, and needs the logits' shape. If "
                             "it holds labels, convert it to i32 with clamp_cast");
    return opts->ignore_index < 0 ||
           op_fail(call, "ignore_index needs labels, but the target holds probabilities");
}

static bool check_arguments(const struct op_call *call, int axis)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    struct shape logits = call->in[LOGITS]->shape;
    if (logits.rank == 0 || logits.dims[axis] == 0)
        return op_fail(call, "the input needs an axis with at least one class");
    if (!(opts->label_smoothing >= 0 && opts->label_smoothing <= 1))
        return op_fail(call, "label_smoothing must be from 0 to 1, not %g", opts->label_smoothing);
    if (opts->ignore_index < INT32_MIN || opts->ignore_index > INT32_MAX)
        return op_fail(call, "ignore_index must fit in i32, and %lld does not",
                       (long long)opts->ignore_index);
    if ((unsigned)opts->reduction > CLAMP_REDUCE_NONE)
        return op_fail(call, "%d is not a clamp_reduction", (int)opts->reduction);
    return check_target(call, axis);
}

static void class_loss_forward(struct op_call *call, bool normalize)
{
    clamp_context *ctx = call->ctx;
    const clamp_cross_entropy_opts *opts = call->attrs;
    int axis;
    if (!find_class_axis(call, &axis) || !check_arguments(call, axis))
        return;

    struct shape shape = shape_without(call->in[LOGITS]->shape, axis);
    int64_t rows = shape_count(shape);
    clamp_tensor *stats = call->saved[STATS] = tensor_new(ctx, CLAMP_F32, SHAPE(rows, 4));
    LAUNCH(ctx, KERNEL("loss/cross_entropy.cl", "cross_entropy_rows"), grid_groups(rows),
           arg_whole(stats), arg_tensor(in_rows(call, LOGITS, axis)),
           arg_tensor(in_rows(call, TARGET, axis)), arg_int(tensor_dim(call->in[LOGITS], axis)),
           arg_int(opts->ignore_index), arg_float(opts->label_smoothing), arg_int(normalize),
           arg_fault_sink(ctx, "label"));

    if (opts->reduction == CLAMP_REDUCE_NONE) {
        clamp_tensor *losses = tensor_clone(tensor_slice(stats, 1, 2, 1, 1), call->dtype);
        call->out = tensor_reshape(losses, shape);
        return;
    }
    call->out = tensor_new(ctx, call->dtype, SCALAR_SHAPE);
    call->saved[DIVISOR] = tensor_new(ctx, CLAMP_F32, SCALAR_SHAPE);
    LAUNCH(ctx, KERNEL("loss/cross_entropy.cl", "cross_entropy_total"), grid_groups(1),
           arg_tensor(call->out), arg_whole(call->saved[DIVISOR]), arg_whole(stats), arg_int(rows),
           arg_int(opts->reduction == CLAMP_REDUCE_MEAN),
           arg_int(dtype_is_float(call->in[TARGET]->dtype)));
}

static void cross_entropy_forward(struct op_call *call)
{
    class_loss_forward(call, true);
}

static void nll_loss_forward(struct op_call *call)
{
    class_loss_forward(call, false);
}

/* On a GPU, a vocabulary's rows are padded, so that the tensor cores can read them in place. */
static int64_t gradient_pitch(const clamp_context *ctx, clamp_dtype dtype, int64_t classes)
{
    enum { MANY_CLASSES = 1024, ALIGNMENT = 8 };
    bool pads = !ctx->device->shape.for_cpu && dtype_is_16_bit(dtype) && classes >= MANY_CLASSES;
    return pads ? round_up(classes, ALIGNMENT) : classes;
}

static void add_gradient(struct op_call *call, int which, int axis)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    struct shape rows = shape_without(call->in[LOGITS]->shape, axis);
    int64_t classes = tensor_dim(call->in[LOGITS], axis);
    clamp_dtype dtype = grad_dtype(call, which);
    int64_t pitch = gradient_pitch(call->ctx, dtype, classes);
    clamp_tensor *grad = tensor_slice(
        tensor_new(call->ctx, dtype, shape_with(rows, rows.rank, pitch)), rows.rank, 0, classes, 1);
    LAUNCH(call->ctx, KERNEL("loss/cross_entropy.cl", "cross_entropy_backward"),
           grid_groups(shape_count(rows)), arg_tensor(grad),
           arg_tensor(in_rows(call, LOGITS, axis)), arg_tensor(in_rows(call, TARGET, axis)),
           arg_tensor(tensor_contiguous(call->grad)), arg_whole(call->saved[STATS]),
           arg_tensor(call->saved[DIVISOR]), arg_int(classes), arg_int(pitch),
           arg_float(opts->label_smoothing), arg_int(which == TARGET));
    grad_add(call, which, move_class_axis(grad, axis, true));
}

static void class_loss_backward(struct op_call *call)
{
    int axis;
    for (int which = LOGITS; which <= TARGET; which++)
        if (grad_wanted(call, which) && find_class_axis(call, &axis))
            add_gradient(call, which, axis);
}

#define CLASS_LOSS_ADVICE                                                                          \
    .nan_advice = "It got no label to average over: every label is ignored, or has a weight of "   \
                  "0. Leave such batches out.",                                                    \
    .infinity_advice =                                                                             \
        "It cannot take -infinity for a label's own class: leave that class unmasked."

static const struct op cross_entropy_op = {
    .name = "cross_entropy",
    .policy = OP_REDUCTION,
    .inputs = {{"logits", IN_FLOAT, ANY_GRAD}, {"target", IN_ANY | IN_LABELS, ANY_GRAD}},
    CLASS_LOSS_ADVICE,
    .forward = cross_entropy_forward,
    .backward = class_loss_backward,
};

static const struct op nll_loss_op = {
    .name = "nll_loss",
    .policy = OP_REDUCTION,
    .inputs = {{"log_probabilities", IN_FLOAT}, {"labels", IN_I32 | IN_U8 | IN_LABELS, ANY_GRAD}},
    CLASS_LOSS_ADVICE,
    .forward = nll_loss_forward,
    .backward = class_loss_backward,
};

clamp_tensor *clamp_cross_entropy(clamp_tensor *logits, clamp_tensor *target,
                                  const clamp_cross_entropy_opts *given)
{
    clamp_cross_entropy_opts opts = {CLAMP_CROSS_ENTROPY_DEFAULTS};
    options_read(clamp_tensor_context(logits), "clamp_cross_entropy", &opts, given);
    return DISPATCH(&cross_entropy_op, INPUTS(logits, target), ATTRS(opts));
}

clamp_tensor *clamp_nll_loss(clamp_tensor *log_probabilities, clamp_tensor *labels,
                             const clamp_nll_loss_opts *given)
{
    clamp_nll_loss_opts opts = {CLAMP_NLL_LOSS_DEFAULTS};
    options_read(clamp_tensor_context(log_probabilities), "clamp_nll_loss", &opts, given);
    clamp_cross_entropy_opts attrs = {.ignore_index = opts.ignore_index,
                                      .reduction = opts.reduction,
                                      .class_axis = opts.class_axis};
    return DISPATCH(&nll_loss_op, INPUTS(log_probabilities, labels), ATTRS(attrs));
}

const struct op *const cross_entropy_ops[] = {&cross_entropy_op, &nll_loss_op, NULL};
