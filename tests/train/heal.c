/* The replay and heal modes. A rescued run must have the bits of one that needed no rescue. */
#include "support/diagnoses.h"
#include "support/network.h"

/* A network with side effects: dropout draws random numbers, and batch norm keeps statistics. */
struct job {
    struct network net;
    clamp_layer *norm;
    clamp_trainer *trainer;
    struct heard heard;
    clamp_tensor *x; /* the current batch */
    double gain;     /* on the loss */
    bool takes_root; /* of zero, whose gradient is NaN at any scale */
    int calls, calls_until_error;
};

static clamp_tensor *job_loss(void *user)
{
    struct job *job = user;
    job->calls++;
    clamp_tensor *h = clamp_apply(job->norm, clamp_apply(job->net.fc1, job->x));
    h = clamp_dropout(clamp_relu(h), 0.25);
    if (job->takes_root)
        h = clamp_add(h, clamp_sqrt(clamp_sub(h, clamp_detach(h))));
    return clamp_mul_scalar(
        clamp_cross_entropy(clamp_apply(job->net.fc2, h), job->net.labels, NULL), job->gain);
}

#define START(job, ...)                                                                            \
    start(job, CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &(job)->heard, __VA_ARGS__))
#define FROM_SCALE(...) .scaler = CLAMP_SCALER_OPTS(.init_scale = __VA_ARGS__)

static void start(struct job *job, const clamp_trainer_opts *opts)
{
    clamp_seed(ctx, 1);
    *job = (struct job){network_new(ctx), .gain = 1};
    job->x = clamp_tensor_set_name(job->net.x, "x");
    job->norm = clamp_batch_norm_new(job->net.model, "norm", 20, NULL);
    job->trainer = clamp_trainer_new(clamp_adam_new(job->net.model, NULL), opts);
}

/* A batch for each letter: '.' is sound, 'G' has large gradients, 'L' inputs too large for fp16,
 * 'N' NaN inputs, and 'R' a finite loss but NaN gradients. */
static const clamp_train_stats *train(struct job *job, const char *batches)
{
    for (; *batches; batches++) {
        double factor = *batches == 'L' ? 1e5 : *batches == 'N' ? NAN : 1;
        job->x = clamp_tensor_set_name(clamp_mul_scalar(job->net.x, factor), "x");
        job->gain = *batches == 'G' ? 1024 : 1;
        job->takes_root = *batches == 'R';
        clamp_trainer_step(job->trainer, job_loss, job);
    }
    return clamp_trainer_stats(job->trainer);
}

static bool same_state(const struct job *a, const struct job *b)
{
    static const char *const buffers[] = {"norm.running_mean", "norm.running_var"};
    bool same = same_weights(a->net.model, b->net.model);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        same &= same_bits(clamp_model_get(a->net.model, buffers[i]),
                          clamp_model_get(b->net.model, buffers[i]));
    return same;
}

TEST(all_modes_give_the_same_bits_when_nothing_overflows)
{
    for (int setup = 0; setup < 4; setup++) {
        struct job jobs[CLAMP_HEAL + 1];
        for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
            START(&jobs[mode], .on_overflow = mode,
                  .precision = setup == 3 ? CLAMP_BF16 : CLAMP_F16,
                  .level = (clamp_level)(CLAMP_O1 + setup % 3), .accumulate = 1 + setup % 2,
                  .clip_norm = 0.1);
            CHECK_EQ(train(&jobs[mode], "......")->applied, setup % 2 ? 3 : 6);
            CHECK_EQ(jobs[mode].calls, mode == CLAMP_HEAL ? 6 + 3 : 6); /* checks of 1, 2 and 4 */
            CHECK(same_state(&jobs[mode], &jobs[CLAMP_SKIP]));
        }
    }
}

TEST(replays_leave_the_bits_of_a_run_that_began_at_the_right_scale)
{
    for (clamp_overflow_mode mode = CLAMP_REPLAY; mode <= CLAMP_HEAL; mode++) {
        struct job rescued, lucky;
        START(&rescued, .on_overflow = mode, FROM_SCALE(0x1p24));
        const clamp_train_stats *stats = train(&rescued, ".");
        CHECK(stats->applied == 1 && stats->skipped == 0 && stats->replayed > 1);
        CHECK(stats->scale == 0x1p23 && rescued.heard.routine == 1);
        CHECK_EQ(rescued.calls, 1 + stats->replayed + (mode == CLAMP_HEAL ? 2 : 0));
        START(&lucky, .on_overflow = CLAMP_SKIP,
              FROM_SCALE(clamp_trainer_diagnosis(rescued.trainer)->next_scale));
        CHECK(train(&lucky, ".")->applied == 1 && same_state(&rescued, &lucky));
    }
}

