/* A pin holds in every forward pass, and travels with the weights. */
#include "support/diagnoses.h"
#include "support/healed.h"

static struct pair healed(const char *path)
{
    struct pair pair;
    pair_start(&pair, ctx, path, NULL);
    CHECK(pair_step(&pair, 256) && clamp_policy_site_at(ctx, 0, NULL));
    return pair;
}

static void check_batches(const struct pair *pair)
{
    for (int batch = 0; batch < 3; batch++) {
        clamp_tensor *y = pair_forward(pair);
        CHECK_VALUES(y, 0, 256);
        CHECK_EQ(clamp_tensor_dtype(y), CLAMP_F32);
    }
}

static void check_evaluation(const struct pair *pair)
{
    clamp_eval_begin(pair->model);
    check_batches(pair);
    clamp_eval_end(pair->model, NULL);
}

TEST(pins_hold_for_every_batch_of_a_region)
{
    const struct pair pair = healed("");
    check_evaluation(&pair);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    check_batches(&pair);
    clamp_autocast_end(ctx);
    take_pins();
}

TEST(the_programs_own_pins_hold_in_evaluation_too)
{
    struct pair pair;
    pair_start(&pair, ctx, "", NULL);
    clamp_policy_set_site(ctx, "up/linear#0", CLAMP_RULE_FLOAT);
    clamp_policy_set_site(ctx, "d*/linear#0", CLAMP_RULE_FLOAT);
    check_evaluation(&pair);
    take_pins();
}

static void check_loaded(const char *file, const char *path, const char *prefix)
{
    clamp_context *fresh = clamp_open(NULL);
    struct pair pair;
    pair_start(&pair, fresh, path, NULL);
    CHECK(clamp_model_load(pair.model, file, CLAMP_LOAD_OPTS(.prefix = prefix)));
    check_evaluation(&pair);
    clamp_close(&fresh);
}

TEST(pins_come_with_weights_and_with_a_checkpoint)
{
    const struct pair pair = healed("net.");
    const char *file = temp_path("healed");
    CHECK(clamp_model_save(pair.model, file, NULL));
    check_loaded(file, "net.", NULL);
    check_loaded(file, "", "net.");
    CHECK(clamp_model_save(pair.model, file, CLAMP_SAVE_OPTS(.prefix = "outer.")));
    check_loaded(file, "net.", "outer.");
    check_loaded(file, "outer.net.", NULL);
    CHECK(clamp_checkpoint_save(ctx, file, CLAMP_CHECKPOINT_OPTS(.trainer = pair.trainer)));
    check_loaded(file, "net.", NULL);
    take_pins();
}

TEST(many_rules_and_names_that_are_not_utf8_are_saved)
{
    clamp_context *first = clamp_open(NULL), *second = clamp_open(NULL);
    struct pair saved, loaded;
    pair_start(&saved, first, "", NULL);
    pair_start(&loaded, second, "", NULL);
    char pattern[32];
    for (int i = 0; i < 10001; i++) {
        snprintf(pattern, sizeof pattern, "caf\xe9/exp#%d", i);
        clamp_policy_set_site(first, pattern, CLAMP_RULE_FLOAT);
    }
    const char *file = temp_path("many");
    CHECK(clamp_checkpoint_save(first, file, CLAMP_CHECKPOINT_OPTS(.trainer = saved.trainer)));
    CHECK(clamp_policy_save(first, temp_path("policy")));
    CHECK(clamp_model_load(loaded.model, file, NULL));
    const char *last = clamp_policy_site_at(second, 10000, NULL);
    CHECK(last && strcmp(last, pattern) == 0);
    clamp_close(&first);
    clamp_close(&second);
}

TEST(a_name_that_could_not_be_saved_is_refused_when_given)
{
    CHECK(!clamp_linear_new(clamp_model_new(ctx), "caf\xe9", 1, 1, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be UTF-8");
}
