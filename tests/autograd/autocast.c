#include "support/test.h"

static clamp_tensor *matrix(clamp_dtype dtype)
{
    return clamp_full(ctx, dtype, CLAMP_DIMS(2, 2), 1);
}

/* The result types of matmul, exp, sum, relu of 16 bits and a mixed add, as one word. */
static const char *types_now(clamp_dtype low)
{
    static char word[6];
    clamp_tensor *wide = matrix(CLAMP_F32), *narrow = matrix(low);
    clamp_tensor *results[] = {clamp_matmul(wide, wide), clamp_exp(narrow),
                               clamp_sum(narrow, CLAMP_ALL_AXES, false), clamp_relu(narrow),
                               clamp_add(wide, narrow)};
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        clamp_dtype dtype = clamp_tensor_dtype(results[i]);
        word[i] = (char)(dtype == CLAMP_F32 ? 'F' : dtype == low ? 'L' : '?');
    }
    return word;
}

TEST(each_level_follows_its_column_of_the_table)
{
    static const char *const expected[] = {"FFFFF", "LFFLF", "LLFLL", "LLLLL"};
    for (clamp_dtype low = CLAMP_F16; low <= CLAMP_BF16; low++) {
        CHECK(strcmp(types_now(low), "FLFLF") == 0);
        for (clamp_level level = CLAMP_O0; level <= CLAMP_O3; level++) {
            clamp_autocast_begin(ctx, low, level);
            const char *types = types_now(low);
            CHECKF(strcmp(types, expected[level]) == 0, "O%d gives %s", level, types);
            clamp_autocast_end(ctx);
        }
    }
    CHECK(clamp_tensor_dtype(clamp_add(matrix(CLAMP_F16), matrix(CLAMP_BF16))) == CLAMP_F32);
}

TEST(regions_nest_and_can_be_switched_off)
{
    clamp_tensor *x = matrix(CLAMP_F32);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_autocast_begin_off(ctx);
    CHECK(clamp_tensor_dtype(clamp_matmul(x, x)) == CLAMP_F32);
    clamp_autocast_begin(ctx, CLAMP_BF16, CLAMP_O1);
    CHECK(clamp_tensor_dtype(clamp_matmul(x, x)) == CLAMP_BF16);
    clamp_autocast_end(ctx);
    clamp_autocast_end(ctx);
    CHECK(clamp_tensor_dtype(clamp_matmul(x, x)) == CLAMP_F16);
    clamp_autocast_end(ctx);
}

TEST(products_compute_with_rounded_inputs)
{
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    CHECK_VALUES(clamp_matmul(VECTOR(CLAMP_F32, 2049, -2048), VECTOR(CLAMP_F32, 1, 1)), 0, 0);
    clamp_autocast_end(ctx);
}

TEST(constants_that_16_bits_would_lose_give_fp32)
{
    clamp_tensor *zero = VECTOR(CLAMP_F16, 0), *mask = VECTOR(CLAMP_U8, 1);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O2);
    CHECK_VALUES(clamp_add_scalar(zero, 1e-20), 1e-27, 1e-20);
    CHECK_VALUES(clamp_masked_fill(zero, mask, -1e9), 0, -1e9);
    CHECK(clamp_tensor_dtype(clamp_add_scalar(zero, 1e-5)) == CLAMP_F16);
    CHECK(clamp_tensor_dtype(clamp_masked_fill(zero, mask, -INFINITY)) == CLAMP_F16);
    CHECK(clamp_tensor_dtype(clamp_mul_scalar(clamp_sum(zero, CLAMP_ALL_AXES, false), 2)) ==
          CLAMP_F32);
    clamp_autocast_end(ctx);
}

TEST(the_policy_can_be_read_and_changed_per_op_and_site)
{
    CHECK(clamp_policy_get_op(ctx, "matmul", CLAMP_O1) == CLAMP_RULE_LOW);
    CHECK(clamp_policy_get_op(ctx, "exp", CLAMP_O1) == CLAMP_RULE_FLOAT);
    CHECK(clamp_policy_get_op(ctx, "add", CLAMP_O1) == CLAMP_RULE_WIDEST);
    for (int i = 0; clamp_op_name(ctx, i); i++)
        CHECK(clamp_policy_get_op(ctx, clamp_op_name(ctx, i), CLAMP_O2) != CLAMP_RULE_DEFAULT);

    clamp_policy_set_op(ctx, "exp", CLAMP_RULE_LOW);
    clamp_policy_set_site(ctx, "block2.*/exp#1", CLAMP_RULE_FLOAT);
    CHECK(clamp_policy_get_op(ctx, "exp", CLAMP_O1) == CLAMP_RULE_LOW);
    for (int step = 0; step < 2; step++) {
        clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
        clamp_scope_begin(ctx, "block2");
        clamp_scope_begin(ctx, "attn");
        for (int use = 0; use < 3; use++)
            CHECK(clamp_tensor_dtype(clamp_exp(matrix(CLAMP_F32))) ==
                  (use == 1 ? CLAMP_F32 : CLAMP_F16));
        clamp_scope_end(ctx, NULL);
        clamp_scope_end(ctx, NULL);
        clamp_autocast_end(ctx);
    }
    clamp_policy_set_op(ctx, "exp", CLAMP_RULE_DEFAULT);
    clamp_policy_set_site(ctx, "block2.*/exp#1", CLAMP_RULE_DEFAULT);
    CHECK(clamp_policy_get_op(ctx, "exp", CLAMP_O1) == CLAMP_RULE_FLOAT);

    clamp_policy_set_op(ctx, "mathmul", CLAMP_RULE_FLOAT);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no op \"mathmul\"");
    clamp_policy_set_site(ctx, "fc1", CLAMP_RULE_FLOAT);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "can match no site");
}

TEST(each_cast_is_logged)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *fc = clamp_linear_new(model, "fc", 2, 2, NULL);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O1);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_exp(clamp_apply(fc, matrix(CLAMP_F32)));
    clamp_autocast_end(ctx);
    CHECK(strstr(test_log(), "cast: op linear, site fc/linear#0, input from fp32 to fp16\n"));
    CHECK(strstr(test_log(), "site fc/linear#0, weight from fp32 to fp16 (cached)\n"));
    CHECK(strstr(test_log(), "cast: op exp, site exp#0, input from fp16 to fp32\n"));
}
