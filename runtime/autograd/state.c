#include "autograd/state.h"

static void destroy_state(void *self)
{
    struct autograd *state = self;
    sites_free(&state->sites);
    rules_free(&state->rules);
    object_unref(state->evaluation_flags);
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

const char *site_source(const clamp_context *ctx, int site)
{
    const struct autograd *state = ctx->parts[PART_AUTOGRAD].state;
    bool is_known = state && (size_t)site < state->sites.source_capacity;
    return name_string(ctx, is_known ? state->sites.sources[site] : 0);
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

struct overflow_watch watch_overflows(clamp_context *ctx, int site, bool backward)
{
    const struct pass *pass = &autograd_state(ctx)->pass;
    const struct overflow_watch outer = ctx->device->watch;
    const clamp_tensor *flags = pass->overflow_flags;
    if (!pass->in_user_op)
        ctx->device->watch =
            flags ? (struct overflow_watch){flags->storage->buffer,
                                            (int)tensor_start(flags) + backward, site}
                  : (struct overflow_watch){0};
    return outer;
}
