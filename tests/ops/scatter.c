#include "support/harness.h"

#define D CLAMP_DIMS

TEST_CASES(scatter_cases)

typedef clamp_tensor *scatter_op(clamp_tensor *x, int axis, clamp_tensor *indices,
                                 clamp_tensor *source);

TEST(integers_are_placed_exactly)
{
    clamp_tensor *indices = VECTOR(CLAMP_I32, 2, 0, 2);
    CHECK_VALUES(clamp_scatter(VECTOR(CLAMP_I32, 1, 16777217, 3), 0, indices,
                               VECTOR(CLAMP_I32, 4, -5, 16777219)),
                 0, -5, 16777217, 16777219);
    clamp_tensor *bytes =
        clamp_scatter(VECTOR(CLAMP_U8, 1, 2, 3), 0, indices, VECTOR(CLAMP_U8, 4, 5, 255));
    CHECK_EQ(clamp_tensor_dtype(bytes), CLAMP_U8);
    CHECK_VALUES(bytes, 0, 5, 2, 255);
}

TEST(floats_promote_and_sums_are_rounded_once)
{
    clamp_tensor *x = VECTOR(CLAMP_BF16, 256, 7), *zeros = clamp_expand(VECTOR(CLAMP_I32, 0), D(4));
    CHECK_VALUES(clamp_scatter(x, 0, zeros, VECTOR(CLAMP_F32, 1, 2, 3, 257)), 0, 257, 7);
    clamp_tensor *sums = clamp_scatter_add(x, 0, zeros, VECTOR(CLAMP_BF16, 1, 1, 1, 1));
    CHECK_EQ(clamp_tensor_dtype(sums), CLAMP_BF16);
    CHECK_VALUES(sums, 0, 260, 7);
}

/* Evaluation runs an op again in fp32 only if it raised the flag. */
TEST(an_overflow_is_flagged)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *x = VECTOR(CLAMP_F16, 60000), *index = VECTOR(CLAMP_I32, 0);
    clamp_eval_begin(model);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O2);
    CHECK_EQ(clamp_tensor_dtype(clamp_scatter(x, 0, index, VECTOR(CLAMP_F32, 1))), CLAMP_F16);
    CHECK_VALUES(clamp_scatter(x, 0, index, VECTOR(CLAMP_F32, 70000)), 0, 70000);
    CHECK_VALUES(clamp_scatter_add(x, 0, index, x), 0, 120000);
    clamp_autocast_end(ctx);
    clamp_eval_end(model, NULL);
    clamp_model_free(&model);
}

TEST(an_index_out_of_range_gives_nan_and_an_error)
{
    static const double bad[] = {2, -1, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < 2 * COUNT_OF(bad); i++) {
        scatter_op *op = i % 2 ? clamp_scatter_add : clamp_scatter;
        clamp_tensor *source = clamp_set_requires_grad(VALUES(CLAMP_F16, D(2, 1), 5, 6), true);
        clamp_tensor *y = op(VALUES(CLAMP_F16, D(2, 2), 1, 2, 3, 4), 0,
                             VALUES(CLAMP_I32, D(2, 1), 1, bad[i / 2]), source);
        CHECK(clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false)));
        CHECK(!clamp_sync(ctx));
        char text[64];
        snprintf(text, sizeof text, "index %.0f at position 1", bad[i / 2]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scatter", text, "from 0 to 1");
        CHECK_VALUES(y, 0, NAN, NAN, NAN, NAN);
        CHECK_VALUES(clamp_grad(source), 0, 1, 0);
    }
    clamp_tensor *y =
        clamp_scatter(VECTOR(CLAMP_I32, 1, 2), 0, VECTOR(CLAMP_I32, 2, 1), VECTOR(CLAMP_I32, 5, 6));
    CHECK(!clamp_sync(ctx));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "index 2 at position 0");
    CHECK_VALUES(y, 0, 1, 6);
}

/* Sums of floats differ with their order, so equal bits show that it is that of the indices. */
LARGE_TEST(many_repeated_indices_go_in_order)
{
    enum { LENGTH = 100000, COUNT = 500000 };
    static double indices[COUNT], last[LENGTH], sums[LENGTH];
    clamp_tensor *source = clamp_normal(ctx, CLAMP_F32, D(COUNT), 0, 1);
    double *terms = values_of(source);
    uint64_t random = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        int64_t index = (int64_t)pow(LENGTH, random_between(&random, 0, 1));
        indices[i] = (double)index;
        last[index] = terms[i];
        sums[index] = (float)(sums[index] + terms[i]);
    }
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(LENGTH));
    clamp_tensor *at = tensor_of(CLAMP_I32, D(COUNT), indices);
    CHECK(same_bits(clamp_scatter(x, 0, at, source), tensor_of(CLAMP_F32, D(LENGTH), last)));
    CHECK(same_bits(clamp_scatter_add(x, 0, at, source), tensor_of(CLAMP_F32, D(LENGTH), sums)));
    free(terms);
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3));
    clamp_tensor *indices = clamp_zeros(ctx, CLAMP_I32, D(2, 3));
    clamp_scatter(x, 0, VECTOR(CLAMP_I32, 0), VECTOR(CLAMP_F32, 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scatter#", "the input's rank");
    clamp_scatter(clamp_transpose(x, 0, 1), 0, indices, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "larger only on axis 0");
    clamp_scatter(x, 2, indices, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_scatter_add(x, 0, indices, VECTOR(CLAMP_F32, 1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scatter_add#", "the shape of the indices");
    clamp_scatter(x, 0, indices, indices);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "one integer type", "source: i32");
    clamp_scatter_add(indices, 0, indices, indices);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "input is i32", "a float type");
    clamp_scatter(clamp_zeros(ctx, CLAMP_F32, D(0, 3)), 0, indices, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 0 is empty");
    clamp_scatter(x, 0, indices, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "source is NULL");
}
