/* fp16 and bf16 products on NVIDIA's tensor cores: see cl/gemm/mma.cl. */
#include "blas/backend.h"
#include "blas/state.h"

#include "gemm/mma_types.h"
#include "tensor/walk.h"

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

struct operand {
    const clamp_tensor
        *stored; /* [batch..., lines, depth], or [batch..., depth, lines] if across */
    bool across;
};

/* A copy keeps neighbours together, unless its rows would be mostly padding. */
static bool is_copied_across(const clamp_tensor *lines)
{
    struct matrices from = matrices_of(lines);
    return min64(from.rows, from.columns) < MMA_CHUNK ? from.rows > from.columns
                                                      : from.row_stride < from.column_stride;
}

/* `lines` is [batch..., lines, depth]. */
static struct operand operand_of(const clamp_tensor *lines)
{
    const clamp_tensor *across = tensor_transpose(lines, -1, -2);
    if (!clamp_ok(lines->ctx) || lies_in_chunks(lines))
        return (struct operand){lines, false};
    if (lies_in_chunks(across))
        return (struct operand){across, true};
    return is_copied_across(lines) ? (struct operand){padded_copy(across), true}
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
    int form = a.across * MMA_A_ACROSS | b.across * MMA_B_ACROSS |
               (gemm->a->dtype == CLAMP_BF16) * MMA_BF16;
    char prelude[32];
    snprintf(prelude, sizeof prelude, "#define FORM %d\n", form);

    int64_t groups =
        gemm_batches(gemm) * ceil_div(size.rows, MMA_SIDE) * ceil_div(size.columns, MMA_SIDE);
    struct arg scratch = arg_buffer(NULL);
    if (emulated)
        scratch = arg_whole(tensor_new_for(
            ctx, CLAMP_I32, SHAPE(groups, MMA_LOCAL_SIZE, MMA_SHOWN_WORDS), LIFETIME_SCRATCH));
    struct matrices out = matrices_of(gemm->out), bias = matrices_of(gemm->bias);
    struct matrices left = matrices_of(a.stored), right = matrices_of(b.stored);
    LAUNCH(ctx,
           ((struct kernel_id){"gemm/mma.cl", "mma_multiply",
                               prelude_copy(ctx, emulated ? "" : prelude),
                               .local_size = MMA_LOCAL_SIZE}),
           grid_groups(groups), arg_tensor(gemm->out), ARG_STRUCT(out), arg_tensor(gemm->bias),
           ARG_STRUCT(bias), arg_tensor(a.stored), ARG_STRUCT(left), arg_tensor(b.stored),
           ARG_STRUCT(right), arg_int(size.depth), arg_float(gemm->factor),
           arg_int(gemm->accumulate), arg_int(form), scratch);
}

static void run_natively(const struct gemm *gemm)
{
    multiply(gemm, false);
}

static void run_emulated(const struct gemm *gemm)
{
    multiply(gemm, true);
}

/* No tuning with this switch gets past tuning_parse on a device without tensor cores. */
static bool is_available(clamp_context *ctx)
{
    return tuning_for(ctx)->of[MMA];
}

/* Each layout is a program of its own. The test is ragged, past one square, and reuses a stage. */
#define MMA_ENGINE(engine_name, ...)                                                               \
    {                                                                                              \
        .name = engine_name, .dtypes = 1u << CLAMP_F16 | 1u << CLAMP_BF16,                         \
        .test_size = {MMA_SIDE + 3, MMA_SIDE + 5, 2 * MMA_STEP + 5}, .tests_layouts = true,        \
        __VA_ARGS__                                                                                \
    }

const struct gemm_engine mma_engine =
    MMA_ENGINE("mma", .run = run_natively, .is_available = is_available);
const struct gemm_engine mma_emulated_engine = MMA_ENGINE("mma-emulated", .run = run_emulated);
