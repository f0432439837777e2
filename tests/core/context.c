#include "support/test.h"

#include "core/context.h"

TEST(the_comparer_rejects_nan)
{
    CHECK(!is_close(NAN, 1, 1e30));
    CHECK(!is_close(NAN, INFINITY, 1e30));
    CHECK(!is_close(1, NAN, 1e30));
    CHECK(!is_close(INFINITY, 1, 1e30));
    CHECK(!is_close(-INFINITY, INFINITY, 1e30));
    CHECK(!is_close(1, 1, NAN));
    CHECK(is_close(1.05, 1, 0.1) && !is_close(1.2, 1, 0.1));
}

TEST(the_first_error_sticks_and_later_calls_do_nothing)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    clamp_tensor *bad = clamp_reshape(x, CLAMP_DIMS(3));
    uint64_t launches = clamp_context_counters(ctx)->launches;
    CHECK(bad && clamp_add(clamp_relu(bad), NULL) == bad);
    CHECK(!clamp_tensor_write(x, CLAMP_F32, (float[]){5, 6}, 2));
    CHECK(isnan(clamp_tensor_item(bad)));
    CHECK(!clamp_model_new(ctx));
    CHECK_EQ(clamp_context_counters(ctx)->launches, launches);
    CHECK(strstr(test_log(), "cannot take the shape [3]"));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "reshape#", "2 elements", "[3]");

    CHECK_VALUES(x, 0, 1, 2);
    clamp_relu(bad);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a call that failed");
}

TEST(a_context_that_did_not_open_takes_every_call)
{
    clamp_context *contexts[] = {NULL, clamp_open(CLAMP_OPEN_OPTS(.device = "no such device"))};
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        clamp_context *failed = contexts[i];
        clamp_scope_begin(failed, "a");
        clamp_autocast_begin(failed, CLAMP_F16, CLAMP_O1);
        clamp_model *model = clamp_model_new(failed);
        clamp_tensor *x = clamp_keep(clamp_normal(failed, CLAMP_F32, CLAMP_DIMS(2), 0, 1));
        clamp_tensor *y = clamp_apply(clamp_linear_new(model, "fc", 2, 2, NULL), x);
        CHECK(!clamp_backward(clamp_cross_entropy(clamp_transpose(y, 0, 1), x, NULL)));
        clamp_trainer *trainer = clamp_trainer_new(clamp_adamw_new(model, NULL), NULL);
        CHECK(!clamp_trainer_step(trainer, NULL, NULL));
        CHECK_EQ(clamp_trainer_stats(trainer)->steps, 0);
        clamp_autocast_end(failed);
        clamp_scope_end(failed, y);
        clamp_release(&x);
        CHECK(!clamp_ok(failed) && !clamp_clear_error(failed) && *clamp_error_message(failed));
        clamp_close(&failed);
        CHECK(!failed);
    }
}

TEST(scopes_free_temporaries_and_keep_results)
{
    clamp_tensor *kept = NULL;
    uint64_t created = 0;
    for (int round = 0; round < 5; round++) {
        clamp_scope_begin(ctx, NULL);
        clamp_release(&kept);
        clamp_scope_begin(ctx, NULL);
        clamp_tensor *x = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(1000), round);
        kept = clamp_keep(clamp_add(x, x));
        clamp_tensor *result = clamp_scope_end(ctx, clamp_add(x, kept));
        clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(1000), -1);
        CHECK_VALUES(clamp_slice(result, 0, 0, 1, 1), 0, 3 * round);
        clamp_scope_end(ctx, NULL);
        if (round == 0)
            created = clamp_context_counters(ctx)->buffers_created;
    }
    CHECK_EQ(clamp_context_counters(ctx)->buffers_created, created);
    CHECK_VALUES(clamp_slice(kept, 0, 0, 1, 1), 0, 8);
}

TEST(unmatched_ends_are_errors)
{
    clamp_context *other = clamp_open(NULL);
    clamp_scope_end(other, NULL);
    CHECK_ERROR_IN(other, CLAMP_ERROR_ORDER, "clamp_scope_begin");
    clamp_autocast_end(other);
    CHECK_ERROR_IN(other, CLAMP_ERROR_ORDER, "clamp_autocast_begin");
    clamp_no_grad_end(other);
    CHECK_ERROR_IN(other, CLAMP_ERROR_ORDER, "clamp_no_grad_begin");

    clamp_add(VECTOR(CLAMP_F32, 1), clamp_zeros(other, CLAMP_F32, CLAMP_DIMS(1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "another context");
    clamp_close(&other);
}

TEST(option_structs_can_grow)
{
    clamp_adam_opts old = {.size = offsetof(clamp_adam_opts, beta1), .lr = 0.5, .beta1 = 99};
    clamp_adam_opts read = {CLAMP_ADAMW_DEFAULTS};
    CHECK(options_read(ctx, "f", &read, &old));
    CHECK(read.lr == 0.5 && read.beta1 == 0.9 && read.size == sizeof read);

    CHECK(options_read(ctx, "f", &read, CLAMP_ADAMW_OPTS(.weight_decay = 0)));
    CHECK(read.weight_decay == 0 && read.lr == 1e-3);

    options_read(ctx, "f", &read, &(clamp_adam_opts){.lr = 1});
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no size", "_OPTS");
    options_read(ctx, "f", &read, &(clamp_adam_opts){.size = sizeof read + 8});
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "as new as the headers");
}

TEST(patterns_match_with_stars_alone)
{
    CHECK(name_matches("*.bias", "h.0.fc.bias") && !name_matches("*.bias", "h.0.bias.weight"));
    CHECK(name_matches("a*b*c", "aXbYbZc") && name_matches("*", "") && name_matches("a**", "a"));
    CHECK(name_matches("x[0]?", "x[0]?") && !name_matches("x[0]?", "x0a") &&
          !name_matches("a", "ab"));
}

TEST(a_tensor_that_outlives_its_scope_is_an_error_and_not_another_tensor)
{
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *stale = VECTOR(CLAMP_F32, 7);
    clamp_scope_end(ctx, NULL);
    for (int i = 0; i < 1000; i++)
        VECTOR(CLAMP_F32, 9);
    CHECK(isnan(clamp_tensor_item(stale)));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "its scope has ended", "clamp_keep");
    clamp_relu(stale);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "relu#", "input has been released");
    clamp_tensor_count(stale);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "clamp_tensor_count");
    clamp_keep(stale);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "clamp_keep: the tensor");
    clamp_scope_begin(ctx, NULL);
    clamp_scope_end(ctx, stale);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "clamp_scope_end: the result");
}

TEST(scopes_that_never_end_get_a_warning)
{
    for (int i = 0; i < 300; i++)
        clamp_scope_begin(ctx, NULL);
    CHECK(strstr(test_log(), "Is a clamp_scope_end missing?"));
    for (int i = 0; i < 300; i++)
        clamp_scope_end(ctx, NULL);
}

TEST(the_programs_own_failure_sticks_as_text)
{
    clamp_fail(ctx, "100%s of the data is missing");
    clamp_fail(ctx, "a later one");
    CHECK_ERROR(CLAMP_ERROR_PROGRAM, "100%s of the data is missing");
}
