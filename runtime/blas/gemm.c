/* Brings a product into the form that back ends take, and hands it to one. */
#include "blas/backend.h"
#include "blas/epilogue.h"

static int64_t positions_of(const clamp_tensor *y)
{
    return tensor_dim(y, IMAGE_AXIS) * shape_product(y->shape, FIRST_SPATIAL_AXIS, y->shape.rank);
}

struct gemm_size gemm_size_of(const struct gemm *gemm)
{
    const clamp_tensor *out = gemm->out, *a = gemm->a;
    switch (gemm->im2col) {
    case IM2COL_B:
        return (struct gemm_size){tensor_dim(a, -2), positions_of(out), tensor_dim(a, -1)};
    case IM2COL_OUT:
        return (struct gemm_size){tensor_dim(a, -2), positions_of(gemm->b), tensor_dim(a, -1)};
    case IM2COL_B_TRANSPOSED:
        return (struct gemm_size){tensor_dim(out, -2), tensor_dim(out, -1), positions_of(a)};
    case IM2COL_NONE:
        break;
    }
    return (struct gemm_size){tensor_dim(out, -2), tensor_dim(out, -1), tensor_dim(a, -1)};
}

struct gemm gemm_transposed(struct gemm gemm)
{
    const clamp_tensor *a = gemm.a, *bias = gemm.epilogue.bias;
    gemm.a = tensor_transpose(gemm.b, -1, -2);
    gemm.b = tensor_transpose(a, -1, -2);
    gemm.out = tensor_transpose(gemm.out, -1, -2);
    gemm.epilogue.bias = bias ? tensor_transpose(bias, -1, -2) : NULL;
    return gemm;
}

struct gemm gemm_with_row_major_out(struct gemm gemm)
{
    int rank = gemm.out->shape.rank;
    if (!clamp_ok(gemm.a->ctx) || gemm.out->strides[rank - 1] == 1 ||
        gemm.out->strides[rank - 2] != 1)
        return gemm;
    return gemm_transposed(gemm);
}

static clamp_tensor *expand_batches(const clamp_tensor *operand, struct shape shape)
{
    shape.dims[shape.rank - 2] = tensor_dim(operand, -2);
    shape.dims[shape.rank - 1] = tensor_dim(operand, -1);
    return tensor_expand(operand, shape);
}

void gemm_run(struct gemm gemm)
{
    clamp_context *ctx = gemm.out->ctx;
    struct shape shape = gemm.out->shape;
    if (!clamp_ok(ctx) || shape_count(shape) == 0)
        return;

    struct scope_mark mark = scope_mark(ctx);
    if (gemm.epilogue.bias)
        gemm.epilogue.bias = tensor_expand(gemm.epilogue.bias, shape);
    if (!gemm.im2col) {
        gemm.a = expand_batches(gemm.a, shape);
        gemm.b = expand_batches(gemm.b, shape);
        gemm = gemm_with_row_major_out(gemm);
    }
    gemm_fn *run = gemm_size_of(&gemm).k > 0 ? backend_choose(&gemm) : gemm_run_without_terms;
    if (clamp_ok(ctx))
        run(&gemm);
    scope_unwind(ctx, mark);
}
