#include "support/harness.h"

TEST_CASES(select_cases)

TEST(topk_puts_nan_first_and_the_earlier_of_equals)
{
    clamp_tensor *x = VECTOR(CLAMP_F16, -0.0, -INFINITY, NAN, 0, -1, INFINITY, -0.0), *indices;
    CHECK_VALUES(clamp_topk(x, 7, 0, &indices), 0, NAN, INFINITY, 0, 0, 0, -1, -INFINITY);
    CHECK_VALUES(indices, 0, 2, 5, 0, 3, 6, 4, 1);
    CHECK_VALUES(clamp_topk(VECTOR(CLAMP_I32, 16777216, INT32_MIN, 16777217), 2, 0, NULL), 0,
                 16777217, 16777216);
    CHECK_VALUES(clamp_cumsum(VECTOR(CLAMP_I32, 16777216, 1), 0), 0, 16777216, 16777217);
}

/* Within five standard errors. */
static void check_shares(clamp_tensor *samples, const double *shares, int classes)
{
    double *values = values_of(samples), count = (double)clamp_tensor_count(samples);
    for (int each = 0; each < classes; each++) {
        double hits = 0, share = shares[each];
        for (int i = 0; i < count; i++)
            hits += values[i] == each;
        CHECK_NEAR(hits / count, share, 5 * sqrt(share * (1 - share) / count));
    }
    free(values);
}

LARGE_TEST(samples_follow_their_weights)
{
    clamp_tensor *weights = VECTOR(CLAMP_F16, 0, 2, 0, 6, 12, 0);
    const double first[] = {0, 0.1, 0, 0.3, 0.6, 0};
    check_shares(clamp_multinomial(weights, 20000, true), first, 6);

    clamp_tensor *rows = clamp_expand(weights, CLAMP_DIMS(20000, 6));
    clamp_tensor *pairs = clamp_multinomial(rows, 2, false);
    const double second[] = {0,
                             0.1 * (0.3 / 0.7 + 0.6 / 0.4),
                             0,
                             0.3 * (0.1 / 0.9 + 0.6 / 0.4),
                             0.6 * (0.1 / 0.9 + 0.3 / 0.7),
                             0};
    check_shares(clamp_select(pairs, 1, 0), first, 6);
    check_shares(clamp_select(pairs, 1, 1), second, 6);

    CHECK(!same_bits(pairs, clamp_multinomial(rows, 2, false)));
    clamp_seed(ctx, 0);
    clamp_multinomial(weights, 1, true);
    CHECK(same_bits(pairs, clamp_multinomial(rows, 2, false)));
}

TEST(weights_that_cannot_be_drawn_from_are_errors)
{
    clamp_tensor *rows[] = {VECTOR(CLAMP_F32, 1, -1, 1), VECTOR(CLAMP_F32, 1, NAN, 1),
                            VECTOR(CLAMP_F32, 1, INFINITY, 1), VECTOR(CLAMP_F32, 0, 0, 0)};
    for (size_t i = 0; i < 2 * COUNT_OF(rows); i++) {
        clamp_multinomial(rows[i / 2], 2, i % 2);
        clamp_sync(ctx);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "multinomial#", "negative, not finite or too few");
    }
    clamp_multinomial(VECTOR(CLAMP_F32, 0, 1, 0), 2, false);
    clamp_sync(ctx);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "too few");
    clamp_multinomial(rows[0], 4, false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "4 of 3 elements cannot be chosen");
    clamp_topk(rows[0], -1, 0, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "-1 of 3 elements");
    clamp_topk(rows[0], 1, 1, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 1");
}
