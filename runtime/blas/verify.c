/* The test that a way to multiply must pass before it is trusted. */
#include "blas/backend.h"

#include <math.h>
#include <stdlib.h>

enum { BATCHES = 2, ROW_ALIGNMENT = 8, CONTIGUOUS = -1 };

/* From -8 to 7 with no short period, so every float type holds them and every sum is exact. */
static float integer_at(int64_t index)
{
    return (float)((uint32_t)(index * index + index) * 2654435761u >> 28) - 8;
}

static clamp_tensor *integers(clamp_context *ctx, clamp_dtype dtype, struct shape shape,
                              int64_t first)
{
    int64_t count = shape_count(shape);
    float *values = host_alloc(ctx, (size_t)count, sizeof *values);
    clamp_tensor *tensor = tensor_new(ctx, CLAMP_F32, shape);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = integer_at(first + i);
    tensor_upload(tensor, values);
    free(values);
    return tensor_as(tensor, dtype);
}

static clamp_tensor *laid_out(clamp_tensor *values, int layout, int bit)
{
    if (layout == CONTIGUOUS || !clamp_ok(values->ctx))
        return values;
    int inner = layout >> bit & 1 ? 1 : 2;
    struct shape padded = SHAPE(BATCHES, values->shape.dims[3 - inner],
                                round_up(values->shape.dims[inner], ROW_ALIGNMENT));
    clamp_tensor *view = tensor_new(values->ctx, values->dtype, padded);
    tensor_fill(view, NAN);
    view = tensor_transpose(tensor_slice(view, 2, 0, values->shape.dims[inner], 1), inner, 2);
    tensor_copy(view, values);
    return view;
}

static float expected_at(int64_t index, struct gemm_size size, int64_t first_of_b)
{
    int64_t column = index % size.columns, row = index / size.columns, batch = row / size.rows;
    float sum = 0;
    for (int64_t k = 0; k < size.depth; k++)
        sum += integer_at(row * size.depth + k) *
               integer_at(first_of_b + (batch * size.depth + k) * size.columns + column);
    return sum;
}

bool gemm_is_exact_in(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, struct gemm_size size,
                      int layout)
{
    struct scope_mark mark = scope_mark(ctx);
    int64_t first_of_b = BATCHES * size.rows * size.depth,
            count = BATCHES * size.rows * size.columns;
    const struct gemm gemm = {
        .out = tensor_zeros(ctx, CLAMP_F32, SHAPE(BATCHES, size.rows, size.columns)),
        .a = laid_out(integers(ctx, dtype, SHAPE(BATCHES, size.rows, size.depth), 0), layout, 0),
        .b = laid_out(integers(ctx, dtype, SHAPE(BATCHES, size.depth, size.columns), first_of_b),
                      layout, 1),
        .factor = 1,
    };
    float *product = host_alloc(ctx, (size_t)count, sizeof *product);
    if (clamp_ok(ctx))
        run(&gemm);
    bool exact = product && tensor_download(gemm.out, product);
    for (int64_t i = 0; exact && i < count; i++)
        exact = product[i] == expected_at(i, size, first_of_b);
    free(product);
    scope_unwind(ctx, mark);
    return exact;
}

bool gemm_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, struct gemm_size size)
{
    return gemm_is_exact_in(ctx, run, dtype, size, CONTIGUOUS);
}
