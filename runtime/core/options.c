#include "core/context.h"

#include <string.h>

bool options_copy(clamp_context *ctx, const char *function, void *opts, const void *given)
{
    if (!given)
        return true;

    size_t known_size, given_size;
    memcpy(&known_size, opts, sizeof known_size);
    memcpy(&given_size, given, sizeof given_size);
    /* No version of a struct ends within a field. */
    if (given_size == 0 || given_size % sizeof(size_t) != 0)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%s: the options have no size. Make them with their _OPTS or _DEFAULTS macro",
                    function);
    if (given_size > known_size)
        return fail(
            ctx, CLAMP_ERROR_ARGUMENT,
            "%s: the options take %zu bytes, but libclamp %s knows only %zu. Make them "
            "with this function's _OPTS macro, and run with a library as new as the headers",
            function, given_size, clamp_version(), known_size);
    memcpy(opts, given, given_size);
    memcpy(opts, &known_size, sizeof known_size);
    return true;
}

bool options_read(clamp_context *ctx, const char *function, void *opts, const void *given)
{
    return clamp_ok(ctx) && options_copy(ctx, function, opts, given);
}
