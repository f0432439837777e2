/* Any pooling, on any device. */
#include "ops/pool/method.h"

static void forward(const struct pool_args *args)
{
    LAUNCH(args->out->ctx, KERNEL("pool/general.cl", "pool_forward"), args->grid,
           ARG_STRUCT(args->windows), arg_tensor(args->image), arg_tensor(args->out),
           arg_tensor(args->argmax), arg_int(args->kind));
}

static void backward(const struct pool_args *args)
{
    LAUNCH(args->out->ctx, KERNEL("pool/general.cl", "pool_backward"), args->grid,
           ARG_STRUCT(args->windows), arg_tensor(args->image), arg_tensor(args->out),
           arg_tensor(args->argmax), arg_int(args->kind), arg_int(args->accumulate));
}

const struct pool_method pool_general = {.forward = forward, .backward = backward};
