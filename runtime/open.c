/* Opening and closing a context: the one file that sits above every layer. */
#include "device/device.h"

#include <clamp/diagnosis.h>

#include <stdlib.h>
#include <string.h>

static clamp_context *open_context(const char *function, const clamp_open_opts *given,
                                   const cl_command_queue *queue)
{
    clamp_context *ctx = context_new();
    clamp_open_opts opts = {CLAMP_OPEN_DEFAULTS};
    if (!options_read(ctx, function, &opts, given))
        return ctx;
    log_open(ctx, &opts);
    ctx->random.seed = opts.seed;

    const char *anomaly = getenv("CLAMP_ANOMALY");
    if (device_open(ctx, &opts, queue) && anomaly && *anomaly && strcmp(anomaly, "0") != 0) {
        /* With warnings silenced, the only way left to speak is an error. */
        bool stop = strcmp(anomaly, "stop") == 0 || !log_wanted(ctx, CLAMP_LOG_WARNING);
        clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.stop = stop));
    }
    return ctx;
}

clamp_context *clamp_open(const clamp_open_opts *opts)
{
    return open_context("clamp_open", opts, NULL);
}

clamp_context *clamp_open_queue(cl_command_queue queue, const clamp_open_opts *opts)
{
    return open_context("clamp_open_queue", opts, &queue);
}

void clamp_close(clamp_context **ctx)
{
    if (!ctx || !*ctx)
        return;
    log_unread_error(*ctx);
    context_release_contents(*ctx);
    if ((*ctx)->device)
        device_close(*ctx);
    context_free(*ctx);
    *ctx = NULL;
}
