/* Reading and writing values by index. */
#include "onnx/value.h"

#include <clamp/ops/elementwise.h>
#include <clamp/ops/index.h>

static union number count_from_start(const void *size, const union number *index)
{
    bool from_end = index->i < 0 && index->i >= -*(const int64_t *)size;
    return (union number){index->i + (from_end ? *(const int64_t *)size : 0)};
}

static bool check_integers(const struct value *indices)
{
    return !onnx_is_float(indices->type) ||
           fail(indices->ctx, CLAMP_ERROR_ARGUMENT, "the indices are floats");
}

struct value *value_from_start(struct value *indices, int64_t size)
{
    if (!check_integers(indices))
        return indices;
    if (!value_is_on_host(indices)) {
        clamp_tensor *given = value_tensor(value_cast(indices, ONNX_INT64));
        clamp_tensor *from_end = clamp_compare_scalar(given, CLAMP_LT, 0);
        return value_of_tensor(ONNX_INT64,
                               clamp_where(from_end, clamp_add_scalar(given, (double)size), given));
    }
    for (struct cursor c = cursor_over(indices); c.left > 0; cursor_next(&c))
        if (host_get(indices, c.at[0]).i < 0)
            return host_map(ONNX_INT64, count_from_start, &size, indices, NULL, NULL);
    return indices;
}

static clamp_tensor *index_tensor(struct value *indices)
{
    return value_tensor(indices->type == ONNX_UINT8 ? value_cast(indices, ONNX_INT64) : indices);
}

/* A view of `x` in the shape of `indices`, that stays at position 0 along the axis. */
static struct value *lines_of(struct value *x, int axis, const struct value *indices)
{
    bool fits = indices->shape.rank == x->shape.rank;
    for (int other = 0; other < x->shape.rank; other++)
        fits &= other == axis || indices->shape.dims[other] <= x->shape.dims[other];
    if (!fits)
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "indices of %s do not fit %s",
             SHAPE_TEXT(indices->shape), SHAPE_TEXT(x->shape));
    struct value *lines = check_integers(indices) ? host_alias(x) : NULL;
    if (!lines)
        return value_placeholder();
    lines->shape = indices->shape;
    lines->strides[axis] = 0;
    return lines;
}

static bool check_index(const struct value *x, int axis, int64_t index)
{
    return (index >= 0 && index < x->shape.dims[axis]) ||
           fail(x->ctx, CLAMP_ERROR_ARGUMENT, "axis %d of %s has no index %lld", axis,
                SHAPE_TEXT(x->shape), (long long)index);
}

struct value *value_gather(struct value *x, int axis, struct value *indices)
{
    if (!value_is_on_host(x) || !value_is_on_host(indices))
        return value_of_tensor(x->type, clamp_gather(value_tensor(x), axis, index_tensor(indices)));
    struct value *lines = lines_of(x, axis, indices);
    struct value *result = host_zeros(x->ctx, x->type, indices->shape);
    for (struct cursor c = cursor_over(result, lines, indices); c.left > 0; cursor_next(&c)) {
        int64_t index = host_get(indices, c.at[2]).i;
        if (check_index(x, axis, index))
            host_set(result, c.at[0], host_get(x, c.at[1] + index * x->strides[axis]));
    }
    return result;
}

struct value *value_take(struct value *x, int axis, struct value *indices)
{
    if (!value_is_on_host(x) || !value_is_on_host(indices))
        return value_of_tensor(x->type,
                               clamp_index_select(value_tensor(x), axis, index_tensor(indices)));
    struct shape along = x->shape, shape = x->shape;
    shape.dims[axis] = shape_count(indices->shape);
    for (int other = 0; other < shape.rank; other++)
        along.dims[other] = other == axis ? shape.dims[axis] : 1;
    return value_gather(x, axis, value_expand(value_reshape(indices, along), shape));
}

struct value *value_scatter(struct value *x, int axis, struct value *indices, struct value *source,
                            bool adds)
{
    if (!shape_equal(indices->shape, source->shape) || source->type != x->type)
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "updates of %s %s do not go with indices of %s",
             onnx_type_facts(source->type)->name, SHAPE_TEXT(source->shape),
             SHAPE_TEXT(indices->shape));
    if (onnx_is_float(x->type))
        return value_of_tensor(
            x->type, (adds ? clamp_scatter_add : clamp_scatter)(
                         value_tensor(x), axis, index_tensor(indices), value_tensor(source)));

    x = value_on_host(x), indices = value_on_host(indices), source = value_on_host(source);
    struct value *result = host_zeros(x->ctx, x->type, x->shape);
    for (struct cursor c = cursor_over(result, x); c.left > 0; cursor_next(&c))
        host_set(result, c.at[0], host_get(x, c.at[1]));
    struct value *lines = lines_of(result, axis, indices);
    for (struct cursor c = cursor_over(lines, indices, source); c.left > 0; cursor_next(&c)) {
        int64_t index = host_get(indices, c.at[1]).i;
        if (!check_index(x, axis, index))
            break;
        int64_t at = c.at[0] + index * result->strides[axis];
        uint64_t old = adds ? (uint64_t)host_get(result, at).i : 0;
        host_set(result, at,
                 (union number){(int64_t)(old + (uint64_t)host_get(source, c.at[2]).i)});
    }
    return result;
}
