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

/* How many work-items of a group share the rows of the same columns: on a GPU, enough to fill it,
 * while a group still reads four vectors side by side. */
static int64_t count_sharers(clamp_context *ctx, struct kernel_id id, struct shape view)
{
    enum { MIN_VECTORS = 4, LOADS_IN_FLIGHT = 8 };
    const struct kernel *kernel = kernel_find(ctx, id);
    int64_t items = view.dims[0] * column_runs(ctx, view.dims[2]), sharers = 1;
    while (kernel && 2 * sharers <= min64(kernel->local_size / MIN_VECTORS, view.dims[1]) &&
           items * sharers < (int64_t)LOADS_IN_FLIGHT * ctx->device->shape.busy_items)
        sharers *= 2;
    return sharers;
}

/* Where the last pass puts its results: in `total`, which is contiguous, or else in a new tensor.
 */
struct result {
    clamp_dtype dtype;
    double divisor;
    clamp_tensor *total;
    bool accumulate;
};

static const struct result PARTIAL = {CLAMP_F32, 1};

/* Reduces the middle axis of a contiguous [blocks, length, width]. */
static clamp_tensor *reduce_middle(clamp_tensor *in, struct shape view, struct terms terms,
                                   enum reduce_kind kind, struct result result)
{
    clamp_context *ctx = in->ctx;
    if (view.dims[1] == 1) /* whole vectors, rather than a work-group for each element */
        view = SHAPE(1, 1, shape_count(view));
    int64_t blocks = view.dims[0], length = view.dims[1], width = view.dims[2];
    const struct kernel_id by_rows = KERNEL("reduce/reduce.cl", "reduce_rows");
    const struct kernel_id by_columns = KERNEL("reduce/reduce.cl", "reduce_columns");
    int64_t sharers = width == 1 ? 1 : count_sharers(ctx, by_columns, view);
    int64_t part = width == 1 ? ROW_PART : sharers * COLUMN_PART;
    int64_t parts = max64(1, ceil_div(length, part));
    struct result now = parts == 1 ? result : PARTIAL;
    clamp_tensor *out =
        now.total ? now.total : tensor_new(ctx, now.dtype, SHAPE(blocks, parts, width));
#define REDUCE_ARGS                                                                                \
    arg_tensor(out), arg_tensor(in), arg_int(length), arg_int(part), arg_int(parts),               \
        arg_int(kind), arg_float(now.divisor), arg_int(now.accumulate), arg_int(terms.term),       \
        arg_tensor(terms.a), arg_tensor(terms.b), arg_float(terms.p)
    if (width == 1)
        LAUNCH(ctx, kernel_for_rows(ctx, by_rows, length), grid_groups(blocks * parts),
               REDUCE_ARGS);
    else
        LAUNCH(ctx, by_columns, grid_items(blocks * parts * column_runs(ctx, width) * sharers),
               REDUCE_ARGS, arg_int(blocks), arg_int(width), arg_int(sharers));
#undef REDUCE_ARGS
    if (parts == 1 || !clamp_ok(ctx))
        return out;
    return reduce_middle(out, out->shape, (struct terms){TERM_PLAIN}, kind, result);
}

/* One run of adjacent axes at a time, from the last. With no axes, the run is empty. */
static clamp_tensor *reduce_axes(clamp_tensor *tensor, axis_set axes, enum reduce_kind kind,
                                 struct result result)
{
    struct shape shape = tensor->shape;
    axes &= (1u << shape.rank) - 1;
    tensor = tensor_contiguous(tensor);
    int end = shape.rank;
    do {
        while (axes && !contains(axes, end - 1))
            end--;
        int begin = end;
        while (begin > 0 && contains(axes, begin - 1))
            axes &= ~(1u << --begin);

        struct shape view = SHAPE(shape_product(shape, 0, begin), shape_product(shape, begin, end),
                                  shape_product(shape, end, shape.rank));
        tensor =
            reduce_middle(tensor, view, (struct terms){TERM_PLAIN}, kind, axes ? PARTIAL : result);
        while (end > begin)
            shape.dims[--end] = 1;
    } while (axes);
    return tensor_reshape(tensor, shape);
}

clamp_tensor *reduce(clamp_tensor *tensor, axis_set axes, enum reduce_kind kind, double divisor,
                     clamp_dtype dtype)
{
    return reduce_axes(tensor, axes, kind, (struct result){dtype, divisor});
}

void grad_add_sum(struct op_call *call, int i, clamp_tensor *terms, axis_set axes)
{
    struct result result = {.divisor = 1};
    result.total = grad_total(call, i, &result.accumulate);
    reduce_axes(terms, axes, REDUCE_SUM, result);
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
    return reduce_middle(view, view->shape, terms, kind, (struct result){CLAMP_F32, divisor});
}

void grad_add_broadcast(struct op_call *call, int i, clamp_tensor *grad)
{
    const clamp_tensor *input = call->in[i];
    axis_set axes = 0;
    for (int axis = 0; axis < grad->shape.rank; axis++)
        if (tensor_dim(input, axis - grad->shape.rank) != grad->shape.dims[axis])
            axes |= 1u << axis;
    if (axes)
        grad_add_sum(call, i, grad, axes);
    else
        grad_add(call, i, tensor_reshape(grad, input->shape));
}
