/* The collective hook on an MPI communicator. */
#include <clamp/mpi.h>

#include <float.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_COUNT = 1 << 28 }; /* in one call, as MPI counts with an int */

struct transport {
    MPI_Comm communicator;
    MPI_Op add_bf16;
    char problem[MPI_MAX_ERROR_STRING];
};

static const char *const not_running = "MPI is not running. Use libclamp-mpi after MPI_Init, and "
                                       "close the context before MPI_Finalize";

static bool is_running(void)
{
    int started = 0, finished = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    return started && !finished;
}

static const char *problem_of(struct transport *transport, int status)
{
    int length;
    if (status == MPI_SUCCESS)
        return NULL;
    MPI_Error_string(status, transport->problem, &length);
    return transport->problem;
}

/* MPI_Wait spins, which takes a core from a CPU device or from the rank that is being waited for.
 * Data moves only while MPI is being called, so a large transfer must not nap. */
static const char *wait_for(struct transport *transport, int status, MPI_Request *request,
                            bool naps)
{
    const double start = MPI_Wtime();
    int done = 0;
    while (status == MPI_SUCCESS &&
           (status = MPI_Test(request, &done, MPI_STATUS_IGNORE)) == MPI_SUCCESS && !done) {
        if (naps && MPI_Wtime() - start > 1e-3)
            nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        else
            sched_yield();
    }
    return problem_of(transport, status);
}

static int count_from(size_t done, size_t total)
{
    return total - done < MAX_COUNT ? (int)(total - done) : MAX_COUNT;
}

/* The analyzer knows only MPI_Wait as the end of a request.
 * NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */
static const char *gather(void *user, const void *own, void *all, size_t bytes)
{
    struct transport *transport = user;
    MPI_Request request;
    if (!is_running())
        return not_running;
    int status = MPI_Iallgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                                transport->communicator, &request);
    return wait_for(transport, status, &request, true);
}

static const char *broadcast(void *user, void *data, size_t bytes, int from)
{
    struct transport *transport = user;
    const char *problem = NULL;
    for (size_t done = 0; done < bytes && !problem; done += MAX_COUNT) {
        MPI_Request request;
        int status = MPI_Ibcast((char *)data + done, count_from(done, bytes), MPI_BYTE, from,
                                transport->communicator, &request);
        problem = wait_for(transport, status, &request, false);
    }
    return problem;
}

static const char *reduce(struct transport *transport, void *values, int count, MPI_Datatype type,
                          MPI_Op add)
{
    MPI_Request request;
    int status =
        MPI_Iallreduce(MPI_IN_PLACE, values, count, type, add, transport->communicator, &request);
    return wait_for(transport, status, &request, false);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* To nearest even, except that a finite value never rounds up to infinity. */
static uint16_t narrow(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t size = bits & 0x7fffffffu;
    if (size > 0x7f800000u)
        return 0x7fc0; /* one NaN, so that the order of terms cannot show */
    return (uint16_t)((size >= 0x7f7f0000u ? bits : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

static float widen(uint16_t half)
{
    const uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Terms that were rounded up can pass fp32's limit although their exact sum does not. */
static float add_rounded(float a, float b)
{
    const float total = a + b, half = a / 2 + b / 2;
    const bool is_by_rounding = isinf(total) && half <= 0x1.04p127f && half >= -0x1.04p127f;
    return !is_by_rounding ? total : half > 0 ? FLT_MAX : -FLT_MAX;
}

static void add_bf16(void *terms, void *totals, int *count, MPI_Datatype *type)
{
    (void)type;
    const uint16_t *term = terms;
    uint16_t *total = totals;
    for (int i = 0; i < *count; i++)
        total[i] = narrow(add_rounded(widen(total[i]), widen(term[i])));
}

/* The halves are packed into the front of the same memory. */
static const char *sum_as_bf16(struct transport *transport, float *values, int count)
{
    char *packed = (char *)values;
    uint16_t half;
    for (int i = 0; i < count; i++) {
        half = narrow(values[i]);
        memcpy(packed + i * sizeof half, &half, sizeof half);
    }
    const char *problem = reduce(transport, packed, count, MPI_UINT16_T, transport->add_bf16);
    for (int i = count - 1; i >= 0; i--) {
        memcpy(&half, packed + i * sizeof half, sizeof half);
        values[i] = widen(half);
    }
    return problem;
}

static const char *sum(void *user, float *values, size_t count, clamp_dtype wire)
{
    const char *problem = NULL;
    for (size_t done = 0; done < count && !problem; done += MAX_COUNT)
        problem = wire == CLAMP_BF16
                      ? sum_as_bf16(user, values + done, count_from(done, count))
                      : reduce(user, values + done, count_from(done, count), MPI_FLOAT, MPI_SUM);
    return problem;
}

static void release(void *user)
{
    struct transport *transport = user;
    if (is_running() && transport->add_bf16 != MPI_OP_NULL)
        MPI_Op_free(&transport->add_bf16);
    if (is_running() && transport->communicator != MPI_COMM_NULL)
        MPI_Comm_free(&transport->communicator);
    free(transport);
}

static const char *connect_to(MPI_Comm communicator, clamp_collective *hook)
{
    if (!is_running())
        return not_running;
    if (communicator == MPI_COMM_NULL)
        return "the communicator is MPI_COMM_NULL";
    struct transport *transport = malloc(sizeof *transport);
    if (!transport)
        return "the host is out of memory";
    *transport = (struct transport){MPI_COMM_NULL, MPI_OP_NULL};
    hook->user = transport;
    int status = MPI_Comm_dup(communicator, &transport->communicator);
    if (status != MPI_SUCCESS)
        return problem_of(transport, status);
    MPI_Comm_set_errhandler(transport->communicator, MPI_ERRORS_RETURN);
    MPI_Comm_rank(transport->communicator, &hook->rank);
    MPI_Comm_size(transport->communicator, &hook->count);
    return problem_of(transport, MPI_Op_create(add_bf16, true, &transport->add_bf16));
}

/* A gather that only reports the problem, which is how that reaches the context. */
static const char *refuse(void *problem, const void *own, void *all, size_t bytes)
{
    (void)own;
    (void)all;
    (void)bytes;
    return problem;
}

clamp_ranks *clamp_mpi_ranks_new(clamp_context *ctx, MPI_Comm communicator)
{
    clamp_collective hook = {CLAMP_COLLECTIVE_DEFAULTS, .gather = gather, .broadcast = broadcast,
                             .sum = sum, .release = release};
    const char *problem = connect_to(communicator, &hook);
    if (!problem)
        return clamp_ranks_new(ctx, &hook);
    clamp_ranks_new(ctx, CLAMP_COLLECTIVE_OPTS(.user = (void *)problem, .gather = refuse,
                                               .broadcast = broadcast, .sum = sum));
    if (hook.user)
        release(hook.user);
    return NULL;
}
