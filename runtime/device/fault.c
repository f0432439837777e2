#include "device/fault.h"

#include "device/queue.h"

#include <stdlib.h>

struct faults {
    struct buffer *record;
    bool possible;     /* a kernel that can raise one has run since the last check */
    uint64_t reported; /* so that an older look does not report the same fault again */
};

static bool clear_record(clamp_context *ctx)
{
    const struct fault_record none = {0};
    return queue_write(ctx, ctx->device->faults->record, 0, &none, sizeof none);
}

bool faults_open(clamp_context *ctx)
{
    struct faults *faults = ctx->device->faults = host_alloc(ctx, 1, sizeof *faults);
    if (!faults)
        return false;
    faults->record = pool_take(ctx, sizeof(struct fault_record), LIFETIME_MODEL);
    return clear_record(ctx);
}

void faults_close(clamp_context *ctx)
{
    if (ctx->device->faults)
        object_unref(ctx->device->faults->record);
    free(ctx->device->faults);
}

struct arg arg_fault_sink(clamp_context *ctx, const char *noun)
{
    struct faults *faults = ctx->device->faults;
    faults->possible = true;
    int source = name_intern_joined(ctx, ctx->activity ? ctx->activity : "", ": ", noun);
    return (struct arg){.kind = ARG_BUFFER_AND_PAIR, .buffer = faults->record, .pair = {source}};
}

bool faults_judge(clamp_context *ctx, const struct fault_look *look)
{
    struct faults *faults = ctx->device->faults;
    const struct fault_record *fault = &look->record;
    if (!fault->source || look->reported_before != faults->reported || !clamp_ok(ctx))
        return clamp_ok(ctx);

    faults->reported++;
    clear_record(ctx);
    ctx->activity = NULL; /* the fault belongs to an earlier op */
    return fail(ctx, CLAMP_ERROR_ARGUMENT,
                "%s %d at position %d is out of range: it must be from 0 to %d. Check the data "
                "against the model's sizes",
                name_string(ctx, fault->source), fault->value, fault->position, fault->limit - 1);
}

uint64_t faults_look_later(clamp_context *ctx, struct fault_look *look)
{
    struct faults *faults = ctx->device->faults;
    *look = (struct fault_look){.reported_before = faults->reported};
    if (!faults->possible)
        return 0;
    return queue_read_later(ctx, faults->record, 0, &look->record, sizeof look->record);
}

bool faults_check(clamp_context *ctx)
{
    struct faults *faults = ctx->device->faults;
    if (!faults->possible)
        return true;
    struct fault_look look = {.reported_before = faults->reported};
    if (!queue_enqueue_read(ctx, faults->record, 0, &look.record, sizeof look.record, NULL))
        return false;
    faults->possible = false;
    return faults_judge(ctx, &look);
}
