#include "support/harness.h"

static clamp_tensor *run_widen(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_cast(in[0], CLAMP_F32);
}

static struct array copy_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array out = array_new(in->rank, in->dims);
    memcpy(out.data, in->data, (size_t)in->count * sizeof *in->data);
    return out;
}

TEST(casts)
{
    CHECK_OP("cast", run_widen, copy_reference, NULL, {VAR(3, 19)});
    CHECK_OP("cast_empty", run_widen, copy_reference, NULL, {VAR(3, 0)});
}

TEST(casts_round_to_nearest_even)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 65519, 65520, 0x1p-25, 2049, 2051, NAN);
    CHECK_VALUES(clamp_cast(x, CLAMP_F16), 0, 65504, INFINITY, 0, 2048, 2052, NAN);
    CHECK_VALUES(clamp_cast(VECTOR(CLAMP_F16, 257, 259, NAN), CLAMP_BF16), 0, 256, 260, NAN);
}

TEST(casts_to_integers_truncate_and_saturate)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 2.9, -2.9, 300, 3e9, -INFINITY, NAN);
    CHECK_VALUES(clamp_cast(x, CLAMP_I32), 0, 2, -2, 300, INT32_MAX, INT32_MIN, 0);
    CHECK_VALUES(clamp_cast(x, CLAMP_U8), 0, 2, 0, 255, 255, 0, 0);
    CHECK_VALUES(clamp_cast(VECTOR(CLAMP_I32, 16777217), CLAMP_I32), 0, 16777217);
    CHECK_VALUES(clamp_cast(VECTOR(CLAMP_U8, 0, 255), CLAMP_I32), 0, 0, 255);
    CHECK(!clamp_requires_grad(clamp_cast(clamp_set_requires_grad(x, true), CLAMP_I32)));
}

TEST(a_gradient_passes_a_narrowing_cast_in_16_bits)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1), true);
    clamp_backward_with(clamp_cast(x, CLAMP_F16),
                        CLAMP_BACKWARD_OPTS(.grad = VECTOR(CLAMP_F32, 2049)));
    CHECK_VALUES(clamp_grad(x), 0, 2048);
}

static clamp_tensor *run_compare(clamp_tensor **in, const void *args)
{
    return clamp_compare(in[0], *(const clamp_relation *)args, in[1]);
}

static struct array compare_reference(const struct array *in, const void *args)
{
    struct array out = array_broadcast(in);
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count; i++) {
        array_coordinates(&out, i, at);
        double a = *array_at(&in[0], out.rank, at), b = *array_at(&in[1], out.rank, at);
        const bool holds[] = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
        out.data[i] = holds[*(const clamp_relation *)args];
    }
    return out;
}

#define CHECK_COMPARE(relation, ...)                                                               \
    CHECK_OP("compare", run_compare, compare_reference, &(clamp_relation){relation}, {__VA_ARGS__})

TEST(comparisons_broadcast)
{
    CHECK_COMPARE(CLAMP_LT, FIXED_IN(-2, 2, 3, 1), FIXED_IN(-2, 2, 19));
    CHECK_COMPARE(CLAMP_NE, MASK_OF(2, 19), MASK_OF(19));
    CHECK_COMPARE(CLAMP_GE, FIXED_IN(0, 3, 2, 5), INDICES_BELOW(3, 5));
    CHECK_COMPARE(CLAMP_EQ, MASK_OF(0, 5), INDICES_BELOW(3, 5));
}

LARGE_TEST(every_relation)
{
    for (clamp_relation relation = CLAMP_EQ; relation <= CLAMP_GE; relation++) {
        CHECK_COMPARE(relation, INDICES_BELOW(3, 5, 7), INDICES_BELOW(3, 7));
        CHECK_COMPARE(relation, MASK_OF(4099), INDICES_BELOW(3, 1));
        CHECK_COMPARE(relation, MASK_OF(2, 4099), MASK_OF(4099));
    }
}

TEST(large_integers_are_compared_exactly)
{
    clamp_tensor *x = VECTOR(CLAMP_I32, 16777216, 16777217, INT32_MIN, INT32_MIN + 1, INT32_MAX);
    CHECK_VALUES(clamp_compare(x, CLAMP_EQ, VECTOR(CLAMP_I32, 16777217)), 0, 0, 1, 0, 0, 0);
    CHECK_VALUES(clamp_compare_scalar(x, CLAMP_GE, 16777217), 0, 0, 1, 0, 0, 1);
    CHECK_VALUES(clamp_compare_scalar(x, CLAMP_EQ, INT32_MIN), 0, 0, 0, 1, 0, 0);
    CHECK_VALUES(clamp_compare_scalar(x, CLAMP_LT, 0x1p31), 0, 1, 1, 1, 1, 1);
    CHECK_VALUES(clamp_compare(x, CLAMP_GT, VECTOR(CLAMP_F32, 16777216)), 0, 0, 1, 0, 0, 1);
}

TEST(nan_is_only_unequal)
{
    clamp_tensor *x = VECTOR(CLAMP_F16, NAN);
    for (clamp_relation relation = CLAMP_EQ; relation <= CLAMP_GE; relation++) {
        CHECK_VALUES(clamp_compare(x, relation, x), 0, relation == CLAMP_NE);
        CHECK_VALUES(clamp_compare_scalar(VECTOR(CLAMP_I32, 1), relation, NAN), 0,
                     relation == CLAMP_NE);
    }
}

TEST(bad_conversions_are_named)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    clamp_cast(x, (clamp_dtype)9);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "9");
    clamp_compare(x, (clamp_relation)6, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "6 is not a clamp_relation");
    clamp_compare(x, CLAMP_EQ, VECTOR(CLAMP_F32, 1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "do not broadcast", "[2]", "[3]");
    clamp_compare(x, CLAMP_EQ, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "b is NULL");
}
