/* Batch norm and group norm of [batch, channels, positions...]. They differ only in which lines
 * share their statistics. */
#include "ops/families.h"
#include "ops/norm/shared.h"

#include "norm/batch_types.h"

#include <clamp/ops/norm.h>

enum { RUNNING_MEAN = NORM_BIAS + 1, RUNNING_VAR };
enum { MEANS, INVERSE_STDDEVS };

struct channel_attrs {
    int64_t groups; /* 0 for batch norm */
    double eps, momentum;
    bool input_stats; /* it uses the statistics of the input, not the running ones */
};

struct plan {
    struct lines lines;
    struct line_sets sets;
    struct shape per_line; /* [lines in a channel, channels] */
    double set_size;       /* in elements */
};

/* A line is one channel of one sample. In a batch norm with no positions it is a whole channel. */
static struct plan plan_for(const struct op_call *call)
{
    const struct channel_attrs *attrs = call->attrs;
    struct shape shape = call->in[NORM_INPUT]->shape;
    int channels = (int)shape.dims[1], positions = (int)shape_product(shape, 2, shape.rank);
    int batch = positions > 0 ? (int)shape.dims[0] : 0;

    struct plan plan = {.lines = {batch * channels, positions, 1},
                        .per_line = SHAPE(batch, channels)};
    if (attrs->groups > 0) {
        int members = (int)(channels / attrs->groups);
        plan.sets = (struct line_sets){members ? batch * (int)attrs->groups : 0, members, members,
                                       1, channels};
    } else if (positions == 1 && batch > 0) {
        plan.lines = (struct lines){1, batch, channels};
        plan.per_line = SHAPE(1, channels);
        plan.sets = (struct line_sets){channels, 1, 1, channels, channels};
    } else {
        plan.sets = (struct line_sets){batch ? channels : 0, batch, 1, channels, channels};
    }
    plan.set_size = (double)plan.sets.members * plan.lines.length;
    return plan;
}

static clamp_tensor *new_per_line(clamp_context *ctx, const struct plan *plan)
{
    return tensor_new(ctx, CLAMP_F32, plan->per_line);
}

/* The running statistics that the kernel is to read or update. */
static struct running_update running_statistics(const struct op_call *call, const struct plan *plan)
{
    const struct channel_attrs *attrs = call->attrs;
    if (call->input_count <= RUNNING_VAR)
        return (struct running_update){0};
    clamp_tensor *mean = call->in[RUNNING_MEAN], *variance = call->in[RUNNING_VAR];
    return attrs->input_stats
               ? op_running_update(call, mean, variance, attrs->momentum, plan->set_size)
               : (struct running_update){mean, variance};
}

static void find_statistics(struct op_call *call, const struct plan *plan, const clamp_tensor *x)
{
    clamp_context *ctx = call->ctx;
    const struct channel_attrs *attrs = call->attrs;
    clamp_tensor *means = NULL, *stddevs = NULL;
    if (attrs->input_stats) {
        means = new_per_line(ctx, plan);
        stddevs = new_per_line(ctx, plan);
        LAUNCH(ctx,
               kernel_for_lines(ctx, KERNEL("norm/batch.cl", "batch_norm_moments"), plan->lines),
               grid_of_lines(ctx, plan->lines), arg_whole(means), arg_whole(stddevs), arg_tensor(x),
               ARG_STRUCT(plan->lines));
    }

    call->saved[MEANS] = new_per_line(ctx, plan);
    call->saved[INVERSE_STDDEVS] = new_per_line(ctx, plan);
    const struct running_update running = running_statistics(call, plan);
    LAUNCH(ctx,
           kernel_for_rows(ctx, KERNEL("norm/batch.cl", "batch_norm_merge"), plan->sets.members),
           grid_groups(plan->sets.count), arg_whole(call->saved[MEANS]),
           arg_whole(call->saved[INVERSE_STDDEVS]), arg_tensor(means), arg_tensor(stddevs),
           arg_tensor(running.mean), arg_int(running.mean ? running.mean->strides[0] : 0),
           arg_tensor(running.variance),
           arg_int(running.variance ? running.variance->strides[0] : 0), ARG_STRUCT(plan->sets),
           arg_float(attrs->eps), arg_float(running.momentum), arg_float(running.unbias));
}

