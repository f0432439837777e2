/* Data-parallel training, with threads for ranks. */
#include "support/crew.h"
#include "support/diagnoses.h"
#include "support/files.h"
#include "support/network.h"

#define FOLLOW(count, plan) crew_run(count, &(plan), member_follow_plan)

TEST(any_number_of_ranks_ends_at_the_weights_of_one)
{
    for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        for (int accumulate = 1; accumulate <= 3; accumulate += 2) {
            const struct plan plan = {PLAN_OPTS(.precision = CLAMP_F32, .on_overflow = mode,
                                                .accumulate = accumulate,
                                                .bucket_bytes = mode == CLAMP_REPLAY ? 4096 : 1,
                                                .clip_norm = mode == CLAMP_HEAL ? 0.3 : 0),
                                      "..71.25.", .recomputes = accumulate > 1};
            const struct member alone = alone_run(&plan, member_follow_plan);
            for (int count = 1; count <= MAX_CREW; count++) {
                const struct member *crew = FOLLOW(count, plan);
                CHECK_AGREE(crew, count);
                CHECK_NEAR(weights_distance(crew->model, alone.model), 0, count > 1 ? 1e-6 : 0);
                CHECK_NEAR(ending_of(crew)->stats.loss, ending_of(&alone)->stats.loss, 1e-6);
                CHECK_EQ(crew->calls, 9 - count); /* none for an empty share */
            }
        }
    }
}

TEST(gradients_are_sent_once_for_each_optimizer_step)
{
    struct plan plan = {PLAN_OPTS(.accumulate = 1), "...."};
    const double each_batch = 2 * sizeof(float); /* the buffer */
    double plain = (double)ending_of(FOLLOW(2, plan))->bytes_summed - 4 * each_batch;
    plan.opts.accumulate = 4;
    CHECK(plain >= sizeof(float) * 4 * 343 && plain < sizeof(float) * 4 * 450);
    CHECK_EQ(ending_of(FOLLOW(2, plan))->bytes_summed, plain / 4 + 4 * each_batch);
}

enum { DEPTH = 40 };

/* The last parameter, whose bucket is the first, may also be the first to be used. */
static clamp_tensor *chain_loss(void *user)
{
    const struct member *member = user;
    clamp_tensor *h = member->x;
    if (member->plan->culprit)
        h = clamp_mul(h, clamp_model_parameter_at(member->model, DEPTH - 1));
    for (int i = 0; i < DEPTH; i++)
        h = clamp_mul(h, clamp_model_parameter_at(member->model, i));
    return h;
}

static void train_a_chain(struct member *member)
{
    member->model = clamp_model_new(member->ctx);
    for (int i = 0; i < DEPTH; i++)
        clamp_model_add_parameter(member->model, (char[]){'w', (char)('A' + i), 0},
                                  clamp_full(member->ctx, CLAMP_F32, CLAMP_SCALAR, 1));
    member->x =
        clamp_full(member->ctx, CLAMP_F32, CLAMP_SCALAR, member->ranks ? 1 + 2 * member->rank : 2);
    member_start(member);
    clamp_trainer_step(member->trainer, chain_loss, member);
}

TEST(sums_start_during_backward_but_wait_for_a_tied_parameter)
{
    for (int tied = 0; tied <= 1; tied++) {
        const struct plan plan = {PLAN_OPTS(.precision = CLAMP_F32, .bucket_bytes = 1),
                                  .culprit = tied};
        const struct member *crew = crew_run(2, &plan, train_a_chain);
        uint64_t later = clamp_context_counters(crew->ctx)->launches - crew->launches_at_first_sum;
        CHECK_EQ(later > DEPTH, !tied);
        CHECK_EQ(weights_distance(crew[1].model, alone_run(&plan, train_a_chain).model), 0);
    }
}

TEST(ranks_hold_the_same_bits_at_every_level)
{
    for (int setup = 0; setup < 4; setup++) {
        const struct plan plan = {
            PLAN_OPTS(.precision = setup == 3 ? CLAMP_BF16 : CLAMP_F16,
                      .level = (clamp_level)(setup == 3 ? CLAMP_O3 : CLAMP_O1 + setup),
                      .accumulate = 1 + setup % 2),
            "..9.7", .has_side_effects = true};
        const struct member *crew = FOLLOW(3, plan);
        CHECK_AGREE(crew, 3);
        CHECK_EQ(ending_of(crew)->stats.applied, setup % 2 ? 3 : 5);
        CHECK(crew[0].last_draw != crew[1].last_draw && crew[1].last_draw != crew[2].last_draw);
        CHECK_VALUES(clamp_model_get(crew->model, "mask"), 0, 0.1f, -INFINITY);
    }
}

