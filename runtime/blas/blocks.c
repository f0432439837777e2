/* Products through CLBlast, in blocks that bound the scratch memory and stay in a CPU's cache. */
#include "blas/engine.h"
#include "blas/packed.h"
#include "blas/state.h"

static void finish(const struct gemm *gemm, clamp_tensor *product)
{
    int rank = gemm->out->shape.rank;
    struct shape padded = gemm->out->shape;
    padded.dims[rank - 2] = tensor_dim(product, -2);
    padded.dims[rank - 1] = tensor_dim(product, -1);
    product = tensor_reshape(product, padded);
    product = tensor_slice(product, rank - 2, 0, tensor_dim(gemm->out, -2), 1);
    product = tensor_slice(product, rank - 1, 0, tensor_dim(gemm->out, -1), 1);
    packed_finish(gemm->out, product, gemm->bias, gemm->factor, gemm->accumulate);
}

static void multiply_block(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    const int64_t *of = tuning_for(ctx)->of;
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    int64_t batches = gemm_batches(gemm);
    int depth_axis = gemm->out->shape.rank - 2;

    /* Narrow operands can go deeper in the same space. A left one that lies by rows is streamed. */
    int64_t width = packed_left_is_by_rows(ctx) ? max64(padded.columns, padded.rows / 4)
                                                : (padded.rows + padded.columns) / 2;
    int64_t deepest = max64(of[DEPTH], of[DEPTH] * of[SIDE] / width);
    int64_t slice = even_part(size.depth, deepest, packed_multiples(ctx).depth);

    clamp_tensor *product = packed_new(ctx, batches, padded.rows, padded.columns);
    clamp_tensor *a_transposed = tensor_transpose(gemm->a, -1, -2);
    if (size.depth == 0)
        tensor_fill(product, 0);
    for (int64_t k = 0; k < size.depth && clamp_ok(ctx); k += slice) {
        struct scope_mark mark = scope_mark(ctx);
        int64_t terms = min64(slice, size.depth - k);
        int64_t depth = packed_size(ctx, (struct gemm_size){.depth = terms}).depth;
        clamp_tensor *left = packed_new_left(ctx, batches, depth, padded.rows);
        clamp_tensor *right = packed_new(ctx, batches, depth, padded.columns);
        packed_fill_both(left, tensor_slice(a_transposed, depth_axis, k, terms, 1), right,
                         tensor_slice(gemm->b, depth_axis, k, terms, 1));
        packed_multiply(product, left, right, k > 0);
        scope_unwind(ctx, mark);
    }
    finish(gemm, product);
}

static struct cut find_cut(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    const int64_t *of = tuning_for(ctx)->of;
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    int64_t side = of[SIDE], area = side * side;
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm, area / (padded.rows * padded.columns +
                                         padded.depth * (padded.rows + padded.columns)));

    /* A shallow product with few columns can take more rows in the same space, and vice versa. */
    bool cut_rows = size.rows >= size.columns;
    int64_t other_side = cut_rows ? padded.columns : padded.rows;
    int64_t longest = max64(side, min64(area / other_side, side * of[DEPTH] / padded.depth));
    struct gemm_size multiples = packed_multiples(ctx);
    int axis = gemm->out->shape.rank - (cut_rows ? 2 : 1);
    return (struct cut){axis, even_part(gemm->out->shape.dims[axis], longest,
                                        cut_rows ? multiples.rows : multiples.columns)};
}

void gemm_by_clblast(const struct gemm *gemm)
{
    gemm_in_parts(gemm, find_cut, multiply_block);
}
