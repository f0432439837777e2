/* Whatever goes wrong on one rank ends the call on all of them. */
#include "support/crew.h"

static enum mistake {
    EARLY_ERROR,
    OTHER_MODEL,
    OTHER_PRECISION,
    OTHER_RATE,
    OTHER_RULE,
    ERROR_BETWEEN_STEPS,
    ERROR_IN_CALLBACK,
    SUM_IN_CALLBACK,
    BAD_LABEL,
    BAD_SHARE,
    NO_SHARES,
    LEAVES,
    OTHER_CALL,
    OTHER_COUNT,
    BAD_WEIGHTS,
    MISTAKES
} mistake;

static bool makes(const struct member *member, enum mistake which)
{
    return mistake == which && member->rank == 1;
}

static clamp_tensor *loss_of(void *user)
{
    const struct member *member = user;
    clamp_tensor *x = clamp_zeros(member->ctx, CLAMP_F32,
                                  CLAMP_DIMS(2, makes(member, ERROR_IN_CALLBACK) ? 5 : 12));
    if (makes(member, SUM_IN_CALLBACK))
        clamp_ranks_sum(member->ranks, NULL, 0);
    clamp_tensor *labels =
        clamp_full(member->ctx, CLAMP_I32, CLAMP_DIMS(2), makes(member, BAD_LABEL) ? 99 : 0);
    return clamp_cross_entropy(clamp_apply(member->fc1, x), labels, NULL);
}

static void go_wrong(struct member *member)
{
    struct plan plan = *member->plan;
    member->plan = &plan;
    plan.has_side_effects = makes(member, OTHER_MODEL);
    plan.opts.precision = makes(member, OTHER_PRECISION) ? CLAMP_BF16 : CLAMP_F16;
    if (makes(member, EARLY_ERROR))
        clamp_fail(member->ctx, "the data is missing");
    member_build(member);
    member_start(member);
    member_train(member, ".");
    member->plan = NULL;

    if (makes(member, OTHER_RATE))
        clamp_optim_set_lr(member->optim, 0.5);
    if (makes(member, OTHER_RULE))
        clamp_policy_set_site(member->ctx, "fc2/*", CLAMP_RULE_FLOAT);
    if (makes(member, ERROR_BETWEEN_STEPS))
        clamp_model_get(member->model, "nothing");
    if (mistake == BAD_WEIGHTS)
        clamp_tensor_assign(clamp_model_get(member->model, "fc1.bias"),
                            clamp_full(member->ctx, CLAMP_F32, CLAMP_SCALAR, NAN));
    if (mistake == OTHER_COUNT)
        clamp_ranks_sum(member->ranks, (double[2]){0}, 1 + makes(member, OTHER_COUNT));
    if (makes(member, OTHER_CALL))
        clamp_trainer_flush(member->trainer);
    double share = makes(member, BAD_SHARE) ? NAN : (double)(mistake != NO_SHARES);
    if (clamp_ok(member->ctx) && !makes(member, LEAVES))
        clamp_trainer_step_share(member->trainer, loss_of, member, share);
}

TEST(every_rank_hears_of_a_mistake)
{
    static const struct {
        clamp_status status;
        const char *where, *what;
    } expected[MISTAKES] = {
        [EARLY_ERROR] = {CLAMP_ERROR_PROGRAM, "rank 1: ", "the data is missing"},
        [OTHER_MODEL] = {CLAMP_ERROR_ARGUMENT, "ranks 0 and 1", "different models: 6 tensors"},
        [OTHER_PRECISION] = {CLAMP_ERROR_ARGUMENT, "ranks 0 and 1", "different settings"},
        [OTHER_RATE] = {CLAMP_ERROR_ARGUMENT, "ranks 0 and 1", "different settings"},
        [OTHER_RULE] = {CLAMP_ERROR_ORDER, "ranks 0 and 1", "different precision rules"},
        [ERROR_BETWEEN_STEPS] = {CLAMP_ERROR_ARGUMENT, "rank 1: ", "no parameter \"nothing\""},
        [ERROR_IN_CALLBACK] = {CLAMP_ERROR_ARGUMENT, "rank 1: ", "fc1/linear#0"},
        [SUM_IN_CALLBACK] = {CLAMP_ERROR_ORDER, "rank 1: ", "from the loss callback"},
        [BAD_LABEL] = {CLAMP_ERROR_ARGUMENT, "rank 1: ", "99 at position"},
        [BAD_SHARE] = {CLAMP_ERROR_ARGUMENT, "rank 1: ", "must be finite"},
        [NO_SHARES] = {CLAMP_ERROR_ARGUMENT, "shares", "add up to 0"},
        [LEAVES] = {CLAMP_ERROR_ORDER, "rank 1 is in clamp_close", "clamp_trainer_step"},
        [OTHER_CALL] = {CLAMP_ERROR_ORDER, "rank 1 is in clamp_trainer_flush", "same calls"},
        [OTHER_COUNT] = {CLAMP_ERROR_ARGUMENT, "ranks 0 and 1", "different counts"},
        [BAD_WEIGHTS] = {CLAMP_ERROR_NUMERIC, "step 2, rank 0", "fc1.bias"},
    };
    for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        for (mistake = 0; mistake < (mode == CLAMP_HEAL ? MISTAKES : BAD_WEIGHTS); mistake++) {
            const struct plan plan = {PLAN_OPTS(.on_overflow = mode, .bucket_bytes = 1,
                                                .accumulate = mode == CLAMP_REPLAY ? 3 : 1)};
            const struct member *crew = crew_run(3, &plan, go_wrong);
            CHECK_EQ(clamp_ok(crew[1].ctx), mistake == LEAVES);
            for (int rank = 0; rank < 3; rank += 2)
                CHECK_ERROR_IN(crew[rank].ctx, expected[mistake].status, expected[mistake].where,
                               expected[mistake].what);
        }
    }
}

