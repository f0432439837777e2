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

bool verify_alike(clamp_tensor *actual, clamp_tensor *expected, double share)
{
    size_t count = (size_t)tensor_count(actual);
    float *values = host_alloc(actual->ctx, 2 * count, sizeof *values), largest = 0;
    bool alike = values && tensor_download(tensor_as(actual, CLAMP_F32), values) &&
                 tensor_download(tensor_as(expected, CLAMP_F32), values + count);
    for (size_t i = 0; alike && i < count; i++)
        largest = fmaxf(largest, fabsf(values[count + i]));
    for (size_t i = 0; alike && i < count; i++)
        alike = fabsf(values[i] - values[count + i]) <= share * largest;
    free(values);
    return alike;
}

/* Frees `expected`. */
static bool gives(clamp_context *ctx, gemm_fn *run, const struct gemm *gemm, float *expected,
                  double share)
{
    clamp_tensor *reference = uploaded(ctx, gemm->out->dtype, gemm->out->shape, expected);
    if (clamp_ok(ctx))
        run(gemm);
    return clamp_ok(ctx) && verify_alike(gemm->out, reference, share);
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

static bool is_exact(clamp_context *ctx, gemm_fn *run, struct gemm gemm)
{
    if (!clamp_ok(ctx))
        return false;
    struct gemm_size size = gemm_size_of(&gemm);
    int64_t count = tensor_count(gemm.out);
    float *expected = host_alloc(ctx, (size_t)count, sizeof *expected);
    for (int64_t i = 0; expected && i < count; i++)
        expected[i] = expected_at(&gemm, size, i);
    return gives(ctx, run, &gemm, expected, 0);
}

static struct gemm product_with_epilogue(clamp_context *ctx, clamp_dtype dtype,
                                         struct gemm_size size)
{
    struct gemm gemm = bare_product(ctx, dtype, dtype, size);
    const clamp_tensor *bias = integers(ctx, CLAMP_F32, SHAPE(size.n), FIRST_OF_BIAS);
    gemm.alpha = 0.5;
    gemm.epilogue = (struct gemm_epilogue){tensor_expand(bias, gemm.out->shape), true};
    return gemm;
}

bool gemm_epilogue_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                            struct gemm_size size)
{
    struct scope_mark mark = scope_mark(ctx);
    bool exact = is_exact(ctx, run, product_with_epilogue(ctx, dtype, size));
    scope_unwind(ctx, mark);
    return exact;
}

bool gemm_layout_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                          struct gemm_size size, int layout)
{
    struct scope_mark mark = scope_mark(ctx);
    struct gemm gemm = layout & GEMM_WITH_EPILOGUE ? product_with_epilogue(ctx, dtype, size)
                                                   : bare_product(ctx, dtype, CLAMP_F32, size);
    gemm.a = laid_out(gemm.a, layout & 1);
    gemm.b = laid_out(gemm.b, layout & 2);
    bool exact = is_exact(ctx, run, gemm);
    scope_unwind(ctx, mark);
    return exact;
}

/* ---- A convolution ---- */

enum { INPUTS = 11, HEIGHT = 7, WIDTH = 10, PLANE = HEIGHT * WIDTH, TERMS = INPUTS * 9 };

/* Element (term, position) of the im2col view. */
static float window_at(int64_t term, int64_t position)
{
    int64_t y = position % PLANE / WIDTH + term % 9 / 3 - 1, x = position % WIDTH + term % 3 - 1;
    int64_t plane = position / PLANE * INPUTS + term / 9;
    return y < 0 || y >= HEIGHT || x < 0 || x >= WIDTH
               ? 0
               : integer_at(FIRST_OF_B + plane * PLANE + y * WIDTH + x);
}

bool gemm_conv_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, int64_t outputs,
                        bool weight_grad)
{
    static const struct window window = {2, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}, {1, 1, 1}};
    struct scope_mark mark = scope_mark(ctx);
    struct shape w = SHAPE(1, outputs, TERMS), y = SHAPE(BATCHES, 1, outputs, 1, HEIGHT, WIDTH);
    struct gemm gemm = {
        integers(ctx, CLAMP_F32, weight_grad ? w : y, FIRST_OF_OUT),
        integers(ctx, dtype, weight_grad ? y : w, FIRST_OF_A),
        integers(ctx, dtype, SHAPE(BATCHES, 1, INPUTS, 1, HEIGHT, WIDTH), FIRST_OF_B),
        .alpha = 1,
        .im2col = weight_grad ? IM2COL_B_TRANSPOSED : IM2COL_B,
        .window = &window};
    float *expected = host_alloc(ctx, (size_t)shape_count(weight_grad ? w : y), sizeof *expected);
    for (int64_t at_y = 0; expected && at_y < shape_count(y); at_y++) {
        int64_t position = at_y / PLANE / outputs * PLANE + at_y % PLANE;
        for (int64_t term = 0, at_w = at_y / PLANE % outputs * TERMS; term < TERMS; term++, at_w++)
            expected[weight_grad ? at_w : at_y] +=
                integer_at(FIRST_OF_A + (weight_grad ? at_y : at_w)) * window_at(term, position);
    }
    bool exact = gives(ctx, run, &gemm, expected, 0);
    scope_unwind(ctx, mark);
    return exact;
}

/* ---- Arithmetic ---- */

/* A multiple of 1/128, from -1 up to 1. */
static float uniform_at(int seed, int64_t index)
{
    uint64_t bits = (uint64_t)(index + ((int64_t)seed << 32) + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
    return (float)(bits >> 56) / 128 - 1;
}

clamp_tensor *verify_uniform(clamp_context *ctx, clamp_dtype dtype, struct shape shape, int seed,
                             float limit)
{
    float *values = host_alloc(ctx, (size_t)shape_count(shape), sizeof *values);
    for (int64_t i = 0; values && i < shape_count(shape); i++)
        values[i] = limit * uniform_at(seed, i);
    return uploaded(ctx, dtype, shape, values);
}

/* Of a [SIDE, k] up to `limit`, and b^T alike up to 1. */
static bool random_sums_are_close(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, int64_t k,
                                  float limit, double share)
{
    enum { SIDE = 8, COUNT = SIDE * SIDE };
    struct scope_mark mark = scope_mark(ctx);
    struct gemm gemm = {tensor_zeros(ctx, CLAMP_F32, SHAPE(SIDE, SIDE)),
                        verify_uniform(ctx, dtype, SHAPE(SIDE, k), 0, limit),
                        tensor_transpose(verify_uniform(ctx, dtype, SHAPE(SIDE, k), 1, 1), 0, 1),
                        .alpha = 1};
    float *expected = host_alloc(ctx, COUNT, sizeof *expected);
    for (int64_t i = 0; expected && i < COUNT; i++) {
        double sum = 0;
        for (int64_t term = 0; term < k; term++)
            sum += uniform_at(0, i / SIDE * k + term) * uniform_at(1, i % SIDE * k + term);
        expected[i] = (float)(limit * sum);
    }
    bool close = gives(ctx, run, &gemm, expected, share);
    scope_unwind(ctx, mark);
    return close;
}

/* Hardware may truncate its sums, which these shares allow for. Sums in fp16 lose over 2^-10. */
bool gemm_keeps_subnormals(clamp_context *ctx, gemm_fn *run)
{
    return random_sums_are_close(ctx, run, CLAMP_F16, 32, 0x1p-17f, 0x1p-13);
}

bool gemm_long_sums_are_close(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype)
{
    return random_sums_are_close(ctx, run, dtype, 2048, 1, 0x1p-13);
}
