#include "support/test.h"

LARGE_TEST(weights_start_standard_normal)
{
    clamp_model *model = clamp_model_new(ctx);
    CHECK(clamp_embedding_new(model, "tokens", 500, 80, NULL));
    clamp_tensor *weight = clamp_model_get(model, "tokens.weight");
    CHECK_EQ(clamp_tensor_size(weight, 0), 500);
    CHECK_EQ(clamp_tensor_size(weight, 1), 80);
    CHECK_VALUES(clamp_mean(weight, CLAMP_ALL_AXES, false), 0.02, 0);
    CHECK_VALUES(clamp_var(weight, 1, CLAMP_ALL_AXES, false), 0.03, 1);
    clamp_model_free(&model);
}

TEST(the_padding_row_starts_at_zero_and_gets_no_gradient)
{
    for (int64_t padding = -2; padding <= 1; padding += 3) {
        clamp_model *model = clamp_model_new(ctx);
        clamp_layer *layer = clamp_embedding_new(model, "tokens", 3, 2,
                                                 CLAMP_EMBEDDING_OPTS(.padding_idx = padding));
        clamp_tensor *rows = clamp_apply(layer, VECTOR(CLAMP_U8, 2, 1, 2, 0));
        CHECK_VALUES(clamp_compare_scalar(rows, CLAMP_EQ, 0), 0, 0, 0, 1, 1, 0, 0, 0, 0);
        clamp_backward(clamp_sum(rows, CLAMP_ALL_AXES, false));
        CHECK_VALUES(clamp_grad(clamp_model_get(model, "tokens.weight")), 0, 1, 1, 0, 0, 2, 2);
        clamp_model_free(&model);
    }
}

TEST(gradients_stay_fp32_at_every_level)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
        clamp_model *model = clamp_model_new(ctx);
        clamp_embedding_new(model, "first", 5, 3, NULL); /* so that the next has an offset */
        clamp_layer *layer = clamp_embedding_new(model, "tokens", 2, 1, NULL);
        clamp_model_set_precision(model, CLAMP_BF16, level);
        clamp_optim *optim = clamp_adamw_new(model, NULL);
        clamp_autocast_begin(ctx, CLAMP_BF16, level);
        clamp_tensor *rows = clamp_apply(layer, clamp_full(ctx, CLAMP_I32, CLAMP_DIMS(257), 1));
        clamp_backward(clamp_sum(rows, CLAMP_ALL_AXES, false));
        clamp_autocast_end(ctx);
        CHECK_EQ(clamp_tensor_dtype(rows), level == CLAMP_O1 ? CLAMP_F32 : CLAMP_BF16);
        CHECK_VALUES(clamp_grad(clamp_model_get(model, "tokens.weight")), 0, 0, 257);
        clamp_optim_free(&optim);
        clamp_model_free(&model);
    }
}

TEST(errors_name_the_layer_and_the_cause)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_apply(clamp_embedding_new(model, "tokens", 3, 2, NULL), VECTOR(CLAMP_U8, 0, 200));
    CHECK(!clamp_sync(ctx));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "tokens/embedding#", "index 200 at position 1", "0 to 2");
    CHECK(!clamp_embedding_new(model, "padded", 3, 2, CLAMP_EMBEDDING_OPTS(.padding_idx = 3)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "padding_idx is 3");
    CHECK(!clamp_embedding_new(model, "negative", INT64_MIN, 2,
                               CLAMP_EMBEDDING_OPTS(.padding_idx = 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "negative size");
    CHECK(!clamp_embedding_new(NULL, "tokens", 3, 2, NULL));
    clamp_model_free(&model);
}