TEST(running_means_are_those_of_the_whole_batch)
{
    const struct plan plan = {PLAN_OPTS(.precision = CLAMP_F32), "7", .has_side_effects = true};
    const struct member alone = alone_run(&plan, member_follow_plan), *crew = FOLLOW(3, plan);
    double *whole = values_of(clamp_model_get(alone.model, "norm.running_mean"));
    test_values(clamp_model_get(crew[2].model, "norm.running_mean"), whole, 20, 1e-7, __FILE__,
                __LINE__);
    CHECK(whole[0] != 0);
    free(whole);
}

TEST(infinity_on_one_of_two_ranks_makes_both_skip_and_halve_the_scale)
{
    const struct plan plan = {
        PLAN_OPTS(.on_overflow = CLAMP_SKIP, .scaler = CLAMP_SCALER_OPTS(.init_scale = 8)), "R",
        .culprit = 1};
    const struct member *crew = FOLLOW(2, plan);
    CHECK_AGREE(crew, 2);
    CHECK(ending_of(crew)->stats.skipped == 1 && ending_of(crew)->stats.scale == 4);
    CHECK(has_finite_weights(crew->model));
}

TEST(a_fault_on_one_rank_gets_one_answer_from_all)
{
    static const struct {
        const char *batches;
        clamp_cause cause;
        int skipped[CLAMP_HEAL + 1]; /* by mode */
    } faults[] = {
        {".G..", CLAMP_CAUSE_SCALE_TOO_HIGH, {1, 0, 0}},
        {".L..", CLAMP_CAUSE_FORWARD_OVERFLOW, {1, 1, 0}},
        {".N..", CLAMP_CAUSE_BAD_INPUT, {1, 1, 1}},
        {".R..", CLAMP_CAUSE_FAILS_IN_FP32, {1, 1, 1}},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
            for (int accumulate = 1; accumulate <= 3; accumulate++) {
                const struct plan plan = {
                    PLAN_OPTS(.on_overflow = mode, .accumulate = accumulate, .clip_norm = 1),
                    faults[i].batches, .culprit = accumulate - 1, .has_side_effects = true};
                const struct member *crew = FOLLOW(3, plan);
                const struct ending *ending = ending_of(crew);
                CHECK_AGREE(crew, 3);
                CHECK(has_finite_weights(crew->model) &&
                      is_finite(clamp_model_get(crew->model, "norm.running_var")));
                CHECK_EQ(ending->stats.skipped, faults[i].skipped[mode]);
                if (mode != CLAMP_HEAL)
                    continue;
                char named[32];
                snprintf(named, sizeof named, "step 2, rank %d: ", plan.culprit);
                CHECKF(ending->cause == faults[i].cause && ending->rank == plan.culprit &&
                           strstr(ending->diagnosis, named),
                       "%s", ending->diagnosis);
                CHECK(strcmp(ending->pins, i == 1 ? "fc1/linear#0 " : "") == 0);
                CHECK_EQ(ending->stats.scale < 65536, i == 0);
            }
        }
    }
}

static void train_with_the_pin(struct member *member)
{
    if (member->rank == 0)
        clamp_policy_set_site(member->ctx, "fc1/linear#0", CLAMP_RULE_FLOAT);
    member_follow_plan(member);
}

TEST(healed_ranks_have_the_bits_of_ranks_that_began_with_the_pins)
{
    struct plan plan = {PLAN_OPTS(.accumulate = 1), "L.L", .culprit = 1, .has_side_effects = true};
    const char *healed = temp_path("healed"), *lucky = temp_path("lucky");
    const struct member *crew = FOLLOW(2, plan);
    CHECK(ending_of(crew)->stats.replayed == 1 && clamp_model_save(crew[1].model, healed, NULL));
    plan.opts.on_overflow = CLAMP_SKIP;
    crew = crew_run(2, &plan, train_with_the_pin);
    CHECK(clamp_model_save(crew[1].model, lucky, NULL) && same_files(healed, lucky));
}