TEST(healing_leaves_the_bits_of_a_run_that_began_with_the_pins)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
        struct job healed, lucky;
        START(&healed, .level = level);
        const clamp_train_stats *stats = train(&healed, "L.L");
        CHECK(stats->applied == 3 && stats->replayed == 1 && healed.heard.count == 1);
        CHECK_HEARD(&healed.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "fc1/linear#0",
                    "Pinned it to fp32");
        START(&lucky, .level = level, .on_overflow = CLAMP_SKIP);
        CHECK(train(&lucky, "L.L")->applied == 3 && same_state(&healed, &lucky));
        CHECK(strcmp(take_pins(), "fc1/linear#0 ") == 0);
    }
}

TEST(bf16_needs_no_pin_for_what_fp16_does)
{
    struct job job;
    START(&job, .precision = CLAMP_BF16);
    CHECK(train(&job, "LG")->applied == 2 && job.calls == 2 + 2 && !*take_pins());
}

TEST(a_bad_batch_costs_only_itself_and_keeps_the_scale)
{
    for (clamp_dtype precision = CLAMP_F32; precision <= CLAMP_BF16; precision++) {
        struct job healed, skipped;
        START(&healed, .precision = precision);
        double scale = clamp_trainer_stats(healed.trainer)->scale;
        const clamp_train_stats *stats = train(&healed, ".N.RR.");
        CHECK(stats->steps == 6 && stats->applied == 3 && stats->skipped == 3 &&
              stats->scale == scale);
        CHECK(stats->causes[CLAMP_CAUSE_BAD_INPUT] == 1 &&
              stats->causes[CLAMP_CAUSE_FAILS_IN_FP32] == 2);
        CHECK_HEARD(&healed.heard, CLAMP_CAUSE_BAD_INPUT, "fc1/linear#0", "step 2: the input \"x\"",
                    "Skipped the batch");
        START(&skipped, .precision = precision, .on_overflow = CLAMP_SKIP);
        train(&skipped, ".N.NN.");
        CHECK(same_state(&healed, &skipped) && !*take_pins());
    }
}

TEST(replay_mode_drops_what_no_scale_cures)
{
    struct job job;
    START(&job, .on_overflow = CLAMP_REPLAY);
    const clamp_train_stats *stats = train(&job, "NL");
    CHECK(stats->skipped == 2 && stats->replayed == 0 && stats->scale == 65536);
    stats = train(&job, "R.");
    CHECK(stats->skipped == 3 && stats->applied == 1 && stats->replayed == 16 &&
          stats->scale == 32768);
    CHECK(job.heard.count == 0 && !*take_pins());
}

TEST(replays_are_bounded)
{
    for (clamp_overflow_mode mode = CLAMP_REPLAY; mode <= CLAMP_HEAL; mode++) {
        /* With a second replay, heal would go straight to a scale that fits. */
        for (int most = 0; most <= (mode == CLAMP_HEAL ? 1 : 2); most++) {
            struct job job;
            START(&job, .on_overflow = mode, .max_replays = most, FROM_SCALE(0x1p24));
            const clamp_train_stats *stats = train(&job, "G");
            CHECK(stats->skipped == 1 && stats->replayed == most && stats->scale == 0x1p23);
            if (mode == CLAMP_HEAL)
                CHECK_HEARD(&job.heard, CLAMP_CAUSE_SCALE_TOO_HIGH, "", "ran out of replays",
                            "max_replays");
        }
    }
}

TEST(heal_needs_no_replays_to_pin_or_to_keep_the_scale)
{
    struct job job;
    START(&job, .max_replays = 0);
    const clamp_train_stats *stats = train(&job, "RL");
    CHECK(stats->skipped == 1 && stats->applied == 1 && stats->scale == 65536 && *take_pins());
}

static void check_close_gradients(const struct job *a, const struct job *b, double tolerance)
{
    clamp_tensor *left;
    for (int i = 0; (left = clamp_model_parameter_at(a->net.model, i)); i++) {
        clamp_tensor *gap = clamp_abs(
            clamp_sub(clamp_grad(left), clamp_grad(clamp_model_parameter_at(b->net.model, i))));
        CHECK_NEAR(clamp_tensor_item(clamp_max(gap, CLAMP_ALL_AXES, false)), 0, tolerance);
    }
}

TEST(earlier_batches_of_a_step_follow_the_scale_down)
{
    struct job rescued, lucky;
    START(&rescued, .accumulate = 3);
    const clamp_train_stats *stats = train(&rescued, ".G.");
    CHECK(stats->applied == 1 && stats->skipped == 0 && stats->scale == 32768);
    const double used = clamp_trainer_diagnosis(rescued.trainer)->next_scale;
    CHECK(used < 16384);
    START(&lucky, .accumulate = 3, .on_overflow = CLAMP_SKIP, FROM_SCALE(used));
    CHECK_EQ(train(&lucky, ".G.")->loss, stats->loss);
    check_close_gradients(&rescued, &lucky, 1e-6);
}

