#include "autograd/evaluation.h"

#include "tensor/device_struct.h"

#include "step/types.h"

static bool can_overflow(const struct op_request *request)
{
    bool can = !request->op->is_bounded && request->op->policy != OP_VIEW &&
               request->op->policy != OP_CONTAINER;
    for (int i = 0; i < request->input_count && request->op->is_bounded; i++) {
        const clamp_tensor *input = request->inputs[i];
        can |= input && input->dtype != CLAMP_F16 && input->dtype != CLAMP_U8;
    }
    return can;
}

/* bf16 has fp32's range, and a trainer watches its own passes. */
bool evaluation_checks(const struct autograd *state, const struct op_request *request,
                       clamp_dtype dtype)
{
    const struct pass *pass = &state->pass;
    return pass->modes.eval_depth > 0 && dtype == CLAMP_F16 && !pass->trained &&
           !pass->in_user_op && can_overflow(request);
}

static void explain(struct autograd *state, const struct op_call *call)
{
    log_message(
        call->ctx, state->explained_evaluation ? CLAMP_LOG_VERBOSE : CLAMP_LOG_WARNING,
        "%.200s overflowed fp16 in evaluation (limit 65504), so it ran again in fp32, as will "
        "any op that does. A pin, or bf16, saves the second run.",
        name_string(call->ctx, call->site));
    state->explained_evaluation = true;
}

void evaluation_compute(const struct op_request *request, struct op_call *call,
                        void (*compute)(const struct op_request *request, struct op_call *call))
{
    clamp_context *ctx = call->ctx;
    struct autograd *state = autograd_state(ctx);
    struct overflow_flags flags = {0};
    if (!state->evaluation_flags)
        state->evaluation_flags = device_struct_new(ctx, sizeof flags, NULL);
    const struct op_call untried = *call;
    const struct random_state random = ctx->random;
    struct scope_mark mark = scope_mark(ctx);
    struct pass_frame frame;
    pass_push(ctx, &frame)->overflow_flags = state->evaluation_flags;
    compute(request, call);
    pass_pop(ctx, &frame);
    if (!clamp_ok(ctx) || !tensor_download(state->evaluation_flags, &flags) || !flags.forward)
        return;

    tensor_fill(state->evaluation_flags, 0);
    scope_unwind(ctx, mark);
    *call = untried;
    call->dtype = CLAMP_F32;
    explain(state, call);
    pass_push_rerun(ctx, &frame, random, NULL);
    compute(request, call);
    pass_pop(ctx, &frame);
}
