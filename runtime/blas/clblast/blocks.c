/* Products through CLBlast, in blocks that bound the scratch memory and stay in a CPU's cache:
 * bands of rows, panels of columns within those, and slices along the depth. */
#include "blas/backend.h"
#include "blas/clblast/packed.h"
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

/* The left operand of a band of rows, in slices along the depth. On a CPU, the first few stay
 * packed for all of the band's panels. */
enum { MAX_KEPT_SLICES = 8 };
struct band {
    const clamp_tensor *a_transposed;
    int64_t slice;
    clamp_tensor *kept[MAX_KEPT_SLICES];
    int64_t kept_count;
    bool packed; /* whether `kept` has been filled */
};

static clamp_tensor *new_left(const struct gemm *gemm, int64_t terms)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size padded =
        packed_size(ctx, (struct gemm_size){.rows = tensor_dim(gemm->out, -2), .depth = terms});
    return packed_new_left(ctx, gemm_batches(gemm), padded.depth, padded.rows);
}

static void multiply_panel(const struct gemm *gemm, const struct band *band)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    int64_t batches = gemm_batches(gemm);
    int depth_axis = gemm->out->shape.rank - 2;

    clamp_tensor *product = packed_new(ctx, batches, padded.rows, padded.columns);
    if (size.depth == 0)
        tensor_fill(product, 0);
    for (int64_t i = 0, k = 0; k < size.depth && clamp_ok(ctx); i++, k += band->slice) {
        struct scope_mark mark = scope_mark(ctx);
        int64_t terms = min64(band->slice, size.depth - k);
        bool kept = i < band->kept_count;
        clamp_tensor *left = kept ? band->kept[i] : new_left(gemm, terms);
        clamp_tensor *right = packed_new(ctx, batches, tensor_dim(left, 1), padded.columns);
        clamp_tensor *b = tensor_slice(gemm->b, depth_axis, k, terms, 1);
        if (kept && band->packed)
            packed_fill(right, b);
        else
            packed_fill_both(left, tensor_slice(band->a_transposed, depth_axis, k, terms, 1), right,
                             b);
        packed_multiply(product, left, right, k > 0);
        scope_unwind(ctx, mark);
    }
    finish(gemm, product);
}

/* Operands and product each get about this many elements. */
static int64_t block_area(clamp_context *ctx)
{
    const int64_t *of = tuning_for(ctx)->of;
    return of[SIDE] * of[DEPTH];
}

static void multiply_band(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    int64_t usual_depth = tuning_for(ctx)->of[DEPTH], area = block_area(ctx);
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    struct gemm_size multiples = packed_multiples(ctx);
    int64_t panel =
        even_part(size.columns, area / max64(padded.rows, min64(padded.depth, usual_depth)),
                  multiples.columns);

    /* Narrow operands can go deeper in the same space. A left one that lies by rows is streamed. */
    int64_t width =
        packed_left_is_by_rows(ctx) ? max64(panel, padded.rows / 4) : (padded.rows + panel) / 2;
    struct band band = {tensor_transpose(gemm->a, -1, -2),
                        even_part(size.depth, max64(usual_depth, area / width), multiples.depth)};
    bool keeps = panel < size.columns && ctx->device->shape.for_cpu;
    for (int64_t k = 0; keeps && k < size.depth && band.kept_count < MAX_KEPT_SLICES;
         k += band.slice)
        band.kept[band.kept_count++] = new_left(gemm, min64(band.slice, size.depth - k));

    for (int64_t start = 0; start < size.columns && clamp_ok(ctx); start += panel) {
        struct scope_mark mark = scope_mark(ctx);
        struct gemm part =
            gemm_part(gemm, gemm->out->shape.rank - 1, start, min64(panel, size.columns - start));
        if (clamp_ok(ctx))
            multiply_panel(&part, &band);
        band.packed = true;
        scope_unwind(ctx, mark);
    }
}

static struct cut find_cut(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    int64_t side = tuning_for(ctx)->of[SIDE];
    struct gemm_size size = gemm_size_of(gemm), padded = packed_size(ctx, size);
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm, side * side /
                                     (padded.rows * padded.columns +
                                      padded.depth * (padded.rows + padded.columns)));

    /* A shallow product with few columns can take more rows in the same space. */
    int64_t longest = max64(side, block_area(ctx) / max64(padded.columns, padded.depth));
    return (struct cut){gemm->out->shape.rank - 2,
                        even_part(size.rows, longest, packed_multiples(ctx).rows)};
}

void gemm_by_clblast(const struct gemm *gemm)
{
    gemm_in_parts(gemm, find_cut, multiply_band);
}
