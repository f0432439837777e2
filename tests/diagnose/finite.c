/* Faults that leave the loss and gradients finite, or that come in evaluation, at default options.
 */
#include "support/diagnoses.h"
#include "support/files.h"
#include "support/network.h"
#include "support/program.h"

struct job {
    clamp_model *model;
    clamp_layer *first, *second;
    clamp_optim *optim;
    clamp_trainer *trainer;
    clamp_tensor *x, *w;
    clamp_op *op;
    struct heard heard;
    int calls, variant;
};

static clamp_layer *linear_of(struct job *job, const char *name, clamp_tensor *weight)
{
    char full[32];
    snprintf(full, sizeof full, "%s.weight", name);
    clamp_layer *layer =
        clamp_linear_new(job->model, name, clamp_tensor_size(weight, 1),
                         clamp_tensor_size(weight, 0), CLAMP_LINEAR_OPTS(.bias = 0));
    clamp_tensor_assign(job->w = clamp_model_get(job->model, full), weight);
    return layer;
}

#define COLUMN(...) clamp_reshape(VECTOR(CLAMP_F32, __VA_ARGS__), CLAMP_DIMS(-1, 1))
#define START(job, rate, ...)                                                                      \
    start(job, rate, CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &(job)->heard, __VA_ARGS__))

static void start(struct job *job, double rate, const clamp_trainer_opts *opts)
{
    job->optim = clamp_sgd_new(job->model, CLAMP_SGD_OPTS(.lr = rate));
    job->trainer = clamp_trainer_new(job->optim, opts);
}

/* One linear layer "fc" with these weights, on an input of 1. */
static struct job job_of(clamp_tensor *weights)
{
    struct job job = {clamp_model_new(ctx), .x = COLUMN(1)};
    job.first = linear_of(&job, "fc", weights);
    return job;
}

static double step(struct job *job, clamp_loss_fn *loss_fn)
{
    CHECK(clamp_trainer_step(job->trainer, loss_fn, job));
    return clamp_trainer_stats(job->trainer)->loss;
}

static clamp_tensor *total(clamp_tensor *x)
{
    return clamp_sum(x, CLAMP_ALL_AXES, false);
}

static clamp_tensor *hidden_product(void *user)
{
    struct job *job = user;
    clamp_tensor *h = clamp_apply(job->first, job->x), *a = clamp_select(h, 1, 0),
                 *b = clamp_select(h, 1, 1);
    clamp_tensor *product =
        job->op ? clamp_op_apply(job->op, CLAMP_OP_ARGS(.inputs = {a, b})) : clamp_mul(a, b);
    return total(clamp_scalar_sub(1, clamp_scalar_div(40000, product)));
}

TEST(an_infinity_that_a_division_hides_is_pinned_on_any_batch)
{
    for (int own_op = 0; own_op <= 1; own_op++) {
        struct job job = job_of(COLUMN(300, 300));
        if (own_op)
            job.op = clamp_elementwise_op_new(
                ctx, "times",
                CLAMP_ELEMENTWISE_OPTS(.forward = "a * b", .derivatives = {"b", "a"}));
        START(&job, 1e-30, .check_every = own_op ? 0 : -1);
        CHECK_NEAR(step(&job, hidden_product), 0.55556, 1e-5);
        CHECK_VALUES(clamp_grad(job.w), 2e-6, 0.00148148, 0.00148148);
        CHECK_HEARD(&job.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, own_op ? "times#0" : "mul#0", "9.0e4",
                    "A later op hid");
        CHECK(strcmp(take_pins(), own_op ? "times#0 " : "mul#0 ") == 0);
    }
}

TEST(skip_mode_names_a_hidden_overflow)
{
    struct job job = job_of(COLUMN(300, 300));
    START(&job, 1e-30, .on_overflow = CLAMP_SKIP, .scaler = CLAMP_SCALER_OPTS(.init_scale = 1024));
    step(&job, hidden_product);
    CHECK(strstr(test_log(), "step 1: mul#0 overflowed 16 bits, and a later op hid"));
}

