#include "blas/parts.h"

int64_t even_part(int64_t total, int64_t limit, int64_t multiple)
{
    int64_t parts = ceil_div(total, max64(limit + limit / 8, 1));
    return parts <= 1 ? total : round_up(ceil_div(total, parts), multiple);
}

struct cut cut_batches(const struct gemm *gemm, int64_t most)
{
    struct cut cut = {0};
    const int64_t *sizes = gemm->out->shape.dims;
    while (sizes[cut.axis] == 1)
        cut.axis++;
    cut.length = even_part(sizes[cut.axis], most / (gemm_batches(gemm) / sizes[cut.axis]), 1);
    return cut;
}

struct gemm gemm_part(const struct gemm *gemm, int axis, int64_t start, int64_t length)
{
    int rank = gemm->out->shape.rank;
    struct gemm part = *gemm;
    part.out = tensor_slice(gemm->out, axis, start, length, 1);
    if (gemm->epilogue.bias)
        part.epilogue.bias = tensor_slice(gemm->epilogue.bias, axis, start, length, 1);
    if (axis != rank - 1)
        part.a = tensor_slice(gemm->a, axis, start, length, 1);
    if (axis != rank - 2)
        part.b = tensor_slice(gemm->b, axis, start, length, 1);
    return part;
}

void gemm_in_parts(const struct gemm *gemm, struct cut (*find_cut)(const struct gemm *part),
                   gemm_fn *run)
{
    clamp_context *ctx = gemm->out->ctx;
    struct cut cut = find_cut(gemm);
    int64_t total = gemm->out->shape.dims[cut.axis];
    if (cut.length >= total) {
        run(gemm);
        return;
    }

    for (int64_t start = 0; start < total && clamp_ok(ctx); start += cut.length) {
        struct scope_mark mark = scope_mark(ctx);
        struct gemm part = gemm_part(gemm, cut.axis, start, min64(cut.length, total - start));
        if (clamp_ok(ctx))
            gemm_in_parts(&part, find_cut, run);
        scope_unwind(ctx, mark);
    }
}
