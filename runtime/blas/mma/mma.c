/* The back end for fp16 and bf16 products on NVIDIA's tensor cores. */
#include "blas/im2col/passes.h"
#include "blas/mma/product.h"
#include "blas/verify.h"
#include "device/crash_guard.h"

#include <stdlib.h>

/* A copy keeps neighbours together, unless its rows would be mostly padding. */
static bool is_copied_transposed(const clamp_tensor *lines)
{
    struct matrices from = matrices_of(lines);
    return min64(from.rows, from.columns) < MMA_CHUNK ? from.rows > from.columns
                                                      : from.row_stride < from.column_stride;
}

/* An operand's lines are a's rows or b's columns. `lines` is [batch..., lines, k], and the result
 * is that or its transpose, in chunks. */
static const clamp_tensor *operand_of(const clamp_tensor *lines, int *form, int if_transposed)
{
    const clamp_tensor *transposed = tensor_transpose(lines, -1, -2);
    if (!clamp_ok(lines->ctx) || mma_lies_in_chunks(lines))
        return lines;
    if (!mma_lies_in_chunks(transposed) && !is_copied_transposed(lines))
        return mma_in_chunks(lines);

    /* The kernel reads the rest of each row's last chunk, so another row must follow in memory. */
    bool repeats = transposed->strides[transposed->shape.rank - 2] == 0;
    if (repeats && tensor_dim(transposed, -1) % MMA_CHUNK != 0 && tensor_dim(transposed, -2) > 1)
        return mma_in_chunks(lines);
    *form |= if_transposed;
    return mma_in_chunks(transposed);
}

static void multiply(const struct gemm *gemm, bool emulated)
{
    struct mma_program program = {MMA_GEMM, 0, emulated};
    struct gemm_size size = gemm_size_of(gemm);
    struct mma_product product = {destination_of(gemm), .batches = gemm_batches(gemm), .k = size.k};
    product.a = operand_of(gemm->a, &program.form, MMA_A_TRANSPOSED);
    product.b = operand_of(tensor_transpose(gemm->b, -1, -2), &program.form, MMA_B_TRANSPOSED);
    if (mma_choose_program(&program, gemm, size, product.batches))
        mma_multiply(&product, program);
}

static void run_natively(const struct gemm *gemm);
static void run_emulated(const struct gemm *gemm);

static void run(const struct gemm *gemm, bool emulated)
{
    /* Few large tiles, to fill the card: 32 MB of im2col at a time. */
    enum { TILE_K = 8192, TILE_ELEMENTS = 1 << 24 };
    if (!gemm->im2col)
        multiply(gemm, emulated);
    else if (mma_takes_implicitly(gemm))
        mma_convolve(gemm, emulated);
    else
        im2col_run_strided(gemm, emulated ? run_emulated : run_natively, TILE_K, TILE_ELEMENTS);
}

static void run_natively(const struct gemm *gemm)
{
    run(gemm, false);
}

static void run_emulated(const struct gemm *gemm)
{
    run(gemm, true);
}

static bool supports(const struct gemm *gemm)
{
    return gemm->a->dtype == gemm->b->dtype && dtype_is_16_bit(gemm->a->dtype);
}

/* PTX leaves the instruction's rounding and its subnormals unspecified. The emulation's sums are
 * plain fp32, and too slow under Oclgrind to be long. */
static bool sums_well(clamp_context *ctx, const void *subject)
{
    bool emulated = ((const struct mma_program *)subject)->emulated;
    struct mma_state *state = mma_state(ctx);
    const struct mma_plan *outer = state->forced, unsplit = {MMA_HALF_M | MMA_HALF_N, 1};
    state->forced = &unsplit;
    bool passed = gemm_keeps_subnormals(ctx, emulated ? run_emulated : run_natively) &&
                  (emulated || (gemm_long_sums_are_close(ctx, run_natively, CLAMP_F16) &&
                                gemm_long_sums_are_close(ctx, run_natively, CLAMP_BF16)));
    state->forced = outer;
    return passed;
}

/* Each program also has a test of its own: see mma_is_proven. */
static bool verify(clamp_context *ctx, gemm_fn *tested)
{
    return mma_guarded(ctx, sums_well, &(struct mma_program){.emulated = tested == run_emulated});
}

/* ---- The tuning is one switch, which `clamp tune` clears if the tensor cores are no use ---- */

enum { MMA };
static const struct tuning_field fields[] = {[MMA] = {"MMA", 0, 1}};

#define NEEDS "needs an NVIDIA card of compute capability 8.0 or more, and GPU-shaped kernels"

static bool can_run(const struct device *device)
{
    return device_has(device, CAP_TENSOR_CORES) && device->shape.local_size >= MMA_LOCAL_SIZE;
}

static bool candidate(const struct device *device, int index, int64_t *values)
{
    values[MMA] = can_run(device);
    return index == 0;
}

static const char *broken_rule(const int64_t *of, const struct device *device)
{
    return of[MMA] && !can_run(device) ? "MMA 1 " NEEDS : NULL;
}

static const struct backend_tuning tuning = {fields, COUNT_OF(fields), .per_card = true,
                                             .candidate = candidate, .broken_rule = broken_rule};

static bool is_available(clamp_context *ctx)
{
    if (!tuning_values(ctx, BACKEND_mma)[MMA])
        return false;
    if (!crash_is_recorded(ctx->device))
        return true;
    log_message(ctx, CLAMP_LOG_WARNING,
                "an earlier run crashed or was killed while it tested this card's tensor cores; "
                "using CLBlast. To try them again, run once with CLAMP_MATMUL=mma");
    return false;
}

static bool insist(clamp_context *ctx)
{
    if (!can_run(ctx->device))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "CLAMP_MATMUL=mma " NEEDS);
    crash_forget(ctx->device);
    return true;
}

const struct gemm_backend mma_backend = {
    .name = "mma",
    .is_available = is_available,
    .supports = supports,
    .run = run_natively,
    .verify = verify,
    .tuning = &tuning,
    .close = free,
    .insist = insist,
    .emulated_name = "mma-emulated",
    .run_emulated = run_emulated,
};
