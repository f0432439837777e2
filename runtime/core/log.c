#include "core/context.h"

#include <stdio.h>

void clamp_log_nothing(void *user, clamp_log_level level, const char *message)
{
    (void)user;
    (void)level;
    (void)message;
}

/* The program prints the errors that it reads: see log_unread_error. */
static void log_to_stderr(void *user, clamp_log_level level, const char *message)
{
    (void)user;
    if (level != CLAMP_LOG_ERROR)
        fprintf(stderr, "libclamp: %s\n", message);
}

void log_open(clamp_context *ctx, const clamp_open_opts *opts)
{
    ctx->log = !opts->log ? log_to_stderr : opts->log == clamp_log_nothing ? NULL : opts->log;
    ctx->log_user = opts->log_user;
    ctx->log_level =
        opts->log || opts->log_level < CLAMP_LOG_WARNING ? opts->log_level : CLAMP_LOG_WARNING;
}

void log_unread_error(const clamp_context *ctx)
{
    if (ctx->log == log_to_stderr && !clamp_ok(ctx) && !ctx->error_was_read)
        fprintf(stderr, "libclamp: error: %s\n", ctx->message.chars);
}

void log_allow_info(clamp_context *ctx)
{
    if (ctx->log == log_to_stderr)
        ctx->log_level = CLAMP_LOG_INFO;
}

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

bool log_count_is_due(int64_t count)
{
    while (count > 1 && count % 10 == 0)
        count /= 10;
    return count == 1;
}
