/* Strided products through CLBlast, in blocks that bound the scratch memory and stay in a CPU's
 * cache: bands along m, panels along n within those, and slices along k. */
#include "blas/clblast/packed.h"
#include "blas/epilogue.h"
#include "blas/parts.h"

/* The packed sums as a view with out's shape. */
static clamp_tensor *unpadded(clamp_tensor *sums, struct shape shape)
{
    int rank = shape.rank;
    struct shape padded = shape;
    padded.dims[rank - 2] = tensor_dim(sums, -2);
    padded.dims[rank - 1] = tensor_dim(sums, -1);
    sums = tensor_slice(tensor_reshape(sums, padded), rank - 2, 0, shape.dims[rank - 2], 1);
    return tensor_slice(sums, rank - 1, 0, shape.dims[rank - 1], 1);
}

/* On a CPU, the first few slices of a band's a stay packed for all of its panels. */
enum { MAX_KEPT_SLICES = 8 };
struct band {
    int64_t slice;
    clamp_tensor *kept[MAX_KEPT_SLICES];
    int64_t kept_count;
    bool packed; /* whether `kept` has been filled */
};

static clamp_tensor *new_a(const struct gemm *gemm, int64_t k)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size padded =
        packed_size(ctx, (struct gemm_size){.m = tensor_dim(gemm->out, -2), .k = k});
    return packed_new_a(ctx, gemm_batches(gemm), padded.m, padded.k);
}

static void multiply_panel(const struct gemm *gemm, const struct band *band)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    int64_t batches = gemm_batches(gemm);
    int rank = gemm->out->shape.rank;

    clamp_tensor *sums = packed_new(ctx, batches, padded.m, padded.n);
    for (int64_t i = 0, start = 0; start < size.k && clamp_ok(ctx); i++, start += band->slice) {
        struct scope_mark mark = scope_mark(ctx);
        int64_t k = min64(band->slice, size.k - start);
        bool kept = i < band->kept_count;
        clamp_tensor *a = kept ? band->kept[i] : new_a(gemm, k);
        clamp_tensor *b = packed_new(ctx, batches, tensor_dim(a, 2), padded.n);
        clamp_tensor *b_source = tensor_slice(gemm->b, rank - 2, start, k, 1);
        if (kept && band->packed)
            packed_fill(b, b_source);
        else
            packed_fill_both(a, tensor_slice(gemm->a, rank - 1, start, k, 1), b, b_source);
        packed_multiply_split(&(struct gemm){sums, a, b, 1, {.accumulate = start > 0}});
        scope_unwind(ctx, mark);
    }
    gemm_epilogue_run(gemm, unpadded(sums, gemm->out->shape));
}

/* The operands and the sums each get about this many elements. */
static int64_t block_area(clamp_context *ctx)
{
    return clblast_values(ctx)[SIDE] * clblast_values(ctx)[DEPTH];
}

/* Multiply-adds that repay a launch. */
enum { MIN_CALL = 1 << 24 };

static void multiply_band(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    int64_t usual_k = clblast_values(ctx)[DEPTH], area = block_area(ctx);
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    struct gemm_size multiples = packed_multiples(ctx);
    int64_t panel =
        even_part(size.n, area / max64(padded.m, min64(padded.k, usual_k)), multiples.n);

    /* Narrow operands can take more of k in the same space. A row-major a is only streamed. */
    int64_t width =
        packed_a_is_row_major(ctx) ? max64(panel, padded.m / 4) : (padded.m + panel) / 2;
    int64_t most_k = max64(usual_k, area / width);
    if (ctx->device->shape
            .for_cpu) /* a longer k leaves the L1 cache, so it only fills out a call */
        most_k = min64(most_k, max64(usual_k, MIN_CALL / (gemm_batches(gemm) * padded.m * panel)));
    struct band band = {even_part(size.k, most_k, multiples.k)};
    bool keeps = panel < size.n && ctx->device->shape.for_cpu;
    for (int64_t k = 0; keeps && k < size.k && band.kept_count < MAX_KEPT_SLICES; k += band.slice)
        band.kept[band.kept_count++] = new_a(gemm, min64(band.slice, size.k - k));

    for (int64_t start = 0; start < size.n && clamp_ok(ctx); start += panel) {
        struct scope_mark mark = scope_mark(ctx);
        struct gemm part =
            gemm_part(gemm, gemm->out->shape.rank - 1, start, min64(panel, size.n - start));
        if (clamp_ok(ctx))
            multiply_panel(&part, &band);
        band.packed = true;
        scope_unwind(ctx, mark);
    }
}

static struct cut find_cut(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    int64_t side = clblast_values(ctx)[SIDE];
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm,
                           side * side / (padded.m * padded.n + padded.k * (padded.m + padded.n)));

    /* A product with a small n and k can take more of m in the same space. */
    int64_t longest = max64(side, block_area(ctx) / max64(padded.n, padded.k));
    return (struct cut){gemm->out->shape.rank - 2,
                        even_part(size.m, longest, packed_multiples(ctx).m)};
}

void clblast_run_blocks(const struct gemm *gemm)
{
    gemm_in_parts(gemm, find_cut, multiply_band);
}
