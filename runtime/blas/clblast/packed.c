#include "blas/clblast/packed.h"

#include "tensor/walk.h"

#include "gemm/pack_types.h"

/* On a GPU a long k is a multiple of this, so that it can be split evenly. */
enum { SPLIT_MULTIPLE = 512, LONG_K = 8192 };

static int64_t common_multiple(int64_t a, int64_t b)
{
    int64_t multiple = a;
    while (multiple % b != 0)
        multiple += a;
    return multiple;
}

/* CLBlast's batched routine rounds k up to VWM, but not its operands. */
struct gemm_size packed_multiples(clamp_context *ctx)
{
    const int64_t *of = clblast_values(ctx);
    return (struct gemm_size){
        .m = common_multiple(of[NWG], PACK_TILE),
        .n = common_multiple(of[MWG], PACK_TILE),
        .k = common_multiple(common_multiple(of[KWG], of[VWM]), PACK_TILE),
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
    if (!for_cpu && size.k >= LONG_K)
        tile.k = common_multiple(SPLIT_MULTIPLE, tile.k);
    return (struct gemm_size){
        .m = padded_width(size.m, tile.m, for_cpu && !packed_a_is_row_major(ctx)),
        .n = padded_width(size.n, tile.n, for_cpu),
        .k = padded_width(size.k, tile.k, for_cpu && packed_a_is_row_major(ctx) && size.k >= 512),
    };
}

clamp_tensor *packed_new(clamp_context *ctx, int64_t batches, int64_t rows, int64_t columns)
{
    return tensor_new_for(ctx, CLAMP_F32, SHAPE(batches, rows, columns), LIFETIME_SCRATCH);
}

clamp_tensor *packed_new_a(clamp_context *ctx, int64_t batches, int64_t m, int64_t k)
{
    return packed_a_is_row_major(ctx) ? packed_new(ctx, batches, m, k)
                                      : tensor_transpose(packed_new(ctx, batches, k, m), 1, 2);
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
