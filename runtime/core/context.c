#include "core/context.h"

#include <stdlib.h>

const char *clamp_version(void)
{
    return CLAMP_VERSION_STRING;
}

clamp_context *context_new(void)
{
    return calloc(1, sizeof(clamp_context));
}

void *context_part(clamp_context *ctx, enum part part, size_t size, void (*destroy)(void *state))
{
    if (!ctx->parts[part].state) {
        ctx->parts[part].state = host_alloc(ctx, 1, size);
        ctx->parts[part].destroy = destroy;
    }
    return ctx->parts[part].state;
}

void context_release_contents(clamp_context *ctx)
{
    scope_unwind(ctx, (struct scope_mark){0});
    while (ctx->newest_handle)
        handle_close(ctx->newest_handle);
    for (int part = PART_COUNT - 1; part >= 0; part--) {
        if (ctx->parts[part].state && ctx->parts[part].destroy)
            ctx->parts[part].destroy(ctx->parts[part].state);
        free(ctx->parts[part].state);
        ctx->parts[part].state = NULL;
    }
}

void context_free_later(clamp_context *ctx, void *memory)
{
    void **slot = &ctx->expired[ctx->expired_count++ % MAX_EXPIRED];
    free(*slot);
    *slot = memory;
}

void context_free(clamp_context *ctx)
{
    for (size_t i = 0; i < MAX_EXPIRED; i++)
        free(ctx->expired[i]);
    scopes_free(&ctx->scopes);
    names_free(&ctx->names);
    free(ctx);
}

void clamp_seed(clamp_context *ctx, uint64_t seed)
{
    if (clamp_ok(ctx))
        ctx->random = (struct random_state){.seed = seed};
}

const clamp_counters *clamp_context_counters(const clamp_context *ctx)
{
    static const clamp_counters none;
    return ctx ? &ctx->counters : &none;
}
