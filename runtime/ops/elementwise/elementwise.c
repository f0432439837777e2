#include "ops/elementwise/elementwise.h"

#include "ops/reduce/reduce.h"
#include "tensor/walk.h"

#include <math.h>
#include <string.h>

/* A float4. */
struct constants {
    float values[4];
};

static struct constants constants_of(const struct op_call *call)
{
    const double *given = ((const struct elementwise_attrs *)call->attrs)->constants;
    return (struct constants){{(float)given[0], (float)given[1], (float)given[2], (float)given[3]}};
}

static const struct elementwise *definition(const struct op_call *call)
{
    return (const struct elementwise *)call->op;
}

static struct kernel_id kernel_of(const struct op_call *call, const char *name)
{
    return (struct kernel_id){"elementwise/elementwise.cl", name, definition(call)->prelude,
                              call->op->is_users ? call->op->name : NULL};
}

/* NULL for a constant, and in backward for values that were not saved. */
static const clamp_tensor *values_of(const struct op_call *call, int i)
{
    return i < call->input_count && call->in[i] && call->in[i]->storage ? call->in[i] : NULL;
}

void elementwise_forward(struct op_call *call)
{
    const struct constants constants = constants_of(call);
    struct shape shape = SCALAR_SHAPE;
    for (int i = 0; i < call->input_count; i++) {
        if (call->in[i] && !shape_broadcast(shape, call->in[i]->shape, &shape)) {
            op_fail(call, "the shapes do not broadcast: counted from the end, sizes must be equal "
                          "or 1");
            return;
        }
    }
    if (integer_forward(call, definition(call)->on_integers, shape))
        return;

    const clamp_tensor *a = values_of(call, 0), *b = values_of(call, 1), *c = values_of(call, 2);
    call->out = tensor_new(call->ctx, call->dtype, shape);
    struct layout layout = LAYOUT_OF(call->ctx, shape, call->out, a, b, c);
    LAUNCH(call->ctx, kernel_of(call, "elementwise_forward"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(call->out), arg_tensor(a), arg_tensor(b), arg_tensor(c),
           ARG_STRUCT(constants));
}

/* At the result's shape. It stays fp32 if it is still to be summed over broadcast axes. */
static clamp_tensor *gradient_of(struct op_call *call, int which)
{
    if (strcmp(definition(call)->grads[which], "g") == 0)
        return call->grad;

    const struct constants constants = constants_of(call);
    const clamp_tensor *a = values_of(call, 0), *b = values_of(call, 1);
    const clamp_tensor *c = call->op->reads_output ? call->out : values_of(call, 2);
    bool final = tensor_count(call->in[which]) == tensor_count(call->out);
    clamp_dtype dtype = final ? grad_dtype(call, which) : CLAMP_F32;
    bool in_place = dtype == call->grad->dtype && grad_is_spare(call);
    for (int i = 0; i < call->input_count; i++)
        in_place &= i == which || !grad_wanted(call, i);
    clamp_tensor *grad = in_place ? call->grad : tensor_new(call->ctx, dtype, call->out->shape);
    struct layout layout = LAYOUT_OF(call->ctx, grad->shape, grad, a, b, c, call->grad);
    LAUNCH(call->ctx, kernel_of(call, "elementwise_backward"), grid_for(&layout),
           ARG_STRUCT(layout), arg_tensor(grad), arg_tensor(a), arg_tensor(b), arg_tensor(c),
           ARG_STRUCT(constants), arg_tensor(call->grad), arg_int(which));
    return grad;
}

void elementwise_backward(struct op_call *call)
{
    for (int i = 0; i < call->input_count; i++)
        if (grad_wanted(call, i))
            grad_add_broadcast(call, i, gradient_of(call, i));
}

clamp_tensor *elementwise_dispatch(struct op_request request)
{
    struct elementwise_attrs attrs = {0};
    for (size_t i = 0; i < COUNT_OF(attrs.constants); i++)
        attrs.constants[i] = request.constants[i];
    request.attrs = &attrs;
    request.attrs_size = sizeof attrs;
    return dispatch(&request);
}

clamp_tensor *elementwise_apply(const struct elementwise *op, const struct operand *operands,
                                int count)
{
    clamp_tensor *inputs[MAX_CONSTANTS] = {0};
    struct op_request request = {&op->op, inputs, count};
    for (int i = 0; i < count; i++) {
        inputs[i] = operands[i].tensor;
        request.constants[i] = operands[i].constant;
        request.constant_inputs |= (unsigned)operands[i].is_constant << i;
    }
    return elementwise_dispatch(request);
}