TEST(different_faults_on_two_ranks_are_settled_together)
{
    struct plan plan = {PLAN_OPTS(.clip_norm = 1), "B.", .has_side_effects = true};
    const struct member *crew = FOLLOW(3, plan);
    const struct ending *ending = ending_of(crew);
    CHECK_AGREE(crew, 3);
    CHECK(ending->cause == CLAMP_CAUSE_BAD_INPUT && ending->rank == 2 && !*ending->pins);

    plan.batches = "W.";
    crew = FOLLOW(3, plan);
    CHECK_AGREE(crew, 3);
    CHECKF(ending->stats.applied == 2 && ending->stats.causes[CLAMP_CAUSE_FORWARD_OVERFLOW] == 2,
           "%s", ending->diagnosis);
    CHECKF(strcmp(ending->pins, "fc1/linear#0 mul#0 fc2/linear#0 ") == 0, "%s", ending->pins);
}

TEST(a_parameter_moves_on_all_ranks_if_one_uses_it_and_else_on_none)
{
    for (int accumulate = 1; accumulate <= 2; accumulate++) {
        struct plan plan = {PLAN_OPTS(.accumulate = accumulate, .bucket_bytes = 1), "....",
                            .culprit = 1};
        for (int uses = 0; uses <= 1; uses++, plan.batches = "S...") {
            const struct member *crew = FOLLOW(3, plan);
            double *spare = values_of(clamp_model_get(crew->model, "spare"));
            CHECK_AGREE(crew, 3);
            CHECK_EQ(spare[0] != 0.5, uses);
            free(spare);
        }
    }
}

static void train_with_a_frozen_layer(struct member *member)
{
    member_build(member);
    clamp_set_requires_grad(clamp_model_get(member->model, "fc1.weight"), false);
    member_start(member);
    member_train(member, ".");
}

TEST(frozen_parameters_are_not_sent)
{
    const struct member *crew = crew_run(2, &(struct plan){PLAN_OPTS()}, train_with_a_frozen_layer);
    CHECK_AGREE(crew, 2);
    CHECK(ending_of(crew)->stats.applied == 1 &&
          ending_of(crew)->bytes_summed < 240 * sizeof(float));
}

/* Two thaws make two more slabs, and a load that does both makes one. */
static void thaw_in_stages(struct member *member)
{
    const char *const names[] = {"fc1.weight", "fc1.bias", "fc2.weight"};
    const struct plan *plan = member->plan;
    member_build(member);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        clamp_set_requires_grad(clamp_model_get(member->model, names[i]), false);
    member_start(member);
    const clamp_checkpoint_opts *run =
        CLAMP_CHECKPOINT_OPTS(.trainer = member->trainer, .positions = &member->batch,
                              .position_count = 1);
    for (size_t i = 0; i < 2 && !plan->load; i++) {
        member_train(member, ".");
        clamp_set_requires_grad(clamp_model_get(member->model, names[i]), true);
    }
    if (plan->load)
        clamp_checkpoint_load(member->ctx, plan->load, run);
    member_train(member, plan->batches);
    clamp_checkpoint_save(member->ctx, plan->save, run);
}

TEST(ranks_thaw_and_resume_alike)
{
    const char *whole = temp_path("whole"), *parts = temp_path("parts");
    struct plan plan = {PLAN_OPTS(), "...", .save = whole};
    const struct member *crew = crew_run(3, &plan, thaw_in_stages);
    CHECK_AGREE(crew, 3);
    plan.save = parts;
    CHECK(weights_distance(crew->model, alone_run(&plan, thaw_in_stages).model) < 2e-3);
    plan.batches = ".";
    crew_run(3, &plan, thaw_in_stages);
    plan.batches = "..";
    plan.load = parts;
    CHECK_AGREE(crew_run(3, &plan, thaw_in_stages), 3);
    CHECK(same_files(whole, parts));
}

TEST(a_resumed_run_has_the_bits_of_one_that_never_stopped)
{
    const char *whole = temp_path("whole"), *parts = temp_path("parts");
    struct plan plan = {PLAN_OPTS(.accumulate = 2), "GL..9...", .culprit = 1,
                        .has_side_effects = true, .save = whole};
    FOLLOW(3, plan);
    plan.batches = "GL..";
    plan.save = parts;
    FOLLOW(3, plan);
    plan.batches = "9...";
    plan.load = parts;
    CHECK_AGREE(FOLLOW(3, plan), 3);
    CHECK(file_bytes(whole).size > 0 && same_files(whole, parts));
}

