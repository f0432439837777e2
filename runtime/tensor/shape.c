#include "tensor/shape.h"

#include <stdio.h>
#include <string.h>

int64_t shape_product(struct shape shape, int begin, int end)
{
    int64_t product = 1;
    for (int axis = begin; axis < end; axis++)
        if (__builtin_mul_overflow(product, shape.dims[axis], &product))
            product = INT64_MAX;
    return product;
}

int64_t shape_count(struct shape shape)
{
    return shape_product(shape, 0, shape.rank);
}

bool shape_equal(struct shape a, struct shape b)
{
    return a.rank == b.rank && memcmp(a.dims, b.dims, (size_t)a.rank * sizeof a.dims[0]) == 0;
}

bool shape_broadcast(struct shape a, struct shape b, struct shape *result)
{
    const struct shape *shorter = a.rank >= b.rank ? &b : &a;
    *result = a.rank >= b.rank ? a : b;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *size = &result->dims[axis + result->rank - shorter->rank];
        if (*size == 1)
            *size = shorter->dims[axis];
        else if (shorter->dims[axis] != 1 && shorter->dims[axis] != *size)
            return false;
    }
    return true;
}

bool shape_broadcasts_to(struct shape from, struct shape to)
{
    struct shape both;
    return shape_broadcast(from, to, &both) && shape_equal(both, to);
}

struct shape shape_without(struct shape shape, int axis)
{
    struct shape result = {0};
    for (int i = 0; i < shape.rank; i++)
        if (i != axis)
            result.dims[result.rank++] = shape.dims[i];
    return result;
}

struct shape shape_with(struct shape shape, int axis, int64_t size)
{
    for (int i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = size;
    return shape;
}

bool shape_from_dims(clamp_context *ctx, clamp_dims dims, struct shape *shape)
{
    *shape = SCALAR_SHAPE;
    if (dims.count < 0 || dims.count > CLAMP_MAX_RANK)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%lld axes were given, but a tensor has 0 to %d",
                    (long long)dims.count, CLAMP_MAX_RANK);
    if (dims.count > 0 && !dims.values)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "a clamp_dims has a count but no values");
    for (; shape->rank < dims.count; shape->rank++)
        shape->dims[shape->rank] = dims.values[shape->rank];
    return true;
}

bool shape_check(clamp_context *ctx, struct shape shape)
{
    /* An empty tensor's other axes count too, so that no stride overflows. */
    struct shape at_least_one = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] < 0)
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "the shape %s has a negative size",
                        SHAPE_TEXT(shape));
        at_least_one.dims[axis] = max64(shape.dims[axis], 1);
    }
    return shape_count(at_least_one) <= CLAMP_MAX_ELEMENTS ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "the shape %s is past the limit of %d elements per tensor. Split it up",
                SHAPE_TEXT(shape), CLAMP_MAX_ELEMENTS);
}

bool axis_resolve(clamp_context *ctx, int64_t given, int rank, int *axis)
{
    int count = rank > 0 ? rank : 1;
    *axis = 0;
    if (given < -count || given >= count)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "there is no axis %lld: it must be from %d to %d",
                    (long long)given, -count, count - 1);
    *axis = (int)(given < 0 ? given + count : given);
    return true;
}

const char *shape_text(struct shape shape, char *buffer)
{
    size_t length = 1;
    buffer[0] = '[';
    for (int axis = 0; axis < shape.rank; axis++)
        length += (size_t)snprintf(buffer + length, SHAPE_TEXT_SIZE - length, "%s%lld",
                                   axis ? ", " : "", (long long)shape.dims[axis]);
    snprintf(buffer + length, SHAPE_TEXT_SIZE - length, "]");
    return buffer;
}
