/* bf16 products with x86's dot-product instruction, vdpbf16ps: see cl/gemm/bf16.cl. */
#include "blas/backend.h"
#include "blas/epilogue.h"
#include "blas/im2col/passes.h"
#include "blas/parts.h"
#include "blas/verify.h"

#include "gemm/bf16_types.h"

#include <string.h>

/* Packed elements in a part: 32 MB. A part keeps at least one block's rows and columns. */
enum { PART_ELEMENTS = 1 << 24 };

static struct cut find_cut(const struct gemm *gemm)
{
    struct gemm_size size = gemm_size_of(gemm);
    int64_t lines = PART_ELEMENTS / round_up(size.k, DOT_PACK_K);
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm,
                           lines / (round_up(size.m, DOT_TILE_M) + round_up(size.n, DOT_TILE_N)));
    bool cut_m = size.m >= size.n;
    return (struct cut){
        gemm->out->shape.rank - (cut_m ? 2 : 1),
        even_part(cut_m ? size.m : size.n, max64(lines / 2, DOT_BLOCK_N), DOT_TILE_N)};
}

/* `source` is [batch..., lines, k], where the lines are a's rows or b's columns. */
static clamp_tensor *pack(const clamp_tensor *source, int64_t batches, int width,
                          struct prelude prelude)
{
    clamp_context *ctx = source->ctx;
    struct matrices from = matrices_of(source);
    int64_t lines = round_up(from.rows, width), k = round_up(from.columns, DOT_PACK_K);
    clamp_tensor *panels =
        tensor_new_for(ctx, CLAMP_I32, SHAPE(batches, lines, k / 2), LIFETIME_SCRATCH);
    LAUNCH(ctx, ((struct kernel_id){"gemm/bf16.cl", "dot_pack", prelude}),
           grid_items(batches * lines / width), arg_whole(panels), arg_tensor(source),
           ARG_STRUCT(from), arg_int(width), arg_int(batches));
    return panels;
}

static void multiply(const struct gemm *gemm, struct prelude prelude)
{
    struct gemm_size size = gemm_size_of(gemm);
    int64_t batches = gemm_batches(gemm);
    clamp_tensor *a = pack(gemm->a, batches, DOT_TILE_M, prelude);
    clamp_tensor *b = pack(tensor_transpose(gemm->b, -1, -2), batches, DOT_TILE_N, prelude);
    struct gemm_output output = gemm_output_of(gemm);
    int64_t blocks = ceil_div(size.m, DOT_BLOCK_M) * ceil_div(size.n, DOT_BLOCK_N);
    LAUNCH(gemm->out->ctx, ((struct kernel_id){"gemm/bf16.cl", "dot_multiply", prelude}),
           grid_items(batches * blocks), OUTPUT_ARGS(gemm, output), arg_whole(a), arg_whole(b),
           arg_int(tensor_dim(a, -1)), arg_int(batches));
}

static void multiply_natively(const struct gemm *gemm)
{
    multiply(gemm, PRELUDE("#define HAS_INSTRUCTION\n"));
}

static void multiply_emulated(const struct gemm *gemm)
{
    multiply(gemm, PRELUDE(""));
}

static void run_with(const struct gemm *gemm, gemm_fn *strided)
{
    /* A tile's im2col matrix and its packed form stay in the L2 cache. */
    enum { TILE_K = 512, TILE_ELEMENTS = 1 << 19 };
    if (gemm->im2col)
        im2col_run_strided(gemm, strided, TILE_K, TILE_ELEMENTS);
    else
        gemm_in_parts(gemm, find_cut, strided);
}

static void run_natively(const struct gemm *gemm)
{
    run_with(gemm, multiply_natively);
}

static void run_emulated(const struct gemm *gemm)
{
    run_with(gemm, multiply_emulated);
}

/* PoCL passes inline assembly on without asking the CPU, and other drivers may not run it. */
static bool is_available(clamp_context *ctx)
{
#ifdef __x86_64__
    const struct device *device = ctx->device;
    return device->shape.for_cpu && device->info->kind == CLAMP_DEVICE_CPU &&
           strcmp(device->info->platform, "Portable Computing Language") == 0 &&
           __builtin_cpu_supports("avx512bf16");
#else
    (void)ctx;
    return false;
#endif
}

static bool supports(const struct gemm *gemm)
{
    return gemm->a->dtype == CLAMP_BF16 && gemm->b->dtype == CLAMP_BF16;
}

/* Ragged, and past one block. */
static bool verify(clamp_context *ctx, gemm_fn *run)
{
    const struct gemm_size size = {DOT_BLOCK_M + 3, DOT_BLOCK_N + 3, 2 * DOT_PACK_K + 5};
    return gemm_layout_is_exact(ctx, run, CLAMP_BF16, size, 0) &&
           gemm_epilogue_is_exact(ctx, run, CLAMP_BF16, size);
}

const struct gemm_backend x86_backend = {
    .name = "bf16-dot",
    .is_available = is_available,
    .supports = supports,
    .run = run_natively,
    .verify = verify,
    .emulated_name = "bf16-dot-emulated",
    .run_emulated = run_emulated,
};
