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
    int rank = clamp_ranks_index(ranks);
    CHECK(mean_of(ctx, ranks, CLAMP_F32, rank ? 1025 : 1, rank ? 1 : 6) == 257);
    CHECK(mean_of(ctx, ranks, CLAMP_BF16, rank ? 1025 : 1, rank ? 1 : 6) == 256);
    CHECK(fabs(mean_of(ctx, ranks, CLAMP_BF16, 1e30, 1) / 1e30 - 1) < 0x1p-7);
    CHECK(fabs(mean_of(ctx, ranks, CLAMP_BF16, -1e-30, 1) / -1e-30 - 1) < 0x1p-7);
    for (int share = 0; share <= 1; share++)
        CHECK(mean_of(ctx, ranks, CLAMP_BF16, FLT_MAX, rank ? share : 1) > 0.99 * FLT_MAX);
    CHECK(isnan(mean_of(ctx, ranks, CLAMP_BF16, rank ? INFINITY : 1, 1)));
}

enum { WIDTH = 200 }; /* enough for MPI to cut a sum into pieces */

struct network {
    clamp_layer *layer;
    clamp_tensor *x;
    double gain;
};

static clamp_tensor *network_loss(void *user)
{
    const struct network *net = user;
    clamp_tensor *y = clamp_apply(net->layer, net->x);
    return clamp_mul_scalar(clamp_mean(y, CLAMP_ALL_AXES, false), net->gain);
}

static bool is_as_on_rank_0(const void *own, size_t size)
{
    static char first[sizeof(float) * WIDTH * WIDTH];
    memcpy(first, own, size);
    MPI_Bcast(first, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD);
    return memcmp(first, own, size) == 0;
}

/* In fp16. Rank 1 alone meets large gradients, then large inputs, then NaN. */
static void check_healing(clamp_context *ctx, clamp_ranks *ranks, clamp_dtype wire)
{
    static const struct {
        double gain, input;
        clamp_cause cause;
    } faults[] = {{1e5, 1, CLAMP_CAUSE_SCALE_TOO_HIGH},
                  {1, 1e6, CLAMP_CAUSE_FORWARD_OVERFLOW},
                  {1, NAN, CLAMP_CAUSE_BAD_INPUT}};
    clamp_model *model = clamp_model_new(ctx);
    struct network net = {clamp_linear_new(model, "fc", WIDTH, WIDTH, NULL)};
    clamp_trainer *trainer = clamp_trainer_new(clamp_adam_new(model, NULL),
                                               CLAMP_TRAINER_OPTS(.ranks = ranks, .wire = wire));
    bool is_culprit = clamp_ranks_index(ranks) == 1;
    for (int i = 0; i < 3; i++) {
        net.x = clamp_mul_scalar(clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(4, WIDTH), 0, 1),
                                 is_culprit ? faults[i].input : 1);
        net.gain = is_culprit ? faults[i].gain : 1;
        clamp_trainer_step(trainer, network_loss, &net);
        const clamp_diagnosis *diagnosis = clamp_trainer_diagnosis(trainer);
        CHECK(diagnosis && diagnosis->cause == faults[i].cause && diagnosis->rank == 1);
    }
    static float weights[WIDTH * WIDTH];
    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    clamp_tensor_read(clamp_model_get(model, "fc.weight"), CLAMP_F32, weights,
                      (int64_t)WIDTH * WIDTH);
    CHECK(stats->applied == 2 && stats->skipped == 1 && clamp_policy_site_at(ctx, 0, NULL));
    CHECK(is_as_on_rank_0(stats, sizeof *stats));
    CHECK(is_as_on_rank_0(weights, sizeof weights));
    clamp_policy_set_site(ctx, "fc/linear#0", CLAMP_RULE_DEFAULT);
}

/* On three ranks. With POCL_DEVICES set, there are two devices alike. */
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
    CHECK(clamp_ok(ctx) && clamp_context_device(ctx)->index == rank % 2);

    clamp_ranks *ranks = clamp_mpi_ranks_new(ctx, reversed);
    MPI_Comm_free(&reversed);
    CHECK(clamp_ranks_index(ranks) == 2 - rank && clamp_ranks_count(ranks) == 3);
    check_sums(ctx, ranks);
    check_healing(ctx, ranks, CLAMP_F32);
    check_healing(ctx, ranks, CLAMP_BF16);
    check(clamp_ok(ctx), clamp_error_message(ctx), __LINE__);
    clamp_close(&ctx);
    MPI_Finalize();
    return failures > 0;
}
