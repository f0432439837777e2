/* A device for each of a machine's ranks. */
#include <clamp/device.h>
#include <clamp/mpi.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 0 if MPI cannot say. */
static int rank_on_this_machine(MPI_Comm communicator)
{
    int started = 0, finished = 0, rank = 0;
    MPI_Comm machine;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    if (!started || finished || communicator == MPI_COMM_NULL ||
        MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine) !=
            MPI_SUCCESS)
        return 0;
    MPI_Comm_rank(machine, &rank);
    MPI_Comm_free(&machine);
    return rank;
}

static bool are_alike(const clamp_device_info *a, const clamp_device_info *b)
{
    return strcmp(a->name, b->name) == 0 && strcmp(a->platform, b->platform) == 0;
}

static int index_in_turn(const clamp_device_list *list, const clamp_device_info *chosen, int turn)
{
    const clamp_device_info *info;
    for (int i = 0;; i++) {
        if (!(info = clamp_device_list_at(list, i)))
            i = -1; /* round again: `chosen` at least is in the list */
        else if (are_alike(info, chosen) && turn-- == 0)
            return info->index;
    }
}

clamp_context *clamp_mpi_open(MPI_Comm communicator, const clamp_open_opts *opts)
{
    int turn = rank_on_this_machine(communicator);
    clamp_open_opts own = {CLAMP_OPEN_DEFAULTS};
    if (opts && (opts->size == 0 || opts->size % sizeof opts->size != 0 || opts->size > sizeof own))
        return clamp_open(opts); /* which says what is wrong with them */
    if (opts)
        memcpy(&own, opts, opts->size);
    own.size = sizeof own;

    const char *wanted = own.device ? own.device : getenv("CLAMP_DEVICE");
    clamp_device_list *list = clamp_device_list_new();
    const clamp_device_info *chosen = clamp_device_list_choose(list, wanted);
    char index[16], *end = NULL;
    bool by_index =
        chosen && wanted && *wanted && strtol(wanted, &end, 10) == chosen->index && !*end;
    if (chosen && !by_index) {
        snprintf(index, sizeof index, "%d", index_in_turn(list, chosen, turn));
        own.device = index;
    }
    clamp_device_list_free(&list);
    return clamp_open(&own);
}
