#include "ops/conv/conv.h"

#include "ops/conv/method.h"
#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/conv.h>

static struct window window_of(const struct op_call *call)
{
    struct window window = ((const struct conv_attrs *)call->attrs)->window;
    for (int back = 1; back <= window.rank; back++)
        window.kernel[SPATIAL_AXES - back] = tensor_dim(call->in[WEIGHT], -back);
    return window;
}

static const struct method *const methods[] = {&conv_depthwise.method, &conv_shallow.method,
                                               &conv_winograd.method, &conv_by_gemm.method};

void conv_run_pass(const struct op_call *call, struct conv_args args)
{
    const struct conv_attrs *attrs = call->attrs;
    args.window = window_of(call);
    args.in = as_planes(args.in, args.window.rank, attrs->groups);
    args.out = as_planes(args.out, args.window.rank, attrs->groups);
    args.weight = tensor_reshape(
        args.weight, SHAPE(attrs->groups, tensor_dim(args.out, CHANNEL_AXIS),
                           tensor_dim(args.in, CHANNEL_AXIS) * window_taps(&args.window)));
    const struct conv_method *method = METHOD_FOR(call->ctx, methods, &args);
    if (clamp_ok(call->ctx))
        method->run[args.pass](&args);
}

bool conv_check_weight(const struct op_call *call, const char *layout)
{
    struct window window = window_of(call);
    return (call->in[WEIGHT]->shape.rank == window.rank + 2 && window_taps(&window) > 0) ||
           op_fail(call, "the weight must be %s and then %d kernel sizes above 0", layout,
                   window.rank);
}

static bool find_result_shape(const struct op_call *call, struct shape *shape)
{
    const clamp_tensor *weight = call->in[WEIGHT], *bias = call->in[BIAS];
    struct window window = window_of(call);
    int64_t groups = ((const struct conv_attrs *)call->attrs)->groups;
    if (!conv_check_weight(call, "[out, in / groups]") || !window_positions(call, &window, shape))
        return false;

    int64_t *channels = &shape->dims[shape->rank - window.rank - 1];
    int64_t outputs = weight->shape.dims[0], inputs = weight->shape.dims[1];
    if (groups < 1 || groups > CLAMP_MAX_ELEMENTS || outputs % groups != 0)
        return op_fail(call, "groups must be positive and divide the %lld outputs, but is %lld",
                       (long long)outputs, (long long)groups);
    if (*channels != inputs * groups)
        return op_fail(call,
                       "the input has %lld channels, but with groups = %lld the weight takes %lld",
                       (long long)*channels, (long long)groups, (long long)inputs * groups);
    if (bias && !shape_equal(bias->shape, SHAPE(outputs)))
        return op_fail(call, "the bias must be [%lld]", (long long)outputs);
    *channels = outputs;
    return true;
}

static void conv_forward(struct op_call *call)
{
    struct shape shape;
    if (!find_result_shape(call, &shape))
        return;
    call->out = tensor_new(call->ctx, call->dtype, shape);
    conv_run_pass(call, (struct conv_args){CONV_FORWARD, .in = call->in[INPUT], .out = call->out,
                                           .weight = call->in[WEIGHT],
                                           .bias = tensor_contiguous(call->in[BIAS])});
}

void conv_add_bias_grad(struct op_call *call)
{
    int rank = call->grad->shape.rank, channel_axis = rank - window_of(call).rank - 1;
    axis_set others = ((1u << rank) - 1) & ~(1u << channel_axis);
    grad_add_sum(call, BIAS, call->grad, others);
}

static void conv_backward(struct op_call *call)
{
    if (grad_wanted(call, BIAS))
        conv_add_bias_grad(call);
    if (grad_wanted(call, INPUT)) {
        struct conv_args args = {CONV_INPUT_GRAD, .out = call->grad, .weight = call->in[WEIGHT]};
        args.in = grad_total(call, INPUT, &args.accumulate);
        conv_run_pass(call, args);
    }
    if (grad_wanted(call, WEIGHT)) {
        struct conv_args args = {CONV_WEIGHT_GRAD, .in = call->in[INPUT], .out = call->grad};
        args.weight = grad_total(call, WEIGHT, &args.accumulate);
        conv_run_pass(call, args);
    }
}

static const struct op ops[] = {
    CONV_OP("conv1d", conv_forward, conv_backward),
    CONV_OP("conv2d", conv_forward, conv_backward),
    CONV_OP("conv3d", conv_forward, conv_backward),
};

clamp_tensor *conv_apply(const struct conv_attrs *attrs, clamp_tensor *x, clamp_tensor *weight,
                         clamp_tensor *bias)
{
    return DISPATCH(&ops[attrs->window.rank - 1], INPUTS(x, weight, bias), ATTRS(*attrs));
}

static clamp_tensor *conv(int rank, clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                          const clamp_conv_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(x ? x : weight);
    const char *name = ops[rank - 1].name;
    clamp_conv_opts opts = {CLAMP_CONV_DEFAULTS};
    options_read(ctx, name, &opts, given);
    struct conv_attrs attrs = {.groups = opts.groups};
    window_read(ctx, name, rank,
                (struct window_settings){CLAMP_DIMS(1), opts.stride, opts.padding, opts.dilation},
                &attrs.window);
    return conv_apply(&attrs, x, weight, bias);
}

clamp_tensor *clamp_conv1d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                           const clamp_conv_opts *opts)
{
    return conv(1, x, weight, bias, opts);
}

clamp_tensor *clamp_conv2d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                           const clamp_conv_opts *opts)
{
    return conv(2, x, weight, bias, opts);
}

clamp_tensor *clamp_conv3d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                           const clamp_conv_opts *opts)
{
    return conv(3, x, weight, bias, opts);
}

const struct op *const conv_ops[] = {&ops[0], &ops[1], &ops[2], NULL};