/* The clip stops the gradient of 2 x 65536 that the second product gives. */
static clamp_tensor *hidden_gradient(void *user)
{
    struct job *job = user;
    clamp_tensor *h = clamp_clip(clamp_apply(job->first, job->x), 0, 1);
    return clamp_mul_scalar(total(clamp_mul_scalar(h, 8)), 0.25);
}

TEST(a_hidden_overflow_in_backward_lowers_the_scale)
{
    struct job job = job_of(COLUMN(5));
    START(&job, 1e-30, );
    step(&job, hidden_gradient);
    CHECK(job.heard.routine == 1 && job.heard.count == 0 &&
          clamp_trainer_stats(job.trainer)->scale == 32768);
}

enum { BY_HAND, AS_ADVISED };

static clamp_tensor *normed(void *user)
{
    struct job *job = user;
    clamp_tensor *h = clamp_apply(job->first, job->x), *mean = clamp_mean(h, CLAMP_DIMS(1), true);
    clamp_tensor *variance = job->variant == AS_ADVISED
                                 ? clamp_var(h, 0, CLAMP_DIMS(1), true)
                                 : clamp_mean(clamp_mul(h, h), CLAMP_DIMS(1), true);
    if (job->variant == BY_HAND)
        variance = clamp_sub(variance, clamp_mul(mean, mean));
    return total(clamp_select(
        clamp_mul(clamp_sub(h, mean), clamp_rsqrt(clamp_add_scalar(variance, 1e-5))), 1, 1));
}

TEST(a_norm_that_rounding_spoils_is_pinned_and_the_advice_works)
{
    const double lows[] = {5.09375, 5.0625}; /* the second's variance is rounded below zero */
    for (size_t i = 0; i < COUNT_OF(lows); i++) {
        struct job job = job_of(COLUMN(lows[i], lows[i] + 0.0625));
        START(&job, 1e-30, .precision = CLAMP_BF16);
        CHECK_NEAR(step(&job, normed), 0.99492, 1e-5);
        CHECK_HEARD(&job.heard, CLAMP_CAUSE_ROUNDING, i ? "rsqrt#0" : "mul#0", "rounding",
                    "clamp_var");
        CHECK(strcmp(job.heard.origin, "mul#0") == 0 && !strstr(job.heard.message, "clamp_clip"));
        for (int later = 0; later < 20; later++)
            CHECK_NEAR(step(&job, normed), 0.99492, 1e-5);
        CHECK(job.heard.count == 1 && strcmp(take_pins(), "mul#0 ") == 0);

        job.variant = AS_ADVISED;
        CHECK_NEAR(step(&job, normed), 0.99492, 1e-5);
    }
}

