#include "blas/packed.h"

#include "blas/state.h"
#include "tensor/walk.h"

#include "gemm_types.h"

static int64_t common_multiple(int64_t a, int64_t b)
{
    int64_t multiple = a;
    while (multiple % b != 0)
        multiple += a;
    return multiple;
}

bool packed_left_is_by_rows(clamp_context *ctx)
{
    return tuning_for(ctx)->of[GEMMK];
}

/* CLBlast's batched routine rounds the depth up to VWM, but not its operands. */
struct gemm_size packed_multiples(clamp_context *ctx)
{
    const int64_t *of = tuning_for(ctx)->of;
    return (struct gemm_size){
        .rows = common_multiple(of[NWG], PACK_TILE),
        .columns = common_multiple(of[MWG], PACK_TILE),
        .depth = common_multiple(common_multiple(of[KWG], of[VWM]), PACK_TILE),
    };
}

/* Lines that lie a multiple of 512 bytes apart compete for a few sets of a CPU's L1 cache. */
static int64_t padded_width(int64_t width, int64_t tile, bool may_alias)
{
    int64_t padded = round_up(max64(width, 1), tile);
    return may_alias && padded >= 256 && padded % 128 == 0 ? padded + tile : padded;
}

struct gemm_size packed_size(clamp_context *ctx, struct gemm_size size)
{
    struct gemm_size tile = packed_multiples(ctx);
    bool for_cpu = ctx->device->shape.for_cpu;
    return (struct gemm_size){
        .rows = padded_width(size.rows, tile.rows, for_cpu && !packed_left_is_by_rows(ctx)),
        .columns = padded_width(size.columns, tile.columns, for_cpu),
        .depth = padded_width(size.depth, tile.depth, false),
    };
}

clamp_tensor *packed_new(clamp_context *ctx, int64_t batches, int64_t height, int64_t width)
{
    return tensor_new_for(ctx, CLAMP_F32, SHAPE(batches, height, width), LIFETIME_SCRATCH);
}

clamp_tensor *packed_new_left(clamp_context *ctx, int64_t batches, int64_t depth, int64_t rows)
{
    return packed_left_is_by_rows(ctx)
               ? tensor_transpose(packed_new(ctx, batches, rows, depth), 1, 2)
               : packed_new(ctx, batches, depth, rows);
}

static bool is_closer_along_columns(const clamp_tensor *matrices)
{
    int rank = matrices->shape.rank;
    const int64_t *strides = &matrices->strides[rank - 2], *sizes = &matrices->shape.dims[rank - 2];
    return strides[0] == 1 && sizes[0] > 1 && (strides[1] != 1 || sizes[1] == 1);
}

void packed_fill(clamp_tensor *packed, const clamp_tensor *source)
{
    clamp_context *ctx = packed->ctx;
    if (clamp_ok(ctx) && is_closer_along_columns(source)) {
        source = tensor_transpose(source, -1, -2);
        packed = tensor_transpose(packed, 1, 2);
    }
    if (!clamp_ok(ctx))
        return;

    struct pack_source from = {
        .layout = matrices_of(source),
        .padded_rows = (int)packed->shape.dims[1],
        .padded_columns = (int)packed->shape.dims[2],
        .spans_per_row = (int)ceil_div(packed->shape.dims[2] / PACK_TILE, ctx->device->shape.span),
        .batches = (int)packed->shape.dims[0],
    };
    int64_t items = (int64_t)from.batches * (from.padded_rows / PACK_TILE) * from.spans_per_row;
    LAUNCH(ctx, KERNEL("gemm.cl", "gemm_pack"), grid_items(items), arg_whole(packed),
           arg_tensor(source), ARG_STRUCT(from), arg_int(packed->strides[2] != 1));
}