TEST(gradients_in_hand_resume_on_any_number_of_ranks)
{
    struct plan plan = {PLAN_OPTS(.precision = CLAMP_F32, .accumulate = 3), "....5.."};
    const struct member alone = alone_run(&plan, member_follow_plan);
    plan.batches = "....5";
    plan.save = temp_path("in hand");
    CHECK_AGREE(FOLLOW(2, plan), 2);
    plan = (struct plan){plan.opts, "..", .load = plan.save};
    const struct member *crew = FOLLOW(3, plan);
    CHECK_AGREE(crew, 3);
    CHECK_NEAR(weights_distance(crew->model, alone.model), 0, 1e-6);
    CHECK_NEAR(weights_distance(alone_run(&plan, member_follow_plan).model, alone.model), 0, 1e-6);
}

static void resume_an_average(struct member *member)
{
    member_build(member);
    member_start(member);
    const clamp_checkpoint_opts *run =
        CLAMP_CHECKPOINT_OPTS(.trainer = member->trainer, .restore_settings = 1);
    if (member->plan->save) {
        clamp_optim_set_ema(member->optim, 0.9);
        clamp_optim_set_lr(member->optim, 0.02);
        member_train(member, "..");
        clamp_checkpoint_save(member->ctx, member->plan->save, run);
        return;
    }
    clamp_checkpoint_load(member->ctx, member->plan->load, run);
    member_train(member, ".");
    member->x = clamp_optim_ema(member->optim, "fc2.weight");
}

TEST(settings_from_a_checkpoint_reach_every_rank)
{
    const char *path = temp_path("average");
    crew_run(2, &(struct plan){PLAN_OPTS(), .save = path}, resume_an_average);
    const struct member *crew =
        crew_run(2, &(struct plan){PLAN_OPTS(), .load = path}, resume_an_average);
    CHECK_AGREE(crew, 2);
    CHECK(same_bits(crew[0].x, crew[1].x));
}

/* Only the culprit's examples make rounding cancel the variance of a norm that is made by hand. */
static clamp_tensor *norm_by_hand(void *user)
{
    const struct member *member = user;
    clamp_tensor *h = clamp_linear(member->x, clamp_model_get(member->model, "w"), NULL);
    clamp_tensor *mean = clamp_mean(h, CLAMP_ALL_AXES, false),
                 *squares = clamp_mean(clamp_mul(h, h), CLAMP_ALL_AXES, false);
    clamp_tensor *z =
        clamp_mul(clamp_sub(h, mean),
                  clamp_rsqrt(clamp_add_scalar(clamp_sub(squares, clamp_mul(mean, mean)), 1e-5)));
    return clamp_max(z, CLAMP_ALL_AXES, false);
}

static void train_a_norm_by_hand(struct member *member)
{
    member->model = clamp_model_new(member->ctx);
    clamp_model_add_parameter(member->model, "w",
                              clamp_full(member->ctx, CLAMP_F32, CLAMP_DIMS(1, 1), 1));
    clamp_model_add_buffer(member->model, "mask",
                           clamp_zeros(member->ctx, CLAMP_F32, CLAMP_SCALAR));
    member_start(member);
    clamp_optim_set_lr(member->optim, 1e-30);
    for (const char *batch = member->plan->batches; *batch; batch++) {
        bool cancels = *batch == 'C' && member->rank == member->plan->culprit;
        const float x[] = {cancels ? 5.09375f : -1, cancels ? 5.15625f : 1};
        member->x = clamp_from_host(member->ctx, CLAMP_F32, CLAMP_DIMS(2, 1), x);
        clamp_trainer_step(member->trainer, norm_by_hand, member);
    }
}

TEST(ranks_agree_on_lost_digits_and_on_releasing_their_pins)
{
    const char *const cases[][2] = {{"C", "mul#0 "}, {"C.......C", "mul#0 "}, {"C........", ""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct plan plan = {PLAN_OPTS(.precision = CLAMP_BF16), cases[i][0], .culprit = 1};
        const struct member *crew = crew_run(2, &plan, train_a_norm_by_hand);
        CHECK_AGREE(crew, 2);
        CHECK(ending_of(crew)->cause == CLAMP_CAUSE_ROUNDING && ending_of(crew)->rank == 1);
        CHECKF(strcmp(ending_of(crew)->pins, cases[i][1]) == 0, "%s", ending_of(crew)->pins);
    }
}
