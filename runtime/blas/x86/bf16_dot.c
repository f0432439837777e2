/* bf16 products with x86's dot-product instruction, vdpbf16ps: see cl/gemm/bf16.cl. */
#include "blas/backend.h"
#include "blas/epilogue.h"
#include "blas/im2col/passes.h"
#include "blas/parts.h"
#include "blas/verify.h"
#include "blas/x86/conv.h"

#include "gemm/bf16_types.h"

#include <stdlib.h>
#include <string.h>

#define NATIVE PRELUDE("#define HAS_INSTRUCTION\n")
#define EMULATED PRELUDE("")

/* Packed elements in a part: 32 MB. A part keeps at least one block's rows. */
enum { PART_ELEMENTS = 1 << 24 };

/* An odd k would pair its last term with whatever follows it. */
static bool is_read_in_place(const clamp_tensor *a)
{
    int last = a->shape.rank - 1;
    return a->strides[last] == 1 && tensor_dim(a, last) % 2 == 0 &&
           a->strides[last - 1] <= INT32_MAX / DOT_TILE_N;
}

static struct cut find_cut(const struct gemm *gemm)
{
    struct gemm_size size = gemm_size_of(gemm);
    int64_t rows = PART_ELEMENTS / round_up(size.k, DOT_PACK_K);
    int axis = gemm->out->shape.rank - 2;
    if (is_read_in_place(gemm->a))
        return (struct cut){axis, size.m};
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm, rows / round_up(size.m, DOT_TILE_N));
    return (struct cut){axis, even_part(size.m, max64(rows, DOT_TILE_N), DOT_TILE_N)};
}

static clamp_tensor *pack(const clamp_tensor *a, int64_t batches, struct prelude prelude)
{
    clamp_context *ctx = a->ctx;
    struct matrices from = matrices_of(a);
    int64_t rows = round_up(from.rows, DOT_TILE_N), k = round_up(from.columns, DOT_PACK_K);
    clamp_tensor *panels =
        tensor_new_for(ctx, CLAMP_BF16, SHAPE(batches, rows, k), LIFETIME_SCRATCH);
    LAUNCH(ctx, ((struct kernel_id){"gemm/bf16.cl", "dot_pack", prelude}),
           grid_items(batches * rows / DOT_TILE_N), arg_whole(panels), arg_tensor(a),
           ARG_STRUCT(from), arg_int(batches));
    return panels;
}

static int64_t block_count(struct gemm_size size, struct dot_blocks blocks)
{
    return ceil_div(size.m, blocks.rows) * ceil_div(size.n, blocks.columns);
}

/* Several for each core. Columns are cut first, as each block of rows packs b again. The blocks do
 * not change the order of sums. */
static struct dot_blocks blocks_for(const clamp_context *ctx, struct gemm_size size,
                                    int64_t batches)
{
    enum { ITEMS_PER_CORE = 4, FEWEST_ROWS = 32 };
    int64_t wanted = ceil_div((int64_t)ITEMS_PER_CORE * ctx->device->info->compute_units, batches);
    int64_t rows = ceil_div(size.m, ceil_div(size.m, DOT_BLOCK_M));
    struct dot_blocks blocks = {(int)round_up(rows, DOT_TILE_M), DOT_BLOCK_N};
    while (block_count(size, blocks) < wanted && blocks.columns > DOT_TILE_N)
        blocks.columns /= 2;
    while (block_count(size, blocks) < wanted && blocks.rows >= 2 * FEWEST_ROWS)
        blocks.rows = (int)round_up(blocks.rows / 2, DOT_TILE_M);
    return blocks;
}

