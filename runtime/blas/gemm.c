/* Cuts a product into blocks, so that scratch memory is bounded and, on a CPU, stays in cache. */
#include "blas/gemm.h"

#include "blas/packed.h"
#include "blas/tuning.h"
#include "tensor/walk.h"

static struct gemm_size size_of(const struct gemm *gemm)
{
    return (struct gemm_size){tensor_dim(gemm->out, -2), tensor_dim(gemm->out, -1),
                              tensor_dim(gemm->a, -1)};
}

static int64_t batch_count(const struct gemm *gemm)
{
    return shape_product(gemm->out->shape, 0, gemm->out->shape.rank - 2);
}

/* The length of the fewest even parts that are at most an eighth longer than `limit`. */
static int64_t even_part(int64_t total, int64_t limit, int64_t multiple)
{
    int64_t parts = ceil_div(total, max64(limit + limit / 8, 1));
    return parts <= 1 ? total : round_up(ceil_div(total, parts), multiple);
}

static void finish(const struct gemm *gemm, clamp_tensor *product)
{
    clamp_context *ctx = gemm->out->ctx;
    int rank = gemm->out->shape.rank;
    struct shape padded = gemm->out->shape;
    padded.dims[rank - 2] = tensor_dim(product, -2);
    padded.dims[rank - 1] = tensor_dim(product, -1);
    product = tensor_reshape(product, padded);
    product = tensor_slice(product, rank - 2, 0, tensor_dim(gemm->out, -2), 1);
    product = tensor_slice(product, rank - 1, 0, tensor_dim(gemm->out, -1), 1);

    struct layout layout = LAYOUT_OF(ctx, gemm->out->shape, gemm->out, product, gemm->bias);
    LAUNCH(ctx, KERNEL("gemm.cl", "gemm_finish"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(gemm->out), arg_tensor(product), arg_tensor(gemm->bias),
           arg_float(gemm->factor), arg_int(gemm->accumulate));
}

static void multiply_block(const struct gemm *gemm, const struct tuning *tuning)
{
    clamp_context *ctx = gemm->out->ctx;
    struct gemm_size size = size_of(gemm), padded = packed_size(ctx, size);
    int64_t batches = batch_count(gemm);
    int depth_axis = gemm->out->shape.rank - 2;

    /* Narrow operands can go deeper in the same space. */
    int64_t deepest =
        tuning->block_depth * max64(1, 2 * tuning->block_side / (padded.rows + padded.columns));
    int64_t slice = even_part(size.depth, deepest, (int64_t)tuning->xgemm[KWG]);

    clamp_tensor *product = packed_new(ctx, batches, padded.rows, padded.columns);
    clamp_tensor *a_transposed = tensor_transpose(gemm->a, -1, -2);
    if (size.depth == 0)
        tensor_fill(product, 0);
    for (int64_t k = 0; k < size.depth && clamp_ok(ctx); k += slice) {
        struct scope_mark mark = scope_mark(ctx);
        int64_t terms = min64(slice, size.depth - k);
        int64_t depth = packed_size(ctx, (struct gemm_size){.depth = terms}).depth;
        clamp_tensor *left = packed_new(ctx, batches, depth, padded.rows);
        clamp_tensor *right = packed_new(ctx, batches, depth, padded.columns);
        packed_fill(left, tensor_slice(a_transposed, depth_axis, k, terms, 1));
        packed_fill(right, tensor_slice(gemm->b, depth_axis, k, terms, 1));
        packed_multiply(product, left, right, k > 0);
        scope_unwind(ctx, mark);
    }
    finish(gemm, product);
}

struct cut {
    int axis; /* of out */
    int64_t length;
};

/* Where to cut a product that is more than one block. False if it is not. */
static bool find_cut(const struct gemm *gemm, const struct tuning *tuning, struct cut *cut)
{
    struct shape shape = gemm->out->shape;
    struct gemm_size size = size_of(gemm), padded = packed_size(gemm->out->ctx, size);
    int64_t side = tuning->block_side, area = side * side;

    int64_t batches = batch_count(gemm);
    if (batches > 1) {
        int64_t each = padded.rows * padded.columns + padded.depth * (padded.rows + padded.columns);
        for (cut->axis = 0; shape.dims[cut->axis] == 1;)
            cut->axis++;
        int64_t each_index = batches / shape.dims[cut->axis];
        cut->length = even_part(shape.dims[cut->axis], area / each / each_index, 1);
        return cut->length < shape.dims[cut->axis];
    }

    /* A shallow product with few columns can take more rows in the same space, and vice versa. */
    bool cut_rows = size.rows >= size.columns;
    int64_t other_side = cut_rows ? padded.columns : padded.rows;
    int64_t longest =
        max64(side, min64(area / other_side, side * tuning->block_depth / padded.depth));
    cut->axis = shape.rank - (cut_rows ? 2 : 1);
    cut->length = even_part(shape.dims[cut->axis], longest, 8);
    return cut->length < shape.dims[cut->axis];
}

/* All of gemm's tensors have the same rank and batch axes here. */
static void multiply_blocks(const struct gemm *gemm, const struct tuning *tuning)
{
    struct cut cut;
    if (!find_cut(gemm, tuning, &cut)) {
        multiply_block(gemm, tuning);
        return;
    }

    clamp_context *ctx = gemm->out->ctx;
    int rank = gemm->out->shape.rank;
    int64_t total = gemm->out->shape.dims[cut.axis];
    for (int64_t start = 0; start < total && clamp_ok(ctx); start += cut.length) {
        struct scope_mark mark = scope_mark(ctx);
        int64_t length = min64(cut.length, total - start);
        struct gemm part = *gemm;
        part.out = tensor_slice(gemm->out, cut.axis, start, length, 1);
        if (gemm->bias)
            part.bias = tensor_slice(gemm->bias, cut.axis, start, length, 1);
        if (cut.axis != rank - 1)
            part.a = tensor_slice(gemm->a, cut.axis, start, length, 1);
        if (cut.axis != rank - 2)
            part.b = tensor_slice(gemm->b, cut.axis, start, length, 1);
        if (clamp_ok(ctx))
            multiply_blocks(&part, tuning);
        scope_unwind(ctx, mark);
    }
}

static clamp_tensor *expand_batches(const clamp_tensor *operand, struct shape shape)
{
    shape.dims[shape.rank - 2] = tensor_dim(operand, -2);
    shape.dims[shape.rank - 1] = tensor_dim(operand, -1);
    return tensor_expand(operand, shape);
}

/* (a @ b)^T = b^T @ a^T. */
static struct gemm transposed(struct gemm gemm)
{
    const clamp_tensor *a = gemm.a;
    gemm.a = tensor_transpose(gemm.b, -1, -2);
    gemm.b = tensor_transpose(a, -1, -2);
    gemm.out = tensor_transpose(gemm.out, -1, -2);
    gemm.bias = gemm.bias ? tensor_transpose(gemm.bias, -1, -2) : NULL;
    return gemm;
}

void gemm_run(struct gemm gemm)
{
    clamp_context *ctx = gemm.out->ctx;
    struct shape shape = gemm.out->shape;
    if (!clamp_ok(ctx) || shape_count(shape) == 0)
        return;

    struct scope_mark mark = scope_mark(ctx);
    gemm.a = expand_batches(gemm.a, shape);
    gemm.b = expand_batches(gemm.b, shape);
    gemm.bias = gemm.bias ? tensor_expand(gemm.bias, shape) : NULL;
    if (gemm.out->strides[shape.rank - 1] != 1 && gemm.out->strides[shape.rank - 2] == 1)
        gemm = transposed(gemm); /* so that the result is written along its rows */
    if (clamp_ok(ctx))
        multiply_blocks(&gemm, tuning_for(ctx->device));
    scope_unwind(ctx, mark);
}
