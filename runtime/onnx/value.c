/* Values between the host and the device, and between types. */
#include "onnx/value.h"

#include "autograd/tape.h"

#include <clamp/ops/elementwise.h>

#include <math.h>
#include <stdlib.h>

struct value *value_placeholder(void)
{
    static const struct value placeholder = {.shape = {1, {0}}};
    return (struct value *)&placeholder; /* nothing writes to a value whose context is not ok */
}

static void destroy_value(void *self)
{
    struct value *value = self;
    for (int64_t i = 0; value->items && i < value->shape.dims[0]; i++)
        object_unref(value->items[i]);
    free(value->items);
    object_unref(value->numbers);
    object_unref(value->tensor);
    free(value);
}

struct value *value_new(clamp_context *ctx, int type, struct shape shape)
{
    if (!clamp_ok(ctx) || !shape_check(ctx, shape))
        return NULL;
    struct value *value = object_new(ctx, sizeof *value, destroy_value);
    if (!value || !scope_own(ctx, value))
        return NULL;
    value->ctx = ctx;
    value->type = type;
    value->shape = shape;
    return value;
}

struct value *value_of_tensor(int type, clamp_tensor *tensor)
{
    struct value *value = tensor ? value_new(tensor->ctx, type, tensor->shape) : NULL;
    if (!value)
        return value_placeholder();
    value->tensor = object_ref(tensor);
    return value;
}

static void refuse_integer(clamp_context *ctx, int64_t number)
{
    fail(ctx, CLAMP_ERROR_ARGUMENT,
         "the integer %lld is needed on the device, which holds integers in 32 bits",
         (long long)number);
}

/* Each number once, so that a broadcast stays a view. */
static clamp_tensor *upload(struct value *value)
{
    clamp_context *ctx = value->ctx;
    struct value *compact = host_alias(value);
    if (!compact)
        return NULL;
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->strides[axis] == 0)
            compact->shape.dims[axis] = min64(value->shape.dims[axis], 1);

    clamp_dtype dtype =
        onnx_is_float(value->type) ? CLAMP_F32 : onnx_type_facts(value->type)->dtype;
    void *data = host_alloc(ctx, (size_t)shape_count(compact->shape), clamp_dtype_size(dtype));
    int64_t i = 0;
    for (struct cursor c = cursor_over(compact); c.left > 0; cursor_next(&c), i++) {
        union number number = host_get(compact, c.at[0]);
        if (dtype == CLAMP_F32)
            ((float *)data)[i] = (float)number.f;
        else if (dtype == CLAMP_U8)
            ((uint8_t *)data)[i] = (uint8_t)number.i;
        else if (number.i >= INT32_MIN && number.i <= INT32_MAX)
            ((int32_t *)data)[i] = (int32_t)number.i;
        else
            refuse_integer(ctx, number.i);
    }
    clamp_tensor *tensor = clamp_from_host(ctx, dtype, shape_dims(&compact->shape), data);
    free(data);
    return tensor_expand(tensor, value->shape);
}

clamp_tensor *value_tensor(struct value *value)
{
    if (!value)
        return NULL;
    if (value->items)
        fail(value->ctx, CLAMP_ERROR_ARGUMENT, "a sequence stands where a tensor should");
    if (clamp_ok(value->ctx) && !value->tensor) {
        clamp_tensor *tensor = upload(value);
        value->tensor = clamp_ok(value->ctx) ? object_ref(tensor) : NULL;
    }
    return clamp_ok(value->ctx) ? value->tensor : tensor_placeholder(value->ctx);
}

struct value *value_on_host(struct value *value)
{
    clamp_context *ctx = value->ctx;
    if (value->numbers)
        return value;
    clamp_tensor *tensor = value_tensor(value);
    if (clamp_ok(ctx) && tensor_requires_grad(tensor))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "no gradient can flow through this use of %s %s",
             onnx_type_facts(value->type)->name, SHAPE_TEXT(value->shape));

    struct value *copy = host_zeros(ctx, value->type, value->shape);
    int64_t count = shape_count(copy->shape);
    bool is_float = onnx_is_float(value->type);
    union word {
        float f;
        int32_t i;
    } *words = clamp_ok(ctx) ? host_alloc(ctx, (size_t)count, sizeof *words) : NULL;
    if (words && clamp_tensor_read(tensor, is_float ? CLAMP_F32 : CLAMP_I32, words, count))
        for (int64_t i = 0; i < count; i++)
            host_set(copy, i,
                     is_float ? (union number){.f = words[i].f} : (union number){words[i].i});
    free(words);
    return copy;
}

