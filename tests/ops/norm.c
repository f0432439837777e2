/* Layer, RMS, group and batch norm, and L2 normalisation. */
#include "support/harness.h"

#include "autograd/state.h"

TEST_CASES(norm_cases)

LARGE_TEST(normalize_leaves_zeros)
{
    CHECK_VALUES(clamp_normalize(VECTOR(CLAMP_F16, 0, 0), 0, 1e-12), 0, 0, 0);
}

TEST(squares_do_not_leave_the_range)
{
    CHECK_VALUES(clamp_rms_norm(VECTOR(CLAMP_F16, 300, 400), CLAMP_DIMS(2), NULL, 1e-6), 5e-4,
                 0.8485, 1.1314);
    clamp_tensor *huge = VALUES(CLAMP_F32, CLAMP_DIMS(1, 2), 3e30, 4e30);
    CHECK_VALUES(clamp_rms_norm(huge, CLAMP_DIMS(2), NULL, 1e-6), 1e-4, 0.8485, 1.1314);
    CHECK_VALUES(clamp_layer_norm(huge, CLAMP_DIMS(2), NULL, NULL, 1e-5), 1e-6, -1, 1);
    CHECK_VALUES(clamp_group_norm(huge, 1, NULL, NULL, 1e-5), 0, NAN, NAN);
    clamp_tensor *mixed = VALUES(CLAMP_F32, CLAMP_DIMS(2, 3), 3e30, 3, 3e-30, 4e30, 4, 4e-30);
    CHECK_VALUES(clamp_normalize(mixed, 0, 0), 1e-6, 0.6, 0.6, 0.6, 0.8, 0.8, 0.8);
}

/* Every norm that subtracts a mean, over all of x. */
static clamp_tensor *centred(enum norm_kind kind, clamp_tensor *x, int64_t channels)
{
    if (kind == LAYER_NORM)
        return clamp_layer_norm(x, clamp_tensor_shape(x), NULL, NULL, 1e-12);
    if (kind == GROUP_NORM)
        return clamp_group_norm(clamp_reshape(x, CLAMP_DIMS(1, channels, -1)), 1, NULL, NULL,
                                1e-12);
    return clamp_batch_norm(clamp_reshape(x, CLAMP_DIMS(channels, 1, -1)), NULL, NULL, NULL, NULL,
                            CLAMP_BATCH_NORM_OPTS(.training = 1, .eps = 1e-12));
}

static const enum norm_kind CENTRED_KINDS[] = {LAYER_NORM, GROUP_NORM, BATCH_NORM};

TEST(a_large_mean_does_not_cancel_the_variance_and_nan_spreads)
{
    for (size_t i = 0; i < COUNT_OF(CENTRED_KINDS); i++) {
        clamp_tensor *x = VECTOR(CLAMP_F32, 1e6, 1e6 + 2, 1e6 + 2, 1e6);
        CHECK_VALUES(centred(CENTRED_KINDS[i], x, 2), 1e-6, -1, 1, 1, -1);
        CHECK_VALUES(centred(CENTRED_KINDS[i], VECTOR(CLAMP_F16, 1, NAN), 2), 0, NAN, NAN);
    }
    CHECK_VALUES(clamp_normalize(VECTOR(CLAMP_F16, 1, NAN), 0, 1e-12), 0, NAN, NAN);
}

LARGE_TEST(a_long_constant_input_gives_exact_zeros)
{
    clamp_tensor *x = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(7, 150001), 1000.1);
    for (size_t i = 0; i < COUNT_OF(CENTRED_KINDS); i++)
        CHECK_VALUES(clamp_sum(clamp_abs(centred(CENTRED_KINDS[i], x, 7)), CLAMP_ALL_AXES, false),
                     0, 0);
}

TEST(training_moves_only_finite_running_statistics)
{
    /* Strided, with the mean and the variance side by side. */
    clamp_tensor *both = VALUES(CLAMP_F32, CLAMP_DIMS(3, 2), 0, 1, 0, 1, 10, 20);
    clamp_tensor *mean = clamp_reshape(clamp_slice(both, 1, 0, 1, 1), CLAMP_DIMS(3));
    clamp_tensor *var = clamp_reshape(clamp_slice(both, 1, 1, 2, 1), CLAMP_DIMS(3));
    clamp_tensor *x =
        VALUES(CLAMP_F16, CLAMP_DIMS(2, 3, 2), 1, 2, 1, INFINITY, 4, 4, 3, 6, 1, 1, 4, 4);
    const clamp_batch_norm_opts *training = CLAMP_BATCH_NORM_OPTS(.training = 1, .momentum = 0.25);
    clamp_batch_norm(x, mean, var, NULL, NULL, training);
    CHECK_VALUES(both, 1e-6, 0.75, 0.75 + 0.25 * 14 / 3, 0, 1, 8.5, 15);

    clamp_batch_norm(x, mean, var, NULL, NULL, NULL);
    clamp_batch_norm(clamp_slice(x, 0, 0, 0, 1), mean, var, NULL, NULL, training);
    autograd_state(ctx)->pass.is_rerun = true;
    clamp_batch_norm(x, mean, var, NULL, NULL, training);
    autograd_state(ctx)->pass.is_rerun = false;
    CHECK_VALUES(both, 1e-6, 0.75, 0.75 + 0.25 * 14 / 3, 0, 1, 8.5, 15);
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_tensor *two = VECTOR(CLAMP_F32, 1, 1), *three = VECTOR(CLAMP_F32, 1, 1, 1);
    clamp_layer_norm(x, CLAMP_DIMS(2), NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "layer_norm#", "must end in [2]");
    clamp_layer_norm(x, CLAMP_DIMS(1, 2, 3), NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must end in [1, 2, 3]");
    clamp_layer_norm(x, CLAMP_DIMS(3), three, two, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [3]");
    clamp_rms_norm(x, CLAMP_SCALAR, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at least one axis");
    clamp_normalize(x, 0, NAN);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "eps");
    clamp_normalize(x, 2, 1e-12);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_group_norm(x, 2, NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 channels", "2 groups");
    clamp_group_norm(x, 0, NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "0 groups");
    clamp_group_norm(two, 1, NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, ...]");

    const clamp_batch_norm_opts *training = CLAMP_BATCH_NORM_OPTS(.training = 1);
    clamp_batch_norm(x, NULL, NULL, NULL, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "evaluation needs");
    clamp_batch_norm(x, three, NULL, NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "both");
    clamp_batch_norm(x, three, two, NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "running_var must be [3]");
    clamp_batch_norm(x, three, VECTOR(CLAMP_F16, 1, 1, 1), NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "running_var must be fp32");
    clamp_batch_norm(x, clamp_expand(VECTOR(CLAMP_F32, 0), CLAMP_DIMS(3)), three, NULL, NULL,
                     training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "running_mean is an expanded view");
    clamp_batch_norm(clamp_slice(x, 0, 0, 1, 1), NULL, NULL, NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "more than one value");
    clamp_batch_norm(x, three, three, NULL, NULL, CLAMP_BATCH_NORM_OPTS(.momentum = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "momentum");
}
