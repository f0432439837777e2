/* The whole loader, on a device, for the run of tests/fixtures/formats/checkpoint_1.safetensors.
 * A refused file changes nothing. An accepted one leaves a run that can be saved, loads again to
 * the same state, and takes a step. */
#include "fuzz/fuzz.h"

#include "autograd/state.h"

static clamp_context *ctx;
static clamp_model *model;
static clamp_position batch = {"batch", 0};
static clamp_checkpoint_opts run = {CLAMP_CHECKPOINT_DEFAULTS, .positions = &batch,
                                    .position_count = 1, .restore_settings = 1};

static void start(const char *fresh)
{
    ctx = clamp_open(NULL);
    model = clamp_model_new(ctx);
    clamp_linear_new(model, "fc1", 12, 20, NULL);
    clamp_linear_new(model, "fc2", 20, 3, NULL);
    clamp_model_add_buffer(model, "seen", clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR));
    clamp_optim *optim = clamp_adamw_new(model, NULL);
    run.trainer =
        clamp_trainer_new(optim, CLAMP_TRAINER_OPTS(.precision = CLAMP_F16,
                                                    .on_overflow = CLAMP_SKIP, .accumulate = 3));
    clamp_optim_set_ema(optim, 0.9);
    REQUIRE(clamp_checkpoint_save(ctx, fresh, &run));
}

static clamp_tensor *loss(void *unused)
{
    (void)unused;
    return clamp_sum(clamp_model_get(model, "fc2.bias"), CLAMP_DIMS(0), false);
}

static bool saves_as(const char *path)
{
    struct text now = fuzz_path("now");
    return clamp_checkpoint_save(ctx, now.chars, &run) && fuzz_same_files(now.chars, path);
}

static void check_accepted(void)
{
    struct text saved = fuzz_path("saved");
    REQUIRE(clamp_checkpoint_save(ctx, saved.chars, &run));
    REQUIRE(clamp_checkpoint_load(ctx, saved.chars, &run) && saves_as(saved.chars));
    clamp_trainer_step(run.trainer, loss, NULL);
    clamp_trainer_stats(run.trainer);
    REQUIRE(clamp_ok(ctx) || clamp_error(ctx) == CLAMP_ERROR_NUMERIC);
    REQUIRE(clamp_clear_error(ctx));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text path = fuzz_path("checkpoint"), fresh = fuzz_path("fresh");
    if (!ctx)
        start(fresh.chars);
    fuzz_write(path.chars, data, size);
    if (fuzz_outcome(ctx, clamp_checkpoint_load(ctx, path.chars, &run), path.chars)) {
        check_accepted();
        rules_free(&autograd_state(ctx)->rules);
        for (int i = 0; clamp_model_parameter_at(model, i); i++)
            clamp_set_requires_grad(clamp_model_parameter_at(model, i), true);
        REQUIRE(clamp_checkpoint_load(ctx, fresh.chars, &run));
    } else {
        REQUIRE(saves_as(fresh.chars));
    }
    return 0;
}
