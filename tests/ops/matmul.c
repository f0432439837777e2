#include "support/harness.h"

static clamp_tensor *run_matmul(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_matmul(in[0], in[1]);
}

static struct array matmul_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array a = in[0], b = in[1];
    if (a.rank == 1)
        a = (struct array){2, {1, a.count}, a.count, a.data};
    if (b.rank == 1)
        b = (struct array){2, {b.count, 1}, b.count, b.data};
    int64_t depth = a.dims[a.rank - 1];
    struct array outer[3] = {a, b};
    outer[0].dims[a.rank - 1] = outer[1].dims[b.rank - 2] = 1;

    struct array out = array_broadcast(outer);
    int rank = out.rank;
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count && depth > 0; i++) {
        array_coordinates(&out, i, at);
        int64_t column = at[rank - 1];
        at[rank - 1] = 0;
        const double *row = array_at(&a, rank, at);
        at[rank - 2] = 0;
        const double *matrix = array_at(&b, rank, at);
        for (int64_t k = 0; k < depth; k++)
            out.data[i] += row[k] * matrix[k * out.dims[rank - 1] + column];
    }
    if (in[0].rank == 1)
        out.dims[rank - 2] = out.dims[rank - 1];
    out.rank -= (in[0].rank == 1) + (in[1].rank == 1);
    return out;
}

#define CHECK_MATMUL(name, ...) CHECK_OP(name, run_matmul, matmul_reference, NULL, {__VA_ARGS__})

TEST(matrices)
{
    CHECK_MATMUL("matmul", VAR(9, 17), VAR(17, 11));
}

TEST(batches_broadcast)
{
    CHECK_MATMUL("matmul_broadcast", VAR(2, 1, 3, 4), VAR(2, 4, 5));
}

LARGE_TEST(vectors_batches_and_empty_operands)
{
    CHECK_MATMUL("dot", VAR(7), VAR(7));
    CHECK_MATMUL("matrix_vector", VAR(2, 5, 7), VAR(7));
    CHECK_MATMUL("vector_batch", VAR(7), VAR(3, 7, 5));
    CHECK_MATMUL("batch_matrix", VAR(2, 3, 7), VAR(7, 5));
    CHECK_MATMUL("matrix_batch", VAR(3, 7), VAR(2, 7, 5));
    CHECK_MATMUL("batch_batch", VAR(3, 17, 9), VAR(3, 9, 33));
    CHECK_MATMUL("six_axes", VAR(2, 1, 2, 1, 2, 3), VAR(1, 2, 2, 2, 3, 2));
    CHECK_MATMUL("no_rows", VAR(0, 3), VAR(3, 4));
    CHECK_MATMUL("no_depth", VAR(2, 0), VAR(0, 4));
}

static clamp_tensor *run_linear(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_linear(in[0], in[1], in[2]);
}

static struct array linear_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array shape = in[0];
    int64_t outputs = in[1].dims[0], inputs = in[1].dims[1];
    shape.dims[shape.rank - 1] = outputs;
    struct array out = array_new(shape.rank, shape.dims);
    for (int64_t i = 0; i < out.count; i++) {
        out.data[i] = in[2].data ? in[2].data[i % outputs] : 0;
        for (int64_t k = 0; k < inputs; k++)
            out.data[i] +=
                in[0].data[i / outputs * inputs + k] * in[1].data[i % outputs * inputs + k];
    }
    return out;
}

TEST(linear)
{
    CHECK_OP("linear", run_linear, linear_reference, NULL, {VAR(2, 5, 9), VAR(10, 9), VAR(10)});
}

LARGE_TEST(linear_without_bias_or_batch)
{
    CHECK_OP("linear_plain", run_linear, linear_reference, NULL, {VAR(9), VAR(1, 9)});
}

