#include "support/harness.h"

#include "device/device.h"

#include "tensor/tensor.h"

TEST_CASES(attention_cases)

/* On a CPU, the fused kernel's tile follows the width of the registers. */
LARGE_TEST(either_width_of_registers)
{
    int native = ctx->device->native_float_width;
    clamp_tuning_get(ctx); /* which must go by the real width */
    ctx->device->native_float_width = native >= 16 ? 8 : 16;
    const struct attention_args causal = {.causal = true};
    CHECK_OP(ATTENTION_CASE("attention", causal, VAR(2, 37, 5), VAR(2, 35, 5), VAR(2, 35, 17)));
    ctx->device->native_float_width = native;
}

static clamp_tensor *variable(clamp_dtype dtype, clamp_dims shape)
{
    return clamp_set_requires_grad(clamp_uniform(ctx, dtype, shape, -1, 1), true);
}

/* The largest difference is small beside the largest value. */
static void check_alike(const clamp_tensor *actual, const clamp_tensor *expected, const char *what)
{
    double *a = values_of(actual), *b = values_of(expected), largest = 0;
    int64_t count = clamp_tensor_count(expected), wrong = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(b[i]));
    for (int64_t i = 0; i < count; i++)
        wrong += !(fabs(a[i] - b[i]) <= 1e-5 * largest);
    CHECKF(wrong == 0 && largest > 0, "%s: %lld elements differ", what, (long long)wrong);
    free(a);
    free(b);
}

/* With the same seed, so the masks must agree across every cut of the batch. */
static void check_against_composition(int64_t batch, int64_t heads, int64_t length)
{
    clamp_dims shape = CLAMP_DIMS(batch, heads, length, 4);
    clamp_tensor *in[] = {variable(CLAMP_F32, shape), variable(CLAMP_F32, shape),
                          variable(CLAMP_F32, shape),
                          variable(CLAMP_F32, CLAMP_DIMS(heads, 1, length))};
    const clamp_backward_opts *backward = CLAMP_BACKWARD_OPTS(.grad = variable(CLAMP_F32, shape));
    clamp_seed(ctx, 5);
    clamp_tensor *fused = clamp_attention(
        in[0], in[1], in[2], CLAMP_ATTENTION_OPTS(.mask = in[3], .causal = 1, .dropout = 0.3));
    clamp_backward_with(fused, backward);
    clamp_tensor *grads[COUNT_OF(in)];
    for (size_t i = 0; i < COUNT_OF(in); i++) {
        grads[i] = clamp_grad(in[i]);
        clamp_zero_grad(in[i]);
    }

    double *future = or_exit(calloc((size_t)(length * length), sizeof *future));
    for (int64_t i = 0; i < length * length; i++)
        future[i] = i % length > i / length ? -INFINITY : 0;
    clamp_tensor *mask = clamp_add(in[3], tensor_of(CLAMP_F32, CLAMP_DIMS(length, length), future));
    free(future);
    clamp_seed(ctx, 5);
    clamp_tensor *scores =
        clamp_mul_scalar(clamp_matmul(in[0], clamp_transpose(in[1], -1, -2)), 0.5);
    clamp_tensor *composed =
        clamp_matmul(clamp_dropout(clamp_softmax(clamp_add(scores, mask), -1), 0.3), in[2]);
    clamp_backward_with(composed, backward);
    check_alike(fused, composed, "the result");
    for (size_t i = 0; i < COUNT_OF(in); i++)
        check_alike(grads[i], clamp_grad(in[i]), "a gradient");

    clamp_seed(ctx, 5);
    clamp_no_grad_begin(ctx);
    CHECK(same_bits(
        fused, clamp_attention(in[0], in[1], in[2],
                               CLAMP_ATTENTION_OPTS(.mask = in[3], .causal = 1, .dropout = 0.3))));
    clamp_no_grad_end(ctx);
}

TEST(dropout_matches_the_composition)
{
    check_against_composition(1, 1, 6);
}

LARGE_TEST(batches_in_pieces_match_the_composition)
{
    check_against_composition(5, 3, 171);
    check_against_composition(2, 3, 333);
    check_against_composition(2, 1, 600);
}

/* Long heads are cut along their queries. */
LARGE_TEST(a_head_in_pieces_matches_the_composition)
{
    int tile = ctx->device->shape.tile_elements;
    ctx->device->shape.tile_elements = 1000;
    check_against_composition(2, 2, 71);
    const struct attention_args causal = {.causal = true};
    CHECK_OP(
        ATTENTION_CASE("attention", causal, VAR(2, 9, 2), VAR(300, 2), VAR(300, 130), VAR(9, 300)),
        .dtypes = ONLY(CLAMP_F16));
    ctx->device->shape.tile_elements = tile;
}

LARGE_TEST(a_fully_masked_row_gives_zeros_and_zero_gradients)
{
    clamp_tensor *masks[] = {
        VALUES(CLAMP_U8, CLAMP_DIMS(2, 2), 0, 0, 0, 1),
        VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), -INFINITY, -INFINITY, -INFINITY, 0)};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        clamp_tensor *query = variable(CLAMP_F16, CLAMP_DIMS(2, 1)),
                     *key = variable(CLAMP_F16, CLAMP_DIMS(2, 1));
        clamp_tensor *value =
            clamp_set_requires_grad(VALUES(CLAMP_F16, CLAMP_DIMS(2, 1), 5, 7), true);
        clamp_tensor *out =
            clamp_attention(query, key, value, CLAMP_ATTENTION_OPTS(.mask = masks[i]));
        CHECK_VALUES(out, 0, 0, 7);
        clamp_backward(clamp_sum(out, CLAMP_ALL_AXES, false));
        CHECK_VALUES(clamp_grad(query), 0, 0, 0);
        CHECK_VALUES(clamp_grad(key), 0, 0, 0);
        CHECK_VALUES(clamp_grad(value), 0, 0, 1);
    }
}

