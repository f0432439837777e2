/* fp16 and bf16 products on NVIDIA's tensor cores: see cl/gemm/mma.cl. */
#include "blas/backend.h"
#include "blas/epilogue.h"
#include "blas/im2col/passes.h"
#include "blas/verify.h"

#include "gemm/mma_types.h"

#include <stdio.h>

/* Whether the kernel can copy the rows of these matrices in aligned chunks. */
static bool lies_in_chunks(const clamp_tensor *matrices)
{
    int last = matrices->shape.rank - 1;
    bool aligned =
        !matrices->storage->buffer->misaligned && tensor_start(matrices) % MMA_CHUNK == 0;
    for (int axis = 0; axis < last; axis++)
        aligned &= matrices->shape.dims[axis] == 1 || matrices->strides[axis] % MMA_CHUNK == 0;
    return aligned && (matrices->shape.dims[last] == 1 || matrices->strides[last] == 1);
}

/* A copy that lies in chunks. What is broadcast along an outer axis is copied once. */
static const clamp_tensor *padded_copy(const clamp_tensor *matrices)
{
    struct shape whole = matrices->shape;
    int last = whole.rank - 1;
    for (int axis = 0; axis < last && clamp_ok(matrices->ctx); axis++)
        if (matrices->strides[axis] == 0)
            matrices = tensor_slice(matrices, axis, 0, 1, 1);
    struct shape padded = matrices->shape;
    padded.dims[last] = round_up(whole.dims[last], MMA_CHUNK);
    clamp_tensor *copy = tensor_new_for(matrices->ctx, matrices->dtype, padded, LIFETIME_SCRATCH);
    copy = tensor_slice(copy, last, 0, whole.dims[last], 1);
    tensor_copy(copy, matrices);
    return tensor_expand(copy, whole);
}

/* An operand's lines are a's rows or b's columns. */
struct operand {
    const clamp_tensor *stored; /* [batch..., lines, k], or [batch..., k, lines] if transposed */
    bool transposed;
};

/* A copy keeps neighbours together, unless its rows would be mostly padding. */
static bool is_copied_transposed(const clamp_tensor *lines)
{
    struct matrices from = matrices_of(lines);
    return min64(from.rows, from.columns) < MMA_CHUNK ? from.rows > from.columns
                                                      : from.row_stride < from.column_stride;
}

/* `lines` is [batch..., lines, k]. */
static struct operand operand_of(const clamp_tensor *lines)
{
    const clamp_tensor *transposed = tensor_transpose(lines, -1, -2);
    if (!clamp_ok(lines->ctx) || lies_in_chunks(lines))
        return (struct operand){lines, false};
    if (lies_in_chunks(transposed))
        return (struct operand){transposed, true};
    return is_copied_transposed(lines) ? (struct operand){padded_copy(transposed), true}
                                       : (struct operand){padded_copy(lines), false};
}

static void multiply(const struct gemm *gemm, bool emulated)
{
    clamp_context *ctx = gemm->out->ctx;
    if (ctx->device->shape.local_size != MMA_LOCAL_SIZE) {
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the mma matmul needs work-groups of %d. Set CLAMP_KERNELS=gpu, or unset CLAMP_MATMUL",
             MMA_LOCAL_SIZE);
        return;
    }
    struct gemm_size size = gemm_size_of(gemm);
    struct operand a = operand_of(gemm->a), b = operand_of(tensor_transpose(gemm->b, -1, -2));
    int form = a.transposed * MMA_A_TRANSPOSED | b.transposed * MMA_B_TRANSPOSED |
               (gemm->a->dtype == CLAMP_BF16) * MMA_BF16;
    char prelude[32];
    snprintf(prelude, sizeof prelude, "#define FORM %d\n", form);

    int64_t groups = gemm_batches(gemm) * ceil_div(size.m, MMA_SIDE) * ceil_div(size.n, MMA_SIDE);
    struct arg scratch = arg_buffer(NULL);
    if (emulated)
        scratch = arg_whole(tensor_new_for(
            ctx, CLAMP_I32, SHAPE(groups, MMA_LOCAL_SIZE, MMA_SHOWN_WORDS), LIFETIME_SCRATCH));
    struct gemm_output output = gemm_output_of(gemm);
    struct matrices a_layout = matrices_of(a.stored), b_layout = matrices_of(b.stored);
    struct kernel_id kernel = {"gemm/mma.cl", "mma_multiply",
                               prelude_copy(ctx, emulated ? "" : prelude),
                               .local_size = MMA_LOCAL_SIZE};
    LAUNCH(ctx, kernel, grid_groups(groups), OUTPUT_ARGS(gemm, output), arg_tensor(a.stored),
           ARG_STRUCT(a_layout), arg_tensor(b.stored), ARG_STRUCT(b_layout), arg_int(size.k),
           arg_int(form), scratch);
}

static void multiply_natively(const struct gemm *gemm)
{
    multiply(gemm, false);
}

static void multiply_emulated(const struct gemm *gemm)
{
    multiply(gemm, true);
}

static void run_with(const struct gemm *gemm, gemm_fn *strided)
{
    /* Few large tiles, to fill the card: 32 MB of im2col at a time. */
    enum { TILE_K = 8192, TILE_ELEMENTS = 1 << 24 };
    if (gemm->im2col)
        im2col_run_strided(gemm, strided, TILE_K, TILE_ELEMENTS);
    else
        strided(gemm);
}

static void run_natively(const struct gemm *gemm)
{
    run_with(gemm, multiply_natively);
}

static void run_emulated(const struct gemm *gemm)
{
    run_with(gemm, multiply_emulated);
}

static bool supports(const struct gemm *gemm)
{
    return gemm->a->dtype == gemm->b->dtype && dtype_is_16_bit(gemm->a->dtype);
}

/* Each type and layout is a program of its own. The size is ragged, past one tile, and uses a stage
 * twice. */
static bool verify(clamp_context *ctx, gemm_fn *run)
{
    static const clamp_dtype dtypes[] = {CLAMP_F16, CLAMP_BF16};
    const struct gemm_size size = {MMA_SIDE + 3, MMA_SIDE + 5, 2 * MMA_STEP + 5};
    bool exact = true;
    for (size_t i = 0; exact && i < COUNT_OF(dtypes); i++) {
        exact = gemm_epilogue_is_exact(ctx, run, dtypes[i], size);
        for (int layout = 0; exact && layout < GEMM_LAYOUTS; layout++)
            exact = gemm_layout_is_exact(ctx, run, dtypes[i], size, layout);
    }
    return exact;
}

/* ---- The tuning is one switch, which `clamp tune` sets ---- */

enum { MMA };
static const struct tuning_field fields[] = {[MMA] = {"MMA", 0, 1}};

static const char *broken_rule(const int64_t *of, const struct device *device)
{
    if (of[MMA] &&
        (!device_has(device, CAP_TENSOR_CORES) || device->shape.local_size != MMA_LOCAL_SIZE))
        return "MMA 1 needs an NVIDIA card of compute capability 8.0 or more, and GPU-shaped "
               "kernels";
    return NULL;
}

static const struct backend_tuning tuning = {fields, COUNT_OF(fields), .per_card = true,
                                             .broken_rule = broken_rule};

static bool is_available(clamp_context *ctx)
{
    return tuning_values(ctx, BACKEND_mma)[MMA];
}

const struct gemm_backend mma_backend = {
    .name = "mma",
    .is_available = is_available,
    .supports = supports,
    .run = run_natively,
    .verify = verify,
    .tuning = &tuning,
    .emulated_name = "mma-emulated",
    .run_emulated = run_emulated,
};
