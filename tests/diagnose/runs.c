/* The four runs of tools/examples. */
#include "../../tools/examples/classes.h"
#include "../../tools/examples/performer.h"
#include "../../tools/examples/show.h"
#include "../../tools/examples/volume.h"
#include "../../tools/examples/walk.h"

#include "support/diagnoses.h"
#include "support/program.h"

enum { STEPS = 200, LAST = 20, PERTURBED_RUNS = 4 };

struct result {
    struct heard heard; /* first, so that one pointer serves both callbacks */
    double late_loss;   /* the mean of the last 20 */
    clamp_train_stats stats;
};

static void note_step(void *user, const clamp_step_record *record)
{
    struct result *result = user;
    result->late_loss += record->step > STEPS - LAST ? record->loss / LAST : 0;
}

#define OPTS(...)                                                                                  \
    (clamp_trainer_opts)                                                                           \
    {                                                                                              \
        CLAMP_TRAINER_DEFAULTS, __VA_ARGS__                                                        \
    }

/* Unless `perturbation` is 0, it seeds a relative change of about 1e-3 in each weight. */
static struct result train(clamp_model *model, clamp_loss_fn *loss_fn, void *run,
                           clamp_trainer_opts opts, int perturbation)
{
    clamp_tensor *weight;
    clamp_seed(ctx, 1000 + (uint64_t)perturbation);
    for (int i = 0; perturbation && (weight = clamp_model_parameter_at(model, i)); i++)
        clamp_tensor_assign(
            weight,
            clamp_mul(weight, clamp_normal(ctx, CLAMP_F32, clamp_tensor_shape(weight), 1, 1e-3)));

    struct result result = {0};
    opts.on_step = note_step;
    opts.on_diagnosis = hear;
    opts.user = &result;
    clamp_trainer *trainer = train_200(model, &opts, loss_fn, run);
    result.stats = *clamp_trainer_stats(trainer);
    clamp_trainer_free(&trainer);
    return result;
}

typedef struct result run_fn(uint64_t seed, clamp_trainer_opts opts, int perturbation);
#define RUN(name)                                                                                  \
    static struct result name(uint64_t seed, clamp_trainer_opts opts, int perturbation)            \
    {                                                                                              \
        clamp_seed(ctx, seed);                                                                     \
        struct name run = name##_new(ctx);                                                         \
        return train(run.model, name##_loss, &run, opts, perturbation);                            \
    }
RUN(classes)
RUN(volume)
RUN(walk)

/* At most 10% above fp32's loss, or within what fp32 itself gives from perturbed weights. */
static void check_follows_fp32(run_fn *run, uint64_t seed, const struct result *mixed)
{
    double exact = run(seed, OPTS(.precision = CLAMP_F32), 0).late_loss, bound = 1.1 * exact;
    for (int i = 1; i <= PERTURBED_RUNS && mixed->late_loss > bound; i++)
        bound = fmax(bound, run(seed, OPTS(.precision = CLAMP_F32), i).late_loss);
    CHECKF(mixed->late_loss <= bound, "seed %d ends at %g; fp32 at %g, and at most %g", (int)seed,
           mixed->late_loss, exact, bound);
    CHECK(mixed->stats.applied == STEPS && mixed->stats.skipped == 0);
}

TEST(classes_loses_no_batch_and_raises_no_alarm)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O2; level++) {
        struct result result = classes(0, OPTS(.level = level), 0);
        CHECK(result.stats.applied == STEPS && result.stats.skipped == 0 &&
              result.late_loss < 0.01);
        CHECK(result.heard.count == 0 && !*take_pins());
    }
}

TEST(classes_honours_a_ceiling)
{
    struct classes run = classes_new(ctx);
    const clamp_scaler_opts *eager = CLAMP_SCALER_OPTS(.max_scale = 0x1p13, .growth_interval = 2);
    clamp_trainer *trainer = clamp_trainer_new(
        clamp_adam_new(run.model, NULL), CLAMP_TRAINER_OPTS(.level = CLAMP_O2, .scaler = eager));
    for (int step = 0; step < 10; step++) {
        const clamp_train_stats *stats = clamp_trainer_stats(trainer);
        CHECK(stats->scale == 0x1p13 && stats->applied == step);
        clamp_trainer_step(trainer, classes_loss, &run);
    }
}

TEST(classes_finds_its_scale_with_no_alarm_in_anomaly_mode)
{
    struct classes run = classes_new(ctx);
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_adam_new(run.model, NULL),
                          CLAMP_TRAINER_OPTS(.scaler = CLAMP_SCALER_OPTS(.init_scale = 0x1p21)));
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.stop = 1));
    CHECK(clamp_trainer_step(trainer, classes_loss, &run));
    clamp_anomaly_end(ctx);
    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    CHECK(stats->applied == 1 && stats->replayed == 2 && !*take_pins());
}

