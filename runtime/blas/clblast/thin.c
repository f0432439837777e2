/* A few rows times a large matrix on a CPU, as when a model generates a token.
 *
 * The tuned kernel would pad the rows to its tile, and do up to 24 times the work. Here CLBlast's
 * tile is one row, and the matrix is packed as a batch of narrow panels, each of which it reads
 * from start to end. Every panel needs a copy of the rows, as CLBlast ignores a batch stride of 0.
 */
#include "blas/clblast/packed.h"
#include "blas/epilogue.h"
#include "blas/parts.h"
#include "blas/verify.h"

#include "gemm/pack_types.h"

enum { PANEL = 64, MAX_ROWS = 8, MAX_K = 1 << 15 };

/* A smaller matrix does not repay compiling another kernel. */
enum { MIN_ELEMENTS = 1 << 15 };

/* Of the matrix, in one call. */
enum { PART_ELEMENTS = 1 << 20 };

static void multiply_packed(const struct gemm *gemm)
{
    int64_t width = gemm->out->ctx->device->native_float_width >= 16 ? 16 : 8;
    /* clang-format off */
    const int64_t parameters[XGEMM_PARAMETER_COUNT] = {
        [KREG] = 1, [KWG] = 16, [KWI] = 1, [VWM] = width, [VWN] = 1,
        [MWG] = PANEL, [MDIMA] = 1, [MDIMC] = 1, [NWG] = 1, [NDIMB] = 1, [NDIMC] = 1,
    };
    /* clang-format on */
    packed_multiply_thin(gemm, parameters);
}

/* [rows, panels * width] as [panels, rows, width]. */
static clamp_tensor *in_panels(const clamp_tensor *matrix, int64_t panels)
{
    clamp_tensor *view = tensor_alias(matrix);
    if (!clamp_ok(matrix->ctx))
        return view;
    const int64_t *strides = &matrix->strides[matrix->shape.rank - 2];
    int64_t width = tensor_dim(matrix, -1) / panels;
    view->shape = SHAPE(panels, tensor_dim(matrix, -2), width);
    view->strides[0] = width * strides[1];
    view->strides[1] = strides[0];
    view->strides[2] = strides[1];
    return view;
}

/* n is whole panels, or less than one. */
static void multiply_panels(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size size = gemm_size_of(gemm);
    int64_t panels = ceil_div(size.n, PANEL), k = round_up(size.k, 16);

    /* CLBlast reads a as [k][m], which is packed as one long row. */
    clamp_tensor *row = tensor_reshape(tensor_transpose(gemm->a, -1, -2), SHAPE(size.k * size.m));
    clamp_tensor *a = packed_new(ctx, 1, round_up(panels, PACK_TILE), k * size.m);
    clamp_tensor *b = packed_new(ctx, panels, k, PANEL);
    packed_fill_both(a, tensor_expand(row, SHAPE(panels, size.k * size.m)), b,
                     in_panels(gemm->b, panels));
    a = tensor_reshape(tensor_slice(a, 1, 0, panels, 1), SHAPE(panels, k, size.m));

    clamp_tensor *sums = packed_new(ctx, panels, size.m, PANEL);
    multiply_packed(&(struct gemm){sums, tensor_transpose(a, 1, 2), b, 1});
    struct gemm rest = *gemm;
    rest.out = in_panels(gemm->out, panels);
    if (gemm->epilogue.bias)
        rest.epilogue.bias = in_panels(gemm->epilogue.bias, panels);
    gemm_epilogue_run(&rest, tensor_slice(sums, 2, 0, size.n / panels, 1));
}

static struct cut find_cut(const struct gemm *gemm)
{
    struct gemm_size size = gemm_size_of(gemm);
    if (gemm_batches(gemm) > 1)
        return cut_batches(gemm, 1);
    int64_t whole = max64(size.n / PANEL, 1) * PANEL;
    return (struct cut){gemm->out->shape.rank - 1,
                        even_part(whole, max64(PART_ELEMENTS / size.k, PANEL), PANEL)};
}

static void run(const struct gemm *gemm)
{
    struct gemm_size size = gemm_size_of(gemm);
    struct gemm wide = size.m <= size.n ? *gemm : gemm_transposed(*gemm);
    if (clamp_ok(gemm->out->ctx))
        gemm_in_parts(&wide, find_cut, multiply_panels);
}

static bool is_available(clamp_context *ctx)
{
    return ctx->device->shape.for_cpu;
}

static bool supports(const struct gemm *gemm)
{
    struct gemm_size size = gemm_size_of(gemm);
    int64_t few = min64(size.m, size.n), many = max64(size.m, size.n);
    return !gemm->im2col && few <= MAX_ROWS && many >= PANEL && size.k <= MAX_K &&
           many * size.k >= MIN_ELEMENTS;
}

static bool verify(clamp_context *ctx, gemm_fn *tested)
{
    return gemm_epilogue_is_exact(ctx, tested, CLAMP_F32, (struct gemm_size){3, 2 * PANEL + 1, 17});
}

const struct gemm_backend thin_backend = {
    .name = "thin CLBlast",
    .is_available = is_available,
    .supports = supports,
    .run = run,
    .verify = verify,
};
