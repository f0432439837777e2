/* CLBlast gives a work-group each tile of the result, so a weight's gradient, which has few tiles
 * and many terms, would leave most of a GPU idle. Its terms become a batch of products instead. */
#include "blas/clblast/packed.h"
#include "blas/splits.h"

enum { GROUPS_PER_UNIT = 4, MIN_SPLIT_LENGTH = 256 };

/* The fewest even splits that fill the device, or else the most that there can be. */
static int64_t count_splits(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    if (!clamp_ok(ctx) || ctx->device->shape.for_cpu || packed_a_is_row_major(ctx) ||
        gemm_batches(gemm) > 1)
        return 1;
    struct gemm_size size = gemm_size_of(gemm), multiples = packed_multiples(ctx);
    int64_t tiles = size.m / multiples.m * (size.n / multiples.n), best = 1;
    int64_t wanted = (int64_t)GROUPS_PER_UNIT * ctx->device->info->compute_units;
    for (int64_t splits = 2; best * tiles < wanted && splits <= size.k / MIN_SPLIT_LENGTH; splits++)
        if (size.k % (splits * multiples.k) == 0 && splits * tiles <= 4 * wanted)
            best = splits;
    return best;
}

/* Both operands lie as [k][lines], so the batch is a view of them. */
void packed_multiply_split(const struct gemm *gemm)
{
    int64_t splits = count_splits(gemm);
    if (splits == 1) {
        packed_multiply(gemm);
        return;
    }
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size size = gemm_size_of(gemm);
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *parts = packed_new(ctx, splits, size.m, size.n);
    clamp_tensor *a =
        tensor_reshape(tensor_transpose(gemm->a, 1, 2), SHAPE(splits, size.k / splits, size.m));
    clamp_tensor *b = tensor_reshape(tensor_alias(gemm->b), SHAPE(splits, size.k / splits, size.n));
    packed_multiply(&(struct gemm){parts, tensor_transpose(a, 1, 2), b, .alpha = 1});
    struct destination to = destination_of(gemm);
    gemm_sum_splits(&to, parts);
    scope_unwind(ctx, mark);
}