LARGE_TEST(scores_do_not_overflow_before_they_are_scaled)
{
    clamp_tensor *query = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(1, 64), 40);
    clamp_tensor *key =
        clamp_expand(VALUES(CLAMP_F16, CLAMP_DIMS(2, 1), 40, 39), CLAMP_DIMS(2, 64));
    clamp_tensor *identity = VALUES(CLAMP_F16, CLAMP_DIMS(2, 2), 1, 0, 0, 1);
    CHECK_VALUES(clamp_attention(query, key, identity, NULL), 0, 1, 0);
    CHECK_VALUES(clamp_attention(query, key, identity, CLAMP_ATTENTION_OPTS(.scale = 1)), 0, 1, 0);
}

LARGE_TEST(nan_and_infinity_spoil_their_row)
{
    clamp_tensor *query = VALUES(CLAMP_BF16, CLAMP_DIMS(3, 1), NAN, INFINITY, 1);
    clamp_tensor *ones = VALUES(CLAMP_BF16, CLAMP_DIMS(2, 1), 1, 1);
    CHECK_VALUES(clamp_attention(query, ones, ones, NULL), 0, NAN, NAN, 1);
}

/* The first tiles of keys are all masked, and the maximum grows in each later one. */
LARGE_TEST(keys_that_come_late_outweigh_the_rest)
{
    double positions[600];
    for (int i = 0; i < 600; i++)
        positions[i] = i;
    clamp_tensor *position = tensor_of(CLAMP_F32, CLAMP_DIMS(600, 1), positions);
    clamp_tensor *mask = clamp_compare_scalar(clamp_transpose(position, 0, 1), CLAMP_GE, 300);
    clamp_tensor *query = VALUES(CLAMP_F32, CLAMP_DIMS(3, 1), 200, -200, 0);
    CHECK_VALUES(clamp_attention(query, position, position, CLAMP_ATTENTION_OPTS(.mask = mask)),
                 1e-3, 599, 300, 449.5);
}

static double peak_bytes_for(int64_t length)
{
    clamp_context *other = clamp_open(NULL);
    other->device->shape.tile_elements = 1 << 18; /* a CPU's, as a GPU's takes long heads to fill */
    clamp_tensor *x = clamp_set_requires_grad(
        clamp_uniform(other, CLAMP_F16, CLAMP_DIMS(length, 16), -1, 1), true);
    clamp_tensor *out = clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.causal = 1));
    CHECK(clamp_backward_with(out, CLAMP_BACKWARD_OPTS(.grad = out)) && clamp_sync(other));
    double bytes = (double)clamp_context_counters(other)->peak_bytes;
    clamp_close(&other);
    return bytes;
}

LARGE_TEST(long_sequences_keep_their_digits_in_linear_memory)
{
    bool is_tiled = ctx->device->shape.for_cpu;
    int64_t keys = is_tiled ? 3000000 : 4096;
    clamp_tensor *query = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(1, 1), 1);
    clamp_tensor *value = VALUES(CLAMP_F16, CLAMP_DIMS(1, 2), 1, 0.7);
    CHECK_VALUES(clamp_attention(query, clamp_expand(query, CLAMP_DIMS(keys, 1)),
                                 clamp_expand(value, CLAMP_DIMS(keys, 2)), NULL),
                 5e-4, 1, 0.7);
    int64_t length = is_tiled ? 600 : 300;
    CHECK(peak_bytes_for(10 * length) <= 11 * peak_bytes_for(length));
}

LARGE_TEST(heads_are_joined_without_a_copy)
{
    clamp_tensor *packed = variable(CLAMP_F16, CLAMP_DIMS(2, 5, 9, 4));
    clamp_tensor *heads = clamp_transpose(packed, 1, 2);
    clamp_tensor *out =
        clamp_attention(clamp_slice(heads, 1, 0, 3, 1), clamp_slice(heads, 1, 3, 6, 1),
                        clamp_slice(heads, 1, 6, 9, 1), NULL);
    CHECK(tensor_is_contiguous(clamp_transpose(out, 1, 2)));
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3, 4));
    clamp_attention(x, VECTOR(CLAMP_F32, 1), x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "attention#", "key must be [..., length, size]");
    clamp_attention(x, x, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "value is NULL");
    clamp_attention(x, x, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(3, 3, 4)), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "do not broadcast");
    clamp_attention(x, clamp_slice(x, 2, 0, 2, 1), x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "same last size");
    clamp_attention(x, x, clamp_slice(x, 1, 0, 2, 1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "same length");
    clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.mask = x));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "mask must broadcast", "[2, 3, 3]");
    clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.mask = VECTOR(CLAMP_I32, 1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "mask is i32");
    clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.scale = NAN));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scale");
    clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.dropout = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "dropout probability");
    clamp_tensor *endless = clamp_expand(VECTOR(CLAMP_F32, 1), CLAMP_DIMS(100000, 1));
    clamp_attention(endless, endless, endless, CLAMP_ATTENTION_OPTS(.dropout = 0.5));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[100000, 100000]", "limit");
}

TEST(heads_that_form_no_groups_are_named)
{
    clamp_tensor *query = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(4, 1, 2));
    clamp_tensor *two = clamp_slice(query, 0, 0, 2, 1), *three = clamp_slice(query, 0, 0, 3, 1);
    clamp_attention(query, three, three, CLAMP_ATTENTION_OPTS(.enable_gqa = 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "key ([3, 1, 2])", "divides the query's");
    clamp_attention(query, two, two, CLAMP_ATTENTION_OPTS(.enable_gqa = 1, .mask = two));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "one head, or the query's 4");
}
