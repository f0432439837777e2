#include "train/distributed/ranks.h"

#include <stdlib.h>
#include <string.h>

/* The next `size` bytes; NULL after an error. */
static char *advance(struct parcel *parcel, size_t size)
{
    if (!parcel->packing && size > parcel->size - parcel->read)
        fail(parcel->ctx, CLAMP_ERROR_INTERNAL, "a message from another rank is cut short");
    if (!clamp_ok(parcel->ctx) ||
        (parcel->packing &&
         !RESERVE(parcel->ctx, parcel->bytes, parcel->capacity, parcel->size + size + 1)))
        return NULL;
    size_t *place = parcel->packing ? &parcel->size : &parcel->read;
    *place += size;
    return parcel->bytes + (*place - size);
}

void parcel_bytes(struct parcel *parcel, void *data, size_t size)
{
    char *place = advance(parcel, size);
    if (place)
        memcpy(parcel->packing ? place : data, parcel->packing ? data : place, size);
}

/* The parcel's copy of the string; "" after an error. */
static const char *pass_string(struct parcel *parcel, const char *string)
{
    size_t size = parcel->packing ? strlen(string) + 1 : 1;
    PARCEL_VALUE(parcel, size);
    char *place = advance(parcel, size);
    if (place && parcel->packing)
        memcpy(place, string, size);
    return place ? place : "";
}

void parcel_name(struct parcel *parcel, const char **name)
{
    const char *copy = pass_string(parcel, *name);
    if (!parcel->packing)
        *name = name_string(parcel->ctx, name_intern(parcel->ctx, copy));
}

void parcel_string(struct parcel *parcel, char **string)
{
    const char *copy = pass_string(parcel, *string);
    if (!parcel->packing)
        *string = host_string(parcel->ctx, copy);
}

bool parcel_send(clamp_ranks *ranks, int from, void (*contents)(struct parcel *parcel, void *user),
                 void *user)
{
    struct parcel parcel = {ranks->ctx, .packing = ranks->hook.rank == from};
    if (parcel.packing && clamp_ok(parcel.ctx))
        contents(&parcel, user);
    if (ranks_meet(ranks, &parcel.size, sizeof parcel.size) && !parcel.packing) {
        ranks_read_note(ranks, from, &parcel.size, sizeof parcel.size);
        parcel.bytes = host_alloc(parcel.ctx, parcel.size, 1);
    }
    if (ranks_all_ok(ranks))
        ranks_broadcast(ranks, parcel.bytes, parcel.size, from);
    if (!parcel.packing && clamp_ok(parcel.ctx))
        contents(&parcel, user);
    free(parcel.bytes);
    return ranks_all_ok(ranks);
}
