/* Data-parallel training: several ranks, each with a context, that train one model in step.
 *
 * Give a clamp_ranks to each rank's trainer. clamp/mpi.h makes one from a communicator, and the
 * hook here from any other transport. docs/distributed.md is the manual.
 *
 * A call that is marked collective must be made by every rank, in the same order. It waits for the
 * others even if the context has failed, and then fails on all of them with that rank's message.
 * So does closing the context while the others go on. */
#ifndef CLAMP_COLLECTIVE_H
#define CLAMP_COLLECTIVE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* The transport. Every rank makes the same calls in the same order, on host memory. Each blocks
 * until this rank has its result, and gives NULL, or else a message that says what went wrong. */
typedef struct clamp_collective {
    size_t size;
    int rank; /* from 0 */
    int count;
    void *user;

    /* `all` gets every rank's `bytes`, in the order of the ranks. */
    const char *(*gather)(void *user, const void *own, void *all, size_t bytes);
    const char *(*broadcast)(void *user, void *data, size_t bytes, int from);

    /* Adds in place, and every rank must get the same bits. If `wire` is CLAMP_BF16 it may round
     * terms and sums to that type, but that rounding must not make a sum overflow. */
    const char *(*sum)(void *user, float *values, size_t count, clamp_dtype wire);

    void (*release)(void *user); /* after the last call; may be NULL */
} clamp_collective;

#define CLAMP_COLLECTIVE_DEFAULTS .size = sizeof(clamp_collective), .count = 1
#define CLAMP_COLLECTIVE_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_collective, CLAMP_COLLECTIVE_DEFAULTS, __VA_ARGS__)

typedef struct clamp_ranks clamp_ranks;

/* Collective. Call it straight after clamp_open, so that every later error reaches the others. The
 * hook is copied, and is released even if this fails, unless it is its size that is wrong. */
CLAMP_API clamp_ranks *clamp_ranks_new(clamp_context *ctx, const clamp_collective *hook);

/* Collective, once no trainer uses it. clamp_close does the same. */
CLAMP_API void clamp_ranks_free(clamp_ranks **ranks);

/* NULL stands for a run with one rank, here and below. */
CLAMP_API int clamp_ranks_index(const clamp_ranks *ranks);
CLAMP_API int clamp_ranks_count(const clamp_ranks *ranks);

/* Collective. Adds up a few of the program's own numbers in place, such as a test set's loss, to
 * the same bits on every rank. With a count of 0 it only asks whether any rank has failed. */
CLAMP_API bool clamp_ranks_sum(clamp_ranks *ranks, double *values, int count);

/* The size on the wire of the gradients and running statistics that this rank has had summed. A
 * ring of n ranks sends 2 (n - 1) / n times as much from each. */
CLAMP_API uint64_t clamp_ranks_bytes_summed(const clamp_ranks *ranks);

CLAMP_END_DECLS

#endif
