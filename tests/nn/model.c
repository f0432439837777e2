#include "support/network.h"

TEST(linear_layers_start_as_pytorchs_do)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "fc", 400, 50, NULL);
    clamp_linear_new(model, "head", 50, 2, CLAMP_LINEAR_OPTS(.bias = 0));
    CHECK(strcmp(clamp_tensor_name(clamp_model_parameter_at(model, 1)), "fc.bias") == 0);
    CHECK(clamp_model_parameter_at(model, 2) == clamp_model_get(model, "head.weight"));
    CHECK(!clamp_model_parameter_at(model, 3));

    clamp_tensor *weight = clamp_model_get(model, "fc.weight");
    CHECK(clamp_tensor_size(weight, 0) == 50 && clamp_tensor_size(weight, 1) == 400);
    double *values = values_of(weight), low = 0, high = 0;
    for (int i = 0; i < 400 * 50; i++) {
        low = fmin(low, values[i]);
        high = fmax(high, values[i]);
    }
    free(values);
    CHECK_NEAR(low, -0.05, 1e-4);
    CHECK_NEAR(high, 0.05, 1e-4);
    clamp_model_free(&model);
}

TEST(masters_are_never_made_from_rounded_values)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 2049));
    clamp_tensor *w = clamp_model_get(model, "w");
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
    CHECK(clamp_tensor_dtype(w) == CLAMP_F16);
    CHECK_VALUES(w, 0, 2048);
    CHECK_VALUES(clamp_master(w), 0, 2049);

    clamp_tensor_write(w, CLAMP_F32, (float[]){4099}, 1);
    CHECK_VALUES(w, 0, 4100);
    clamp_model_set_precision(model, CLAMP_BF16, CLAMP_O2);
    CHECK_VALUES(w, 0, 4096);
    clamp_model_set_precision(model, CLAMP_F32, CLAMP_O0);
    CHECK_VALUES(w, 0, 4099);

    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O3);
    CHECK_VALUES(clamp_master(w), 0, 4100);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "no masters");
}

TEST(a_cached_cast_never_goes_stale)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_tensor *w = clamp_model_get(model, "w"), *x = VECTOR(CLAMP_F32, 1);
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.5));
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O1);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_backward(clamp_matmul(w, x));
    clamp_optim_step(sgd);
    CHECK_VALUES(clamp_matmul(w, x), 0, 0.5);
    clamp_tensor_assign(clamp_reshape(w, CLAMP_DIMS(1, 1)), VECTOR(CLAMP_F32, 7));
    CHECK_VALUES(clamp_matmul(w, x), 0, 7);
    clamp_autocast_end(ctx);
    CHECK(strstr(test_log(), "(cached)"));
}

TEST(mistakes_are_named)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_model_add_parameter(model, "w", VECTOR(CLAMP_F32, 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "already has a w");
    clamp_model_get(model, "v");
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no parameter \"v\"");
    CHECK(!clamp_linear_new(model, "fc", -1, 2, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "negative");

    clamp_tensor *early_view = clamp_reshape(clamp_model_get(model, "w"), CLAMP_DIMS(1, 1));
    clamp_sgd_new(model, NULL);
    clamp_relu(early_view);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "view of w", "Make the view again");
    clamp_linear_new(model, "late", 1, 1, NULL);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "late comes too late");
}

TEST(an_evaluation_sets_and_restores_every_switch)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *fc = clamp_linear_new(model, "fc", 2, 64, NULL);
    clamp_layer *dropout = clamp_dropout_new(model, "dropout", 0.5);
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    clamp_model_set_precision(model, CLAMP_BF16, CLAMP_O1);

    clamp_eval_begin(model);
    clamp_tensor *y = clamp_apply(fc, x);
    CHECK(same_bits(y, clamp_apply(dropout, y)));
    y = clamp_eval_end(model, y);
    CHECK(clamp_tensor_dtype(y) == CLAMP_BF16 && !clamp_requires_grad(y));

    y = clamp_apply(fc, x);
    CHECK(clamp_tensor_dtype(y) == CLAMP_F32 && clamp_requires_grad(y));
    CHECK(!same_bits(y, clamp_apply(dropout, y)));
    clamp_eval_end(model, NULL);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "no clamp_eval_begin");
}
