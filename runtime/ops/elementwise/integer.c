/* Elementwise ops on integers and masks. */
#include "ops/elementwise/elementwise.h"
#include "ops/families.h"
#include "tensor/walk.h"

#include <clamp/ops/elementwise.h>

#include <math.h>

enum { OPERANDS = 3 };

/* The narrowest type that holds operand i: fp32 if it is not whole. */
static clamp_dtype operand_dtype(const struct op_call *call, enum integer_kind kind, int i)
{
    double constant = ((const struct elementwise_attrs *)call->attrs)->constants[i];
    if (call->in[i])
        return call->in[i]->dtype;
    bool is_open_end = kind == INTEGER_CLIP && constant == (i == 1 ? -INFINITY : INFINITY);
    return is_open_end || dtype_can_hold(CLAMP_U8, constant) ? CLAMP_U8
           : dtype_can_hold(CLAMP_I32, constant)             ? CLAMP_I32
                                                             : CLAMP_F32;
}

bool integer_forward(struct op_call *call, enum integer_kind kind, struct shape shape)
{
    if (kind == FLOATS_ONLY)
        return false;
    const struct elementwise_attrs *attrs = call->attrs;
    const clamp_tensor *in[OPERANDS] = {0};
    cl_int constants[4] = {0};
    clamp_dtype dtype = kind >= INTEGER_MIN ? CLAMP_U8 : CLAMP_I32;
    for (int i = 0; i < call->input_count; i++) {
        clamp_dtype own = kind >= LOGICAL_AND ? CLAMP_U8 : operand_dtype(call, kind, i);
        if (dtype_is_float(own))
            return false;
        dtype = own == CLAMP_I32 ? own : dtype;
        in[i] = call->in[i];
        constants[i] = (cl_int)fmin(fmax(attrs->constants[i], INT32_MIN), INT32_MAX);
    }
    call->out = tensor_new(call->ctx, dtype, shape);
    struct layout layout = LAYOUT_OF(call->ctx, shape, call->out, in[0], in[1], in[2]);
    LAUNCH(call->ctx, KERNEL("elementwise/integer.cl", "integer_elementwise"), grid_for(&layout),
           ARG_STRUCT(layout), arg_tensor(call->out), arg_tensor(in[0]), arg_tensor(in[1]),
           arg_tensor(in[2]), ARG_STRUCT(constants), arg_int(kind));
    return true;
}

#define INTEGER_OP(op_name, kind, types)                                                           \
    static const struct elementwise op_name##_op = {                                               \
        {.name = #op_name,                                                                         \
         .inputs = {{"a", (types) | IN_AS_IS}, {"b", (types) | IN_AS_IS}},                         \
         .forward = elementwise_forward},                                                          \
        .on_integers = (kind)}

INTEGER_OP(floor_divide, INTEGER_FLOOR_DIVIDE, IN_I32 | IN_U8);
INTEGER_OP(remainder, INTEGER_REMAINDER, IN_I32 | IN_U8);
INTEGER_OP(logical_and, LOGICAL_AND, IN_ANY);
INTEGER_OP(logical_or, LOGICAL_OR, IN_ANY);
INTEGER_OP(logical_not, LOGICAL_NOT, IN_ANY);

static clamp_tensor *divide(const struct elementwise *op, clamp_tensor *a, int32_t b)
{
    if (b == 0)
        fail(clamp_tensor_context(a), CLAMP_ERROR_ARGUMENT, "%s: the divisor is zero", op->op.name);
    return ELEMENTWISE(op, OF(a), CONSTANT(b));
}

clamp_tensor *clamp_floor_divide_scalar(clamp_tensor *a, int32_t b)
{
    return divide(&floor_divide_op, a, b);
}

clamp_tensor *clamp_remainder_scalar(clamp_tensor *a, int32_t b)
{
    return divide(&remainder_op, a, b);
}

clamp_tensor *clamp_logical_and(clamp_tensor *a, clamp_tensor *b)
{
    return ELEMENTWISE(&logical_and_op, OF(a), OF(b));
}

clamp_tensor *clamp_logical_or(clamp_tensor *a, clamp_tensor *b)
{
    return ELEMENTWISE(&logical_or_op, OF(a), OF(b));
}

clamp_tensor *clamp_logical_not(clamp_tensor *x)
{
    return ELEMENTWISE(&logical_not_op, OF(x));
}

const struct op *const integer_ops[] = {&floor_divide_op.op, &remainder_op.op,   &logical_and_op.op,
                                        &logical_or_op.op,   &logical_not_op.op, NULL};
