#include "world.h"

#include <clamp/mpi.h>

/* MPI ends the job itself if these fail. */
static int start(void)
{
    int provided, rank;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

static clamp_context *open_with_ranks(const clamp_open_opts *opts, clamp_ranks **ranks)
{
    clamp_context *ctx = clamp_mpi_open(MPI_COMM_WORLD, opts);
    *ranks = clamp_mpi_ranks_new(ctx, MPI_COMM_WORLD);
    return ctx;
}

static void finalize(void)
{
    MPI_Finalize();
}

const struct launcher mpi_launcher = {start, open_with_ranks, finalize};
