#include "core/scope.h"

#include "core/context.h"

#include <stdlib.h>

enum { SUSPICIOUS_DEPTH = 256 };

static struct scope_mark position(const struct scopes *scopes)
{
    return (struct scope_mark){scopes->owned_count, scopes->depth, scopes->floor, scopes->path};
}

struct scope_mark scope_mark(clamp_context *ctx)
{
    struct scope_mark mark = position(&ctx->scopes);
    ctx->scopes.floor = ctx->scopes.depth;
    return mark;
}

void scope_unwind(clamp_context *ctx, struct scope_mark mark)
{
    struct scopes *scopes = &ctx->scopes;
    while (scopes->owned_count > mark.owned)
        object_unref(scopes->owned[--scopes->owned_count]);
    scopes->depth = mark.depth;
    scopes->floor = mark.floor;
    scopes->path = mark.path;
}

bool scope_own(clamp_context *ctx, void *object)
{
    struct scopes *scopes = &ctx->scopes;
    if (!RESERVE(ctx, scopes->owned, scopes->owned_capacity, scopes->owned_count + 1)) {
        object_unref(object);
        return false;
    }
    scopes->owned[scopes->owned_count++] = object;
    return true;
}

bool scope_disown(clamp_context *ctx, void *object)
{
    /* The entry stays, empty, because marks point into the stack. */
    for (size_t i = ctx->scopes.owned_count; i-- > 0;) {
        if (ctx->scopes.owned[i] == object) {
            ctx->scopes.owned[i] = NULL;
            object_unref(object);
            return true;
        }
    }
    return false;
}

void clamp_scope_begin(clamp_context *ctx, const char *name)
{
    /* Scopes nest after an error too, so that they still pair up once it is cleared. */
    if (!ctx || !RESERVE(ctx, ctx->scopes.open, ctx->scopes.open_capacity, ctx->scopes.depth + 1))
        return;
    struct scopes *scopes = &ctx->scopes;
    scopes->open[scopes->depth] = position(scopes);
    if (++scopes->depth == SUSPICIOUS_DEPTH)
        log_message(ctx, CLAMP_LOG_WARNING, "%d scopes are open. Is a clamp_scope_end missing?",
                    SUSPICIOUS_DEPTH);
    if (name && *name)
        scopes->path = name_intern_joined(ctx, name_string(ctx, scopes->path), ".", name);
}

bool scope_pop(clamp_context *ctx, struct scope_mark *mark)
{
    if (ctx->scopes.depth == ctx->scopes.floor)
        return fail(ctx, CLAMP_ERROR_ORDER, "clamp_scope_end has no clamp_scope_begin to match");
    *mark = ctx->scopes.open[--ctx->scopes.depth];
    return true;
}

void scopes_free(struct scopes *scopes)
{
    free(scopes->owned);
    free(scopes->open);
}