TEST(checks_follow_their_schedule)
{
    const int64_t every[] = {-1, 0, 3};
    const int first_found[] = {8, 0, 7};
    for (size_t i = 0; i < COUNT_OF(every); i++) {
        struct job job = job_of(COLUMN(5.09375, 5.15625));
        START(&job, 1e-30, .precision = CLAMP_BF16, .check_every = every[i]);
        for (int batch = 1; batch <= 9; batch++) {
            job.variant = batch < 5 ? AS_ADVISED : BY_HAND;
            step(&job, normed);
        }
        const clamp_diagnosis *found = clamp_trainer_diagnosis(job.trainer);
        CHECK_EQ(found ? found->step : 0, first_found[i]);
        take_pins();
    }
    CHECK(!clamp_trainer_new(clamp_sgd_new(job_of(COLUMN(1)).model, NULL),
                             CLAMP_TRAINER_OPTS(.check_every = -2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "check_every (-2)");
}

/* The first layer's gradient is 1e-12 of the second's, so no one scale fits both. */
static clamp_tensor *far_apart(void *user)
{
    struct job *job = user;
    clamp_tensor *faint = total(clamp_apply(job->first, clamp_mul_scalar(job->x, 6e4)));
    return clamp_add(clamp_mul_scalar(faint, 1e-12),
                     total(clamp_apply(job->second, clamp_mul_scalar(job->x, 1e-4))));
}

TEST(gradients_that_no_one_scale_fits_get_a_pin)
{
    struct job job = job_of(COLUMN(1));
    clamp_tensor *faint = job.w;
    job.second = linear_of(&job, "other", COLUMN(1));
    START(&job, 1e-30, .scaler = CLAMP_SCALER_OPTS(.init_scale = 1024));
    step(&job, far_apart);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_GRADIENT_UNDERFLOW, "fc/linear#0", "underflows fp16",
                "Pinned");
    CHECK_VALUES(clamp_grad(faint), 1e-9, 6e-8);
    CHECK_EQ(count_parts(take_pins(), " "), 1);
}

static clamp_tensor *through_two(void *user)
{
    struct job *job = user;
    job->calls++;
    return clamp_mul_scalar(total(clamp_apply(job->second, clamp_apply(job->first, job->x))),
                            0x1p-10);
}

static struct job two_layers(void)
{
    struct job job = job_of(COLUMN(512));
    job.second = linear_of(&job, "down", COLUMN(1.0 / 512));
    return job;
}

TEST(evaluation_gives_fp32s_value_and_says_so_once)
{
    struct job job = two_layers();
    START(&job, 1e-30, );
    step(&job, through_two);
    clamp_eval_begin(job.model);
    for (int batch = 0; batch < 2; batch++)
        CHECK_VALUES(clamp_apply(job.second, clamp_apply(job.first, COLUMN(3e4))), 0, 3e4);
    CHECK_EQ(clamp_tensor_dtype(clamp_apply(job.first, job.x)), CLAMP_F16);
    CHECK_VALUES(clamp_masked_fill(clamp_apply(job.first, job.x),
                                   clamp_full(ctx, CLAMP_U8, CLAMP_SCALAR, 1), -INFINITY),
                 0, -INFINITY);
    clamp_eval_end(job.model, NULL);
    CHECK(strstr(test_log(), "fc/linear#0 overflowed fp16 in evaluation") &&
          !strstr(test_log(), "masked_fill#0 overflowed"));
    CHECK(!*take_pins());
}

static void steps_on(struct job *job, double x, int count)
{
    job->x = COLUMN(x);
    while (count-- > 0)
        step(job, through_two);
}

TEST(spare_pins_are_released_ever_more_slowly_and_the_programs_stay)
{
    struct job job = two_layers();
    START(&job, 1e-30, );
    clamp_policy_set_site(ctx, "sum#0", CLAMP_RULE_FLOAT);
    for (int hold = 8; hold <= 32; hold *= 4) {
        steps_on(&job, 256, 1);
        steps_on(&job, 1, hold - 1);
        CHECK(clamp_policy_site_at(ctx, 2, NULL));
        steps_on(&job, 1, 1);
        CHECK(!clamp_policy_site_at(ctx, 1, NULL));
    }
    CHECK(strcmp(take_pins(), "sum#0 ") == 0);
}

TEST(a_resumed_run_releases_its_pins_at_the_same_batch)
{
    const char *paths[] = {temp_path("straight"), temp_path("resumed")};
    for (int resumes = 0; resumes <= 1; resumes++) {
        clamp_seed(ctx, 0);
        struct job job = two_layers();
        START(&job, 1e-9, );
        steps_on(&job, 1, 2);
        steps_on(&job, 256, 1);
        steps_on(&job, 1, 3);
        if (resumes) {
            clamp_checkpoint_save(ctx, paths[1], CLAMP_CHECKPOINT_OPTS(.trainer = job.trainer));
            take_pins();
            job = two_layers();
            START(&job, 1e-9, );
            clamp_checkpoint_load(ctx, paths[1], CLAMP_CHECKPOINT_OPTS(.trainer = job.trainer));
        }
        steps_on(&job, 1, 5);
        clamp_checkpoint_save(ctx, paths[resumes], CLAMP_CHECKPOINT_OPTS(.trainer = job.trainer));
        CHECK(!*take_pins());
    }
    CHECK(same_files(paths[0], paths[1]));
}

static clamp_tensor *unrolled(void *user)
{
    struct job *job = user;
    job->calls++;
    clamp_tensor *h = COLUMN(0);
    for (int t = 0; t < 100; t++)
        h = clamp_add(h, clamp_mul_scalar(clamp_apply(job->first, job->x), 1e-7));
    return total(h);
}

TEST(a_hundred_pins_take_a_few_passes)
{
    struct job job = job_of(COLUMN(1));
    job.x = COLUMN(1e5);
    START(&job, 1e-30, );
    CHECK_NEAR(step(&job, unrolled), 1, 1e-5);
    CHECK(job.calls <= 6 && clamp_policy_site_at(ctx, 99, NULL) &&
          !clamp_policy_site_at(ctx, 100, NULL));
    for (const char *site; (site = clamp_policy_site_at(ctx, 0, NULL));)
        clamp_policy_set_site(ctx, site, CLAMP_RULE_DEFAULT);
}

/* The router's two scores tie in fp16. */
static clamp_tensor *routed(void *user)
{
    struct job *job = user;
    clamp_tensor *scores = clamp_linear(job->x, COLUMN(1, 1.0001), NULL);
    bool second = clamp_tensor_item(clamp_argmax(scores, CLAMP_DIMS(1), false)) == 1;
    return clamp_mul_scalar(total(clamp_apply(second ? job->second : job->first, job->x)), 1e-5);
}

TEST(a_site_that_fp32_never_runs_is_pinned)
{
    struct job job = {clamp_model_new(ctx), .x = COLUMN(256)};
    job.first = linear_of(&job, "expert0", COLUMN(512));
    job.second = linear_of(&job, "expert1", COLUMN(1));
    START(&job, 1e-30, );
    CHECK_NEAR(step(&job, routed), 1.31072, 1e-5);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "expert0/linear#0", "another path");
    CHECK(strcmp(take_pins(), "expert0/linear#0 ") == 0);
}

