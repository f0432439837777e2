#include "support/test.h"

static int parameter_count(const clamp_model *model)
{
    int count = 0;
    while (clamp_model_parameter_at(model, count))
        count++;
    return count;
}

TEST(layers_start_as_the_plain_norm_and_stay_fp32_at_o2)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *layer = clamp_layer_norm_new(model, "ln", CLAMP_DIMS(2), NULL);
    clamp_layer *rms = clamp_rms_norm_new(model, "rms", CLAMP_DIMS(2), NULL);
    clamp_layer *group =
        clamp_group_norm_new(model, "gn", 1, 2, CLAMP_GROUP_NORM_OPTS(.eps = 7500));
    clamp_batch_norm_new(model, "bn", 2, NULL);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);

    const char *names[] = {"ln.weight", "ln.bias",   "rms.weight", "gn.weight",
                           "gn.bias",   "bn.weight", "bn.bias"};
    CHECK(parameter_count(model) == (int)COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        clamp_tensor *parameter = clamp_model_get(model, names[i]);
        double start = strstr(names[i], "weight") ? 1 : 0;
        CHECK_VALUES(parameter, 0, start, start);
        CHECK_EQ(clamp_tensor_dtype(parameter), CLAMP_F32);
    }

    clamp_tensor *x = VALUES(CLAMP_F16, CLAMP_DIMS(1, 2), 300, 400);
    CHECK_VALUES(clamp_apply(layer, x), 0, -1, 1);
    CHECK_VALUES(clamp_apply(rms, x), 5e-4, 0.8485, 1.1314);
    CHECK_VALUES(clamp_apply(group, x), 0, -0.5, 0.5);
    CHECK_EQ(clamp_tensor_dtype(clamp_apply(layer, x)), CLAMP_F16);
    clamp_model_free(&model);
}

TEST(options_leave_parameters_out)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer_norm_new(model, "a", CLAMP_DIMS(2, 3), CLAMP_LAYER_NORM_OPTS(.bias = 0));
    clamp_layer_norm_new(model, "b", CLAMP_DIMS(2), CLAMP_LAYER_NORM_OPTS(.affine = 0));
    clamp_rms_norm_new(model, "c", CLAMP_DIMS(2), CLAMP_RMS_NORM_OPTS(.affine = 0));
    clamp_group_norm_new(model, "d", 1, 2, CLAMP_GROUP_NORM_OPTS(.affine = 0));
    clamp_layer *batch = clamp_batch_norm_new(
        model, "e", 1, CLAMP_BATCH_NORM_LAYER_OPTS(.affine = 0, .track_running_stats = 0));
    CHECK_EQ(parameter_count(model), 1);
    CHECK_EQ(clamp_tensor_count(clamp_model_get(model, "a.weight")), 6);

    clamp_model_set_training(model, false);
    CHECK_VALUES(clamp_apply(batch, VALUES(CLAMP_F32, CLAMP_DIMS(2, 1), 1, 5)), 1e-5, -1, 1);
    clamp_model_free(&model);
}

TEST(batch_norm_follows_the_mode)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *layer = clamp_batch_norm_new(model, "bn", 1, NULL);
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(2, 1), 1, 5);
    CHECK_VALUES(clamp_apply(layer, x), 1e-5, -1, 1);
    clamp_model_set_training(model, false);
    CHECK_VALUES(clamp_apply(layer, x), 2e-5, 0.7 / sqrt(1.7), 4.7 / sqrt(1.7));
    CHECK_VALUES(clamp_model_get(model, "bn.running_mean"), 1e-6, 0.3);
    CHECK_VALUES(clamp_model_get(model, "bn.running_var"), 1e-6, 1.7);
    clamp_model_free(&model);
}

struct job {
    clamp_layer *norm;
    clamp_tensor *x;
    double gain;
};

static clamp_tensor *job_loss(void *user)
{
    const struct job *job = user;
    clamp_tensor *y = clamp_cast(clamp_apply(job->norm, job->x), CLAMP_F16);
    return clamp_mul_scalar(clamp_mean(y, CLAMP_ALL_AXES, false), job->gain);
}

TEST(a_skipped_step_leaves_the_running_statistics)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
        clamp_model *model = clamp_model_new(ctx);
        clamp_layer *norm = clamp_batch_norm_new(model, "bn", 2, NULL);
        clamp_optim *optim = clamp_sgd_new(model, NULL);
        clamp_trainer *trainer = clamp_trainer_new(
            optim, CLAMP_TRAINER_OPTS(.level = level, .on_overflow = CLAMP_SKIP,
                                      .scaler = CLAMP_SCALER_OPTS(.init_scale = 1024)));
        clamp_tensor *mean = clamp_model_get(model, "bn.running_mean");
        clamp_tensor *var = clamp_model_get(model, "bn.running_var");

        /* The second channel is sound, so only the skip can undo its update. */
        struct job job = {norm, VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), INFINITY, 1, 0, 5), 1};
        clamp_trainer_step(trainer, job_loss, &job);
        CHECK_VALUES(mean, 0, 0, 0);
        CHECK_VALUES(var, 0, 1, 1);

        job.x = VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 2, 1, 0, 5);
        clamp_trainer_step(trainer, job_loss, &job);
        job.gain = 1000; /* the loss is finite, but its scaled gradient overflows fp16 */
        clamp_trainer_step(trainer, job_loss, &job);
        const clamp_train_stats *stats = clamp_trainer_stats(trainer);
        CHECK(stats->applied == 1 && stats->skipped == 2 && isfinite(stats->loss));
        CHECK_VALUES(mean, 1e-6, 0.1, 0.3);
        CHECK_VALUES(var, 1e-6, 1.1, 1.7);
        clamp_trainer_free(&trainer);
        clamp_optim_free(&optim);
        clamp_model_free(&model);
    }
}

TEST(bad_arguments_are_named)
{
    clamp_model *model = clamp_model_new(ctx);
    CHECK(!clamp_layer_norm_new(model, "a", CLAMP_SCALAR, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_layer_norm_new", "at least one axis");
    CHECK(!clamp_rms_norm_new(model, "a", CLAMP_DIMS(2), CLAMP_RMS_NORM_OPTS(.eps = -1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_rms_norm_new", "eps");
    CHECK(!clamp_group_norm_new(model, "a", 0, 4, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "4 channels", "0 groups");
    CHECK(!clamp_batch_norm_new(model, "a", -1, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "negative size");
    CHECK(!clamp_batch_norm_new(model, "a", 1, CLAMP_BATCH_NORM_LAYER_OPTS(.momentum = -1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "momentum");
    CHECK(!clamp_batch_norm_new(NULL, "a", 1, NULL));

    clamp_layer *bare = clamp_group_norm_new(model, "gn", 2, 4, CLAMP_GROUP_NORM_OPTS(.affine = 0));
    clamp_apply(bare, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(1, 6)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "gn takes [batch, 4, ...]", "[1, 6]");
    clamp_model_free(&model);
}
