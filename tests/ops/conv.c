#include "support/harness.h"

#include "device/device.h"

#define D CLAMP_DIMS
#define OPTS CLAMP_CONV_OPTS

TEST_CASES(conv_cases)

LARGE_TEST(scratch_does_not_grow_with_the_batch)
{
    clamp_tensor *w = clamp_zeros(ctx, CLAMP_F32, D(1, 8, 5, 5));
    clamp_tensor *x = clamp_expand(clamp_zeros(ctx, CLAMP_F32, D(8, 36, 36)), D(400, 8, 36, 36));
    uint64_t before = clamp_context_counters(ctx)->bytes;
    clamp_conv2d(x, w, NULL, NULL);
    CHECK(clamp_context_counters(ctx)->bytes < before + (100 << 20)); /* all columns take 328 MB */
}

LARGE_TEST(sums_and_weight_gradients_are_fp32)
{
    clamp_tensor *ones = clamp_full(ctx, CLAMP_F16, D(1, 4096, 1), 1);
    CHECK_VALUES(clamp_conv1d(ones, ones, NULL, NULL), 0, 4096);

    clamp_tensor *x = VALUES(CLAMP_F32, D(1, 3), 60000, 60000, 1);
    for (int outputs = 1; outputs <= 2; outputs++) { /* depthwise, and by products */
        clamp_tensor *w =
            clamp_set_requires_grad(clamp_full(ctx, CLAMP_F32, D(outputs, 1, 1), 2), true);
        clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
        clamp_tensor *y = clamp_conv1d(x, w, clamp_full(ctx, CLAMP_F32, D(outputs), -100000), NULL);
        clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false));
        clamp_autocast_end(ctx);
        CHECK_EQ(clamp_tensor_dtype(y), CLAMP_F16);
        CHECK_VALUES(clamp_slice(y, 0, 0, 1, 1), 0, 20000, 20000, -INFINITY);
        CHECK_VALUES(clamp_slice(clamp_grad(w), 0, 0, 1, 1), 0, 120001);
    }
}

/* Evaluation runs an op again in fp32 only if it raised the flag. */
LARGE_TEST(an_overflow_is_flagged_by_every_method)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_eval_begin(model);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    for (int64_t channels = 1; channels <= 16; channels *= 2) {
        clamp_tensor *x = clamp_full(ctx, CLAMP_F16, D(channels, 16, 16), 8192);
        clamp_tensor *w = clamp_full(ctx, CLAMP_F16, D(channels, channels, 3, 3), 1);
        clamp_tensor *y = clamp_conv2d(x, w, NULL, OPTS(.padding = D(1)));
        CHECK_VALUES(clamp_max(y, CLAMP_ALL_AXES, false), 1, 9 * 8192 * (double)channels);
    }
    clamp_autocast_end(ctx);
    clamp_eval_end(model, NULL);
    clamp_model_free(&model);
}

LARGE_TEST(a_nan_reaches_only_its_own_windows)
{
    clamp_tensor *x = VALUES(CLAMP_F16, D(1, 3, 4), 1, 1, 1, 1, 1, 1, 1, NAN, 1, 1, 1, 1);
    for (int outputs = 1; outputs <= 2; outputs++) { /* depthwise, and by products */
        clamp_tensor *w = clamp_full(ctx, CLAMP_F16, D(outputs, 1, 1, 3), 1);
        clamp_tensor *y = clamp_conv2d(x, w, NULL, OPTS(.padding = D(0, 1)));
        CHECK_VALUES(clamp_slice(y, 0, 0, 1, 1), 0, 2, 3, 3, 2, 2, 3, NAN, NAN, 2, 3, 3, 2);
    }

    /* Shallow, where the vectors of a row overlap: an infinity there is counted once. */
    x = clamp_full(ctx, CLAMP_F32, D(1, 4, 11), 1);
    clamp_tensor_assign(clamp_select(clamp_select(x, 1, 3), 1, 5), VECTOR(CLAMP_F32, INFINITY));
    clamp_tensor *w = clamp_set_requires_grad(clamp_full(ctx, CLAMP_F32, D(2, 1, 1, 1), 1), true);
    clamp_tensor *y = clamp_conv2d(x, w, NULL, NULL);
    clamp_backward_with(y, CLAMP_BACKWARD_OPTS(.grad = clamp_full(ctx, CLAMP_F32, D(2, 4, 11), 1)));
    CHECK_VALUES(clamp_sum(y, D(0, 2), false), 0, 22, 22, 22, INFINITY);
    CHECK_VALUES(clamp_grad(w), 0, INFINITY, INFINITY);
}

/* ---- Winograd's method, against the products of the same values in fp32 ---- */

enum { RESULT, INPUT_GRAD, WEIGHT_GRAD, PASSES };

static void run_passes(clamp_tensor *const *in, clamp_dtype dtype, clamp_tensor **results)
{
    clamp_tensor *x = clamp_set_requires_grad(clamp_cast(in[0], CLAMP_F32), true);
    clamp_tensor *w = clamp_set_requires_grad(clamp_cast(in[1], CLAMP_F32), true);
    results[RESULT] =
        clamp_conv2d(clamp_cast(x, dtype), clamp_cast(w, dtype), NULL, OPTS(.padding = D(1)));
    clamp_backward_with(results[RESULT], CLAMP_BACKWARD_OPTS(.grad = clamp_cast(in[2], dtype)));
    results[INPUT_GRAD] = clamp_grad(x);
    results[WEIGHT_GRAD] = clamp_grad(w);
}

