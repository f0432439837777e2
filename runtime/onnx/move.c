/* Rearranging values. Exports are full of moves that change nothing, and these cost nothing. */
#include "onnx/value.h"

#include <clamp/ops/shape.h>

#include <math.h>
#include <stdlib.h>

struct shape value_broadcast_shape(clamp_context *ctx, struct shape a, struct shape b)
{
    struct shape both = a;
    if (!shape_broadcast(a, b, &both))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s and %s do not broadcast", SHAPE_TEXT(a), SHAPE_TEXT(b));
    return both;
}

static void copy_on_host(struct value *to, const struct value *from)
{
    for (struct cursor c = cursor_over(to, from); c.left > 0; cursor_next(&c))
        host_set(to, c.at[0], host_get(from, c.at[1]));
}

/* A view if the shapes differ only in axes of size 1. */
static struct value *reshape_on_host(struct value *x, struct shape shape)
{
    struct value *view = host_alias(x);
    if (!view)
        return value_placeholder();
    view->shape = shape;
    bool is_view = shape_count(shape) > 0;
    for (int axis = 0, old = 0; axis < shape.rank && is_view; axis++) {
        while (old < x->shape.rank && x->shape.dims[old] == 1)
            old++;
        is_view = shape.dims[axis] == 1 || x->shape.dims[old] == shape.dims[axis];
        view->strides[axis] = shape.dims[axis] == 1 ? 0 : x->strides[old++];
    }
    if (is_view)
        return view;
    struct value *copy = host_zeros(x->ctx, x->type, shape);
    int64_t i = 0;
    for (struct cursor c = cursor_over(x); c.left > 0; cursor_next(&c))
        host_set(copy, i++, host_get(x, c.at[0]));
    return copy;
}

struct value *value_reshape(struct value *x, struct shape shape)
{
    if (!clamp_ok(x->ctx) || shape_equal(x->shape, shape))
        return x;
    if (!shape_check(x->ctx, shape) || shape_count(shape) != shape_count(x->shape)) {
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "%s cannot take the shape %s", SHAPE_TEXT(x->shape),
             SHAPE_TEXT(shape));
        return value_placeholder();
    }
    if (value_is_on_host(x))
        return reshape_on_host(x, shape);
    return value_of_tensor(x->type, clamp_reshape(value_tensor(x), shape_dims(&shape)));
}

struct value *value_permute(struct value *x, clamp_dims order)
{
    unsigned seen = 0;
    bool moves = false;
    for (int i = 0; i < order.count && order.count == x->shape.rank; i++) {
        seen |= order.values[i] >= 0 && order.values[i] < order.count ? 1u << order.values[i] : 0;
        moves |= order.values[i] != i;
    }
    if (seen != (1u << x->shape.rank) - 1)
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "the order must name each axis of %s once",
             SHAPE_TEXT(x->shape));
    if (!clamp_ok(x->ctx) || !moves)
        return x;
    if (!value_is_on_host(x))
        return value_of_tensor(x->type, clamp_permute(value_tensor(x), order));
    struct value *view = host_alias(x);
    for (int i = 0; view && i < order.count; i++) {
        view->shape.dims[i] = x->shape.dims[order.values[i]];
        view->strides[i] = x->strides[order.values[i]];
    }
    return view ? view : value_placeholder();
}

struct value *value_transpose(struct value *x, int axis_a, int axis_b)
{
    int64_t order[CLAMP_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++)
        order[axis] = axis == axis_a ? axis_b : axis == axis_b ? axis_a : axis;
    return value_permute(x, (clamp_dims){x->shape.rank, order});
}

struct value *value_expand(struct value *x, struct shape shape)
{
    if (!clamp_ok(x->ctx) || shape_equal(x->shape, shape))
        return x;
    if (!shape_check(x->ctx, shape) || !shape_broadcasts_to(x->shape, shape))
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "%s does not broadcast to %s", SHAPE_TEXT(x->shape),
             SHAPE_TEXT(shape));
    if (!value_is_on_host(x))
        return value_of_tensor(x->type, clamp_expand(value_tensor(x), shape_dims(&shape)));
    struct value *view = host_alias(x);
    if (!view)
        return value_placeholder();
    view->shape = shape;
    for (int axis = 0, old = x->shape.rank - shape.rank; axis < shape.rank; axis++, old++)
        view->strides[axis] = old >= 0 && x->shape.dims[old] > 1 ? x->strides[old] : 0;
    return view;
}

