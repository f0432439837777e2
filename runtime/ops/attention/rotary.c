#include "ops/families.h"
#include "tensor/walk.h"

#include <clamp/ops/attention.h>

#include <float.h>

enum { INPUT, POSITIONS, FREQUENCIES };

static int64_t features_of(const struct op_call *call)
{
    const clamp_rotary_opts *opts = call->attrs;
    return opts->features != 0 ? opts->features : tensor_dim(call->in[INPUT], -1);
}

static bool check_arguments(const struct op_call *call)
{
    const clamp_rotary_opts *opts = call->attrs;
    struct shape shape = call->in[INPUT]->shape;
    int64_t features = features_of(call);
    if (shape.rank == 0 ||
        !shape_broadcasts_to(call->in[POSITIONS]->shape, shape_without(shape, shape.rank - 1)))
        return op_fail(call, "the positions must broadcast to the input without its last axis");
    if (features < 0 || features % 2 != 0 || features > shape.dims[shape.rank - 1])
        return op_fail(call, "%lld features cannot be turned in pairs", (long long)features);
    if (call->in[FREQUENCIES] && !shape_equal(call->in[FREQUENCIES]->shape, SHAPE(features / 2)))
        return op_fail(call, "the frequencies must be [%lld]", (long long)features / 2);
    return (opts->base > 0 && opts->base <= FLT_MAX) ||
           op_fail(call, "the base must be positive and finite, not %g", opts->base);
}

static clamp_tensor *turned(const struct op_call *call, const clamp_tensor *x, clamp_dtype dtype,
                            double direction)
{
    clamp_context *ctx = call->ctx;
    const clamp_rotary_opts *opts = call->attrs;
    clamp_tensor *positions = tensor_contiguous(call->in[POSITIONS]);
    int64_t pairs = features_of(call) / 2, rest = tensor_dim(x, -1) - 2 * pairs;
    struct shape angles = shape_with(positions->shape, positions->shape.rank, pairs);
    clamp_tensor *cosines = tensor_new(ctx, CLAMP_F32, angles);
    clamp_tensor *sines = tensor_new(ctx, CLAMP_F32, angles);
    clamp_tensor *out = tensor_new(ctx, dtype, x->shape);
    if (!clamp_ok(ctx) || tensor_count(out) == 0)
        return out;
    LAUNCH(ctx, KERNEL("attention/rotary.cl", "rotary_angles"), grid_items(tensor_count(sines)),
           arg_whole(cosines), arg_whole(sines), arg_tensor(positions),
           arg_tensor(tensor_contiguous(call->in[FREQUENCIES])), arg_int(tensor_count(positions)),
           arg_int(pairs), arg_float(opts->base));

    int last = x->shape.rank - 1;
    int64_t step = opts->interleaved ? 2 : 1, gap = opts->interleaved ? 1 : pairs;
    const clamp_tensor *firsts = tensor_slice(x, last, 0, pairs, step);
    struct layout layout =
        LAYOUT_OF(ctx, firsts->shape, tensor_slice(out, last, 0, pairs, step), firsts, cosines);
    LAUNCH(ctx, KERNEL("attention/rotary.cl", "rotary_turn"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(out), arg_tensor(x), arg_tensor(cosines), arg_tensor(sines), arg_int(gap),
           arg_int(gap * x->strides[last]), arg_float(direction));
    if (rest > 0)
        tensor_copy(tensor_slice(out, last, 2 * pairs, rest, 1),
                    tensor_slice(x, last, 2 * pairs, rest, 1));
    return out;
}

static void rotary_forward(struct op_call *call)
{
    if (check_arguments(call))
        call->out = turned(call, call->in[INPUT], call->dtype, 1);
}

static void rotary_backward(struct op_call *call)
{
    if (grad_wanted(call, INPUT))
        grad_add(call, INPUT, turned(call, call->grad, grad_dtype(call, INPUT), -1));
}

static const struct op rotary_op = {
    .name = "rotary",
    .policy = OP_PLAIN,
    .inputs = {{"input", IN_FLOAT},
               {"positions", IN_ANY | IN_AS_IS | IN_NO_GRAD | IN_LABELS, ANY_GRAD},
               {"frequencies", IN_FLOAT | IN_OPTIONAL | IN_AS_IS | IN_NO_GRAD, ANY_GRAD}},
    .forward = rotary_forward,
    .backward = rotary_backward,
};

clamp_tensor *clamp_rotary(clamp_tensor *x, clamp_tensor *positions, const clamp_rotary_opts *given)
{
    clamp_rotary_opts opts = {CLAMP_ROTARY_DEFAULTS};
    options_read(clamp_tensor_context(x), "clamp_rotary", &opts, given);
    return DISPATCH(&rotary_op, INPUTS(x, positions, opts.frequencies), ATTRS(opts));
}

const struct op *const rotary_ops[] = {&rotary_op, NULL};
