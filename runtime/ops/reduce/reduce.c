#include "ops/reduce/reduce.h"

/* How many terms one work-group or work-item adds up. Short parts keep rounding errors small. */
enum { ROW_PART = 8192, COLUMN_PART = 128 };

static bool contains(axis_set axes, int axis)
{
    return axes & (1u << axis);
}

bool axis_set_from_dims(clamp_context *ctx, clamp_dims dims, int rank, axis_set *axes)
{
    struct shape list;
    if (!shape_from_dims(ctx, dims, &list))
        return false;
    *axes = list.rank == 0 ? (1u << rank) - 1 : 0;
    for (int i = 0; i < list.rank; i++) {
        int axis;
        if (!axis_resolve(ctx, list.dims[i], rank, &axis))
            return false;
        if (contains(*axes, axis))
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "axis %d is given twice", axis);
        *axes |= 1u << axis;
    }
    return true;
}

struct shape shape_reduced(struct shape shape, axis_set axes, bool keep_axes)
{
    struct shape result = SCALAR_SHAPE;
    for (int axis = 0; axis < shape.rank; axis++)
        if (keep_axes || !contains(axes, axis))
            result.dims[result.rank++] = contains(axes, axis) ? 1 : shape.dims[axis];
    return result;
}

int64_t reduced_length(struct shape shape, axis_set axes)
{
    return shape_count(shape_reduced(shape, ~axes, false));
}

static int64_t column_runs(const clamp_context *ctx, int64_t width)
{
    const struct kernel_shape *shape = &ctx->device->shape;
    return ceil_div(width, shape->width * min64(shape->span, MAX_COLUMN_RUN));
}

/* Reduces the middle axis of a contiguous [blocks, length, width]. */
static clamp_tensor *reduce_middle(clamp_tensor *in, struct shape view, struct terms terms,
                                   enum reduce_kind kind, double divisor, clamp_dtype dtype)
{
    clamp_context *ctx = in->ctx;
    if (view.dims[1] == 1) /* whole vectors, rather than a work-group for each element */
        view = SHAPE(1, 1, shape_count(view));
    int64_t blocks = view.dims[0], length = view.dims[1], width = view.dims[2];
    int64_t part = width == 1 ? ROW_PART : COLUMN_PART, parts = max64(1, ceil_div(length, part));
    bool last = parts == 1;
    clamp_tensor *out = tensor_new(ctx, last ? dtype : CLAMP_F32, SHAPE(blocks, parts, width));
#define REDUCE_ARGS                                                                                \
    arg_tensor(out), arg_tensor(in), arg_int(length), arg_int(part), arg_int(parts),               \
        arg_int(kind), arg_float(last ? divisor : 1), arg_int(terms.term), arg_tensor(terms.a),    \
        arg_tensor(terms.b), arg_float(terms.p)
    if (width == 1)
        LAUNCH(ctx, KERNEL("reduce/reduce.cl", "reduce_rows"), grid_groups(blocks * parts),
               REDUCE_ARGS);
    else
        LAUNCH(ctx, KERNEL("reduce/reduce.cl", "reduce_columns"),
               grid_items(blocks * parts * column_runs(ctx, width)), REDUCE_ARGS, arg_int(blocks),
               arg_int(width));
#undef REDUCE_ARGS
    if (last || !clamp_ok(ctx))
        return out;
    return reduce_middle(out, out->shape, (struct terms){TERM_PLAIN}, kind, divisor, dtype);
}

clamp_tensor *reduce(clamp_tensor *tensor, axis_set axes, enum reduce_kind kind, double divisor,
                     clamp_dtype dtype)
{
    struct shape shape = tensor->shape;
    axes &= (1u << shape.rank) - 1;
    clamp_tensor *result = tensor_contiguous(tensor);

    /* One run of adjacent axes at a time, from the last. With no axes, the run is empty. */
    int end = shape.rank;
    do {
        while (axes && !contains(axes, end - 1))
            end--;
        int begin = end;
        while (begin > 0 && contains(axes, begin - 1))
            axes &= ~(1u << --begin);

        struct shape view = SHAPE(shape_product(shape, 0, begin), shape_product(shape, begin, end),
                                  shape_product(shape, end, shape.rank));
        result = reduce_middle(result, view, (struct terms){TERM_PLAIN}, kind, axes ? 1 : divisor,
                               axes ? CLAMP_F32 : dtype);
        while (end > begin)
            shape.dims[--end] = 1;
    } while (axes);
    return tensor_reshape(result, shape);
}

clamp_tensor *reduce_view(clamp_tensor *tensor, axis_set axes)
{
    /* The reduced axes gather at the last of them, which moves nothing if they are adjacent. */
    struct shape shape = tensor->shape;
    int end = shape.rank, order[CLAMP_MAX_RANK] = {0, 1, 2, 3, 4, 5}, placed = 0;
    while (end > 0 && !contains(axes, end - 1))
        end--;
    int64_t blocks = 1;
    for (int axis = 0; axis < end; axis++) {
        if (!contains(axes, axis)) {
            order[placed++] = axis;
            blocks *= shape.dims[axis];
        }
    }
    for (int axis = 0; axis < end; axis++)
        if (contains(axes, axis))
            order[placed++] = axis;
    return tensor_reshape(
        tensor_contiguous(tensor_permute(tensor, order)),
        SHAPE(blocks, reduced_length(shape, axes), shape_product(shape, end, shape.rank)));
}

clamp_tensor *reduce_terms(clamp_tensor *view, struct terms terms, enum reduce_kind kind,
                           double divisor)
{
    return reduce_middle(view, view->shape, terms, kind, divisor, CLAMP_F32);
}

void grad_add_broadcast(struct op_call *call, int i, clamp_tensor *grad)
{
    const clamp_tensor *input = call->in[i];
    axis_set axes = 0;
    for (int axis = 0; axis < grad->shape.rank; axis++)
        if (tensor_dim(input, axis - grad->shape.rank) != grad->shape.dims[axis])
            axes |= 1u << axis;
    if (axes)
        grad = reduce(grad, axes, REDUCE_SUM, 1, grad_dtype(call, i));
    grad_add(call, i, tensor_reshape(grad, input->shape));
}
