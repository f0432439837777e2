#include "support/harness.h"

#define D CLAMP_DIMS
#define OPTS CLAMP_CONV_TRANSPOSE_OPTS

TEST_CASES(conv_transpose_cases)

/* Depthwise, by products, and on a CPU by Winograd's method. */
static const int64_t channel_counts[] = {1, 2, 16};

/* In fp16. Away from the edges each sum is 9 * 8192, which is past fp16's range. */
static double large_sum(int64_t channels, clamp_tensor *bias)
{
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, D(channels, 16, 16), 8192);
    clamp_tensor *w =
        clamp_full(ctx, CLAMP_F16, D(channels, channels, 3, 3), 1.0 / (double)channels);
    clamp_tensor *y = clamp_conv_transpose2d(x, w, bias, OPTS(.padding = D(1)));
    return clamp_tensor_item(clamp_select(clamp_select(clamp_select(y, 0, 0), 0, 5), 0, 5));
}

LARGE_TEST(sums_are_rounded_once_with_the_bias)
{
    for (size_t i = 0; i < COUNT_OF(channel_counts); i++) {
        clamp_tensor *bias = clamp_full(ctx, CLAMP_F32, D(channel_counts[i]), -70000);
        CHECK_EQ(large_sum(channel_counts[i], bias), 3728);
        CHECK(isinf(large_sum(channel_counts[i], NULL)));
    }
}

/* Evaluation runs an op again in fp32 only if it raised the flag. */
LARGE_TEST(an_overflow_is_flagged)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_eval_begin(model);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    for (size_t i = 0; i < COUNT_OF(channel_counts); i++) {
        clamp_tensor *bias = clamp_full(ctx, CLAMP_F32, D(channel_counts[i]), 1);
        CHECK_NEAR(large_sum(channel_counts[i], bias), 73729, 0.25);
        CHECK_NEAR(large_sum(channel_counts[i], NULL), 73728, 0.25);
    }
    clamp_autocast_end(ctx);
    clamp_eval_end(model, NULL);
    CHECK(strstr(test_log(), "conv_transpose2d#5 overflowed fp16"));
    clamp_model_free(&model);
}

TEST(bad_shapes_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(1, 4, 5, 5));
    clamp_tensor *w = clamp_zeros(ctx, CLAMP_F32, D(4, 6, 3, 3));
    clamp_conv_transpose1d(x, w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "conv_transpose1d#", "must be [in, out / groups]");
    clamp_conv_transpose2d(VECTOR(CLAMP_F32, 1), w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, height, width]");
    clamp_conv_transpose2d(clamp_zeros(ctx, CLAMP_F32, D(1, 4, 0, 5)), w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 2 is empty");
    clamp_conv_transpose2d(x, clamp_transpose(w, 0, 1), NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "has 4 channels", "takes 6");
    clamp_conv_transpose2d(x, w, VECTOR(CLAMP_F32, 1), OPTS(.groups = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [12]");
    clamp_conv_transpose2d(NULL, w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "input", "NULL");
}

TEST(bad_settings_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 2, 3, 3));
    const struct {
        const clamp_conv_transpose_opts *opts;
        const char *message;
    } cases[] = {
        {OPTS(.groups = 0), "groups must be positive"},
        {OPTS(.groups = 4), "divide the 2 inputs"},
        {OPTS(.stride = D(0)), "conv_transpose2d: the stride must be from 1"},
        {OPTS(.output_padding = D(-1)), "output_padding must be from 0"},
        {OPTS(.stride = D(3, 2), .output_padding = D(2)), "less than the stride (2)"},
        {OPTS(.padding = D(0, 3)), "cuts 3 elements from each end of axis 3, which has only 5"},
        {OPTS(.stride = D(1000000000), .dilation = D(1000000000)), "past the limit"},
        {OPTS(.stride = D(100000)), "past the limit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        clamp_conv_transpose2d(x, x, NULL, cases[i].opts);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, cases[i].message);
    }
    clamp_model *model = clamp_model_new(ctx);
    CHECK(!clamp_conv_transpose1d_new(model, "up", 2, 2, D(3),
                                      CLAMP_CONV_TRANSPOSE_LAYER_OPTS(.output_padding = D(1))));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "up: the output_padding is 1");
    clamp_model_free(&model);
}
