#include "support/harness.h"

#include "blas/state.h"

#include "tensor/tensor.h"

struct attention_args {
    bool causal, boolean;
    double scale;
};

static clamp_tensor *run_attention(clamp_tensor **in, const void *args)
{
    const struct attention_args *attention = args;
    return clamp_attention(in[0], in[1], in[2],
                           CLAMP_ATTENTION_OPTS(.mask = in[3], .causal = attention->causal,
                                                .scale = attention->scale));
}

/* The element in one row and column of the matrix that `at` lies in. */
static double entry(const struct array *array, int rank, const int64_t *at, int64_t row,
                    int64_t column)
{
    int64_t moved[CLAMP_MAX_RANK];
    memcpy(moved, at, sizeof moved);
    moved[rank - 2] = row;
    moved[rank - 1] = column;
    return *array_at(array, rank, moved);
}

static double exp_score(const struct array *in, const struct attention_args *attention, int rank,
                        const int64_t *at, int64_t key)
{
    int64_t query = at[rank - 2], size = in[0].dims[in[0].rank - 1];
    double score = 0, mask = in[3].data ? entry(&in[3], rank, at, query, key) : 0;
    if ((attention->causal && key > query) || (attention->boolean && mask == 0))
        return 0;
    for (int64_t k = 0; k < size; k++)
        score += entry(&in[0], rank, at, query, k) * entry(&in[1], rank, at, key, k) *
                 (attention->scale != 0 ? attention->scale : 1 / sqrt((double)size));
    return exp(score + (attention->boolean ? 0 : mask));
}

static struct array attention_reference(const struct array *in, const void *args)
{
    struct array outer[4] = {in[0], in[1], in[2]};
    outer[0].dims[in[0].rank - 1] = outer[2].dims[in[2].rank - 2] = 1;
    outer[1].dims[in[1].rank - 1] = outer[1].dims[in[1].rank - 2] = 1;
    struct array out = array_broadcast(outer);
    int64_t keys = in[1].dims[in[1].rank - 2], size = out.dims[out.rank - 1];
    for (int64_t i = 0, at[CLAMP_MAX_RANK] = {0}; i < out.count; i += size) {
        array_coordinates(&out, i, at);
        double sum = 0;
        for (int64_t key = 0; key < keys; key++) {
            double weight = exp_score(in, args, out.rank, at, key);
            sum += weight;
            for (int64_t k = 0; k < size; k++)
                out.data[i + k] += weight * entry(&in[2], out.rank, at, key, k);
        }
        for (int64_t k = 0; k < size && sum > 0; k++)
            out.data[i + k] /= sum;
    }
    return out;
}

/* The weights and the scores' gradient are stored in 16 bits. */
#define CHECK_ATTENTION(name, args, ...)                                                           \
    CHECK_OP(name, run_attention, attention_reference, &(args), {__VA_ARGS__}, .inner_roundings = 2)

static const struct attention_args PLAIN = {0}, CAUSAL = {.causal = true},
                                   BOOLEAN = {.boolean = true};

TEST(causal_with_an_additive_mask)
{
    CHECK_ATTENTION("additive", CAUSAL, VAR(6, 3), VAR(5, 3), VAR(5, 2), VAR(5));
}

/* A mask that takes a gradient goes through matmul. On a CPU, this one takes the fused kernels. */
TEST(causal_with_a_fixed_mask)
{
    CHECK_ATTENTION("fixed", CAUSAL, VAR(6, 3), VAR(5, 3), VAR(5, 2), FIXED_IN(-2, 2, 5));
}

