/* Run by each rank, as a user's program: what only libclamp-mpi's own transport can show. */
#include <clamp/clamp.h>
#include <clamp/mpi.h>

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int failures;

#define CHECK(condition) check(condition, #condition, __LINE__)

static void check(bool held, const char *what, int line)
{
    if (!held)
        fprintf(stderr, "%s:%d: %s\n", __FILE__, line, what);
    failures += !held;
}

struct job {
    clamp_tensor *weight, *gradient;
};

/* A loss of 0 at first, with the gradient that is asked for. */
static clamp_tensor *loss_of(void *user)
{
    const struct job *job = user;
    return clamp_mul(job->weight, job->gradient);
}

/* The mean of the ranks' gradients, by way of one step from 0; NaN if it is skipped. */
static double mean_of(clamp_context *ctx, clamp_ranks *ranks, clamp_dtype wire, double gradient,
                      double share)
{
    clamp_model *model = clamp_model_new(ctx);
    struct job job = {
        clamp_model_add_parameter(model, "w", clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR)),
        clamp_full(ctx, CLAMP_F32, CLAMP_SCALAR, gradient)};
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1)),
                          CLAMP_TRAINER_OPTS(.precision = CLAMP_F32, .on_overflow = CLAMP_SKIP,
                                             .ranks = ranks, .wire = wire));
    CHECK(clamp_trainer_step_share(trainer, loss_of, &job, share));
    return clamp_trainer_stats(trainer)->applied ? -clamp_tensor_item(job.weight) : NAN;
}

static void check_sums(clamp_context *ctx, clamp_ranks *ranks)
{
    int rank = clamp_ranks_own(ranks);
    CHECK(mean_of(ctx, ranks, CLAMP_F32, rank ? 1025 : 1, rank ? 1 : 3) == 257);
    CHECK(mean_of(ctx, ranks, CLAMP_BF16, rank ? 1025 : 1, rank ? 1 : 3) == 256);
    CHECK(fabs(mean_of(ctx, ranks, CLAMP_BF16, 1e30, 1) / 1e30 - 1) < 0x1p-7);
    CHECK(fabs(mean_of(ctx, ranks, CLAMP_BF16, -1e-30, 1) / -1e-30 - 1) < 0x1p-7);
    for (int share = 0; share <= 1; share++)
        CHECK(mean_of(ctx, ranks, CLAMP_BF16, FLT_MAX, rank ? share : 1) > 0.99 * FLT_MAX);
    CHECK(isnan(mean_of(ctx, ranks, CLAMP_BF16, rank ? INFINITY : 1, 1)));
}

/* On two ranks. With POCL_DEVICES set, there are two devices alike. */
int main(int argc, char **argv)
{
    clamp_context *ctx = clamp_open(NULL);
    CHECK(!clamp_mpi_ranks_new(ctx, MPI_COMM_WORLD) &&
          strstr(clamp_error_message(ctx), "MPI_Init"));
    clamp_close(&ctx);

    int provided, rank;
    MPI_Comm reversed;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);

    ctx = clamp_mpi_open(MPI_COMM_WORLD, CLAMP_OPEN_OPTS(.device = "1"));
    CHECK(clamp_ok(ctx) && clamp_context_device(ctx)->index == 1);
    clamp_close(&ctx);
    ctx = clamp_mpi_open(MPI_COMM_WORLD, CLAMP_OPEN_OPTS(.device = "cpu"));
    CHECK(clamp_ok(ctx) && clamp_context_device(ctx)->index == rank);

    clamp_ranks *ranks = clamp_mpi_ranks_new(ctx, reversed);
    MPI_Comm_free(&reversed);
    CHECK(clamp_ranks_own(ranks) == 1 - rank && clamp_ranks_count(ranks) == 2);
    check_sums(ctx, ranks);
    check(clamp_ok(ctx), clamp_error_message(ctx), __LINE__);
    clamp_close(&ctx);
    MPI_Finalize();
    return failures > 0;
}