static union number same_number(const void *how, const union number *operands)
{
    (void)how;
    return operands[0];
}

clamp_dims value_integers(struct value *value)
{
    if (onnx_is_float(value->type))
        fail(value->ctx, CLAMP_ERROR_ARGUMENT, "floats stand where sizes or axes should");
    struct value *source = value_on_host(value);
    struct value *copy = host_zeros(value->ctx, ONNX_INT64, source->shape);
    for (struct cursor c = cursor_over(copy, source); c.left > 0; cursor_next(&c))
        host_set(copy, c.at[0], host_get(source, c.at[1]));
    return clamp_ok(value->ctx) ? (clamp_dims){shape_count(copy->shape), &copy->numbers->at[0].i}
                                : (clamp_dims){0};
}

static struct value *only_element(struct value *value)
{
    if (shape_count(value->shape) != 1)
        fail(value->ctx, CLAMP_ERROR_ARGUMENT, "%s stands where one number should",
             SHAPE_TEXT(value->shape));
    return value_on_host(value);
}

double value_number(struct value *value)
{
    value = only_element(value);
    return clamp_ok(value->ctx) ? host_get_double(value, value->offset) : 0;
}

int64_t value_integer(struct value *value)
{
    clamp_dims list = value_integers(only_element(value));
    return list.count > 0 ? list.values[0] : 0;
}

bool value_is_uniform(const struct value *value, double *number)
{
    if (!value->numbers || shape_count(value->shape) == 0)
        return false;
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->shape.dims[axis] > 1 && value->strides[axis] != 0)
            return false;
    *number = host_get_double(value, value->offset);
    return true;
}

static union number integer_to_float(const void *how, const union number *operands)
{
    (void)how;
    return (union number){.f = (double)operands[0].i};
}

static union number float_to_bool(const void *how, const union number *operands)
{
    (void)how;
    return (union number){operands[0].f != 0};
}

/* What does not fit becomes the least integer, as on x86. */
static union number float_to_integer(const void *how, const union number *operands)
{
    (void)how;
    return (union number){fabs(operands[0].f) < 0x1p63 ? (int64_t)operands[0].f : INT64_MIN};
}

static struct value *cast_on_host(struct value *x, int type)
{
    host_formula *formula = onnx_is_float(x->type) == onnx_is_float(type) ? same_number
                            : onnx_is_float(type)                         ? integer_to_float
                            : type == ONNX_BOOL                           ? float_to_bool
                                                                          : float_to_integer;
    return host_map(type, formula, NULL, value_on_host(x), NULL, NULL);
}

struct value *value_cast(struct value *x, int type)
{
    const struct onnx_type_facts *from = onnx_type_facts(x->type), *to = onnx_type_facts(type);
    if (x->type == type || !clamp_ok(x->ctx))
        return x;
    if (to->kind == KIND_UNSUPPORTED) {
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "libclamp cannot convert to %s", to->name);
        return value_placeholder();
    }
    if (value_is_on_host(x) && !dtype_is_16_bit(to->dtype))
        return cast_on_host(x, type);
    if (type == ONNX_BOOL)
        return value_of_tensor(type, clamp_compare_scalar(value_tensor(x), CLAMP_NE, 0));
    bool holds_all = from->kind == KIND_BOOL || (from->kind != KIND_FLOAT && type == ONNX_INT64);
    if (to->kind == KIND_FLOAT || holds_all)
        return value_of_tensor(type, clamp_cast(value_tensor(x), to->dtype));
    /* The device would saturate at 32 bits. No gradient is lost, as integers have none. */
    return cast_on_host(value_of_tensor(x->type, tensor_alias(value_tensor(x))), type);
}