static double largest(clamp_tensor *x)
{
    return clamp_tensor_item(clamp_max(clamp_abs(x), CLAMP_ALL_AXES, false));
}

static void check_against_fp32(int64_t images, int64_t inputs, int64_t outputs, int64_t height,
                               int64_t width)
{
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *in[] = {clamp_uniform(ctx, CLAMP_F16, D(images, inputs, height, width), -1, 1),
                          clamp_uniform(ctx, CLAMP_F16, D(outputs, inputs, 3, 3), -1, 1),
                          clamp_uniform(ctx, CLAMP_F16, D(images, outputs, height, width), -1, 1)};
    clamp_tensor *rounded[PASSES], *full[PASSES];
    run_passes(in, CLAMP_F16, rounded);
    run_passes(in, CLAMP_F32, full);
    for (int pass = 0; pass < PASSES; pass++) {
        double error = largest(clamp_sub(rounded[pass], full[pass])) / largest(full[pass]);
        CHECKF(error <= 0x1p-11 + 4e-6, "pass %d of %lld x %lld channels is off by %g", pass,
               (long long)inputs, (long long)outputs, error);
    }
    clamp_scope_end(ctx, NULL);
}

LARGE_TEST(winograd_in_parts_matches_fp32)
{
    check_against_fp32(1, 33, 70, 7, 1301); /* tiles stream, and parts end within a row */
    if (!ctx->device->shape.for_cpu)
        return;
    check_against_fp32(9, 530, 135, 7, 7);    /* filters stream */
    check_against_fp32(1, 2100, 150, 48, 48); /* neither operand can be kept whole */

    /* CLBlast's other kernel reads a in the other order. */
    const char *tuning = clamp_tuning_get(ctx), *other;
    const char *gemmk = strstr(tuning, "GEMMK=0") ? "GEMMK=1" : "GEMMK=0";
    for (int i = 0; (other = clamp_tuning_candidate(ctx, i)) && !strstr(other, gemmk); i++)
        continue;
    CHECK(other && clamp_tuning_set(ctx, other));
    check_against_fp32(20, 21, 140, 14, 14);
    CHECK(clamp_tuning_set(ctx, tuning));
}

/* Winograd's method may spread it over a tile of 4 x 4, but no further, and never loses it. */
LARGE_TEST(a_nan_stays_within_its_tiles)
{
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, D(16, 16, 16), 1);
    clamp_tensor_assign(clamp_select(clamp_select(clamp_select(x, 0, 3), 0, 5), 0, 14),
                        clamp_full(ctx, CLAMP_F16, CLAMP_SCALAR, NAN));
    clamp_tensor *w = clamp_full(ctx, CLAMP_F16, D(16, 16, 3, 3), 1);
    double *y = values_of(clamp_conv2d(x, w, NULL, OPTS(.padding = D(1))));
    for (int i = 0; i < 16 * 16 * 16; i++) {
        int row = i / 16 % 16, column = i % 16;
        if (abs(row - 5) <= 1 && abs(column - 14) <= 1)
            CHECK(isnan(y[i]));
        else if (row / 4 != 1 || column / 4 != 3)
            CHECK_EQ(y[i], 16 * (row % 15 ? 3 : 2) * (column % 15 ? 3 : 2));
    }
    free(y);
}

TEST(bad_shapes_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(1, 4, 5, 5));
    clamp_tensor *w = clamp_zeros(ctx, CLAMP_F32, D(6, 4, 3, 3));
    clamp_conv1d(x, w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "conv1d#", "the weight must be", "[6, 4, 3, 3]");
    clamp_conv2d(x, clamp_zeros(ctx, CLAMP_F32, D(6, 4, 0, 3)), NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "kernel sizes above 0");
    clamp_conv2d(VECTOR(CLAMP_F32, 1), w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, height, width]");
    clamp_conv2d(clamp_zeros(ctx, CLAMP_F32, D(1, 4, 0, 5)), w, NULL, OPTS(.padding = D(2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 2 is empty");
    clamp_conv2d(x, w, NULL, OPTS(.groups = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "has 4 channels", "takes 8");
    clamp_conv2d(x, w, VECTOR(CLAMP_F32, 1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [6]");
    clamp_conv2d(x, w, NULL, OPTS(.dilation = D(1, 3)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "spans 7 elements of axis 3", "only 5");
    clamp_conv2d(x, NULL, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "weight", "NULL");
    clamp_conv2d(NULL, w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "input", "NULL");
}

TEST(bad_settings_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 4, 3, 3));
    const struct {
        const clamp_conv_opts *opts;
        const char *message;
    } cases[] = {
        {OPTS(.groups = 0), "groups must be positive"},
        {OPTS(.groups = 4), "divide the 2 outputs"},
        {OPTS(.stride = D(0)), "conv2d: the stride must be from 1"},
        {OPTS(.padding = D(1, -1)), "padding must be from 0"},
        {OPTS(.dilation = D(INT64_MAX)), "dilation must be from 1"},
        {OPTS(.padding = D(1, 1, 1)), "one for each of 2"},
        {OPTS(.padding = {1}), "Write it as CLAMP_DIMS(1)"},
        {OPTS(.padding = D(1000000000)), "past the limit"},
        {OPTS(.padding = D(100000)), "past the limit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        clamp_conv2d(x, x, NULL, cases[i].opts);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, cases[i].message);
    }
    clamp_unfold(x, CLAMP_SCALAR, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "unfold: the kernel needs a size");
    clamp_unfold(x, D(1000000000), CLAMP_UNFOLD_OPTS(.padding = D(500000000)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "unfold#", "past the limit");
}
