#include "world.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool started;
static int own_rank;

/* Open MPI's variable, that of MPICH and Slurm's PMI-2, and Slurm's PMIx, which gives no size. */
static bool has_other_ranks(void)
{
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    size = size ? size : getenv("PMI_SIZE");
    size = size ? size : getenv("PMIX_RANK") ? getenv("SLURM_NTASKS") : NULL;
    return size && strtol(size, NULL, 10) > 1;
}

static bool exec_clamp_mpi(const char *command, int argc, char **argv)
{
    static const char suffix[] = "-mpi";
    char path[4096] = "";
    const char **words = allocate(argc + 3, sizeof *words);
    ssize_t length = readlink("/proc/self/exe", path, sizeof path - sizeof suffix);
    if (words && length > 0) {
        memcpy(path + length, suffix, sizeof suffix);
        words[0] = path;
        words[1] = command;
        memcpy(words + 2, argv, (size_t)argc * sizeof *argv);
        execv(path, (char *const *)words);
    }
    complain("several ranks need the program %s, which cannot be run: %s. Install libopenmpi-dev "
             "and build again with -Dmpi=enabled",
             path, strerror(errno));
    free(words);
    return false;
}

bool world_start(const char *command, int argc, char **argv)
{
    if (!has_other_ranks())
        return true;
    if (!&mpi_launcher)
        return exec_clamp_mpi(command, argc, argv);
    own_rank = mpi_launcher.start();
    started = true;
    if (own_rank != 0)
        fall_silent();
    return true;
}

void world_finish(void)
{
    fflush(stdout); /* mpirun kills every rank once one has ended with an error */
    if (started)
        mpi_launcher.finish();
}

bool world_is_root(void)
{
    return own_rank == 0;
}

clamp_context *world_open(const char *device, uint64_t seed, bool verbose, clamp_ranks **ranks)
{
    const clamp_open_opts opts = context_options(device, seed, verbose);
    *ranks = NULL;
    return started ? mpi_launcher.open(&opts, ranks) : clamp_open(&opts);
}

void world_share_failure(clamp_context *ctx, clamp_ranks *ranks)
{
    if (ranks && *first_failure())
        clamp_fail(ctx, first_failure());
    clamp_ranks_sum(ranks, NULL, 0);
}

bool world_any(clamp_ranks *ranks, bool holds)
{
    double count = holds;
    return clamp_ranks_sum(ranks, &count, 1) && count > 0;
}

bool world_check_same(clamp_ranks *ranks, const uint64_t *numbers, size_t count, const char *what)
{
    uint32_t digest = 0;
    for (size_t i = 0; i < count; i++)
        digest = digest * 16777619u + (uint32_t)(numbers[i] ^ numbers[i] >> 32);
    double total = digest;
    return clamp_ranks_sum(ranks, &total, 1) &&
           (total == (double)digest * clamp_ranks_count(ranks) ||
            complain("the ranks differ in %s. Give all of them the same flags and files", what));
}
