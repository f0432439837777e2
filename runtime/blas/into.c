/* The bare product, into a tensor of the caller's. */
#include "blas/gemm.h"
#include "tensor/offload.h"

#include <clamp/ops/matmul.h>

#include <float.h>
#include <math.h>

/* Whether the operand's batch axes broadcast to out's, and its last two are these. */
static bool fits(const clamp_tensor *operand, struct shape out, int64_t rows, int64_t columns)
{
    out.dims[out.rank - 2] = rows;
    out.dims[out.rank - 1] = columns;
    return operand->shape.rank >= 2 && tensor_dim(operand, -2) == rows &&
           tensor_dim(operand, -1) == columns && shape_broadcasts_to(operand->shape, out);
}

static bool check_product(clamp_context *ctx, const struct gemm *gemm)
{
    const clamp_tensor *out = gemm->out, *a = gemm->a, *b = gemm->b, *bias = gemm->epilogue.bias;
    if (!tensor_check_writable(ctx, out, "clamp_matmul_into: out") || !out ||
        !tensor_check(ctx, a, "clamp_matmul_into: a") ||
        !tensor_check(ctx, b, "clamp_matmul_into: b") ||
        (bias && !tensor_check(ctx, bias, "clamp_matmul_into: the bias")))
        return false;
    if (!dtype_is_float(out->dtype) || !dtype_is_float(a->dtype) || !dtype_is_float(b->dtype) ||
        (bias && !dtype_is_float(bias->dtype)))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_matmul_into takes only float types");

    int64_t k = tensor_dim(a, -1);
    if (out->shape.rank < 2 || !fits(a, out->shape, tensor_dim(out, -2), k) ||
        !fits(b, out->shape, k, tensor_dim(out, -1)))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_matmul_into: %s @ %s does not give %s",
                    SHAPE_TEXT(a->shape), SHAPE_TEXT(b->shape), SHAPE_TEXT(out->shape));
    if (bias && !shape_broadcasts_to(bias->shape, out->shape))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_matmul_into: the bias %s does not broadcast to %s",
                    SHAPE_TEXT(bias->shape), SHAPE_TEXT(out->shape));
    return fabs(gemm->alpha) <= FLT_MAX ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_matmul_into: alpha must be finite, not %g",
                gemm->alpha);
}

bool clamp_matmul_into(clamp_tensor *out, const clamp_tensor *a, const clamp_tensor *b,
                       const clamp_matmul_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(out ? out : a ? a : b);
    clamp_matmul_opts opts = {CLAMP_MATMUL_DEFAULTS};
    options_read(ctx, "clamp_matmul_into", &opts, given);
    struct gemm gemm = {out, a, b, opts.alpha, {opts.bias, opts.accumulate != 0}};
    if (!check_product(ctx, &gemm))
        return false;

    struct scope_mark mark = scope_mark(ctx);
    if (storage_has_master(out->storage))
        gemm.out = tensor_master(out); /* a master is never made from rounded values */
    gemm.a = tensor_apart_from(tensor_as_given(a), gemm.out);
    gemm.b = tensor_apart_from(tensor_as_given(b), gemm.out);
    gemm.epilogue.bias = tensor_apart_from(tensor_as_given(opts.bias), gemm.out);
    gemm_run(gemm);
    tensor_note_write(gemm.out, gemm.out);
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}