TEST(volume_stops_in_skip_mode_and_blames_the_forward_pass)
{
    CHECK_EQ(volume(0, OPTS(.on_overflow = CLAMP_SKIP), 0).stats.applied, 0);
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "50 steps in a row", "the forward pass is at fault");
}

TEST(volume_is_pinned_at_the_first_convolution_and_follows_fp32)
{
    for (uint64_t seed = 0; seed < 2; seed++) {
        struct result result = volume(seed, OPTS(.level = seed ? CLAMP_O2 : CLAMP_O1), 0);
        CHECK_HEARD(&result.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "conv1/conv3d#0",
                    "step 1: ", "limit 65504", "Its input reaches 6.0e4");
        CHECK(strstr(take_pins(), "conv1/conv3d#0 "));
        check_follows_fp32(volume, seed, &result);
    }
}

/* Here the head's rounding of activations near 10,000 is as large as the last errors. */
TEST(volume_gets_a_pin_when_rounding_starts_to_matter)
{
    struct result result = volume(8, OPTS(), 0);
    CHECK(result.stats.causes[CLAMP_CAUSE_ROUNDING] == 1 && strstr(take_pins(), "head/linear#0"));
    CHECK_NEAR(result.late_loss, volume(8, OPTS(.precision = CLAMP_F32), 0).late_loss, 0.02);
}

TEST(walk_never_steps_in_skip_mode)
{
    CHECK_EQ(walk(0, OPTS(.on_overflow = CLAMP_SKIP), 0).stats.applied, 0);
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "50 steps in a row");
}

TEST(walk_follows_fp32)
{
    for (uint64_t seed = 0; seed < 2; seed++) {
        struct result result = walk(seed, OPTS(.level = seed ? CLAMP_O2 : CLAMP_O1), 0);
        CHECK_HEARD(&result.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "div#0",
                    "the constant -65504 from masked_fill#0");
        CHECK(strstr(take_pins(), "div#0 "));
        check_follows_fp32(walk, seed, &result);
        CHECK(result.stats.scale >= 8);
    }
}

TEST(walk_trades_scale_for_pins_under_a_higher_floor)
{
    struct result result =
        walk(0, OPTS(.scaler = CLAMP_SCALER_OPTS(.min_scale = 1024), .check_every = 0), 0);
    CHECK(result.stats.applied == STEPS && result.stats.scale >= 1024);
    const char *pins = take_pins();
    CHECKF(strcmp(pins, "div#0 matmul#1 ") == 0, "%s", pins);
}

TEST(performer_fails_in_fp32_and_goes_on_with_sane_batches)
{
    for (int max_skips = 0; max_skips <= 50; max_skips += 50) {
        struct heard heard = {0};
        struct performer run = performer_new(ctx);
        clamp_trainer *trainer = clamp_trainer_new(
            clamp_adam_new(run.model, NULL),
            CLAMP_TRAINER_OPTS(.scaler = CLAMP_SCALER_OPTS(.max_skips = max_skips),
                               .on_diagnosis = hear, .user = &heard));
        performer_train(&run, trainer, run.sane, 100);
        const clamp_train_stats before = *clamp_trainer_stats(trainer);
        CHECK(before.applied == 100 && heard.count == 0);

        performer_train(&run, trainer, run.large, 100);
        if (max_skips > 0)
            CHECK_ERROR(CLAMP_ERROR_NUMERIC, "step 150: 50 steps in a row", "div#0", "exp#0");
        CHECK_HEARD(&heard, CLAMP_CAUSE_FAILS_IN_FP32, "div#0", "step 101: ", "0/0",
                    "exp#0, which underflowed", "precision is not the cause");
        CHECK(strcmp(heard.origin, "exp#0") == 0 && has_finite_weights(run.model));

        performer_train(&run, trainer, run.sane, 20);
        const clamp_train_stats *after = clamp_trainer_stats(trainer);
        CHECK(after->applied == 120 && after->loss < before.loss && after->scale == before.scale);
        CHECK_EQ(after->causes[CLAMP_CAUSE_FAILS_IN_FP32], max_skips ? max_skips : 100);
        CHECK(after->steps == after->applied + after->skipped && !*take_pins());
    }
}

TEST(an_example_shows_the_failure_and_then_the_cure)
{
    struct outcome outcome = program_wait(program_start("examples/volume", WORDS(NULL)));
    const char *healed = strstr(outcome.out, "heal mode\nwarning: step 1: conv1/conv3d#0");
    const char *failed = strstr(outcome.out, "\n0 applied, 50 skipped");
    CHECK(outcome.status == 0 && failed && healed > failed &&
          strstr(healed, "200 applied, 0 skipped"));
}
