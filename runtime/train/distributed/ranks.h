/* Collectives, and the rules that keep them from hanging.
 *
 * An allgather exchanges one header of a fixed size per rank, with that rank's error if it has one,
 * so any allgather can pair with any other. A collective call opens and closes with one. The first
 * that fails does so on every rank, and no rank communicates again until its next call.
 *
 * Sums and broadcasts must pair exactly. So they come only after an allgather that succeeded, and
 * until the next one a rank makes all of them, whatever errors it has had. */
#ifndef TRAIN_DISTRIBUTED_RANKS_H
#define TRAIN_DISTRIBUTED_RANKS_H

#include "core/context.h"

#include <clamp/collective.h>

enum ranks_call {
    CALL_JOIN,
    CALL_TRAINER,
    CALL_STEP,
    CALL_FLUSH,
    CALL_SAVE,
    CALL_LOAD,
    CALL_SUM,
    CALL_LEAVE
};

enum { PAYLOAD_BYTES = 96 };

struct header {
    int call, status;
    uint64_t payload[PAYLOAD_BYTES / sizeof(uint64_t)];
};

struct clamp_ranks {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    clamp_collective hook;
    enum ranks_call call; /* that is running */
    bool failed;          /* this call, on every rank */
    bool ended;           /* for good: a rank has left, or the transport is broken */
    uint64_t bytes_summed;
    struct header headers[]; /* of the last allgather, by rank */
};

/* The first allgather of a call, and each later one. `own` has at most PAYLOAD_BYTES, and may be
 * NULL. They are true on every rank or on none. */
bool ranks_open_call(clamp_ranks *ranks, enum ranks_call call, const void *own, size_t size);
bool ranks_allgather(clamp_ranks *ranks, const void *own, size_t size);

/* Without ranks it is true. */
bool ranks_barrier(clamp_ranks *ranks);

/* Copies a rank's payload from the last allgather. */
void ranks_read_payload(const clamp_ranks *ranks, int rank, void *to, size_t size);

/* An allgather that gives the least of the ranks' values; 0 after an error. `ranks` may be NULL. */
float ranks_least(clamp_ranks *ranks, float value);

void ranks_sum(clamp_ranks *ranks, float *values, size_t count, clamp_dtype wire);
void ranks_broadcast(clamp_ranks *ranks, void *data, size_t bytes, int from);

/* ---- serializer.c: data of any length, from one rank to the others. One function describes the
 * contents to both sides: each serialize_ call packs on the sender and unpacks elsewhere. ---- */

struct serializer {
    clamp_context *ctx;
    bool writing;
    char *bytes;
    size_t size, capacity, read;
};

/* Starts with an allgather. `contents` is not called after an error. */
bool broadcast_serialized(clamp_ranks *ranks, int from,
                          void (*contents)(struct serializer *serializer, void *user), void *user);

void serialize_bytes(struct serializer *serializer, void *data, size_t size);
#define SERIALIZE_VALUE(serializer, value) serialize_bytes(serializer, &(value), sizeof(value))

/* The unpacked string lives as long as the context. */
void serialize_name(struct serializer *serializer, const char **name);

/* The unpacked string is the caller's to free. */
void serialize_string(struct serializer *serializer, char **string);

#endif
