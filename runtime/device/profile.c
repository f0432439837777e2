#include "device/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct row {
    char label[80];
    uint64_t calls;
    double seconds;
};

struct profile {
    struct row *rows;
    size_t count, capacity;
};

bool profile_open(clamp_context *ctx)
{
    ctx->device->profile = host_alloc(ctx, 1, sizeof(struct profile));
    return ctx->device->profile;
}

static struct row *find_row(clamp_context *ctx, struct profile *profile, const char *kernel)
{
    /* A site reads "path/op#ordinal"; all sites of one op share their rows. */
    const char *site = ctx->activity ? ctx->activity : "-";
    const char *op = strrchr(site, '/') ? strrchr(site, '/') + 1 : site;
    struct row wanted = {0};
    snprintf(wanted.label, sizeof wanted.label, "%-18.*s %-24s", (int)strcspn(op, "#"), op, kernel);

    for (size_t i = 0; i < profile->count; i++)
        if (strcmp(profile->rows[i].label, wanted.label) == 0)
            return &profile->rows[i];
    if (!RESERVE(ctx, profile->rows, profile->capacity, profile->count + 1))
        return NULL;
    profile->rows[profile->count] = wanted;
    return &profile->rows[profile->count++];
}

void profile_add(clamp_context *ctx, const char *kernel, cl_event event)
{
    cl_ulong start = 0, end = 0;
    struct row *row = find_row(ctx, ctx->device->profile, kernel);
    if (!row || !device_check(ctx, clWaitForEvents(1, &event), "finish a kernel"))
        return;
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    if (row->calls++ > 0) /* the first call may include compiling */
        row->seconds += (double)(end - start) * 1e-9;
}

static int slowest_first(const void *a, const void *b)
{
    const struct row *left = a, *right = b;
    return (left->seconds < right->seconds) - (left->seconds > right->seconds);
}

void profile_close(clamp_context *ctx)
{
    struct profile *profile = ctx->device->profile;
    if (!profile)
        return;
    log_allow_info(ctx);
    double total = 0;
    for (size_t i = 0; i < profile->count; i++)
        total += profile->rows[i].seconds;
    if (total > 0) {
        qsort(profile->rows, profile->count, sizeof(struct row), slowest_first);
        log_message(ctx, CLAMP_LOG_INFO, "%-18s %-24s %8s %10s %6s", "op", "kernel", "calls", "ms",
                    "share");
    }
    for (size_t i = 0; i < profile->count && total > 0; i++) {
        const struct row *row = &profile->rows[i];
        log_message(ctx, CLAMP_LOG_INFO, "%s %8llu %10.2f %5.1f%%", row->label,
                    (unsigned long long)row->calls, row->seconds * 1e3, 100 * row->seconds / total);
    }
    free(profile->rows);
    free(profile);
}
