/* Ranks over MPI, from the separate library libclamp-mpi.
 *
 *     MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
 *     clamp_context *ctx = clamp_mpi_open(MPI_COMM_WORLD, NULL);
 *     clamp_ranks *ranks = clamp_mpi_ranks_new(ctx, MPI_COMM_WORLD);
 *     ...
 *     clamp_trainer *trainer = clamp_trainer_new(optim, CLAMP_TRAINER_OPTS(.ranks = ranks));
 *     ...
 *     clamp_close(&ctx);
 *     MPI_Finalize();
 *
 * The program starts and ends MPI. libclamp calls it only from the thread that calls libclamp. */
#ifndef CLAMP_MPI_H
#define CLAMP_MPI_H

#include <clamp/collective.h>
#include <clamp/context.h>

#include <mpi.h>

CLAMP_BEGIN_DECLS

/* Collective. As clamp_open, but where a machine has several devices of the chosen one's name, its
 * ranks take them in turn. A device that is chosen by its index is taken as it is. */
CLAMP_API clamp_context *clamp_mpi_open(MPI_Comm communicator, const clamp_open_opts *opts);

/* Collective. It works on a duplicate, so the program's own messages cannot get in its way. */
CLAMP_API clamp_ranks *clamp_mpi_ranks_new(clamp_context *ctx, MPI_Comm communicator);

CLAMP_END_DECLS

#endif
