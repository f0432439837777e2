#include "core/context.h"

#include <stdlib.h>
#include <string.h>

static void *checked(clamp_context *ctx, void *memory, size_t count, size_t size)
{
    if (!memory)
        fail(ctx, CLAMP_ERROR_MEMORY, "the host is out of memory (%.0f more bytes were needed)",
             (double)count * (double)size);
    return memory;
}

void *host_alloc(clamp_context *ctx, size_t count, size_t size)
{
    return checked(ctx, calloc(count ? count : 1, size ? size : 1), count, size);
}

void *host_copy(clamp_context *ctx, const void *data, size_t size)
{
    void *copy = checked(ctx, malloc(size ? size : 1), 1, size);
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

char *host_string(clamp_context *ctx, const char *string)
{
    return host_copy(ctx, string, strlen(string) + 1);
}

bool host_reserve(clamp_context *ctx, void *array_address, size_t *capacity, size_t needed,
                  size_t item_size)
{
    if (needed <= *capacity)
        return true;
    size_t grown_capacity = needed < 8 ? 8 : needed + needed / 2;
    void *grown = host_alloc(ctx, grown_capacity, item_size);
    if (!grown)
        return false;

    void *array;
    memcpy(&array, array_address, sizeof array);
    if (array)
        memcpy(grown, array, *capacity * item_size);
    free(array);
    memcpy(array_address, &grown, sizeof grown);
    *capacity = grown_capacity;
    return true;
}
