#include "blas/verify.h"

#include <math.h>
#include <stdlib.h>

enum { BATCHES = 2, ROW_ALIGNMENT = 8 };

/* Where each tensor's values start in the sequence of integer_at. */
enum { FIRST_OF_A = 0, FIRST_OF_B = 1 << 20, FIRST_OF_BIAS = 2 << 20, FIRST_OF_OUT = 3 << 20 };

/* From -8 to 7 with no short period, so every float type holds them. */
static float integer_at(int64_t index)
{
    return (float)((uint32_t)(index * index + index) * 2654435761u >> 28) - 8;
}

/* Frees `values`. */
static clamp_tensor *uploaded(clamp_context *ctx, clamp_dtype dtype, struct shape shape,
                              float *values)
{
    clamp_tensor *tensor = tensor_new(ctx, CLAMP_F32, shape);
    tensor_upload(tensor, values);
    free(values);
    return tensor_as(tensor, dtype);
}

static clamp_tensor *integers(clamp_context *ctx, clamp_dtype dtype, struct shape shape,
                              int64_t first)
{
    int64_t count = shape_count(shape);
    float *values = host_alloc(ctx, (size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = integer_at(first + i);
    return uploaded(ctx, dtype, shape, values);
}

static struct gemm bare_product(clamp_context *ctx, clamp_dtype dtype, clamp_dtype out_dtype,
                                struct gemm_size size)
{
    return (struct gemm){
        .out = integers(ctx, out_dtype, SHAPE(BATCHES, size.m, size.n), FIRST_OF_OUT),
        .a = integers(ctx, dtype, SHAPE(BATCHES, size.m, size.k), FIRST_OF_A),
        .b = integers(ctx, dtype, SHAPE(BATCHES, size.k, size.n), FIRST_OF_B),
        .alpha = 1,
    };
}

static float expected_at(const struct gemm *gemm, struct gemm_size size, int64_t index)
{
    int64_t column = index % size.n, row = index / size.n, batch = row / size.m;
    float sum = 0;
    for (int64_t k = 0; k < size.k; k++)
        sum += integer_at(FIRST_OF_A + row * size.k + k) *
               integer_at(FIRST_OF_B + (batch * size.k + k) * size.n + column);
    return (float)gemm->alpha * sum +
           (gemm->epilogue.bias ? integer_at(FIRST_OF_BIAS + column) : 0) +
           (gemm->epilogue.accumulate ? integer_at(FIRST_OF_OUT + index) : 0);
}

static bool equal(clamp_tensor *a, clamp_tensor *b)
{
    size_t count = (size_t)tensor_count(a);
    float *values = host_alloc(a->ctx, 2 * count, sizeof *values);
    bool same = values && tensor_download(tensor_as(a, CLAMP_F32), values) &&
                tensor_download(tensor_as(b, CLAMP_F32), values + count);
    for (size_t i = 0; same && i < count; i++)
        same = values[i] == values[count + i];
    free(values);
    return same;
}

static bool is_exact(clamp_context *ctx, gemm_fn *run, const struct gemm *gemm)
{
    if (!clamp_ok(ctx))
        return false;
    run(gemm);
    struct gemm_size size = gemm_size_of(gemm);
    int64_t count = tensor_count(gemm->out);
    float *expected = host_alloc(ctx, (size_t)count, sizeof *expected);
    for (int64_t i = 0; expected && i < count; i++)
        expected[i] = expected_at(gemm, size, i);
    return equal(gemm->out, uploaded(ctx, gemm->out->dtype, gemm->out->shape, expected));
}

bool gemm_epilogue_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                            struct gemm_size size)
{
    struct scope_mark mark = scope_mark(ctx);
    struct gemm gemm = bare_product(ctx, dtype, dtype, size);
    const clamp_tensor *bias = integers(ctx, CLAMP_F32, SHAPE(size.n), FIRST_OF_BIAS);
    gemm.alpha = 0.5;
    gemm.epilogue = (struct gemm_epilogue){tensor_expand(bias, gemm.out->shape), true};
    bool exact = is_exact(ctx, run, &gemm);
    scope_unwind(ctx, mark);
    return exact;
}

static const clamp_tensor *laid_out(const clamp_tensor *values, bool transposed)
{
    if (!clamp_ok(values->ctx))
        return values;
    int inner = transposed ? 1 : 2;
    struct shape padded = SHAPE(BATCHES, values->shape.dims[3 - inner],
                                round_up(values->shape.dims[inner], ROW_ALIGNMENT));
    clamp_tensor *view = tensor_new(values->ctx, values->dtype, padded);
    tensor_fill(view, NAN);
    view = tensor_transpose(tensor_slice(view, 2, 0, values->shape.dims[inner], 1), inner, 2);
    tensor_copy(view, values);
    return view;
}

bool gemm_layout_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                          struct gemm_size size, int layout)
{
    struct scope_mark mark = scope_mark(ctx);
    struct gemm gemm = bare_product(ctx, dtype, CLAMP_F32, size);
    gemm.a = laid_out(gemm.a, layout & 1);
    gemm.b = laid_out(gemm.b, layout & 2);
    bool exact = is_exact(ctx, run, &gemm);
    scope_unwind(ctx, mark);
    return exact;
}