/* Small integers, so that every sum is exact and the product must be too. */
static clamp_tensor *integers(clamp_dtype dtype, int64_t batches, int64_t rows, int64_t columns,
                              bool transposed, struct array *host)
{
    static uint64_t random;
    *host = ARRAY(batches, rows, columns);
    for (int64_t i = 0; i < host->count; i++)
        host->data[i] = floor(random_between(&random, -3, 4));
    clamp_tensor *tensor = tensor_of(dtype, CLAMP_DIMS(batches, rows, columns), host->data);
    if (!transposed)
        return tensor;
    clamp_tensor *view =
        clamp_transpose(clamp_zeros(ctx, dtype, CLAMP_DIMS(batches, columns, rows)), 1, 2);
    clamp_tensor_assign(view, tensor);
    return view;
}

/* Each size is batches, rows, depth and columns. */
static void check_every_transposition(const int64_t (*sizes)[4], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (int variant = 0; variant < 4; variant++) {
            const int64_t *size = sizes[i];
            clamp_dtype dtype = (clamp_dtype)((i + variant) % 3);
            struct array in[2];
            clamp_scope_begin(ctx, NULL);
            clamp_tensor *a = integers(dtype, size[0], size[1], size[2], variant & 1, &in[0]);
            clamp_tensor *b = integers(dtype, size[0], size[2], size[3], variant & 2, &in[1]);
            struct array expected = matmul_reference(in, NULL);
            double *actual = values_of(clamp_matmul(a, b));
            int64_t wrong = 0;
            for (int64_t k = 0; k < expected.count && clamp_ok(ctx); k++)
                wrong += actual[k] != round_to_dtype(expected.data[k], dtype);
            CHECKF(wrong == 0, "size %zu, variant %d: %lld are wrong", i, variant,
                   (long long)wrong);
            clamp_scope_end(ctx, NULL);
            free(actual);
            free(expected.data);
            free(in[0].data);
            free(in[1].data);
        }
    }
}

/* The sizes cross every cut: rows, columns, depth and batches, with and without padding. */
LARGE_TEST(large_products_are_exact_in_every_transposition)
{
    static const int64_t sizes[][4] = {
        {1, 192, 64, 192},  {1, 2500, 300, 21}, {1, 19, 300, 2500}, {1, 20, 20000, 9},
        {1, 1300, 9, 1250}, {5, 192, 64, 192},  {70, 100, 40, 100}, {2, 1200, 5, 1000},
    };
    check_every_transposition(sizes, COUNT_OF(sizes));
}

LARGE_TEST(panels_share_the_slices_that_are_kept_and_pack_the_rest_again)
{
    static const int64_t sizes[][4] = {{1, 150, 200, 170}, {1, 70, 900, 170}};
    const char *usual = clamp_tuning_get(ctx);
    clamp_tuning_set(ctx, "SIDE=64 DEPTH=64");
    check_every_transposition(sizes, COUNT_OF(sizes));
    clamp_tuning_set(ctx, usual);
}

LARGE_TEST(sums_accumulate_in_fp32)
{
    clamp_tensor *ones = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(4096), 1);
    CHECK_VALUES(clamp_matmul(ones, ones), 0, 4096);
}

LARGE_TEST(weight_gradients_are_never_rounded_to_16_bits)
{
    clamp_tensor *weight = clamp_set_requires_grad(VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 0.25), true);
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(3, 1), 60000, 60000, 1);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_backward(clamp_sum(clamp_linear(x, weight, NULL), CLAMP_ALL_AXES, false));
    clamp_autocast_end(ctx);
    CHECK_VALUES(clamp_grad(weight), 0, 120001);
}

LARGE_TEST(an_infinity_stays_in_its_row)
{
    clamp_tensor *a = VALUES(CLAMP_F16, CLAMP_DIMS(2, 2), INFINITY, 1, 2, 3);
    CHECK_VALUES(clamp_matmul(a, VALUES(CLAMP_F16, CLAMP_DIMS(2, 1), 1, 1)), 0, INFINITY, 5);
}

TEST(bad_shapes_are_named)
{
    clamp_tensor *a = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_matmul(a, a);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "matmul#", "inner sizes differ: 3 and 2", "[2, 3]");
    clamp_matmul(clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 1, 1)),
                 clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(3, 1, 1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "batch axes");
    clamp_matmul(a, clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scalar");
    clamp_linear(a, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(5, 4)), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 features", "takes 4");
    clamp_linear(a, a, VECTOR(CLAMP_F32, 1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [2]");
}
