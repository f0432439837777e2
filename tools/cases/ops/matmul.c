/* matmul and linear. */
#include "family.h"

clamp_tensor *run_matmul(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_matmul(in[0], in[1]);
}

struct array matmul_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array a = in[0], b = in[1];
    if (a.rank == 1)
        a = (struct array){2, {1, a.count}, a.count, a.data};
    if (b.rank == 1)
        b = (struct array){2, {b.count, 1}, b.count, b.data};
    int64_t k = a.dims[a.rank - 1], n = b.dims[b.rank - 1];
    struct array outer[3] = {a, b};
    outer[0].dims[a.rank - 1] = outer[1].dims[b.rank - 2] = 1;

    struct array out = array_broadcast(outer);
    int rank = out.rank;
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count && k > 0; i += n) {
        array_coordinates(&out, i, at);
        const real *row = array_at(&a, rank, at);
        at[rank - 2] = 0;
        const real *matrix = array_at(&b, rank, at);
        for (int64_t column = 0; column < n; column++)
            out.data[i + column] = r_dot(row, 1, matrix + column, n, k);
    }
    if (in[0].rank == 1)
        out.dims[rank - 2] = out.dims[rank - 1];
    out.rank -= (in[0].rank == 1) + (in[1].rank == 1);
    return out;
}

clamp_tensor *run_linear(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_linear(in[0], in[1], in[2]);
}

struct array linear_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array shape = in[0];
    int64_t n = in[1].dims[0], k = in[1].dims[1];
    shape.dims[shape.rank - 1] = n;
    struct array out = array_new(shape.rank, shape.dims);
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = r_add(r_dot(in[0].data + i / n * k, 1, in[1].data + i % n * k, 1, k),
                            in[2].data ? in[2].data[i % n] : K(0));
    return out;
}

/* The weight's gradient goes through the view straight into its total. */
static clamp_tensor *run_by_transposed(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_linear(in[0], clamp_transpose(in[1], 0, 1), NULL);
}

/* args has a bit for each operand that is to be stored transposed. */
static clamp_tensor *run_transposed(clamp_tensor **in, const void *args)
{
    clamp_tensor *operands[] = {in[0], in[1]};
    for (int i = 0; i < 2; i++)
        if (*(const unsigned *)args >> i & 1)
            operands[i] = clamp_transpose(clamp_contiguous(clamp_transpose(in[i], 1, 2)), 1, 2);
    return run_matmul(operands, NULL);
}

void visit_exact_products(struct visitor visitor, const int64_t (*sizes)[4], size_t count)
{
    static const char *const names[] = {"matmul nn", "matmul tn", "matmul nt", "matmul tt"};
    for (size_t i = 0; i < count; i++) {
        int64_t batches = sizes[i][0], m = sizes[i][1], k = sizes[i][2], n = sizes[i][3];
        for (unsigned transposed = 0; transposed < 4; transposed++)
            CASE(names[transposed], run_transposed, matmul_reference, &transposed,
                 {FIXED_IN(-3, 4, batches, m, k), FIXED_IN(-3, 4, batches, k, n)}, .exact = true,
                 .dtypes = ONLY((i + transposed) % 3));
    }
}

#define MATMUL(name, ...) CASE(name, run_matmul, matmul_reference, NULL, {__VA_ARGS__})
#define LINEAR(...) CASE("linear", run_linear, linear_reference, NULL, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    MATMUL("matmul", VAR(9, 17), VAR(17, 11));
    MATMUL("matmul broadcast", VAR(2, 1, 3, 4), VAR(2, 4, 5));
    LINEAR(VAR(2, 5, 9), VAR(10, 9), VAR(10));
}

static void large(struct visitor visitor)
{
    MATMUL("matmul dot", VAR(7), VAR(7));
    MATMUL("matmul matrix vector", VAR(2, 5, 7), VAR(7));
    MATMUL("matmul vector batch", VAR(7), VAR(3, 7, 5));
    MATMUL("matmul batch matrix", VAR(2, 3, 7), VAR(7, 5));
    MATMUL("matmul matrix batch", VAR(3, 7), VAR(2, 7, 5));
    MATMUL("matmul batch batch", VAR(3, 17, 9), VAR(3, 9, 33));
    MATMUL("matmul six axes", VAR(2, 1, 2, 1, 2, 3), VAR(1, 2, 2, 2, 3, 2));
    MATMUL("matmul no rows", VAR(0, 3), VAR(3, 4));
    MATMUL("matmul no depth", VAR(2, 0), VAR(0, 4));
    LINEAR(VAR(9), VAR(1, 9));
    CASE("matmul by a transposed weight", run_by_transposed, matmul_reference, NULL,
         {VAR(2, 3, 7), VAR(7, 5)});

    /* The sizes cross every block boundary in m, n, k and the batch, with and without padding. */
    static const int64_t sizes[][4] = {
        {1, 192, 64, 192},  {1, 2500, 300, 21}, {1, 19, 300, 2500}, {1, 20, 20000, 9},
        {1, 1300, 9, 1250}, {5, 192, 64, 192},  {70, 100, 40, 100}, {2, 1200, 5, 1000},
    };
    visit_exact_products(visitor, sizes, COUNT_OF(sizes));

    /* Thin ones: whole panels, ragged ones, several calls, and few columns in place of rows. */
    static const int64_t thin[][4] = {
        {1, 1, 256, 128}, {2, 8, 301, 150}, {1, 3, 1100, 1300}, {1, 200, 170, 2}, {1, 70, 500, 1},
    };
    visit_exact_products(visitor, thin, COUNT_OF(thin));
    LINEAR(VAR(2, 171), VAR(197, 171), VAR(197));
}

static void selftest(struct visitor visitor)
{
    LINEAR(VAR(67, 37), VAR(75, 37), VAR(75));
    MATMUL("matmul in batches", VAR(3, 37, 67), VAR(3, 67, 37));

    LINEAR(FIXED_IN(-2, 2, 2, 171), FIXED_IN(-2, 2, 197, 171)); /* thin */

    /* Spans several tiles and blocks. A sum kept in 16 bits would get it wrong. */
    CASE("linear of integers", run_linear, linear_reference, NULL,
         {FIXED_IN(-2, 9, 261, 1043), FIXED_IN(-4, 9, 269, 1043)}, .exact = true);

    /* On a GPU its terms are split among work-groups. */
    CASE("linear of long sums", run_linear, linear_reference, NULL,
         {FIXED_IN(-2, 3, 5, 2048), FIXED_IN(-2, 3, 7, 2048)}, .exact = true);
}

static void bench(struct visitor visitor)
{
    LINEAR(VAR(512, 768), VAR(768, 768), VAR(768));
    MATMUL("matmul", VAR(12, 256, 64), VAR(12, 64, 256));
}

const struct case_family matmul_cases = {"matmul", "matmul", small, large, selftest, bench};
