#include "support/network.h"

#include "autograd/op.h"

struct network network_new(clamp_context *context)
{
    struct network net = {.model = clamp_model_new(context)};
    net.fc1 = clamp_linear_new(net.model, "fc1", 12, 20, NULL);
    net.fc2 = clamp_linear_new(net.model, "fc2", 20, 3, NULL);
    net.x = clamp_normal(context, CLAMP_F32, CLAMP_DIMS(32, 12), 0, 1);
    net.labels = clamp_cast(clamp_uniform(context, CLAMP_F32, CLAMP_DIMS(32), 0, 3), CLAMP_I32);
    return net;
}

clamp_tensor *network_loss(void *network)
{
    const struct network *net = network;
    clamp_tensor *hidden = clamp_relu(clamp_apply(net->fc1, net->x));
    return clamp_cross_entropy(clamp_apply(net->fc2, hidden), net->labels, NULL);
}

bool same_weights(const clamp_model *a, const clamp_model *b)
{
    const clamp_tensor *left, *right;
    int i = 0;
    for (; (left = clamp_model_parameter_at(a, i)) && (right = clamp_model_parameter_at(b, i)); i++)
        if (!same_bits(left, right) || !same_bits(clamp_master(left), clamp_master(right)))
            return false;
    return i > 0;
}

clamp_model *model_of(const clamp_tensor *initial)
{
    clamp_model *model = clamp_model_new(clamp_tensor_context(initial));
    clamp_model_add_parameter(model, "w", initial);
    return model;
}

static void planted_forward(struct op_call *call)
{
    call->out = tensor_zeros(call->ctx, CLAMP_F32, SCALAR_SHAPE);
}

static void planted_backward(struct op_call *call)
{
    bool accumulate;
    clamp_tensor *grad = tensor_new(call->ctx, CLAMP_F32, call->in[0]->shape);
    tensor_copy_scaled(grad, call->in[1], call->grad, INFINITY);
    clamp_tensor *total = grad_total(call, 0, &accumulate);
    (accumulate ? tensor_accumulate : tensor_copy)(total, grad);
}

clamp_tensor *loss_with_gradient(clamp_tensor *parameter, clamp_tensor *grad)
{
    static const struct op planted = {
        .name = "planted",
        .policy = OP_ALWAYS_FLOAT,
        .inputs = {{"parameter", IN_FLOAT}, {"grad", IN_FLOAT | IN_NO_GRAD, ANY_GRAD}},
        .forward = planted_forward,
        .backward = planted_backward,
    };
    return DISPATCH(&planted, INPUTS(parameter, grad));
}
