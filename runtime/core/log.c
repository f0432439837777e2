#include "core/context.h"

bool log_wanted(const clamp_context *ctx, clamp_log_level level)
{
    return ctx->log && level <= ctx->log_level;
}

void log_message(clamp_context *ctx, clamp_log_level level, const char *format, ...)
{
    if (!log_wanted(ctx, level))
        return;
    struct text message = {0};
    va_list args;
    va_start(args, format);
    text_add_list(&message, format, args);
    va_end(args);
    ctx->log(ctx->log_user, level, message.chars);
}