static struct value *positions(clamp_context *ctx, int64_t start, int64_t count, int64_t step)
{
    struct value *list = host_zeros(ctx, ONNX_INT64, SHAPE(count));
    for (int64_t i = 0; i < shape_count(list->shape); i++)
        host_set(list, i, (union number){start + i * step});
    return list;
}

struct value *value_slice(struct value *x, int axis, int64_t start, int64_t count, int64_t step)
{
    step = count > 1 ? step : 1;
    start = count > 0 ? start : 0;
    if (!clamp_ok(x->ctx) || (step == 1 && count == x->shape.dims[axis]))
        return x;
    if (step < 0)
        return value_take(x, axis, positions(x->ctx, start, count, step));
    if (!value_is_on_host(x))
        return value_of_tensor(x->type, clamp_slice(value_tensor(x), axis, start,
                                                    start + (count - 1) * step + 1, step));
    struct value *view = host_alias(x);
    if (!view)
        return value_placeholder();
    view->shape.dims[axis] = count;
    view->offset += start * x->strides[axis];
    view->strides[axis] *= step;
    return view;
}

static struct value *concat_on_device(struct value *const *parts, int count, int axis)
{
    clamp_context *ctx = parts[0]->ctx;
    clamp_tensor **tensors = host_alloc(ctx, (size_t)count, sizeof(clamp_tensor *));
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = value_tensor(parts[i]);
    clamp_tensor *whole = clamp_ok(ctx) ? clamp_concat(tensors, count, axis) : NULL;
    free(tensors);
    return value_of_tensor(parts[0]->type, whole);
}

struct value *value_concat(struct value *const *parts, int count, int axis)
{
    clamp_context *ctx = parts[0]->ctx;
    struct shape shape = parts[0]->shape;
    bool on_host = value_is_on_host(parts[0]);
    for (int i = 1; i < count && clamp_ok(ctx); i++) {
        const struct value *part = parts[i];
        if (part->type != parts[0]->type || part->shape.rank != shape.rank ||
            !shape_equal(shape_without(part->shape, axis), shape_without(shape, axis)))
            fail(ctx, CLAMP_ERROR_ARGUMENT, "%s %s and %s %s cannot be joined along axis %d",
                 onnx_type_facts(parts[0]->type)->name, SHAPE_TEXT(parts[0]->shape),
                 onnx_type_facts(part->type)->name, SHAPE_TEXT(part->shape), axis);
        shape.dims[axis] += part->shape.dims[axis];
        on_host &= value_is_on_host(part);
    }
    if (!clamp_ok(ctx) || count == 1)
        return parts[0];
    if (!on_host)
        return concat_on_device(parts, count, axis);
    struct value *whole = host_zeros(ctx, parts[0]->type, shape);
    for (int64_t i = 0, start = 0; i < count; start += parts[i++]->shape.dims[axis])
        copy_on_host(value_slice(whole, axis, start, parts[i]->shape.dims[axis], 1), parts[i]);
    return whole;
}

/* In the type that autocast gave `x` if that holds it, so that joining them widens nothing. */
static struct value *fill_like(struct value *x, struct value *fill)
{
    double number;
    fill = value_reshape(value_cast(fill, x->type), SCALAR_SHAPE);
    if (value_is_on_host(x) || !onnx_is_float(x->type) || !value_is_uniform(fill, &number) ||
        (number != 0 && !isinf(number)))
        return fill;
    return value_of_tensor(x->type, clamp_full(x->ctx, x->tensor->dtype, CLAMP_SCALAR, number));
}

struct value *value_pad(struct value *x, int axis, int64_t before, int64_t after,
                        struct value *fill)
{
    const int64_t most = CLAMP_MAX_ELEMENTS, size = x->shape.dims[axis];
    if (before < -size || after < -size - min64(before, 0) || before > most || after > most)
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "axis %d of %s cannot be padded by %lld and %lld", axis,
             SHAPE_TEXT(x->shape), (long long)before, (long long)after);
    if (!clamp_ok(x->ctx))
        return value_placeholder();
    x = value_slice(x, axis, max64(-before, 0), size + min64(before, 0) + min64(after, 0), 1);
    if (before <= 0 && after <= 0)
        return x;

    fill = fill_like(x, fill);
    struct value *parts[3];
    int count = 0;
    struct shape shape = x->shape;
    if ((shape.dims[axis] = before) > 0)
        parts[count++] = value_expand(fill, shape);
    parts[count++] = x;
    if ((shape.dims[axis] = after) > 0)
        parts[count++] = value_expand(fill, shape);
    return value_concat(parts, count, axis);
}