static void normalise_channels(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    struct plan plan = plan_for(call);
    clamp_tensor *x = tensor_contiguous(call->in[NORM_INPUT]);
    clamp_tensor *weight = tensor_contiguous(call->in[NORM_WEIGHT]);
    clamp_tensor *bias = tensor_contiguous(call->in[NORM_BIAS]);
    call->out = tensor_new(ctx, call->dtype, x->shape);
    find_statistics(call, &plan, x);
    LAUNCH(ctx, kernel_for_lines(ctx, KERNEL("norm/batch.cl", "batch_norm_apply"), plan.lines),
           grid_of_lines(ctx, plan.lines), arg_tensor(call->out), arg_tensor(x),
           arg_whole(call->saved[MEANS]), arg_whole(call->saved[INVERSE_STDDEVS]),
           arg_tensor(weight), arg_tensor(bias), ARG_STRUCT(plan.lines),
           arg_int(plan.sets.channels));
}

static void merge_grads(struct op_call *call, const struct plan *plan, clamp_tensor *g_sums,
                        clamp_tensor *gz_sums, bool to_parameters)
{
    clamp_context *ctx = call->ctx;
    clamp_tensor *totals[NORM_BIAS + 1] = {0};
    bool adds[NORM_BIAS + 1] = {0};
    for (int i = NORM_WEIGHT; i <= NORM_BIAS; i++)
        if (to_parameters && grad_wanted(call, i))
            totals[i] = grad_total(call, i, &adds[i]);
    struct kernel_id kernel = KERNEL("norm/batch.cl", "batch_norm_merge_grads");
    LAUNCH(ctx, kernel_for_rows(ctx, kernel, plan->sets.members), grid_groups(plan->sets.count),
           arg_whole(g_sums), arg_whole(gz_sums), arg_tensor(norm_saved_input(call, NORM_WEIGHT)),
           ARG_STRUCT(plan->sets), arg_float(plan->set_size), arg_tensor(totals[NORM_WEIGHT]),
           arg_int(adds[NORM_WEIGHT]), arg_tensor(totals[NORM_BIAS]), arg_int(adds[NORM_BIAS]));
}

static void channels_backward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct channel_attrs *attrs = call->attrs;
    struct plan plan = plan_for(call);
    struct grid grid = grid_of_lines(ctx, plan.lines);
    struct arg means = arg_whole(call->saved[MEANS]), rs = arg_whole(call->saved[INVERSE_STDDEVS]);
    clamp_tensor *grad = tensor_contiguous(call->grad), *x = norm_saved_input(call, NORM_INPUT);

    clamp_tensor *g_sums = new_per_line(ctx, &plan), *gz_sums = new_per_line(ctx, &plan);
    LAUNCH(ctx, kernel_for_lines(ctx, KERNEL("norm/batch.cl", "batch_norm_sum_grads"), plan.lines),
           grid, arg_whole(g_sums), arg_whole(gz_sums), arg_tensor(grad), arg_tensor(x), means, rs,
           ARG_STRUCT(plan.lines));

    /* If each set is a channel, merging it gives the parameters' gradients too. */
    bool merges = grad_wanted(call, NORM_INPUT) && attrs->input_stats;
    bool by_channel = merges && attrs->groups == 0 && plan.sets.count > 0;
    for (int i = NORM_WEIGHT; i <= NORM_BIAS;
         i++) /* a total in 16 bits may move as it is widened */
        by_channel &= !grad_wanted(call, i) || grad_dtype(call, i) == CLAMP_F32;
    if (!by_channel) {
        norm_add_parts(call, NORM_WEIGHT, gz_sums);
        norm_add_parts(call, NORM_BIAS, g_sums);
    }
    if (!grad_wanted(call, NORM_INPUT))
        return;

    clamp_tensor *weight = norm_saved_input(call, NORM_WEIGHT);
    if (merges)
        merge_grads(call, &plan, g_sums, gz_sums, by_channel);
    clamp_tensor *out = tensor_new(ctx, grad_dtype(call, NORM_INPUT), grad->shape);
    LAUNCH(ctx, kernel_for_lines(ctx, KERNEL("norm/batch.cl", "batch_norm_backward"), plan.lines),
           grid, arg_tensor(out), arg_tensor(grad), arg_tensor(attrs->input_stats ? x : NULL),
           means, rs, arg_whole(g_sums), arg_whole(gz_sums), arg_tensor(weight),
           ARG_STRUCT(plan.lines), arg_int(plan.sets.channels));
    grad_add(call, NORM_INPUT, out);
}

