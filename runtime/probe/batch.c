#include "probe/batch.h"

clamp_tensor *batch_forward(const struct batch *batch)
{
    clamp_context *ctx = batch->model->ctx;
    if (!clamp_ok(ctx))
        return object_ref(tensor_placeholder(ctx));
    struct autograd *state = autograd_state(ctx);
    state->pass.trained = batch->model;
    ctx->random = batch->random;
    sites_restart(&state->sites);

    struct scope_mark mark = scope_mark(ctx);
    struct pass_frame frame;
    pass_push(ctx, &frame)->autocast_of = batch->autocast_of;
    clamp_autocast_begin(ctx, batch->precision, batch->level);
    clamp_tensor *loss = batch->loss_fn(batch->user);
    if (tensor_check(ctx, loss, "the result of the loss callback") && tensor_count(loss) != 1)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the loss must have one element, but its shape is %s. Reduce it with clamp_mean",
             SHAPE_TEXT(loss->shape));
    loss = object_ref(clamp_ok(ctx) ? loss : tensor_placeholder(ctx));
    pass_pop(ctx, &frame);
    scope_unwind(ctx, mark);
    return loss;
}