static void recover(struct member *member)
{
    member_build(member);
    member_start(member);
    const clamp_checkpoint_opts *run = CLAMP_CHECKPOINT_OPTS(.trainer = member->trainer);
    int failures = !clamp_checkpoint_load(member->ctx, member->plan->load, run);
    clamp_clear_error(member->ctx);
    member_train(member, "...");
    failures += !clamp_checkpoint_save(member->ctx, member->plan->load, run);
    clamp_clear_error(member->ctx);
    failures += !clamp_trainer_step(member->trainer, loss_of, member);
    clamp_clear_error(member->ctx);
    member_train(member, "..");
    member->calls = failures;
}

TEST(ranks_that_all_clear_an_error_go_on_together)
{
    mistake = ERROR_IN_CALLBACK;
    const struct plan plan = {PLAN_OPTS(.accumulate = 2), .has_side_effects = true,
                              .load = temp_path("no/folder")};
    const struct member *crew = crew_run(3, &plan, recover);
    CHECK_AGREE(crew, 3);
    CHECK(crew[0].calls == 3 && crew[2].calls == 3 && ending_of(crew)->stats.applied == 2);
}

TEST(too_many_skips_stop_all_ranks)
{
    for (clamp_overflow_mode mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        const struct plan plan = {
            PLAN_OPTS(.on_overflow = mode, .scaler = CLAMP_SCALER_OPTS(.max_skips = 2)), "NNNNNNNN",
            .culprit = 1};
        const struct member *crew = crew_run(2, &plan, member_follow_plan);
        for (int rank = 0; rank < 2; rank++)
            CHECK_ERROR_IN(crew[rank].ctx, CLAMP_ERROR_NUMERIC, "2 steps in a row");
    }
}

static double totals[MAX_CREW][30];

static void add_up(struct member *member)
{
    for (int i = 0; i < 30; i++)
        totals[member->rank][i] = i * (member->rank + 1);
    clamp_ranks_sum(member->ranks, totals[member->rank], 30);
}

TEST(a_program_can_add_up_its_own_numbers)
{
    crew_run(3, NULL, add_up);
    for (int i = 0; i < 30; i++)
        CHECK(totals[0][i] == 6 * i && totals[2][i] == 6 * i);
    CHECK(clamp_ranks_sum(NULL, totals[0], 30) && totals[0][1] == 6);
}

static const char *gather_alone(void *user, const void *own, void *all, size_t bytes)
{
    (void)user;
    memcpy(all, own, bytes);
    return NULL;
}

static const char *broadcast_alone(void *user, void *data, size_t bytes, int from)
{
    (void)user;
    return data && bytes > 0 && from == 0 ? NULL : "a broadcast of nothing";
}

static const char *lose_the_link(void *user, float *values, size_t count, clamp_dtype wire)
{
    (void)user;
    return values && count > 0 && wire == CLAMP_F32 ? "the cable is out" : NULL;
}

static void count_release(void *releases)
{
    ++*(int *)releases;
}

#define HOOK(...)                                                                                  \
    CLAMP_COLLECTIVE_OPTS(.gather = gather_alone, .broadcast = broadcast_alone,                    \
                          .sum = lose_the_link, .release = count_release, .user = &releases,       \
                          __VA_ARGS__)

TEST(bad_hooks_and_options_are_refused)
{
    int releases = 0;
    CHECK(!clamp_ranks_new(ctx, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "CLAMP_COLLECTIVE_OPTS");
    CHECK(!clamp_ranks_new(ctx, HOOK(.sum = NULL)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "needs gather, broadcast and sum");
    CHECK(!clamp_ranks_new(ctx, HOOK(.rank = 1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no rank 1 among 1");
    CHECK(!clamp_ranks_new(NULL, HOOK()) && releases == 3);
    alone_run(&(struct plan){PLAN_OPTS(.wire = CLAMP_F16), "."}, member_follow_plan);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "wire (fp16)", "could overflow");

    const struct plan plan = {PLAN_OPTS(), "."};
    struct member member = {&plan, .ctx = clamp_open(NULL)};
    member.ranks = clamp_ranks_new(member.ctx, HOOK());
    member_follow_plan(&member);
    CHECK_ERROR_IN(member.ctx, CLAMP_ERROR_DEVICE, "cannot reach the others", "the cable is out");
    clamp_close(&member.ctx);
    CHECK_EQ(releases, 4);
}

TEST(a_hook_may_come_from_older_headers_and_is_copied)
{
    int releases = 0;
    clamp_collective hook = *HOOK(.size = offsetof(clamp_collective, release));
    clamp_ranks *ranks = clamp_ranks_new(ctx, &hook);
    memset(&hook, 0xff, sizeof hook);
    double value = 3;
    CHECK(ranks && clamp_ranks_sum(ranks, &value, 1) && value == 3);
    clamp_ranks_free(&ranks);
    CHECK_EQ(releases, 0); /* that field lay past the end */
    CHECK(!clamp_ranks_new(ctx, HOOK(.size = sizeof hook + 8)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_ranks_new", "as new as the headers");
}
