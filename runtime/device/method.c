#include "device/method.h"

bool method_supports(clamp_context *ctx, const struct method *method, const void *problem)
{
    return clamp_ok(ctx) && device_has(ctx->device, method->needs) &&
           (!method->supports || method->supports(ctx, problem));
}

const void *method_choose(clamp_context *ctx, const struct method *const *table, size_t count,
                          const void *problem)
{
    size_t i = 0;
    while (i + 1 < count && !method_supports(ctx, table[i], problem))
        i++;
    return table[i];
}
