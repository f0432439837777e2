/* Strided arrays on the host. */
#include "onnx/value.h"

#include <stdlib.h>
#include <string.h>

struct value *host_zeros(clamp_context *ctx, int type, struct shape shape)
{
    struct value *value = value_new(ctx, type, shape);
    if (!value)
        return value_placeholder();
    int64_t count = shape_count(shape);
    size_t bytes = (size_t)count * (type == ONNX_BOOL ? 1 : sizeof(union number));
    if (count > MAX_HOST_ELEMENTS)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "a constant or integer tensor of %s is past the limit of %d elements",
             SHAPE_TEXT(shape), MAX_HOST_ELEMENTS);
    else
        value->numbers = object_new(ctx, sizeof(struct numbers) + bytes, free);
    for (int axis = 0; axis < shape.rank; axis++)
        value->strides[axis] = shape_product(shape, axis + 1, shape.rank);
    return value->numbers ? value : value_placeholder();
}

struct value *host_scalar(clamp_context *ctx, int type, double number)
{
    struct value *value = host_zeros(ctx, type, SCALAR_SHAPE);
    if (clamp_ok(ctx))
        host_set(value, 0,
                 onnx_is_float(type) ? (union number){.f = number}
                                     : (union number){(int64_t)number});
    return value;
}

struct value *host_integers(clamp_context *ctx, clamp_dims integers)
{
    struct value *value = host_zeros(ctx, ONNX_INT64, SHAPE(integers.count));
    for (int64_t i = 0; i < shape_count(value->shape); i++)
        host_set(value, i, (union number){integers.values[i]});
    return value;
}

struct value *host_alias(const struct value *value)
{
    struct value *alias = value_new(value->ctx, value->type, value->shape);
    if (alias) {
        alias->numbers = object_ref(value->numbers);
        alias->offset = value->offset;
        memcpy(alias->strides, value->strides, sizeof alias->strides);
    }
    return alias;
}

union number host_get(const struct value *value, int64_t at)
{
    if (value->type == ONNX_BOOL)
        return (union number){((const uint8_t *)value->numbers->at)[at]};
    return value->numbers->at[at];
}

void host_set(struct value *value, int64_t at, union number number)
{
    if (value->type == ONNX_BOOL)
        ((uint8_t *)value->numbers->at)[at] = number.i != 0;
    else if (value->type == ONNX_INT64 || value->type == ONNX_DOUBLE)
        value->numbers->at[at] = number;
    else if (onnx_is_float(value->type))
        value->numbers->at[at].f = (float)number.f;
    else
        value->numbers->at[at].i = onnx_wrap(value->type, number.i);
}

double host_get_double(const struct value *value, int64_t at)
{
    union number number = host_get(value, at);
    return onnx_is_float(value->type) ? number.f : (double)number.i;
}

struct cursor cursor_start(struct cursor cursor)
{
    cursor.left = clamp_ok(cursor.values[0]->ctx) ? shape_count(cursor.values[0]->shape) : 0;
    for (int i = 0; i < MAX_CURSOR_VALUES && cursor.values[i]; i++)
        cursor.at[i] = cursor.values[i]->offset;
    return cursor;
}

void cursor_next(struct cursor *cursor)
{
    const struct value *first = cursor->values[0];
    cursor->left = first->ctx->status == CLAMP_OK ? cursor->left - 1 : 0;
    for (int axis = first->shape.rank - 1; axis >= 0; axis--) {
        bool wraps = cursor->index[axis] + 1 == first->shape.dims[axis];
        int64_t step = wraps ? -cursor->index[axis] : 1;
        cursor->index[axis] += step;
        for (int i = 0; i < MAX_CURSOR_VALUES && cursor->values[i]; i++)
            cursor->at[i] += step * cursor->values[i]->strides[axis];
        if (!wraps)
            break;
    }
}

struct value *host_map(int type, host_formula *formula, const void *how, struct value *a,
                       struct value *b, struct value *c)
{
    struct value *operands[] = {a, b, c};
    const int count = c ? 3 : b ? 2 : 1;
    struct shape shape = a->shape;
    for (int i = 1; i < count; i++)
        shape = value_broadcast_shape(a->ctx, shape, operands[i]->shape);
    for (int i = 0; i < count; i++)
        operands[i] = value_expand(operands[i], shape);

    struct shape compact = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool varies = false;
        for (int i = 0; i < count; i++)
            varies |= operands[i]->strides[axis] != 0;
        compact.dims[axis] = varies ? shape.dims[axis] : min64(shape.dims[axis], 1);
    }
    struct value *result = host_zeros(a->ctx, type, compact);
    for (struct cursor at = cursor_over(result, operands[0], operands[1], operands[2]); at.left > 0;
         cursor_next(&at)) {
        union number numbers[COUNT_OF(operands)];
        for (int i = 0; i < count; i++)
            numbers[i] = host_get(operands[i], at.at[i + 1]);
        host_set(result, at.at[0], formula(how, numbers));
    }
    return value_expand(result, shape);
}
