#include "autograd/state.h"

#include <clamp/autograd.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A loop that never restarts the count must not make new names for ever. */
enum { MAX_ORDINAL = 9999 };

static void destroy_state(void *self)
{
    struct autograd *state = self;
    free(state->site_uses);
    free(state->changes);
}

struct autograd *autograd_state(clamp_context *ctx)
{
    return ctx ? context_part(ctx, PART_AUTOGRAD, sizeof(struct autograd), destroy_state) : NULL;
}

int site_next(clamp_context *ctx, struct autograd *state, const struct op *op)
{
    int use = name_intern_joined(ctx, name_string(ctx, ctx->scopes.path), "/", op->name);
    if (!RESERVE(ctx, state->site_uses, state->site_capacity, (size_t)use + 1))
        return 0;
    char ordinal[16];
    snprintf(ordinal, sizeof ordinal, "%d", state->site_uses[use]);
    state->site_uses[use] += state->site_uses[use] < MAX_ORDINAL;
    return name_intern_joined(ctx, name_string(ctx, use), "#", ordinal);
}

void sites_restart(struct autograd *state)
{
    if (state->site_uses)
        memset(state->site_uses, 0, state->site_capacity * sizeof *state->site_uses);
}

struct site_counts sites_pause(clamp_context *ctx, const struct autograd *state)
{
    size_t bytes = state->site_capacity * sizeof *state->site_uses;
    return (struct site_counts){host_copy(ctx, state->site_uses, bytes), bytes};
}

void sites_resume(struct autograd *state, struct site_counts counts)
{
    sites_restart(state);
    if (counts.uses && counts.bytes > 0)
        memcpy(state->site_uses, counts.uses, counts.bytes);
    free(counts.uses);
}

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
    if (state->modes.depth == MAX_AUTOCAST_DEPTH) {
        fail(ctx, CLAMP_ERROR_ORDER,
             "autocast regions nest %d deep. Is a clamp_autocast_end missing?", MAX_AUTOCAST_DEPTH);
        return;
    }
    if (state->modes.depth == 0 && !state->modes.in_user_op)
        sites_restart(state);
    state->modes.regions[++state->modes.depth] = region;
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
    if (state && state->modes.depth > 0)
        state->modes.depth--;
    else
        fail(ctx, CLAMP_ERROR_ORDER, "clamp_autocast_end has no clamp_autocast_begin to match");
}

void clamp_no_grad_begin(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    if (state)
        state->modes.no_grad_depth++;
}

void clamp_no_grad_end(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    if (state && state->modes.no_grad_depth > 0)
        state->modes.no_grad_depth--;
    else
        fail(ctx, CLAMP_ERROR_ORDER, "clamp_no_grad_end has no clamp_no_grad_begin to match");
}
