#include "blas/clblast/packed.h"

#include "blas/state.h"
#include "tensor/walk.h"

#include "gemm/pack_types.h"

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
        .depth = padded_width(size.depth, tile.depth,
                              for_cpu && packed_left_is_by_rows(ctx) && size.depth >= 512),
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

static struct pack_source plan_packing(const clamp_tensor *packed, const clamp_tensor *source)
{
    const struct kernel_shape *shape = &packed->ctx->device->shape;
    if (clamp_ok(packed->ctx) && is_closer_along_columns(source)) {
        source = tensor_transpose(source, -1, -2);
        packed = tensor_transpose(packed, 1, 2);
    }
    struct pack_source from = {
        .layout = matrices_of(source),
        .padded_rows = (int)tensor_dim(packed, 1),
        .padded_columns = (int)tensor_dim(packed, 2),
        .transposed = packed->strides[2] != 1,
        .spans_per_row = (int)ceil_div(tensor_dim(packed, 2) / PACK_TILE, shape->span),
    };
    from.band = shape->for_cpu ? 2 * PACK_TILE : from.transposed ? PACK_TILE : 1;
    from.items =
        (int)(tensor_dim(packed, 0) * ceil_div(from.padded_rows, from.band) * from.spans_per_row);
    return from;
}

void packed_fill_both(clamp_tensor *first, const clamp_tensor *first_source, clamp_tensor *second,
                      const clamp_tensor *second_source)
{
    struct pack_source a = plan_packing(first, first_source);
    struct pack_source b = second ? plan_packing(second, second_source) : (struct pack_source){0};
    LAUNCH(first->ctx, KERNEL("gemm/pack.cl", "gemm_pack"), grid_items((int64_t)a.items + b.items),
           arg_whole(first), arg_tensor(first_source), ARG_STRUCT(a),
           second ? arg_whole(second) : arg_buffer(NULL), arg_tensor(second_source), ARG_STRUCT(b));
}

void packed_fill(clamp_tensor *packed, const clamp_tensor *source)
{
    packed_fill_both(packed, source, NULL, NULL);
}

void packed_finish(clamp_tensor *out, const clamp_tensor *product, const clamp_tensor *bias,
                   double factor, bool accumulate)
{
    clamp_context *ctx = out->ctx;
    struct layout layout = LAYOUT_OF(ctx, out->shape, out, product, bias);
    LAUNCH(ctx, KERNEL("gemm/pack.cl", "gemm_finish"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(out), arg_tensor(product), arg_tensor(bias), arg_float(factor),
           arg_int(accumulate));
}
