/* The modes that a program opens and closes: autocast regions and no-grad. */
#include "autograd/state.h"

#include <clamp/autograd.h>

bool precision_check(clamp_context *ctx, const char *function, clamp_dtype precision,
                     clamp_level level)
{
    if (!dtype_is_float(precision))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%s: the precision must be fp32, fp16 or bf16, not %s", function,
                    clamp_dtype_name(precision));
    if ((unsigned)level > CLAMP_O3)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the level must be CLAMP_O0 to CLAMP_O3, not %d",
                    function, (int)level);
    return clamp_ok(ctx);
}

/* Regions nest after an error too, so that they still pair up once it is cleared. */
static void begin_region(clamp_context *ctx, struct region region)
{
    struct autograd *state = autograd_state(ctx);
    if (!state)
        return;
    if (state->pass.modes.depth == MAX_AUTOCAST_DEPTH) {
        fail(ctx, CLAMP_ERROR_ORDER,
             "autocast regions nest %d deep. Is a clamp_autocast_end missing?", MAX_AUTOCAST_DEPTH);
        return;
    }
    if (state->pass.modes.depth == 0 && !state->pass.in_user_op)
        sites_restart(&state->sites);
    state->pass.modes.regions[++state->pass.modes.depth] = region;
}

void clamp_autocast_begin(clamp_context *ctx, clamp_dtype precision, clamp_level level)
{
    bool valid = precision_check(ctx, "clamp_autocast_begin", precision, level);
    if (!valid || precision == CLAMP_F32 || level == CLAMP_O0)
        begin_region(ctx, (struct region){true, CLAMP_F32, CLAMP_O0});
    else
        begin_region(ctx, (struct region){true, precision, level});
}

void clamp_autocast_begin_off(clamp_context *ctx)
{
    begin_region(ctx, (struct region){.enabled = false});
}

void clamp_autocast_end(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    if (state && state->pass.modes.depth > 0)
        state->pass.modes.depth--;
    else
        fail(ctx, CLAMP_ERROR_ORDER, "clamp_autocast_end has no clamp_autocast_begin to match");
}

void clamp_no_grad_begin(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    if (state)
        state->pass.modes.no_grad_depth++;
}

void clamp_no_grad_end(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    if (state && state->pass.modes.no_grad_depth > 0)
        state->pass.modes.no_grad_depth--;
    else
        fail(ctx, CLAMP_ERROR_ORDER, "clamp_no_grad_end has no clamp_no_grad_begin to match");
}

bool op_is_evaluating(clamp_context *ctx)
{
    const struct autograd *state = autograd_state(ctx);
    return state && state->pass.modes.eval_depth > 0;
}
