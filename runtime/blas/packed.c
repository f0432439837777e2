#include "blas/packed.h"

#include "blas/tuning.h"

#include "gemm_types.h"

/* Rows that lie a multiple of 512 bytes apart compete for a few sets of a CPU's L1 cache. */
static int64_t padded_width(const struct tuning *tuning, int64_t width, size_t tile)
{
    int64_t padded = round_up(max64(width, 1), (int64_t)tile);
    bool aliases = tuning->avoid_cache_aliasing && padded >= 256 && padded % 128 == 0;
    return aliases ? padded + (int64_t)tile : padded;
}

struct gemm_size packed_size(const clamp_context *ctx, struct gemm_size size)
{
    const struct tuning *tuning = tuning_for(ctx->device);
    return (struct gemm_size){
        .rows = padded_width(tuning, size.rows, tuning->xgemm[NWG]),
        .columns = padded_width(tuning, size.columns, tuning->xgemm[MWG]),
        .depth = round_up(max64(size.depth, 1), (int64_t)tuning->xgemm[KWG]),
    };
}

clamp_tensor *packed_new(clamp_context *ctx, int64_t batches, int64_t height, int64_t width)
{
    return tensor_new_for(ctx, CLAMP_F32, SHAPE(batches, height, width), LIFETIME_SCRATCH);
}

void packed_fill(clamp_tensor *packed, const clamp_tensor *source)
{
    clamp_context *ctx = packed->ctx;
    if (!clamp_ok(ctx))
        return;
    int rank = source->shape.rank;
    const int64_t *strides = &source->strides[rank - 2], *sizes = &source->shape.dims[rank - 2];
    bool transposed = strides[0] == 1 && sizes[0] > 1 && (strides[1] != 1 || sizes[1] == 1);
    int across = transposed, along = !transposed;

    struct pack_source from = {
        .lines = (int)sizes[across],
        .line_stride = (int)strides[across],
        .padded_lines = (int)packed->shape.dims[1 + across],
        .length = (int)sizes[along],
        .step = (int)strides[along],
        .padded_length = (int)packed->shape.dims[1 + along],
        .batches = (int)packed->shape.dims[0],
    };
    from.spans_per_line = (int)ceil_div(from.padded_length / PACK_TILE, ctx->device->shape.span);
    for (int axis = 0; axis < PACK_BATCH_RANK; axis++) {
        from.batch_size[axis] = (int)tensor_dim(source, -3 - axis);
        from.batch_stride[axis] = axis < rank - 2 ? (int)source->strides[rank - 3 - axis] : 0;
    }
    int64_t items = (int64_t)from.batches * (from.padded_lines / PACK_TILE) * from.spans_per_line;
    LAUNCH(ctx, KERNEL("gemm.cl", "gemm_pack"), grid_items(items), arg_whole(packed),
           arg_tensor(source), ARG_STRUCT(from), arg_int(transposed));
}
