#include "autograd/state.h"

static void destroy_state(void *self)
{
    struct autograd *state = self;
    sites_free(&state->sites);
    rules_free(&state->rules);
}

struct autograd *autograd_state(clamp_context *ctx)
{
    if (!ctx || ctx->parts[PART_AUTOGRAD].state)
        return ctx ? ctx->parts[PART_AUTOGRAD].state : NULL;
    struct autograd *state = context_part(ctx, PART_AUTOGRAD, sizeof *state, destroy_state);
    if (state)
        state->pass.observer = &state->anomaly_observer;
    return state;
}

struct pass *pass_push(clamp_context *ctx, struct pass_frame *frame)
{
    struct pass *pass = &autograd_state(ctx)->pass;
    *frame = (struct pass_frame){*pass, ctx->scopes.path};
    return pass;
}

struct pass *pass_push_rerun(clamp_context *ctx, struct pass_frame *frame,
                             struct random_state random, const struct site_counts *sites)
{
    struct pass *pass = pass_push(ctx, frame);
    frame->is_rerun = pass->is_rerun = true;
    frame->random = ctx->random;
    frame->sites = sites_begin_rerun(ctx, &autograd_state(ctx)->sites, sites);
    ctx->random = random;
    pass->unrecorded = false;
    pass->site_log = NULL;
    return pass;
}

void pass_pop(clamp_context *ctx, const struct pass_frame *frame)
{
    struct autograd *state = autograd_state(ctx);
    state->pass = frame->outer;
    ctx->scopes.path = frame->path;
    if (frame->is_rerun) {
        ctx->random = frame->random;
        sites_end_rerun(&state->sites, frame->sites);
    }
}
