/* What flows along a graph's edges: numbers on the host, a tensor on the device, or a sequence.
 *
 * Sizes and integers are worked out on the host, in 64 bits. The functions here work wherever their
 * operands are, and on the device if any of them is there. As with tensors, each result belongs to
 * the current scope, and after an error it is a placeholder that every function accepts. */
#ifndef ONNX_VALUE_H
#define ONNX_VALUE_H

#include "onnx/types.h"
#include "tensor/tensor.h"

union number {
    int64_t i; /* of an integer or bool type */
    double f;
};

struct numbers {
    struct object object;
    union number at[]; /* bools take one byte each */
};

/* Counted, and never changed once made, but for what it caches. */
struct value {
    struct object object;
    clamp_context *ctx; /* NULL in the placeholder */
    int type;           /* as the graph sees it: autocast may store a float in 16 bits */
    struct shape shape;

    struct numbers *numbers; /* counted; NULL unless it is on the host */
    int64_t offset, strides[CLAMP_MAX_RANK];
    clamp_tensor *tensor; /* counted; a host value gets one when the device first needs it */

    struct value **items; /* counted; of a sequence, which has shape.dims[0] */
    enum { MAY_BE_CAUSAL, IS_CAUSAL, IS_NOT_CAUSAL } as_mask;
};

/* ---- value.c ---- */

struct value *value_placeholder(void);

/* With nothing in it yet. NULL on failure. */
struct value *value_new(clamp_context *ctx, int type, struct shape shape);

struct value *value_of_tensor(int type, clamp_tensor *tensor);
clamp_tensor *value_tensor(struct value *value); /* NULL stays NULL */

/* Waits for the device if it must. Fails for a float that a gradient would have to pass. */
struct value *value_on_host(struct value *value);

static inline bool value_is_on_host(const struct value *value)
{
    return value->numbers;
}

/* Integers, flattened. They last as long as the scope and the value do. */
clamp_dims value_integers(struct value *value);

/* Of a value with one element; 0 after an error. */
double value_number(struct value *value);
int64_t value_integer(struct value *value);

/* Whether it is on the host and one number stands for all of its elements. */
bool value_is_uniform(const struct value *value, double *number);

struct value *value_cast(struct value *x, int type);

static inline clamp_dims shape_dims(const struct shape *shape)
{
    return (clamp_dims){shape->rank, shape->dims};
}

/* ---- host.c ---- */

enum { MAX_HOST_ELEMENTS = 1 << 28 };

/* Contiguous zeros, for the caller to fill. The placeholder has no element to fill. */
struct value *host_zeros(clamp_context *ctx, int type, struct shape shape);
struct value *host_scalar(clamp_context *ctx, int type, double number);
struct value *host_integers(clamp_context *ctx, clamp_dims integers);

/* Another value on the same numbers. Change its geometry to make a view. NULL on failure. */
struct value *host_alias(const struct value *value);

/* `at` counts from the start of the numbers. Setting rounds or wraps to the value's type. */
union number host_get(const struct value *value, int64_t at);
void host_set(struct value *value, int64_t at, union number number);
double host_get_double(const struct value *value, int64_t at);

/* Goes through host values of one shape in row-major order:
 *
 *     for (struct cursor c = cursor_over(a, b, NULL); c.left > 0; cursor_next(&c))
 *         host_set(a, c.at[0], host_get(b, c.at[1]));
 *
 * After an error there is nothing to go through. */
enum { MAX_CURSOR_VALUES = 4 };
struct cursor {
    const struct value *values[MAX_CURSOR_VALUES];
    int64_t at[MAX_CURSOR_VALUES], index[CLAMP_MAX_RANK], left;
};
#define cursor_over(...) cursor_start((struct cursor){.values = {__VA_ARGS__}})
struct cursor cursor_start(struct cursor cursor);
void cursor_next(struct cursor *cursor);

/* formula(how, operands) for each element of up to three operands, which broadcast. An axis along
 * which none of them varies takes no memory. */
typedef union number host_formula(const void *how, const union number *operands);
struct value *host_map(int type, host_formula *formula, const void *how, struct value *a,
                       struct value *b, struct value *c);

/* ---- move.c: axes count from 0, and are valid ---- */

struct value *value_reshape(struct value *x, struct shape shape);
struct value *value_permute(struct value *x, clamp_dims order); /* checks the order */
struct value *value_transpose(struct value *x, int axis_a, int axis_b);
struct value *value_expand(struct value *x, struct shape shape);
struct value *value_concat(struct value *const *parts, int count, int axis);

/* `count` valid positions from `start` on. The step may be negative. */
struct value *value_slice(struct value *x, int axis, int64_t start, int64_t count, int64_t step);

/* A negative amount cuts off. `fill` has one element. */
struct value *value_pad(struct value *x, int axis, int64_t before, int64_t after,
                        struct value *fill);

/* The shape that both broadcast to; it is an error if there is none. */
struct shape value_broadcast_shape(clamp_context *ctx, struct shape a, struct shape b);

/* ---- index.c: indices count from 0 up ---- */

/* Turns indices that count from the end of an axis of `size` into such. */
struct value *value_from_start(struct value *indices, int64_t size);

/* As clamp_index_select, clamp_gather, and clamp_scatter or clamp_scatter_add. */
struct value *value_take(struct value *x, int axis, struct value *indices);
struct value *value_gather(struct value *x, int axis, struct value *indices);
struct value *value_scatter(struct value *x, int axis, struct value *indices, struct value *source,
                            bool adds);

#endif
