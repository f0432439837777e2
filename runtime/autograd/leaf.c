/* Leaves: the tensors that keep a gradient. */
#include "autograd/tape.h"

#include <clamp/autograd.h>

#include <math.h>

void leaf_reset(struct node *leaf, enum grad_state state)
{
    leaf->state = state;
    object_unref(leaf->grad_factor);
    leaf->grad_factor = NULL;
    leaf->grad_limit = INFINITY;
}

clamp_tensor *clamp_set_requires_grad(clamp_tensor *tensor, bool required)
{
    clamp_context *ctx = clamp_tensor_context(tensor);
    if (!tensor_check(ctx, tensor, "clamp_set_requires_grad: the tensor"))
        return tensor_placeholder(ctx);
    if (tensor->node && !tensor->node->is_leaf)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_set_requires_grad: the result of %s is not a leaf. Use clamp_detach first",
             name_string(ctx, tensor->node->call.site));
    else if (required && !dtype_is_float(tensor->dtype))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_set_requires_grad: %s tensors have no gradient",
             clamp_dtype_name(tensor->dtype));
    else if (required && !tensor->node)
        tensor->node = node_new(ctx);
    if (!clamp_ok(ctx))
        return tensor_placeholder(ctx);

    struct node *leaf = tensor->node;
    if (leaf) {
        leaf->is_leaf = true;
        leaf->grad_dtype = leaf->grad ? leaf->grad->dtype : CLAMP_F32;
        leaf->frozen = !required;
        if (!required)
            leaf_reset(leaf, GRAD_NONE);
    }
    return tensor;
}

bool clamp_requires_grad(const clamp_tensor *tensor)
{
    return tensor_requires_grad(tensor);
}

static bool check_leaf(const clamp_tensor *tensor, const char *role)
{
    clamp_context *ctx = clamp_tensor_context(tensor);
    return tensor_check(ctx, tensor, role) &&
           ((tensor->node && tensor->node->is_leaf) ||
            fail(ctx, CLAMP_ERROR_ARGUMENT,
                 "%s keeps no gradient: only parameters and tensors given to "
                 "clamp_set_requires_grad do",
                 role));
}

clamp_tensor *clamp_grad(const clamp_tensor *leaf)
{
    clamp_context *ctx = clamp_tensor_context(leaf);
    if (!check_leaf(leaf, "clamp_grad: the tensor"))
        return tensor_placeholder(ctx);
    const struct node *node = leaf->node;
    clamp_tensor *copy = tensor_new(ctx, CLAMP_F32, leaf->shape);
    if (node->state == GRAD_NONE)
        tensor_fill(copy, 0);
    else
        tensor_copy_scaled(copy, node->grad, node->grad_factor, node->grad_limit);
    return clamp_ok(ctx) ? copy : tensor_placeholder(ctx);
}

bool clamp_zero_grad(clamp_tensor *leaf)
{
    if (!check_leaf(leaf, "clamp_zero_grad: the tensor"))
        return false;
    leaf_reset(leaf->node, GRAD_NONE);
    return true;
}

clamp_tensor *clamp_detach(const clamp_tensor *tensor)
{
    clamp_context *ctx = clamp_tensor_context(tensor);
    return tensor_check(ctx, tensor, "clamp_detach: the tensor") ? tensor_alias(tensor)
                                                                 : tensor_placeholder(ctx);
}
