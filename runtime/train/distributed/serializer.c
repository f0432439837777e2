#include "train/distributed/ranks.h"

#include <stdlib.h>
#include <string.h>

/* The next `size` bytes; NULL after an error. */
static char *advance(struct serializer *serializer, size_t size)
{
    if (!serializer->writing && size > serializer->size - serializer->read)
        fail(serializer->ctx, CLAMP_ERROR_INTERNAL, "a message from another rank is cut short");
    if (!clamp_ok(serializer->ctx) ||
        (serializer->writing && !RESERVE(serializer->ctx, serializer->bytes, serializer->capacity,
                                         serializer->size + size + 1)))
        return NULL;
    size_t *place = serializer->writing ? &serializer->size : &serializer->read;
    *place += size;
    return serializer->bytes + (*place - size);
}

void serialize_bytes(struct serializer *serializer, void *data, size_t size)
{
    char *place = advance(serializer, size);
    if (place)
        memcpy(serializer->writing ? place : data, serializer->writing ? data : place, size);
}

/* The serializer's copy of the string; "" after an error. */
static const char *transfer_string(struct serializer *serializer, const char *string)
{
    size_t size = serializer->writing ? strlen(string) + 1 : 1;
    SERIALIZE_VALUE(serializer, size);
    char *place = advance(serializer, size);
    if (place && serializer->writing)
        memcpy(place, string, size);
    return place ? place : "";
}

void serialize_name(struct serializer *serializer, const char **name)
{
    const char *copy = transfer_string(serializer, *name);
    if (!serializer->writing)
        *name = name_string(serializer->ctx, name_intern(serializer->ctx, copy));
}

void serialize_string(struct serializer *serializer, char **string)
{
    const char *copy = transfer_string(serializer, *string);
    if (!serializer->writing)
        *string = host_string(serializer->ctx, copy);
}

bool broadcast_serialized(clamp_ranks *ranks, int from,
                          void (*contents)(struct serializer *serializer, void *user), void *user)
{
    struct serializer serializer = {ranks->ctx, .writing = ranks->hook.rank == from};
    if (serializer.writing && clamp_ok(serializer.ctx))
        contents(&serializer, user);
    if (ranks_allgather(ranks, &serializer.size, sizeof serializer.size) && !serializer.writing) {
        ranks_read_payload(ranks, from, &serializer.size, sizeof serializer.size);
        serializer.bytes = host_alloc(serializer.ctx, serializer.size, 1);
    }
    if (ranks_barrier(ranks))
        ranks_broadcast(ranks, serializer.bytes, serializer.size, from);
    if (!serializer.writing && clamp_ok(serializer.ctx))
        contents(&serializer, user);
    free(serializer.bytes);
    return ranks_barrier(ranks);
}