static bool check_channels(const struct op_call *call)
{
    const struct channel_attrs *attrs = call->attrs;
    struct shape shape = call->in[NORM_INPUT]->shape;
    if (shape.rank < 2)
        return op_fail(call, "the input must be [batch, channels, ...]");
    return norm_check_parameters(call, SHAPE(shape.dims[1])) && norm_check_eps(call, attrs->eps);
}

static void group_norm_forward(struct op_call *call)
{
    const struct channel_attrs *attrs = call->attrs;
    int64_t channels = tensor_dim(call->in[NORM_INPUT], 1);
    if (!check_channels(call))
        return;
    if (attrs->groups < 1 || channels % attrs->groups != 0)
        op_fail(call, "%lld channels do not divide into %lld groups", (long long)channels,
                (long long)attrs->groups);
    else
        normalise_channels(call);
}

static const struct op group_norm_op = {
    .name = "group_norm",
    .nan_advice = ZERO_EPS_ADVICE,
    .policy = OP_WIDE_RANGE,
    .inputs = {NORM_INPUT_SPECS},
    .forward = group_norm_forward,
    .backward = channels_backward,
};

clamp_tensor *clamp_group_norm(clamp_tensor *x, int64_t groups, clamp_tensor *weight,
                               clamp_tensor *bias, double eps)
{
    struct channel_attrs attrs = {.groups = groups, .eps = eps, .input_stats = true};
    return DISPATCH(&group_norm_op, INPUTS(x, weight, bias), ATTRS(attrs));
}

static bool check_updatable(const struct op_call *call, int i)
{
    const clamp_tensor *statistic = call->in[i];
    const char *name = call->op->inputs[i].name;
    if (statistic && statistic->dtype != CLAMP_F32)
        return op_fail(call, "the %s must be fp32, or small updates would round away", name);
    return !statistic || tensor_check_writable(call->ctx, statistic, name);
}

static bool check_statistics(const struct op_call *call)
{
    const struct channel_attrs *attrs = call->attrs;
    const clamp_tensor *mean = call->in[RUNNING_MEAN], *var = call->in[RUNNING_VAR];
    if (!mean != !var)
        return op_fail(call, "give both running_mean and running_var, or neither");
    if (!(attrs->momentum >= 0 && attrs->momentum <= 1))
        return op_fail(call, "momentum must be from 0 to 1, not %g", attrs->momentum);
    if (!attrs->input_stats)
        return mean || op_fail(call, "evaluation needs running_mean and running_var. To use the "
                                     "batch's own statistics, set training");
    if (plan_for(call).set_size == 1)
        return op_fail(call, "training needs more than one value in each channel. Use a larger "
                             "batch, or evaluate");
    return check_updatable(call, RUNNING_MEAN) && check_updatable(call, RUNNING_VAR);
}

static void batch_norm_forward(struct op_call *call)
{
    if (check_channels(call) && check_statistics(call))
        normalise_channels(call);
}

static const struct op batch_norm_op = {
    .name = "batch_norm",
    .nan_advice = "It cannot take a variance that is not above -eps: check running_var, and give "
                  "it a positive eps.",
    .policy = OP_PLAIN, /* as under PyTorch's autocast: its statistics are fp32 in any case */
    .inputs = {NORM_INPUT_SPECS,
               {"running_mean", IN_FLOAT | IN_OPTIONAL | IN_AS_IS | IN_NO_GRAD},
               {"running_var", IN_FLOAT | IN_OPTIONAL | IN_AS_IS | IN_NO_GRAD}},
    .forward = batch_norm_forward,
    .backward = channels_backward,
};

clamp_tensor *clamp_batch_norm(clamp_tensor *x, clamp_tensor *running_mean,
                               clamp_tensor *running_var, clamp_tensor *weight, clamp_tensor *bias,
                               const clamp_batch_norm_opts *given)
{
    clamp_batch_norm_opts opts = {CLAMP_BATCH_NORM_DEFAULTS};
    options_read(clamp_tensor_context(x), "clamp_batch_norm", &opts, given);
    struct channel_attrs attrs = {0, opts.eps, opts.momentum, opts.training != 0};
    return DISPATCH(&batch_norm_op, INPUTS(x, weight, bias, running_mean, running_var),
                    ATTRS(attrs));
}

const struct op *const batch_norm_ops[] = {&group_norm_op, &batch_norm_op, NULL};