static clamp_tensor *squared(void *user)
{
    struct job *job = user;
    return clamp_mse_loss(clamp_apply(job->first, job->x), COLUMN(0), NULL);
}

TEST(a_loss_that_updates_blow_up_is_a_divergence_in_every_mode)
{
    for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        struct job job = job_of(COLUMN(1));
        START(&job, 2, .on_overflow = mode,
              .precision = mode == CLAMP_HEAL ? CLAMP_F16 : CLAMP_F32);
        for (int i = 0; i < 14; i++)
            clamp_trainer_step(job.trainer, squared, &job);
        const clamp_train_stats *stats = clamp_trainer_stats(job.trainer);
        CHECK(job.heard.cause == CLAMP_CAUSE_DIVERGED &&
              strstr(job.heard.message, "learning rate of 2"));
        CHECK(stats->causes[CLAMP_CAUSE_DIVERGED] == job.heard.count);
        take_pins();
    }
}

TEST(wild_batches_are_no_divergence)
{
    struct job job = job_of(COLUMN(1));
    START(&job, 1e-3, .clip_norm = 1);
    const double inputs[] = {1, 1, 1e5, 1e5, 50, 50, 50, 1};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        job.x = COLUMN(inputs[i]);
        step(&job, squared);
    }
    CHECK(job.heard.cause == CLAMP_CAUSE_FORWARD_OVERFLOW &&
          clamp_trainer_stats(job.trainer)->causes[CLAMP_CAUSE_DIVERGED] == 0);
    take_pins();
}
