/* Ops that place elements by index along one axis. Both keep the targets of cl/tensor/scatter.cl.
 */
#include "device/fault.h"
#include "ops/families.h"
#include "ops/shape/index.h"
#include "tensor/walk.h"

enum { INPUT, INDICES, SOURCE };
enum { TARGETS }; /* saved */

#define SCATTER_KERNEL(name) KERNEL("tensor/scatter.cl", name)

static struct grid grid_over(const clamp_tensor *tensor)
{
    return grid_items(spans_in(tensor->ctx, tensor_count(tensor)));
}

static bool check_inputs(const struct op_call *call, int *axis)
{
    const clamp_tensor *x = call->in[INPUT], *source = call->in[SOURCE];
    if (!index_check_elements(call, axis))
        return false;
    if (!shape_equal(source->shape, call->in[INDICES]->shape))
        return op_fail(call, "the source must have the shape of the indices. Slice or expand it");
    return x->dtype == source->dtype ||
           (dtype_is_float(x->dtype) && dtype_is_float(source->dtype)) ||
           op_fail(call, "the input and the source must be floats, or of one integer type. Convert "
                         "one with clamp_cast");
}

/* Saves the targets in call->out. Gives a flag that says whether an index is out of range. */
static clamp_tensor *locate(struct op_call *call, int axis, clamp_tensor *winners)
{
    clamp_context *ctx = call->ctx;
    const clamp_tensor *indices = call->in[INDICES], *out = call->out;
    clamp_tensor *failed = tensor_zeros(ctx, CLAMP_I32, SCALAR_SHAPE);
    clamp_tensor *targets = call->saved[TARGETS] = tensor_new(ctx, CLAMP_I32, indices->shape);
    struct layout layout =
        LAYOUT_OF(ctx, indices->shape, targets, tensor_slice(out, axis, 0, 1, 1), indices);
    LAUNCH(ctx, SCATTER_KERNEL("scatter_locate"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(targets), arg_tensor(indices), arg_tensor(winners),
           arg_int(out->strides[axis]), arg_int(out->shape.dims[axis]), arg_whole(failed),
           arg_fault_sink(ctx, "index"));
    return failed;
}

/* So that the step is skipped, whichever elements the loss reads. */
static void nan_if_failed(clamp_tensor *out, const clamp_tensor *failed)
{
    if (dtype_is_float(out->dtype))
        LAUNCH(out->ctx, SCATTER_KERNEL("scatter_nan_if_failed"), grid_over(out), arg_tensor(out),
               arg_whole(failed), arg_int(tensor_count(out)));
}

/* NULL puts zeros. */
static void put(clamp_tensor *out, clamp_tensor *source, const clamp_tensor *targets)
{
    LAUNCH(out->ctx, SCATTER_KERNEL("scatter_put"), grid_over(targets), arg_tensor(out),
           arg_tensor(tensor_contiguous(source)), arg_tensor(targets),
           arg_int(tensor_count(targets)));
}

static void add_source_grad(struct op_call *call)
{
    const clamp_tensor *targets = call->saved[TARGETS];
    clamp_tensor *grad = tensor_new(call->ctx, grad_dtype(call, SOURCE), targets->shape);
    LAUNCH(call->ctx, SCATTER_KERNEL("scatter_take"), grid_over(targets), arg_tensor(grad),
           arg_tensor(tensor_contiguous(call->grad)), arg_tensor(targets),
           arg_int(tensor_count(targets)));
    grad_add(call, SOURCE, grad);
}

static void scatter_forward(struct op_call *call)
{
    const clamp_tensor *x = call->in[INPUT];
    int axis;
    if (!check_inputs(call, &axis))
        return;
    call->out = tensor_clone(x, dtype_is_float(x->dtype) ? call->dtype : x->dtype);
    clamp_tensor *winners = tensor_new(call->ctx, CLAMP_I32, x->shape);
    tensor_fill(winners, -1);
    clamp_tensor *failed = locate(call, axis, winners), *targets = call->saved[TARGETS];
    LAUNCH(call->ctx, SCATTER_KERNEL("scatter_drop_losers"), grid_over(targets),
           arg_tensor(targets), arg_tensor(winners), arg_int(tensor_count(targets)));
    put(call->out, call->in[SOURCE], targets);
    nan_if_failed(call->out, failed);
}

static void scatter_backward(struct op_call *call)
{
    if (grad_wanted(call, SOURCE))
        add_source_grad(call);
    if (grad_wanted(call, INPUT)) {
        clamp_tensor *grad =
            grad_is_spare(call) ? call->grad : tensor_clone(call->grad, call->grad->dtype);
        put(grad, NULL, call->saved[TARGETS]);
        grad_add(call, INPUT, grad);
    }
}

static void scatter_add_forward(struct op_call *call)
{
    int axis;
    if (!check_inputs(call, &axis))
        return;
    clamp_tensor *sums = tensor_clone(call->in[INPUT], CLAMP_F32);
    index_add(call, sums, call->in[SOURCE], axis, true);
    call->out = tensor_as(sums, call->dtype);
    nan_if_failed(call->out, locate(call, axis, NULL));
}

static void scatter_add_backward(struct op_call *call)
{
    if (grad_wanted(call, SOURCE))
        add_source_grad(call);
    if (grad_wanted(call, INPUT))
        grad_add(call, INPUT, call->grad);
}

static const struct op scatter_op = {
    .name = "scatter",
    .policy = OP_PLAIN,
    .is_bounded = true,
    .inputs = {{"input", IN_ANY}, {"indices", IN_I32 | IN_LABELS}, {"source", IN_ANY}},
    .forward = scatter_forward,
    .backward = scatter_backward,
};

static const struct op scatter_add_op = {
    .name = "scatter_add",
    .policy = OP_PLAIN,
    .inputs = {{"input", IN_FLOAT}, {"indices", IN_I32 | IN_LABELS}, {"source", IN_FLOAT}},
    .forward = scatter_add_forward,
    .backward = scatter_add_backward,
};

clamp_tensor *clamp_scatter(clamp_tensor *x, int axis, clamp_tensor *indices, clamp_tensor *source)
{
    struct index_attrs attrs = {axis, CLAMP_NO_PADDING};
    return DISPATCH(&scatter_op, INPUTS(x, indices, source), ATTRS(attrs));
}

clamp_tensor *clamp_scatter_add(clamp_tensor *x, int axis, clamp_tensor *indices,
                                clamp_tensor *source)
{
    struct index_attrs attrs = {axis, CLAMP_NO_PADDING};
    return DISPATCH(&scatter_add_op, INPUTS(x, indices, source), ATTRS(attrs));
}

const struct op *const scatter_ops[] = {&scatter_op, &scatter_add_op, NULL};
