#include "core/context.h"

void record_error(clamp_context *ctx, clamp_status status, const char *format, ...)
{
    if (!clamp_ok(ctx))
        return;
    ctx->status = status;
    ctx->error_was_read = false;
    if (ctx->activity)
        text_add(&ctx->message, "%s: ", ctx->activity);

    va_list args;
    va_start(args, format);
    text_add_list(&ctx->message, format, args);
    va_end(args);
    log_message(ctx, status == ctx->tolerated ? CLAMP_LOG_VERBOSE : CLAMP_LOG_ERROR, "%s",
                ctx->message.chars);
}

bool clamp_ok(const clamp_context *ctx)
{
    return ctx && ctx->status == CLAMP_OK;
}

clamp_status clamp_error(const clamp_context *ctx)
{
    return ctx ? ctx->status : CLAMP_ERROR_MEMORY;
}

const char *clamp_error_message(const clamp_context *ctx)
{
    if (!ctx)
        return "no context: the host ran out of memory in clamp_open";
    ((clamp_context *)ctx)->error_was_read = true; /* no context is ever defined const */
    return ctx->message.chars;
}

void clamp_fail(clamp_context *ctx, const char *why)
{
    fail(ctx, CLAMP_ERROR_PROGRAM, "%s", why ? why : "the program has failed");
}

bool clamp_clear_error(clamp_context *ctx)
{
    if (!ctx || !ctx->device || ctx->status == CLAMP_ERROR_DEVICE)
        return false;
    ctx->status = CLAMP_OK;
    ctx->message = (struct text){0};
    return true;
}
