/* Products of any types through CLBlast, which multiplies in fp32. */
#include "blas/clblast/packed.h"
#include "blas/im2col/passes.h"
#include "blas/verify.h"

static void run(const struct gemm *gemm)
{
    if (!gemm->im2col) {
        clblast_run_blocks(gemm);
        return;
    }
    clamp_context *ctx = gemm->out->ctx;
    const int64_t *of = clblast_values(ctx);
    const struct tile_gemm method = {
        .dtype = CLAMP_F32,
        .layout = packed_a_is_row_major(ctx) ? TILE_NN : TILE_TN,
        .k = of[DEPTH],
        .elements = (ctx->device->shape.for_cpu ? 2 : 1) * of[SIDE] * of[DEPTH],
        .padded_size = packed_size,
        .pack = packed_fill,
        .multiply = packed_multiply_split,
    };
    im2col_run(gemm, &method);
}

/* CLBlast reports success for parameters that it gets wrong. */
static bool verify(clamp_context *ctx, gemm_fn *tested)
{
    log_message(ctx, CLAMP_LOG_INFO,
                "preparing CLBlast's matmul, which takes seconds unless the driver has it cached");
    const int64_t *of = clblast_values(ctx);
    struct gemm_size past_one_tile = {of[NWG] + 1, of[MWG] + 1, of[KWG] + 1};
    return gemm_epilogue_is_exact(ctx, tested, CLAMP_F32, past_one_tile);
}

static bool supports(const struct gemm *gemm)
{
    (void)gemm;
    return true;
}

const struct gemm_backend clblast_backend = {
    .name = "CLBlast",
    .supports = supports,
    .run = run,
    .verify = verify,
    .tuning = &clblast_tuning,
    .close = clblast_close,
};
