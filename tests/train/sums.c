/* The sums and roundings that the library makes itself. */
#include "support/crew.h"
#include "support/network.h"

static clamp_tensor *w, *given;

static clamp_optim *sgd_on(double initial, double lr)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, initial));
    w = clamp_model_get(model, "w");
    return clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = lr));
}

TEST(a_value_that_is_used_many_times_gets_its_whole_gradient)
{
    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++) {
        const int uses = dtype == CLAMP_BF16 ? 1024 : 4096;
        w = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1), true);
        clamp_tensor *activation = clamp_cast(w, dtype), *sum = VECTOR(CLAMP_F32, 0);
        for (int i = 0; i < uses; i++)
            sum = clamp_add(sum, activation);
        CHECK(clamp_backward(clamp_mul_scalar(sum, 1.0 / uses)));
        CHECK_VALUES(clamp_grad(w), 0, 1);
    }
}

static clamp_tensor *product(void *unused)
{
    (void)unused;
    return clamp_mul(w, given);
}

TEST(shares_weigh_the_batches_of_an_accumulated_step)
{
    for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        clamp_trainer *trainer = clamp_trainer_new(
            sgd_on(1, 1),
            CLAMP_TRAINER_OPTS(.precision = CLAMP_F32, .accumulate = 2, .on_overflow = mode));
        given = VECTOR(CLAMP_F32, 8);
        clamp_trainer_step_share(trainer, product, NULL, 1);
        given = VECTOR(CLAMP_F32, 0);
        clamp_trainer_step_share(trainer, product, NULL, 3);
        CHECK_VALUES(w, 1e-6, 1 - 2);
        CHECK_NEAR(clamp_trainer_stats(trainer)->loss, 2, 1e-6);
    }
}

TEST(what_is_computed_from_a_parameter_and_assigned_back_keeps_its_master)
{
    clamp_trainer *trainer = clamp_trainer_new(
        sgd_on(1, 1e-3), CLAMP_TRAINER_OPTS(.precision = CLAMP_BF16, .level = CLAMP_O2));
    given = VECTOR(CLAMP_F32, 1);
    for (int step = 0; step < 100; step++) {
        clamp_trainer_step(trainer, product, NULL);
        clamp_no_grad_begin(ctx);
        clamp_tensor_assign(w, clamp_clip(w, -5, 5));
        clamp_no_grad_end(ctx);
    }
    CHECK_VALUES(clamp_master(w), 1e-5, 0.9);
}

struct regression {
    clamp_layer *fc;
    clamp_tensor *x, *targets;
};

static clamp_tensor *squared_error(void *user)
{
    const struct regression *job = user;
    return clamp_mse_loss(clamp_apply(job->fc, job->x), job->targets, NULL);
}

TEST(one_outlier_costs_the_scale_no_more_than_a_skip)
{
    double scale_in_skip_mode = 0;
    for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        clamp_model *model = clamp_model_new(ctx);
        const int64_t count = 512L * 512;
        struct regression job = {clamp_linear_new(model, "fc", 1, 1, CLAMP_LINEAR_OPTS(.bias = 0)),
                                 clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(count, 1), 1),
                                 clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(count, 1), 0.002)};
        w = clamp_model_get(model, "fc.weight");
        clamp_tensor_assign(w, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(1, 1)));
        clamp_trainer *trainer =
            clamp_trainer_new(clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.1)),
                              CLAMP_TRAINER_OPTS(.on_overflow = mode, .clip_norm = 1));
        for (int step = 0; step <= 100; step++) {
            clamp_tensor_assign(
                clamp_slice(job.targets, 0, 7, 8, 1),
                clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(1, 1), step ? 0.002 : 4294967295.0));
            clamp_trainer_step(trainer, squared_error, &job);
        }
        if (mode == CLAMP_SKIP)
            scale_in_skip_mode = clamp_trainer_stats(trainer)->scale;
        CHECK(clamp_trainer_stats(trainer)->scale >= scale_in_skip_mode);
        CHECK_VALUES(w, 1e-5, 0.002);
    }
}

enum { HALF_BATCH = 1000 };

/* The layer runs twice, the second time on doubled values. */
static clamp_tensor *normalised_twice(void *user)
{
    const struct member *member = user;
    clamp_tensor *y = clamp_apply(member->norm, member->x);
    y = clamp_add(y, clamp_apply(member->norm, clamp_mul_scalar(member->x, 2)));
    return clamp_mean(clamp_mul(y, y), CLAMP_DIMS(0, 1), false);
}

/* Rank 0 sees -10 +- 1, and rank 1 sees 10 +- 1. */
static void train_a_norm(struct member *member)
{
    float values[2 * HALF_BATCH];
    for (int i = 0; i < 2 * HALF_BATCH; i++)
        values[i] = (i < HALF_BATCH ? -10.0f : 10.0f) + (i % 2 ? 1.0f : -1.0f);
    member->model = clamp_model_new(member->ctx);
    member->norm = clamp_batch_norm_new(member->model, "norm", 1,
                                        CLAMP_BATCH_NORM_LAYER_OPTS(.momentum = 0.5));
    member->x = clamp_from_host(member->ctx, CLAMP_F32,
                                CLAMP_DIMS(member->ranks ? HALF_BATCH : 2 * HALF_BATCH, 1),
                                &values[member->rank ? HALF_BATCH : 0]);
    member_start(member);
    clamp_trainer_step(member->trainer, normalised_twice, member);
}

TEST(running_variances_are_those_of_the_whole_batch)
{
    const struct plan plan = {PLAN_OPTS(.precision = CLAMP_F32)};
    const double variance = 101.0 * 2 * HALF_BATCH / (2 * HALF_BATCH - 1);
    const double expected = 0.5 * (0.5 * 1 + 0.5 * variance) + 0.5 * 4 * variance;
    CHECK_VALUES(clamp_model_get(alone_run(&plan, train_a_norm).model, "norm.running_var"), 1e-3,
                 expected);
    const struct member *crew = crew_run(2, &plan, train_a_norm);
    CHECK(same_bits(clamp_model_get(crew[0].model, "norm.running_var"),
                    clamp_model_get(crew[1].model, "norm.running_var")));
    CHECK_VALUES(clamp_model_get(crew[1].model, "norm.running_var"), 1e-3, expected);
    CHECK_VALUES(clamp_model_get(crew[1].model, "norm.running_mean"), 1e-5, 0);
}
