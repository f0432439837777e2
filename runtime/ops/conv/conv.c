#include "ops/conv/conv.h"

#include "ops/conv/method.h"
#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/conv.h>

enum { INPUT, WEIGHT, BIAS };

static struct window window_of(const struct op_call *call)
{
    struct window window = ((const struct conv_attrs *)call->attrs)->window;
    for (int back = 1; back <= window.rank; back++)
        window.kernel[SPATIAL_AXES - back] = tensor_dim(call->in[WEIGHT], -back);
    return window;
}

static clamp_tensor *planes_of(const struct op_call *call, const clamp_tensor *tensor)
{
    const struct conv_attrs *attrs = call->attrs;
    return as_planes(tensor, attrs->window.rank, attrs->groups);
}

static clamp_tensor *as_matrices(const struct conv_plan *plan, clamp_tensor *weight)
{
    return tensor_reshape(
        weight, SHAPE(plan->groups, plan->outputs, plan->in.dims[CHANNEL_AXIS] * plan->taps));
}

static const struct conv_method *general_method(const struct conv_plan *plan)
{
    bool depthwise = plan->outputs == 1 && plan->in.dims[CHANNEL_AXIS] == 1;
    return depthwise ? &conv_depthwise : &conv_by_products;
}

static const struct conv_method *method_for(const struct conv_plan *plan, const clamp_tensor *in,
                                            const clamp_tensor *positions)
{
    const struct conv_method *general = general_method(plan);
    return general == &conv_by_products && conv_is_shallow(plan, in, positions) ? &conv_shallow
                                                                                : general;
}

/* The bias's shape, with axes that broadcast it over an image. */
static struct shape per_channel(const struct op_call *call)
{
    struct shape shape = SHAPE(tensor_dim(call->in[WEIGHT], 0), 1, 1, 1);
    shape.rank = call->in[WEIGHT]->shape.rank - 1;
    return shape;
}

static bool find_result_shape(const struct op_call *call, struct shape *shape)
{
    const clamp_tensor *weight = call->in[WEIGHT], *bias = call->in[BIAS];
    struct window window = window_of(call);
    int64_t groups = ((const struct conv_attrs *)call->attrs)->groups;
    if (weight->shape.rank != window.rank + 2 || window_taps(&window) == 0)
        return op_fail(call,
                       "the weight must be [out, in / groups] and then %d kernel sizes above 0",
                       window.rank);
    if (!window_positions(call, &window, shape))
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
    clamp_tensor *in = planes_of(call, call->in[INPUT]), *out = planes_of(call, call->out);
    clamp_tensor *bias = tensor_contiguous(call->in[BIAS]);
    if (!clamp_ok(call->ctx) || tensor_count(out) == 0)
        return;

    if (tensor_count(in) > 0) {
        struct window window = window_of(call);
        struct conv_plan plan = conv_plan(&window, in, out);
        method_for(&plan, in, out)
            ->forward(&plan, out, in, as_matrices(&plan, call->in[WEIGHT]), bias);
    } else if (bias) {
        tensor_copy(call->out, tensor_reshape(bias, per_channel(call)));
    } else {
        tensor_fill(call->out, 0);
    }
}

static void add_input_grad(struct op_call *call, const struct conv_plan *plan,
                           const clamp_tensor *grad)
{
    const struct conv_method *method = general_method(plan);

    /* Overlapping tiles add up in fp32, so that a 16-bit gradient is still rounded once. */
    bool accumulate = true, direct = method == &conv_depthwise || plan->axis == IMAGE_AXIS;
    clamp_tensor *total = direct ? grad_total(call, INPUT, &accumulate)
                                 : tensor_zeros(call->ctx, CLAMP_F32, call->in[INPUT]->shape);
    method->input_grad(plan, planes_of(call, total), grad, as_matrices(plan, call->in[WEIGHT]),
                       accumulate);
    if (!direct)
        grad_add(call, INPUT, total);
}

static void add_bias_grad(struct op_call *call)
{
    int rank = call->grad->shape.rank, channel_axis = rank - per_channel(call).rank;
    axis_set others = ((1u << rank) - 1) & ~(1u << channel_axis);
    clamp_tensor *sums = reduce(call->grad, others, REDUCE_SUM, 1, grad_dtype(call, BIAS));
    grad_add(call, BIAS, tensor_reshape(sums, call->in[BIAS]->shape));
}

static void conv_backward(struct op_call *call)
{
    if (grad_wanted(call, BIAS))
        add_bias_grad(call);
    clamp_tensor *in = planes_of(call, call->in[INPUT]), *grad = planes_of(call, call->grad);
    if (!clamp_ok(call->ctx) || tensor_count(in) == 0 || tensor_count(grad) == 0) {
        for (int i = INPUT; i <= WEIGHT; i++)
            if (grad_wanted(call, i))
                grad_total_or_zeros(call, i);
        return;
    }

    struct window window = window_of(call);
    struct conv_plan plan = conv_plan(&window, in, grad);
    if (grad_wanted(call, INPUT))
        add_input_grad(call, &plan, grad);
    if (grad_wanted(call, WEIGHT)) {
        bool accumulate;
        clamp_tensor *total = as_matrices(&plan, grad_total(call, WEIGHT, &accumulate));
        method_for(&plan, in, grad)->weight_grad(&plan, total, grad, in, accumulate);
    }
}

#define CONV_OP(op_name)                                                                           \
    {                                                                                              \
        .name = op_name, .policy = OP_PRODUCT,                                                     \
        .inputs = {{"input", IN_FLOAT, GRAD_OF(WEIGHT)},                                           \
                   {"weight", IN_FLOAT, GRAD_OF(INPUT)},                                           \
                   {"bias", IN_FLOAT | IN_OPTIONAL | IN_AS_IS}},                                   \
        .forward = conv_forward, .backward = conv_backward,                                        \
    }
static const struct op ops[] = {CONV_OP("conv1d"), CONV_OP("conv2d"), CONV_OP("conv3d")};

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
