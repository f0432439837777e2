#include "support/test.h"

#define D CLAMP_DIMS

static bool has_shape(const clamp_tensor *tensor, clamp_dims expected)
{
    clamp_dims shape = clamp_tensor_shape(tensor);
    return shape.count == expected.count &&
           memcmp(shape.values, expected.values, (size_t)shape.count * sizeof(int64_t)) == 0;
}

static double largest_magnitude(const clamp_tensor *tensor)
{
    double *values = values_of(tensor), most = 0;
    for (int64_t i = 0; i < clamp_tensor_count(tensor); i++)
        most = fabs(values[i]) <= most ? most : fabs(values[i]);
    free(values);
    return most;
}

TEST(parameters_start_as_pytorchs_do)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_conv2d_new(model, "a", 12, 400, D(2, 3), CLAMP_CONV_LAYER_OPTS(.groups = 2));
    clamp_conv3d_new(model, "b", 1, 2, D(3), NULL);
    clamp_conv1d_new(model, "c", 3, 2, D(5), CLAMP_CONV_LAYER_OPTS(.bias = false));
    CHECK(has_shape(clamp_model_get(model, "a.weight"), D(400, 6, 2, 3)));
    CHECK(has_shape(clamp_model_get(model, "a.bias"), D(400)));
    CHECK(has_shape(clamp_model_get(model, "b.weight"), D(2, 1, 3, 3, 3)));
    CHECK(has_shape(clamp_model_get(model, "c.weight"), D(2, 3, 5)));
    CHECK(!clamp_model_parameter_at(model, 5));
    for (int i = 0; i < 2; i++)
        CHECK_NEAR(largest_magnitude(clamp_model_parameter_at(model, i)) * sqrt(6 * 2 * 3), 0.99,
                   0.0101);
    clamp_model_free(&model);
}

TEST(a_layer_keeps_a_copy_of_its_settings)
{
    clamp_model *model = clamp_model_new(ctx);
    int64_t stride[] = {2, 1};
    clamp_layer *layer =
        clamp_conv2d_new(model, "conv", 4, 6, D(3),
                         CLAMP_CONV_LAYER_OPTS(.stride = {2, stride}, .padding = D(1),
                                               .dilation = D(1, 2), .groups = 2));
    stride[0] = 0;
    clamp_tensor *x = clamp_normal(ctx, CLAMP_F32, D(2, 4, 7, 7), 0, 1), *y = clamp_apply(layer, x);
    CHECK(has_shape(y, D(2, 6, 4, 5)));
    CHECK(same_bits(y, clamp_conv2d(x, clamp_model_get(model, "conv.weight"),
                                    clamp_model_get(model, "conv.bias"),
                                    CLAMP_CONV_OPTS(.stride = D(2, 1), .padding = D(1),
                                                    .dilation = D(1, 2), .groups = 2))));

    clamp_apply(layer, y);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "conv/conv2d#", "has 6 channels");
    clamp_model_free(&model);
}

struct job {
    clamp_layer *first, *second;
    clamp_tensor *x, *y;
};

static clamp_tensor *loss_of(void *user)
{
    const struct job *job = user;
    clamp_tensor *hidden = clamp_max_pool3d(clamp_apply(job->first, job->x), D(2), NULL);
    return clamp_mse_loss(clamp_global_avg_pool(clamp_apply(job->second, hidden)), job->y, NULL);
}

TEST(a_small_network_learns_in_every_precision)
{
    for (clamp_dtype precision = CLAMP_F32; precision <= CLAMP_BF16; precision++) {
        clamp_model *model = clamp_model_new(ctx);
        struct job job = {.x = clamp_normal(ctx, CLAMP_F32, D(4, 1, 6, 6, 6), 0, 1),
                          .y = VALUES(CLAMP_F32, D(4, 1), 1, -1, 2, 0)};
        job.first =
            clamp_conv3d_new(model, "first", 1, 4, D(3), CLAMP_CONV_LAYER_OPTS(.padding = D(1)));
        job.second = clamp_conv3d_new(model, "second", 4, 1, D(2), NULL);
        clamp_trainer *trainer =
            clamp_trainer_new(clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = 0.02)),
                              CLAMP_TRAINER_OPTS(.precision = precision));
        double before = clamp_tensor_item(loss_of(&job));
        for (int step = 0; step < 100; step++)
            clamp_trainer_step(trainer, loss_of, &job);
        CHECK(clamp_tensor_item(loss_of(&job)) < before / 20);
    }
}

TEST(bad_settings_are_named)
{
    clamp_model *model = clamp_model_new(ctx);
    CHECK(!clamp_conv2d_new(model, "a", 3, 4, D(3), CLAMP_CONV_LAYER_OPTS(.groups = 2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a: groups", "3 and 4");
    CHECK(!clamp_conv2d_new(model, "a", 3, 4, D(3), CLAMP_CONV_LAYER_OPTS(.groups = 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be positive");
    CHECK(!clamp_conv1d_new(model, "a", 3, 4, D(3, 3), NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a: the kernel has 2 numbers");
    CHECK(!clamp_conv1d_new(model, "a", -3, 4, D(3), NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "negative");
    CHECK(!clamp_conv3d_new(NULL, "a", 3, 4, D(3), NULL));
    CHECK(!clamp_model_parameter_at(model, 0));
    clamp_model_free(&model);
}