TEST(a_dropped_batch_leaves_the_others_of_its_step)
{
    struct job job, clean;
    START(&job, .accumulate = 3);
    const clamp_train_stats *stats = train(&job, ".NR.L");
    CHECK(stats->steps == 5 && stats->applied == 1 && stats->skipped == 2 && stats->scale == 65536);
    CHECK(strcmp(take_pins(), "fc1/linear#0 ") == 0);

    START(&clean, .accumulate = 3, .on_overflow = CLAMP_SKIP);
    train(&clean, ".");
    for (int i = 0; i < 2; i++)
        clamp_dropout(clean.x, 0.25); /* the random numbers of the dropped batches */
    train(&clean, ".");
    clamp_policy_set_site(ctx, "fc1/linear#0", CLAMP_RULE_FLOAT);
    CHECK(train(&clean, "L")->loss == stats->loss && same_state(&job, &clean));
    take_pins();
}

TEST(only_skips_in_a_row_are_an_error_and_it_gives_the_cause)
{
    struct job job;
    START(&job, .accumulate = 200);
    for (int i = 0; i < 60; i++)
        train(&job, "N.");
    for (int i = 0; i < 49; i++)
        train(&job, "N");
    CHECK(clamp_ok(ctx));
    const clamp_train_stats *stats = train(&job, "NN");
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "step 170: 50 steps in a row", "the input \"x\"", "holds NaN");
    CHECK(stats->steps == 170 && stats->skipped == 110);
    train(&job, ".");
    CHECK(clamp_trainer_flush(job.trainer) && clamp_trainer_stats(job.trainer)->applied == 1);
}

TEST(a_bad_parameter_stops_the_run_until_it_is_mended)
{
    struct job job;
    START(&job, .level = CLAMP_O2);
    clamp_tensor *bias = clamp_model_get(job.net.model, "fc2.bias");
    clamp_tensor_assign(bias, VECTOR(CLAMP_F32, 0, 0, NAN));
    train(&job, ".");
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "step 1: the parameter \"fc2.bias\"", "NaN at [2]");
    CHECK_VALUES(clamp_slice(clamp_model_get(job.net.model, "norm.running_var"), 0, 0, 1, 1), 0, 1);
    clamp_tensor_assign(bias, VECTOR(CLAMP_F32, 0));
    CHECK_EQ(train(&job, ".")->applied, 1);
}

TEST(a_master_too_large_for_fp16_is_pinned_and_not_called_bad)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O2; level++) {
        struct job job;
        START(&job, .level = level);
        clamp_tensor_assign(clamp_slice(clamp_model_get(job.net.model, "fc1.weight"), 0, 0, 1, 1),
                            VECTOR(CLAMP_F32, 1e5));
        CHECK_EQ(train(&job, ".")->applied, 1);
        CHECK_HEARD(&job.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "fc1/linear#0",
                    "\"fc1.weight\" reaches 1.0e5");
        take_pins();
    }
}

TEST(pins_survive_a_checkpoint)
{
    struct job first, second;
    const char *path = temp_path("run.safetensors");
    START(&first, .level = CLAMP_O2);
    train(&first, ".L");
    clamp_checkpoint_save(ctx, path, CLAMP_CHECKPOINT_OPTS(.trainer = first.trainer));
    train(&first, "LL");
    take_pins();

    START(&second, .level = CLAMP_O2);
    clamp_checkpoint_load(ctx, path, CLAMP_CHECKPOINT_OPTS(.trainer = second.trainer));
    const clamp_train_stats *stats = train(&second, "LL");
    CHECK(second.calls == 2 + 1 && stats->causes[CLAMP_CAUSE_FORWARD_OVERFLOW] == 1);
    CHECK(same_state(&first, &second) && strcmp(take_pins(), "fc1/linear#0 ") == 0);
}

static clamp_tensor *fails_once(void *user)
{
    struct job *job = user;
    job->gain = job->calls == 0 ? NAN : 1;
    return job_loss(job);
}

TEST(a_callback_that_does_not_repeat_itself_is_told_so)
{
    struct job job;
    START(&job, .check_every = 0);
    CHECK(clamp_trainer_step(job.trainer, fails_once, &job));
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_UNKNOWN, "", "the same thing each time");
    CHECK(clamp_trainer_stats(job.trainer)->skipped == 1 && !*take_pins());
}

static clamp_tensor *errs_on_a_later_call(void *user)
{
    struct job *job = user;
    return --job->calls_until_error == 0 ? NULL : job_loss(job);
}

TEST(an_error_in_any_rerun_leaves_the_trainer_usable)
{
    for (int call = 1; call <= 5; call++) {
        struct job job, clean;
        START(&job, );
        job.x = clamp_mul_scalar(job.x, 1e5);
        job.calls_until_error = call;
        CHECK(!clamp_trainer_step(job.trainer, errs_on_a_later_call, &job));
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "loss callback");
        take_pins();
        START(&clean, );
        struct job *both[] = {&job, &clean};
        for (int i = 0; i < 2; i++) {
            clamp_seed(ctx, 2);
            CHECK_EQ(train(both[i], ".")->applied, 1);
        }
        CHECK(same_state(&job, &clean));
    }
}
