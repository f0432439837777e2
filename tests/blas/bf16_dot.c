/* The x86 back end's packing and tiling, with the instruction emulated, and also with the real one
 * where the CPU has it. */
#include "support/test.h"

#include "blas/backend.h"
#include "blas/verify.h"

/* Whole numbers from -3 to 3, laid out by rows, by columns, or with gaps and an offset. */
static clamp_tensor *integers(clamp_dtype dtype, int64_t batches, int64_t rows, int64_t columns,
                              int layout)
{
    clamp_tensor *values = clamp_cast(
        clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(batches, rows, columns), -3.9, 3.9), CLAMP_I32);
    clamp_tensor *view =
        layout == 0 ? tensor_new(ctx, dtype, SHAPE(batches, rows, columns))
        : layout == 1
            ? tensor_transpose(tensor_new(ctx, dtype, SHAPE(batches, columns, rows)), 1, 2)
            : tensor_slice(tensor_new(ctx, dtype, SHAPE(batches, rows, 2 * columns + 1)), 2, 1,
                           columns, 2);
    tensor_copy(view, values);
    return view;
}

static void check_against_clblast(gemm_fn *run, int64_t batches, struct gemm_size size, int variant)
{
    clamp_scope_begin(ctx, NULL);
    clamp_dtype dtype = variant % 2 ? CLAMP_F32 : CLAMP_BF16;
    struct gemm gemm = {
        .out = integers(dtype, batches, size.m, size.n, variant / 3 % 3),
        .a = integers(CLAMP_BF16, batches, size.m, size.k, variant % 3),
        .b = integers(CLAMP_BF16, batches, size.k, size.n, variant / 3 % 3),
        .alpha = 0.5,
        .epilogue.accumulate = variant % 4 == 1,
    };
    if (variant % 4 != 2)
        gemm.epilogue.bias = tensor_expand(integers(CLAMP_F32, 1, 1, size.n, 0), gemm.out->shape);
    struct gemm expected = gemm;
    expected.out = tensor_clone(gemm.out, dtype);
    clblast_backend.run(&expected);
    run(&gemm);
    CHECKF(same_bits(tensor_contiguous(gemm.out), expected.out), "%lld rows, variant %d",
           (long long)size.m, variant);
    clamp_scope_end(ctx, NULL);
}

/* Whatever shape the suite is run in. */
__attribute__((constructor)) static void choose_shape(void)
{
    setenv("CLAMP_KERNELS", "cpu", 1);
}

TEST(a_ragged_product_is_exact)
{
    CHECK(gemm_epilogue_is_exact(ctx, x86_backend.run_emulated, CLAMP_BF16,
                                 (struct gemm_size){9, 35, 19}));
}

LARGE_TEST(every_layout_gives_clblasts_bits)
{
    static const struct gemm_size sizes[] = {
        {1, 1, 1}, {8, 32, 16}, {67, 131, 37}, {130, 17, 300}, {520, 1030, 402}};
    CHECK(clamp_matmul_path(ctx, CLAMP_F32));
    bool native = x86_backend.is_available(ctx);
    for (int real = 0; real < 1 + native; real++) {
        gemm_fn *run = real ? x86_backend.run : x86_backend.run_emulated;
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            for (int variant = 0; variant < 9; variant++)
                check_against_clblast(run, 1 + variant % 2 * 2, sizes[i], variant);
        check_against_clblast(run, 1, (struct gemm_size){3, 150, 70000}, 1); /* in parts */
    }
}

static const char *path_with(const char *asked, clamp_dtype dtype)
{
    setenv("CLAMP_MATMUL", asked, 1);
    clamp_tuning_set(ctx, ""); /* the back ends are chosen anew */
    const char *path = clamp_matmul_path(ctx, dtype);
    unsetenv("CLAMP_MATMUL");
    return path ? path : "";
}

LARGE_TEST(the_environment_chooses_the_path)
{
    clamp_tensor *subnormal = VALUES(CLAMP_BF16, CLAMP_DIMS(1, 1), 0x1p-130);
    clamp_tensor *large = VALUES(CLAMP_BF16, CLAMP_DIMS(1, 1), 0x1p100);
    CHECK(strcmp(path_with("bf16-dot-emulated", CLAMP_F16), "CLBlast") == 0);
    CHECK(strcmp(path_with("bf16-dot-emulated", CLAMP_BF16), "bf16-dot-emulated") == 0);
    CHECK_VALUES(clamp_matmul(subnormal, large), 0, 0);
    CHECK(strcmp(path_with("clblast", CLAMP_BF16), "CLBlast") == 0);
    CHECK_VALUES(clamp_matmul(subnormal, large), 0, 0x1p-30);
    path_with("fast", CLAMP_BF16);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "CLAMP_MATMUL is \"fast\"", "clblast, bf16-dot-emulated");
}
