/* Transposed convolution. It runs the passes of the convolution that goes from its result to its
 * input, whose weight has the same layout: forward is that one's input gradient, and vice versa. */
#include "ops/conv/conv.h"
#include "ops/families.h"

#include <clamp/ops/conv.h>

/* The result's size along the axis that is `back` from the end. */
static bool find_size(const struct op_call *call, int back, int64_t *size)
{
    const struct conv_attrs *attrs = call->attrs;
    const struct window *window = &attrs->window;
    int axis = SPATIAL_AXES - back, input_axis = call->in[INPUT]->shape.rank - back;
    int64_t uncut = (tensor_dim(call->in[INPUT], -back) - 1) * window->stride[axis] +
                    (tensor_dim(call->in[WEIGHT], -back) - 1) * window->dilation[axis] + 1 +
                    attrs->output_padding[axis];
    *size = uncut - 2 * window->padding[axis];
    if (uncut > CLAMP_MAX_ELEMENTS)
        return op_fail(call, "the stride or dilation takes axis %d past the limit of %d elements",
                       input_axis, CLAMP_MAX_ELEMENTS);
    return *size > 0 ||
           op_fail(call,
                   "the padding cuts %lld elements from each end of axis %d, which has only %lld. "
                   "Use less padding",
                   (long long)window->padding[axis], input_axis, (long long)uncut);
}

static bool find_result_shape(const struct op_call *call, struct shape *shape)
{
    const struct conv_attrs *attrs = call->attrs;
    const clamp_tensor *weight = call->in[WEIGHT], *bias = call->in[BIAS];
    if (!conv_check_weight(call, "[in, out / groups]") || !window_check_input(call, &attrs->window))
        return false;

    *shape = call->in[INPUT]->shape;
    int64_t *channels = &shape->dims[shape->rank - attrs->window.rank - 1];
    int64_t inputs = weight->shape.dims[0], groups = attrs->groups;
    if (*channels != inputs)
        return op_fail(call, "the input has %lld channels, but the weight takes %lld",
                       (long long)*channels, (long long)inputs);
    if (groups < 1 || groups > CLAMP_MAX_ELEMENTS || inputs % groups != 0)
        return op_fail(call, "groups must be positive and divide the %lld inputs, but is %lld",
                       (long long)inputs, (long long)groups);
    *channels = weight->shape.dims[1] * groups;
    if (bias && !shape_equal(bias->shape, SHAPE(*channels)))
        return op_fail(call, "the bias must be [%lld]", (long long)*channels);
    for (int back = 1; back <= attrs->window.rank; back++)
        if (!find_size(call, back, &shape->dims[shape->rank - back]))
            return false;
    return true;
}

static void transpose_forward(struct op_call *call)
{
    struct shape shape;
    if (!find_result_shape(call, &shape))
        return;
    call->out = tensor_new(call->ctx, call->dtype, shape);
    conv_run_pass(call, (struct conv_args){CONV_INPUT_GRAD, .in = call->out, .out = call->in[INPUT],
                                           .weight = call->in[WEIGHT],
                                           .bias = tensor_contiguous(call->in[BIAS])});
}

static void transpose_backward(struct op_call *call)
{
    if (grad_wanted(call, BIAS))
        conv_add_bias_grad(call);
    if (grad_wanted(call, INPUT)) {
        clamp_tensor *grad = tensor_new(call->ctx, grad_dtype(call, INPUT), call->in[INPUT]->shape);
        conv_run_pass(call, (struct conv_args){CONV_FORWARD, .in = call->grad, .out = grad,
                                               .weight = call->in[WEIGHT]});
        grad_add(call, INPUT, grad);
    }
    if (grad_wanted(call, WEIGHT)) {
        struct conv_args args = {CONV_WEIGHT_GRAD, .in = call->grad, .out = call->in[INPUT]};
        args.weight = grad_total(call, WEIGHT, &args.accumulate);
        conv_run_pass(call, args);
    }
}

static const struct op ops[] = {
    CONV_OP("conv_transpose1d", transpose_forward, transpose_backward),
    CONV_OP("conv_transpose2d", transpose_forward, transpose_backward),
    CONV_OP("conv_transpose3d", transpose_forward, transpose_backward),
};

bool conv_read_output_padding(clamp_context *ctx, const char *name, clamp_dims given,
                              struct conv_attrs *attrs)
{
    const struct window *window = &attrs->window;
    if (!window_read_setting(ctx, name, window->rank, "output_padding", given, 0,
                             attrs->output_padding))
        return false;
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        if (attrs->output_padding[axis] >= max64(window->stride[axis], window->dilation[axis]))
            return fail(ctx, CLAMP_ERROR_ARGUMENT,
                        "%.200s: the output_padding is %lld, but must be less than the stride "
                        "(%lld) or the dilation (%lld)",
                        name, (long long)attrs->output_padding[axis],
                        (long long)window->stride[axis], (long long)window->dilation[axis]);
    return true;
}

clamp_tensor *conv_transpose_apply(const struct conv_attrs *attrs, clamp_tensor *x,
                                   clamp_tensor *weight, clamp_tensor *bias)
{
    return DISPATCH(&ops[attrs->window.rank - 1], INPUTS(x, weight, bias), ATTRS(*attrs));
}

static clamp_tensor *conv_transpose(int rank, clamp_tensor *x, clamp_tensor *weight,
                                    clamp_tensor *bias, const clamp_conv_transpose_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(x ? x : weight);
    const char *name = ops[rank - 1].name;
    clamp_conv_transpose_opts opts = {CLAMP_CONV_TRANSPOSE_DEFAULTS};
    options_read(ctx, name, &opts, given);
    struct conv_attrs attrs = {.groups = opts.groups};
    struct window_settings settings = {CLAMP_DIMS(1), opts.stride, opts.padding, opts.dilation};
    if (window_read(ctx, name, rank, settings, &attrs.window))
        conv_read_output_padding(ctx, name, opts.output_padding, &attrs);
    return conv_transpose_apply(&attrs, x, weight, bias);
}

clamp_tensor *clamp_conv_transpose1d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                                     const clamp_conv_transpose_opts *opts)
{
    return conv_transpose(1, x, weight, bias, opts);
}

clamp_tensor *clamp_conv_transpose2d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                                     const clamp_conv_transpose_opts *opts)
{
    return conv_transpose(2, x, weight, bias, opts);
}

clamp_tensor *clamp_conv_transpose3d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                                     const clamp_conv_transpose_opts *opts)
{
    return conv_transpose(3, x, weight, bias, opts);
}

const struct op *const conv_transpose_ops[] = {&ops[0], &ops[1], &ops[2], NULL};
