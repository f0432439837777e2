#include "support/harness.h"

#define D CLAMP_DIMS

TEST_CASES(index_cases)

typedef clamp_tensor *index_op(clamp_tensor *x, int axis, clamp_tensor *indices);

static clamp_tensor *embedding(clamp_tensor *weight, int axis, clamp_tensor *indices)
{
    (void)axis;
    return clamp_embedding(indices, weight, NULL);
}

TEST(integers_are_picked_exactly)
{
    clamp_tensor *indices = VECTOR(CLAMP_I32, 1, 1, 0);
    CHECK_VALUES(clamp_gather(VECTOR(CLAMP_I32, -7, 16777217), 0, indices), 0, 16777217, 16777217,
                 -7);
    CHECK_VALUES(clamp_index_select(VALUES(CLAMP_U8, D(2, 2), 1, 2, 3, 255), 0, indices), 0, 3, 255,
                 3, 255, 1, 2);
}

TEST(repeated_indices_add_up_in_fp32)
{
    clamp_tensor *leaf = clamp_set_requires_grad(clamp_zeros(ctx, CLAMP_F32, D(2, 1)), true);
    clamp_tensor *rows =
        embedding(clamp_cast(leaf, CLAMP_BF16), 0, VECTOR(CLAMP_I32, 1, 1, 1, 1, 1));
    clamp_backward_with(rows,
                        CLAMP_BACKWARD_OPTS(.grad = VALUES(CLAMP_BF16, D(5, 1), 256, 1, 1, 1, 1)));
    CHECK_VALUES(clamp_grad(leaf), 0, 0, 260);
}

TEST(an_index_out_of_range_gives_nan_and_an_error)
{
    index_op *const ops[] = {clamp_gather, clamp_index_select, embedding};
    static const double bad[] = {2, -1, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(ops) * COUNT_OF(bad); i++) {
        index_op *op = ops[i / COUNT_OF(bad)];
        bool gathers = op == clamp_gather;
        double index = bad[i % COUNT_OF(bad)];
        clamp_tensor *x = clamp_set_requires_grad(VALUES(CLAMP_F16, D(2, 2), 1, 2, 3, 4), true);
        clamp_tensor *y = op(x, 0,
                             gathers ? VALUES(CLAMP_I32, D(2, 2), 1, 1, index, index)
                                     : VECTOR(CLAMP_I32, 1, index));
        CHECK(clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false)));
        CHECK(!clamp_sync(ctx));
        char text[64];
        snprintf(text, sizeof text, "index %.0f at position", index);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, text, "from 0 to 1");
        CHECK_VALUES(y, 0, 3, 4, NAN, NAN);
        CHECK_VALUES(clamp_grad(x), 0, 0, 0, 1, 1);
    }
}

/* Sums of floats differ with their order, so equal bits show that it is the order of the indices.
 */
LARGE_TEST(gradients_of_a_large_table_add_up_in_order)
{
    enum { ROWS = 50257, WIDTH = 40, COUNT = 100000 };
    static double indices[COUNT], expected[ROWS * WIDTH];
    clamp_tensor *grad = clamp_normal(ctx, CLAMP_F32, D(COUNT, WIDTH), 0, 1);
    double *terms = values_of(grad);
    uint64_t random = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        indices[i] = floor(pow(ROWS, random_between(&random, 0, 1))); /* as words are */
        double *row = expected + (int64_t)indices[i] * WIDTH;
        for (int64_t k = 0; k < WIDTH; k++)
            row[k] = (float)(row[k] + terms[i * WIDTH + k]);
    }
    clamp_tensor *weight =
        clamp_set_requires_grad(clamp_zeros(ctx, CLAMP_F32, D(ROWS, WIDTH)), true);
    clamp_backward_with(embedding(weight, 0, tensor_of(CLAMP_I32, D(COUNT), indices)),
                        CLAMP_BACKWARD_OPTS(.grad = grad));
    CHECK(same_bits(clamp_grad(weight), tensor_of(CLAMP_F32, D(ROWS, WIDTH), expected)));
    free(terms);
}

TEST(bad_picks_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3)), *list = VECTOR(CLAMP_I32, 0);
    clamp_gather(x, 0, list);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "gather#", "the input's rank");
    clamp_gather(x, 1, clamp_zeros(ctx, CLAMP_I32, D(3, 3)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "larger only on axis 1");
    clamp_index_select(x, 0, clamp_zeros(ctx, CLAMP_I32, D(1, 1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be a vector");
    clamp_index_select(x, 2, list);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_index_select(x, 0, VECTOR(CLAMP_F32, 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "indices is fp32", "must be i32");
    clamp_index_select(clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR), 0, list);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scalar");
    clamp_embedding(list, clamp_zeros(ctx, CLAMP_F32, D(0, 3)), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 0 is empty");
    clamp_embedding(list, VECTOR(CLAMP_F32, 1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[rows, width]");
    clamp_embedding(clamp_reshape(list, D(1, 1, 1, 1, 1, 1)), x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at most 5 axes");
    clamp_embedding(list, x, CLAMP_EMBEDDING_OPTS(.padding_idx = -3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "embedding#", "padding_idx is -3", "2 rows");
    clamp_embedding(list, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "weight is NULL");
}
