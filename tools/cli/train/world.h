/* Running as one of mpirun's ranks. Loading MPI takes time, so `clamp` does not link it: under
 * mpirun it hands over to `clamp-mpi`, which is the same program with world_mpi.c added. */
#ifndef CLI_WORLD_H
#define CLI_WORLD_H

#include "console.h"

struct launcher {
    int (*start)(void); /* gives the rank */
    clamp_context *(*open)(const clamp_open_opts *opts, clamp_ranks **ranks);
    void (*finish)(void);
};

/* Its address is NULL in `clamp`. */
extern const struct launcher mpi_launcher __attribute__((weak));

/* Does nothing in a run of one rank. Otherwise only rank 0 prints from here on. False on failure,
 * after which world_finish is not needed. */
bool world_start(const char *command, int argc, char **argv);
void world_finish(void);

/* Rank 0, or the only one. */
bool world_is_root(void);

/* As open_context. *ranks is NULL in a run of one rank. */
clamp_context *world_open(const char *device, uint64_t seed, bool verbose, clamp_ranks **ranks);

/* Passes on this rank's failure, or receives another's. */
void world_share_failure(clamp_context *ctx, clamp_ranks *ranks);

/* Collective: whether it holds on any rank. False on failure. */
bool world_any(clamp_ranks *ranks, bool holds);

/* Fails on at least one rank unless the numbers are the same on all. `what` names them. */
bool world_check_same(clamp_ranks *ranks, const uint64_t *numbers, size_t count, const char *what);

#endif