LARGE_TEST(plain_and_causal)
{
    CHECK_ATTENTION("plain", PLAIN, VAR(2, 3, 5, 8), VAR(2, 3, 7, 8), VAR(2, 3, 7, 4));
    CHECK_ATTENTION("causal", CAUSAL, VAR(2, 37, 4), VAR(2, 37, 4), VAR(2, 37, 3));
    CHECK_ATTENTION("few_queries", CAUSAL, VAR(3, 4), VAR(35, 4), VAR(35, 3));
    CHECK_ATTENTION("many_keys", PLAIN, VAR(2, 4), VAR(1100, 4), VAR(1100, 3));
    const struct attention_args scaled = {.scale = -0.3};
    CHECK_ATTENTION("scaled", scaled, VAR(5, 4), VAR(6, 4), VAR(6, 3));
}

/* On a CPU, the fused kernel's tile follows the width of the registers. */
LARGE_TEST(either_width_of_registers)
{
    int native = ctx->device->native_float_width;
    tuning_for(ctx); /* which must go by the real width */
    ctx->device->native_float_width = native >= 16 ? 8 : 16;
    CHECK_ATTENTION("other_tile", CAUSAL, VAR(2, 37, 5), VAR(2, 35, 5), VAR(2, 35, 17));
    ctx->device->native_float_width = native;
}

LARGE_TEST(masks_and_batches_broadcast)
{
    const struct attention_args both = {.causal = true, .boolean = true};
    CHECK_ATTENTION("padding", BOOLEAN, VAR(2, 3, 4, 5), VAR(2, 3, 19, 5), VAR(2, 3, 19, 2),
                    MASK_OF(2, 1, 1, 19));
    CHECK_ATTENTION("whole_rows", BOOLEAN, VAR(2, 6, 5), VAR(2, 3, 5), VAR(2, 3, 2), MASK_OF(6, 1));
    CHECK_ATTENTION("both", both, VAR(2, 9, 5), VAR(2, 9, 5), VAR(2, 9, 2), MASK_OF(9, 9));
    CHECK_ATTENTION("bias", PLAIN, VAR(2, 3, 4, 5), VAR(2, 3, 17, 5), VAR(2, 3, 17, 2),
                    VAR(3, 4, 17));
    CHECK_ATTENTION("shared_keys", PLAIN, VAR(2, 3, 4, 5), VAR(2, 1, 6, 5), VAR(6, 2));
    CHECK_ATTENTION("six_axes", PLAIN, VAR(2, 1, 2, 1, 2, 3), VAR(2, 1, 2, 4, 3), VAR(4, 2),
                    VAR(2, 2, 2, 2, 2, 4));
}

LARGE_TEST(empty_axes)
{
    CHECK_ATTENTION("no_batch", CAUSAL, VAR(0, 2, 3), VAR(0, 4, 3), VAR(0, 4, 3), VAR(2, 4));
    CHECK_ATTENTION("no_queries", CAUSAL, VAR(2, 0, 3), VAR(2, 4, 3), VAR(2, 4, 3));
    CHECK_ATTENTION("no_keys", CAUSAL, VAR(2, 4, 3), VAR(2, 0, 3), VAR(2, 0, 3), VAR(4, 0));
    CHECK_ATTENTION("no_size", PLAIN, VAR(2, 0), VAR(4, 0), VAR(4, 3));
}

LARGE_TEST(any_input_may_be_frozen)
{
    for (int wanted = 0; wanted < 4; wanted++) {
        struct case_input in[] = {FIXED_IN(-2, 2, 2, 4, 3), FIXED_IN(-2, 2, 2, 5, 3),
                                  FIXED_IN(-2, 2, 2, 5, 2), FIXED_IN(-2, 2, 4, 5)};
        in[wanted].kind = VARIABLE;
        CHECK_ATTENTION("one_gradient", PLAIN, in[0], in[1], in[2], in[3]);
    }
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

    struct array future = ARRAY(length, length);
    for (int64_t i = 0; i < future.count; i++)
        future.data[i] = i % length > i / length ? -INFINITY : 0;
    clamp_tensor *mask =
        clamp_add(in[3], tensor_of(CLAMP_F32, CLAMP_DIMS(length, length), future.data));
    free(future.data);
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
    clamp_attention(endless, endless, endless, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[100000, 100000]", "limit");
}
