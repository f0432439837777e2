/* Evaluating a model: all the switches that it takes, in one pair of calls. */
#include "nn/model.h"

#include <clamp/autograd.h>

void clamp_eval_begin(clamp_model *model)
{
    if (!model)
        return;
    model->evaluations++;
    struct autograd *state = autograd_state(model->ctx);
    if (state)
        state->pass.modes.eval_depth++;
    clamp_scope_begin(model->ctx, NULL);
    clamp_no_grad_begin(model->ctx);
    clamp_autocast_begin(model->ctx, model->precision, model->level);
}

clamp_tensor *clamp_eval_end(clamp_model *model, clamp_tensor *result)
{
    clamp_context *ctx = model_context(model);
    if (!model || model->evaluations == 0) {
        fail(ctx, CLAMP_ERROR_ORDER, "clamp_eval_end has no clamp_eval_begin to match");
        return tensor_placeholder(ctx);
    }
    model->evaluations--;
    struct autograd *state = autograd_state(ctx);
    if (state && state->pass.modes.eval_depth > 0)
        state->pass.modes.eval_depth--;
    clamp_autocast_end(ctx);
    clamp_no_grad_end(ctx);
    return clamp_scope_end(ctx, result);
}
