#include "probe/readback.h"

#include <stdlib.h>
#include <string.h>

enum { MIN_WORDS = 4096 };

void readback_free(struct readback *readback)
{
    object_unref(readback->words);
    free(readback->host);
}

static void grow(struct readback *readback, int64_t needed)
{
    clamp_context *ctx = readback->ctx;
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *larger = tensor_zeros(ctx, CLAMP_I32, SHAPE(max64(2 * needed, MIN_WORDS)));
    if (readback->words)
        tensor_copy(tensor_within(larger, 0, readback->words->shape), readback->words);
    if (clamp_ok(ctx)) {
        object_unref(readback->words);
        readback->words = object_ref(larger);
    }
    scope_unwind(ctx, mark);
}

int64_t readback_take(struct readback *readback, int64_t size)
{
    if (!readback->words || readback->used + size > tensor_count(readback->words))
        grow(readback, readback->used + size);
    readback->used += size;
    return readback->used - size;
}

clamp_tensor *readback_view(const struct readback *readback, int64_t slot, int64_t size)
{
    return readback->words ? tensor_within(readback->words, slot, SHAPE(size))
                           : tensor_placeholder(readback->ctx);
}

bool readback_read(struct readback *readback)
{
    clamp_context *ctx = readback->ctx;
    struct scope_mark mark = scope_mark(ctx);
    free(readback->host);
    readback->host = host_alloc(ctx, (size_t)readback->used, sizeof *readback->host);
    if (readback->used > 0)
        tensor_download(readback_view(readback, 0, readback->used), readback->host);
    scope_unwind(ctx, mark);
    readback->read = clamp_ok(ctx) ? readback->used : 0;
    object_unref(readback->words);
    readback->words = NULL;
    readback->used = 0;
    return clamp_ok(ctx);
}

bool readback_get(const struct readback *readback, int64_t slot, void *to, size_t bytes)
{
    bool was_read = slot + (int64_t)(bytes / sizeof *readback->host) <= readback->read;
    if (was_read)
        memcpy(to, readback->host + slot, bytes);
    return was_read;
}