static void multiply(const struct gemm *gemm, struct prelude prelude)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size size = gemm_size_of(gemm);
    int64_t batches = gemm_batches(gemm);
    bool in_place = is_read_in_place(gemm->a);
    const clamp_tensor *a = in_place ? gemm->a : pack(gemm->a, batches, prelude);
    struct matrices a_rows = matrices_of(a),
                    b_lines = matrices_of(tensor_transpose(gemm->b, -1, -2));
    struct dot_blocks blocks = blocks_for(ctx, size, batches);
    blocks.a_panel_stride = DOT_TILE_N * a_rows.row_stride;
    blocks.a_row_stride = in_place ? a_rows.row_stride : 2;
    blocks.a_pair_stride = in_place ? 2 : 2 * DOT_TILE_N;
    struct gemm_output output = gemm_output_of(gemm);
    LAUNCH(ctx, ((struct kernel_id){"gemm/bf16.cl", "dot_multiply", prelude}),
           grid_items(batches * block_count(size, blocks)), OUTPUT_ARGS(gemm, output),
           arg_tensor(a), ARG_STRUCT(a_rows), arg_tensor(gemm->b), ARG_STRUCT(b_lines),
           ARG_STRUCT(blocks), arg_int(batches));
}

static void multiply_natively(const struct gemm *gemm)
{
    multiply(gemm, NATIVE);
}

static void multiply_emulated(const struct gemm *gemm)
{
    multiply(gemm, EMULATED);
}

/* With the instruction, or with its emulation. */
struct form {
    gemm_fn *run, *multiply;
    struct prelude prelude;
};

static bool convolves_exactly(clamp_context *ctx, const void *subject)
{
    const struct form *form = subject;
    return gemm_conv_is_exact(ctx, form->run, CLAMP_BF16, DOT_TILE_N + 3, false);
}

/* Tested on first use, so that a model with no convolution does not wait for these kernels. */
static bool convolution_is_proven(clamp_context *ctx, const struct form *form)
{
    void **state = backend_state(ctx, BACKEND_x86);
    if (!*state)
        *state = host_alloc(ctx, 1, sizeof(bool));
    bool *proven = *state;
    if (proven && !*proven) {
        *proven = true; /* for the test's own launches */
        *proven = backend_passes(ctx, BACKEND_x86, convolves_exactly, form);
    }
    return proven && *proven;
}

static void run(const struct gemm *gemm, struct form form)
{
    /* A tile's im2col matrix and its packed form stay in the L2 cache. */
    enum { TILE_K = 512, TILE_ELEMENTS = 1 << 19 };
    if (!gemm->im2col)
        gemm_in_parts(gemm, find_cut, form.multiply);
    else if (!x86_takes_implicitly(gemm))
        im2col_run_strided(gemm, form.multiply, TILE_K, TILE_ELEMENTS);
    else if (convolution_is_proven(gemm->out->ctx, &form))
        x86_convolve(gemm, form.prelude);
    else
        gemm_run(*gemm); /* this back end has been given up */
}

static void run_natively(const struct gemm *gemm)
{
    run(gemm, (struct form){run_natively, multiply_natively, NATIVE});
}

static void run_emulated(const struct gemm *gemm)
{
    run(gemm, (struct form){run_emulated, multiply_emulated, EMULATED});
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

/* A work-item keeps more sums than one of a GPU could. */
static bool supports(const struct gemm *gemm)
{
    return gemm->a->dtype == CLAMP_BF16 && gemm->b->dtype == CLAMP_BF16 &&
           gemm->a->ctx->device->shape.for_cpu;
}

/* Ragged, and past one block. An odd k has `a` packed. */
static bool verify(clamp_context *ctx, gemm_fn *tested)
{
    struct gemm_size size = {2 * DOT_TILE_N + 3, DOT_BLOCK_N + 3, 2 * DOT_PACK_K + 6};
    bool is_exact = gemm_layout_is_exact(ctx, tested, CLAMP_BF16, size, 0);
    size.k--;
    return is_exact && gemm_epilogue_is_exact(ctx, tested, CLAMP_BF16, size);
}

const struct gemm_backend x86_backend = {
    .name = "bf16-dot",
    .is_available = is_available,
    .supports = supports,
    .run = run_natively,
    .verify = verify,
    .close = free,
    .emulated_name = "bf16-dot-emulated",
    .run_emulated = run_emulated,
};
