#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/shape.h>

#define VIEW_OP(op_name)                                                                           \
    static const struct op op_name##_op = {                                                        \
        .name = #op_name,                                                                          \
        .policy = OP_VIEW,                                                                         \
        .inputs = {{"input", IN_ANY}},                                                             \
        .forward = op_name##_forward,                                                              \
        .backward = op_name##_backward,                                                            \
    }

static clamp_tensor *dispatch_with_list(const struct op *op, clamp_tensor *x, clamp_dims dims)
{
    struct shape list;
    shape_from_dims(clamp_tensor_context(x), dims, &list);
    return DISPATCH(op, INPUTS(x), ATTRS(list));
}

static void reshape_forward(struct op_call *call)
{
    const struct shape *wanted = call->attrs;
    struct shape shape = *wanted;
    int64_t count = tensor_count(call->in[0]);
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t others = shape_count(shape_without(shape, axis));
        if (shape.dims[axis] == -1 && others > 0) {
            shape.dims[axis] = count / others;
            break;
        }
    }
    if (shape_count(shape) == count)
        call->out = tensor_reshape(call->in[0], shape);
    else
        op_fail(call, "%lld elements cannot take the shape %s", (long long)count,
                SHAPE_TEXT(*wanted));
}

static void reshape_backward(struct op_call *call)
{
    if (grad_wanted(call, 0))
        grad_add(call, 0, tensor_reshape(call->grad, call->in[0]->shape));
}

VIEW_OP(reshape);

clamp_tensor *clamp_reshape(clamp_tensor *x, clamp_dims shape)
{
    return dispatch_with_list(&reshape_op, x, shape);
}

static void contiguous_forward(struct op_call *call)
{
    call->out = tensor_contiguous(call->in[0]);
}

#define contiguous_backward reshape_backward
VIEW_OP(contiguous);

clamp_tensor *clamp_contiguous(clamp_tensor *x)
{
    return DISPATCH(&contiguous_op, INPUTS(x));
}

static bool read_order(const struct op_call *call, int order[CLAMP_MAX_RANK])
{
    const struct shape *list = call->attrs;
    int rank = call->in[0]->shape.rank;
    axis_set seen = 0;
    for (int i = 0; i < list->rank; i++) {
        if (!axis_resolve(call->ctx, list->dims[i], rank, &order[i]))
            return false;
        seen |= 1u << order[i];
    }
    return (list->rank == rank && seen == (1u << rank) - 1) ||
           op_fail(call, "the order %s must name each axis once", SHAPE_TEXT(*list));
}

static clamp_tensor *permuted(const struct op_call *call, const clamp_tensor *whole)
{
    int order[CLAMP_MAX_RANK];
    return read_order(call, order) ? tensor_permute(whole, order) : tensor_placeholder(call->ctx);
}

static void permute_forward(struct op_call *call)
{
    call->out = permuted(call, call->in[0]);
}

static void permute_backward(struct op_call *call)
{
    int order[CLAMP_MAX_RANK] = {0}, inverse[CLAMP_MAX_RANK];
    if (!grad_wanted(call, 0) || !read_order(call, order))
        return;
    for (int axis = 0; axis < call->grad->shape.rank; axis++)
        inverse[order[axis]] = axis;
    grad_add(call, 0, tensor_permute(call->grad, inverse));
}

static const struct op permute_op = {
    .name = "permute",
    .policy = OP_VIEW,
    .inputs = {{"input", IN_ANY}},
    .forward = permute_forward,
    .backward = permute_backward,
    .same_view = permuted,
};

clamp_tensor *clamp_permute(clamp_tensor *x, clamp_dims order)
{
    return dispatch_with_list(&permute_op, x, order);
}

clamp_tensor *clamp_transpose(clamp_tensor *x, int axis_a, int axis_b)
{
    int64_t order[CLAMP_MAX_RANK] = {0, 1, 2, 3, 4, 5};
    int rank = x ? x->shape.rank : 0, a, b;
    if (x && axis_resolve(x->ctx, axis_a, rank, &a) && axis_resolve(x->ctx, axis_b, rank, &b)) {
        order[a] = b;
        order[b] = a;
    }
    return clamp_permute(x, (clamp_dims){rank, order});
}

static void expand_forward(struct op_call *call)
{
    const struct shape *wanted = call->attrs;
    struct shape shape = *wanted;
    for (int back = 1; back <= min64(shape.rank, call->in[0]->shape.rank); back++)
        if (shape.dims[shape.rank - back] == -1)
            shape.dims[shape.rank - back] = tensor_dim(call->in[0], -back);
    if (shape_broadcasts_to(call->in[0]->shape, shape))
        call->out = tensor_expand(call->in[0], shape);
    else
        op_fail(call, "the input does not broadcast to %s", SHAPE_TEXT(*wanted));
}

static void expand_backward(struct op_call *call)
{
    if (grad_wanted(call, 0))
        grad_add_broadcast(call, 0, call->grad);
}

VIEW_OP(expand);

clamp_tensor *clamp_expand(clamp_tensor *x, clamp_dims shape)
{
    return dispatch_with_list(&expand_op, x, shape);
}

struct slice_attrs {
    int64_t axis, start, stop, step;
};

static int64_t position_in(int64_t position, int64_t size)
{
    return position < 0 ? max64(position + size, 0) : min64(position, size);
}

/* The same slice of the input or of its gradient. */
static clamp_tensor *take_slice(const struct op_call *call, const clamp_tensor *whole)
{
    const struct slice_attrs *attrs = call->attrs;
    int axis;
    if (call->in[0]->shape.rank == 0)
        op_fail(call, "a scalar cannot be sliced");
    if (attrs->step < 1)
        op_fail(call, "the step must be positive, not %lld", (long long)attrs->step);
    if (!clamp_ok(call->ctx) || !axis_resolve(call->ctx, attrs->axis, whole->shape.rank, &axis))
        return tensor_placeholder(call->ctx);

    int64_t size = whole->shape.dims[axis];
    int64_t start = position_in(attrs->start, size), stop = position_in(attrs->stop, size);
    int64_t count = stop > start ? (stop - start - 1) / attrs->step + 1 : 0;
    return tensor_slice(whole, axis, start, count, attrs->step);
}

static void slice_forward(struct op_call *call)
{
    call->out = take_slice(call, call->in[0]);
}

static void slice_backward(struct op_call *call)
{
    if (grad_wanted(call, 0))
        tensor_accumulate(take_slice(call, grad_total_or_zeros(call, 0)), call->grad);
}

VIEW_OP(slice);

clamp_tensor *clamp_slice(clamp_tensor *x, int axis, int64_t start, int64_t stop, int64_t step)
{
    struct slice_attrs attrs = {axis, start, stop, step};
    return DISPATCH(&slice_op, INPUTS(x), ATTRS(attrs));
}

const struct op *const shape_ops[] = {&reshape_op, &contiguous_op, &permute_op,
                                      &expand_op,  &slice_op,      NULL};
