/* Elementwise ops that change the type: casts and comparisons. */
#include "ops/families.h"
#include "tensor/walk.h"

#include <clamp/ops/elementwise.h>

static void cast_forward(struct op_call *call)
{
    call->out = tensor_as(call->in[0], call->dtype);
}

static void cast_backward(struct op_call *call)
{
    if (grad_wanted(call, 0))
        grad_add(call, 0, call->grad);
}

static const struct op cast_op = {
    .name = "cast",
    .inputs = {{"input", IN_ANY}},
    .forward = cast_forward,
    .backward = cast_backward,
};

clamp_tensor *clamp_cast(clamp_tensor *x, clamp_dtype dtype)
{
    dtype_check(clamp_tensor_context(x), dtype);
    return DISPATCH(&cast_op, INPUTS(x), .dtype = &dtype);
}

struct compare_attrs {
    clamp_relation relation;
    double constant;
};

static clamp_tensor *constant_like(const clamp_tensor *other, double value)
{
    bool integer = other->dtype == CLAMP_I32 && dtype_can_hold(CLAMP_I32, value);
    clamp_tensor *constant = tensor_new(other->ctx, integer ? CLAMP_I32 : CLAMP_F32, SCALAR_SHAPE);
    tensor_fill(constant, value);
    return constant;
}

static void compare_forward(struct op_call *call)
{
    enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 }; /* as in cl/elementwise/compare.cl */
    static const int accepted[] = {
        [CLAMP_EQ] = EQUAL,   [CLAMP_NE] = LESS | GREATER | UNORDERED,
        [CLAMP_LT] = LESS,    [CLAMP_LE] = LESS | EQUAL,
        [CLAMP_GT] = GREATER, [CLAMP_GE] = GREATER | EQUAL,
    };
    const struct compare_attrs *attrs = call->attrs;
    const clamp_tensor *a = call->in[0];
    const clamp_tensor *b = call->input_count > 1 ? call->in[1] : constant_like(a, attrs->constant);
    struct shape shape;
    if ((size_t)attrs->relation >= COUNT_OF(accepted)) {
        op_fail(call, "%d is not a clamp_relation", (int)attrs->relation);
    } else if (!shape_broadcast(a->shape, b->shape, &shape)) {
        op_fail(call, "the shapes do not broadcast");
    } else {
        call->out = tensor_new(call->ctx, CLAMP_U8, shape);
        struct layout layout = LAYOUT_OF(call->ctx, shape, call->out, a, b);
        LAUNCH(call->ctx, KERNEL("elementwise/compare.cl", "compare"), grid_for(&layout),
               ARG_STRUCT(layout), arg_tensor(call->out), arg_tensor(a), arg_tensor(b),
               arg_int(accepted[attrs->relation]));
    }
}

static const struct op compare_op = {
    .name = "compare",
    .inputs = {{"a", IN_ANY | IN_AS_IS}, {"b", IN_ANY | IN_AS_IS}},
    .forward = compare_forward,
};

clamp_tensor *clamp_compare(clamp_tensor *a, clamp_relation relation, clamp_tensor *b)
{
    struct compare_attrs attrs = {.relation = relation};
    return DISPATCH(&compare_op, INPUTS(a, b), ATTRS(attrs));
}

clamp_tensor *clamp_compare_scalar(clamp_tensor *a, clamp_relation relation, double b)
{
    struct compare_attrs attrs = {relation, b};
    return DISPATCH(&compare_op, INPUTS(a), ATTRS(attrs));
}

const struct op *const convert_ops[] = {&cast_op, &compare_op, NULL};
