/* bf16 products with x86's dot-product instruction, vdpbf16ps: see cl/gemm/bf16.cl. */
#include "blas/backend.h"

#include "gemm/bf16_types.h"
#include "tensor/walk.h"

#include <string.h>

/* Packed elements in a part: 32 MB. A part keeps at least one block's rows and columns. */
enum { PART_ELEMENTS = 1 << 24 };

static struct cut find_cut(const struct gemm *gemm)
{
    struct gemm_size size = gemm_size_of(gemm);
    int64_t lines = PART_ELEMENTS / round_up(size.depth, DOT_PACK_DEPTH);
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm, lines / (round_up(size.rows, DOT_TILE_ROWS) +
                                          round_up(size.columns, DOT_TILE_COLUMNS)));
    bool cut_rows = size.rows >= size.columns;
    return (struct cut){gemm->out->shape.rank - (cut_rows ? 2 : 1),
                        even_part(cut_rows ? size.rows : size.columns,
                                  max64(lines / 2, DOT_BLOCK_COLUMNS), DOT_TILE_COLUMNS)};
}

/* `source` is [batch..., lines, depth]. */
static clamp_tensor *pack(const clamp_tensor *source, int64_t batches, int width,
                          struct prelude prelude)
{
    clamp_context *ctx = source->ctx;
    struct matrices from = matrices_of(source);
    int64_t lines = round_up(from.rows, width), depth = round_up(from.columns, DOT_PACK_DEPTH);
    clamp_tensor *panels =
        tensor_new_for(ctx, CLAMP_I32, SHAPE(batches, lines, depth / 2), LIFETIME_SCRATCH);
    LAUNCH(ctx, ((struct kernel_id){"gemm/bf16.cl", "dot_pack", prelude}),
           grid_items(batches * lines / width), arg_whole(panels), arg_tensor(source),
           ARG_STRUCT(from), arg_int(width), arg_int(batches));
    return panels;
}

static void multiply(const struct gemm *gemm, struct prelude prelude)
{
    struct gemm_size size = gemm_size_of(gemm);
    int64_t batches = gemm_batches(gemm);
    clamp_tensor *left = pack(gemm->a, batches, DOT_TILE_ROWS, prelude);
    clamp_tensor *right =
        pack(tensor_transpose(gemm->b, -1, -2), batches, DOT_TILE_COLUMNS, prelude);
    struct matrices out = matrices_of(gemm->out), bias = matrices_of(gemm->bias);
    int64_t blocks =
        ceil_div(size.rows, DOT_BLOCK_ROWS) * ceil_div(size.columns, DOT_BLOCK_COLUMNS);
    LAUNCH(gemm->out->ctx, ((struct kernel_id){"gemm/bf16.cl", "dot_multiply", prelude}),
           grid_items(batches * blocks), arg_tensor(gemm->out), ARG_STRUCT(out),
           arg_tensor(gemm->bias), ARG_STRUCT(bias), arg_whole(left), arg_whole(right),
           arg_int(tensor_dim(left, -1)), arg_int(batches), arg_float(gemm->factor),
           arg_int(gemm->accumulate));
}

static void multiply_natively(const struct gemm *gemm)
{
    multiply(gemm, PRELUDE("#define HAS_INSTRUCTION\n"));
}

static void multiply_emulated(const struct gemm *gemm)
{
    multiply(gemm, PRELUDE(""));
}

static void run_natively(const struct gemm *gemm)
{
    gemm_in_parts(gemm, find_cut, multiply_natively);
}

static void run_emulated(const struct gemm *gemm)
{
    gemm_in_parts(gemm, find_cut, multiply_emulated);
}

/* PoCL passes inline assembly on without asking the CPU, and other drivers may not run it at all.
 */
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

#define TEST_SIZE .test_size = {DOT_BLOCK_ROWS + 3, DOT_BLOCK_COLUMNS + 3, 2 * DOT_PACK_DEPTH + 5}

const struct gemm_engine bf16_dot_engine = {"bf16-dot", 1u << CLAMP_BF16, run_natively,
                                            is_available, TEST_SIZE};
const struct gemm_engine bf16_dot_emulated_engine = {"bf16-dot-emulated", 1u << CLAMP_BF16,
                                                     run_emulated, TEST_SIZE};
