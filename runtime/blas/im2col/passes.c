#include "blas/im2col/passes.h"

#include "blas/epilogue.h"
#include "blas/im2col/im2col.h"
#include "blas/im2col/tiles.h"

#include <stdlib.h>

/* Each step's temporaries go when it ends. */
#define FOR_STEPS(ctx, i, count)                                                                   \
    for (struct step i = {0, scope_mark(ctx)}; i.index < (count) && clamp_ok(ctx);                 \
         scope_unwind(ctx, i.mark), i.index++)
struct step {
    int64_t index;
    struct scope_mark mark;
};

struct pass {
    clamp_context *ctx;
    const struct gemm *gemm;
    const struct tile_gemm *method;
    struct tiling tiling;
    clamp_tensor **per_slice; /* packed weights, or the sums of their gradient */
};

/* ---- Padded matrices, [groups, rows, columns] ---- */

static struct gemm_size padded(const struct pass *pass, struct gemm_size size)
{
    return pass->method->padded_size(pass->ctx, size);
}

static clamp_tensor *transposed(const clamp_tensor *matrix)
{
    return tensor_transpose(matrix, 1, 2);
}

static clamp_tensor *new_matrix(const struct pass *pass, clamp_dtype dtype, int64_t rows,
                                int64_t columns, bool column_major)
{
    int64_t groups = pass->tiling.groups;
    struct shape stored =
        column_major ? SHAPE(groups, columns, rows) : SHAPE(groups, rows, columns);
    clamp_tensor *matrix = tensor_new_for(pass->ctx, dtype, stored, LIFETIME_SCRATCH);
    return column_major ? transposed(matrix) : matrix;
}

static void zero_past(clamp_tensor *matrix, int axis, int64_t used)
{
    if (tensor_dim(matrix, axis) > used)
        tensor_fill(tensor_slice(matrix, axis, used, tensor_dim(matrix, axis) - used, 1), 0);
}

/* A tile's operands, with their padding along k set to zero. */
static clamp_tensor *new_a(const struct pass *pass, int64_t m, int64_t k)
{
    struct gemm_size size = padded(pass, (struct gemm_size){.m = m, .k = k});
    clamp_tensor *a =
        new_matrix(pass, pass->method->dtype, size.m, size.k, pass->method->layout == TILE_TN);
    zero_past(a, 2, k);
    return a;
}

static clamp_tensor *new_b(const struct pass *pass, int64_t k, int64_t n, bool column_major)
{
    struct gemm_size size = padded(pass, (struct gemm_size){.n = n, .k = k});
    clamp_tensor *b = new_matrix(pass, pass->method->dtype, size.k, size.n, column_major);
    zero_past(b, 1, k);
    return b;
}

static clamp_tensor *new_sums(const struct pass *pass, int64_t m, int64_t n, bool column_major)
{
    struct gemm_size size = padded(pass, (struct gemm_size){.m = m, .n = n});
    return new_matrix(pass, CLAMP_F32, size.m, size.n, column_major);
}

static void multiply(const struct pass *pass, clamp_tensor *sums, const clamp_tensor *a,
                     const clamp_tensor *b, bool accumulate)
{
    struct gemm product =
        gemm_with_row_major_out((struct gemm){sums, a, b, 1, {.accumulate = accumulate}});
    if (clamp_ok(pass->ctx))
        pass->method->multiply(&product);
}

/* A matrix with a column for each of the tile's positions. Its rows are [channel][tap] if it is
 * row-major. Else they are [tap][channel], so that im2col can store a vector of channels. */
static struct columns as_columns(const clamp_tensor *matrix, const struct tile *tile,
                                 int64_t channels, int64_t taps)
{
    clamp_tensor *view = tensor_alias(matrix);
    if (!clamp_ok(matrix->ctx))
        return (struct columns){view};
    int64_t pitch = matrix->strides[1], stride = matrix->strides[2];
    bool row_major = stride == 1;
    view->shape = tile->out.shape;
    view->shape.dims[CHANNEL_AXIS] = channels;
    for (int axis = view->shape.rank - 1; axis >= FIRST_SPATIAL_AXIS; axis--) {
        view->strides[axis] = stride;
        stride *= view->shape.dims[axis];
    }
    view->strides[IMAGE_AXIS] = stride;
    view->strides[GROUP_AXIS] = matrix->strides[0];
    view->strides[CHANNEL_AXIS] = row_major ? taps * pitch : 1;
    return (struct columns){view, row_major ? pitch : channels};
}

/* Fills such a matrix from one slice of the tile's input. */
static void copy_input(const struct pass *pass, clamp_tensor *matrix, const clamp_tensor *x,
                       const struct tile *tile, int64_t slice)
{
    struct box box = box_of_slice(&pass->tiling, tile->in, slice);
    im2col(&tile->window, box_view(x, box),
           as_columns(matrix, tile, box.shape.dims[CHANNEL_AXIS], pass->tiling.taps));
}

static void copy_output(const struct pass *pass, clamp_tensor *matrix, const clamp_tensor *y,
                        const struct tile *tile)
{
    im2col(&POINT_WINDOW, box_view(y, tile->out),
           as_columns(matrix, tile, pass->tiling.outputs, 1));
}

/* ---- Slices of the weights ---- */

static int64_t slice_length(const struct pass *pass, int64_t slice)
{
    struct box box = box_of_slice(&pass->tiling, (struct box){0}, slice);
    return box.shape.dims[CHANNEL_AXIS] * pass->tiling.taps;
}

/* `axis` is that of inputs * taps. */
static clamp_tensor *slice_of(const struct pass *pass, const clamp_tensor *weights, int axis,
                              int64_t slice)
{
    return tensor_slice(weights, axis, slice * slice_length(pass, 0), slice_length(pass, slice), 1);
}

/* Once for all tiles. */
static void pack_weights(const struct pass *pass, int axis)
{
    enum tile_layout layout = pass->method->layout;
    for (int64_t slice = 0; slice < pass->tiling.slices; slice++) {
        clamp_tensor *source = slice_of(pass, pass->gemm->a, axis, slice);
        int64_t m = tensor_dim(source, 1), k = tensor_dim(source, 2);
        struct gemm_size size = padded(pass, (struct gemm_size){.m = m, .k = k});
        pass->per_slice[slice] = source;
        if (layout == TILE_ANY && size.m == m && size.k == k)
            continue;
        bool column_major = layout == TILE_ANY ? source->strides[2] != 1 : layout == TILE_TN;
        pass->per_slice[slice] =
            new_matrix(pass, pass->method->dtype, size.m, size.k, column_major);
        pass->method->pack(pass->per_slice[slice], source);
    }
}

/* ---- The three passes ---- */

/* sums[output][position] = w[output][input, tap] @ im2col(x)[input, tap][position] */
static void forward(const struct pass *pass)
{
    const struct gemm *gemm = pass->gemm;
    const struct tiling *tiling = &pass->tiling;
    pack_weights(pass, 2);
    FOR_STEPS (pass->ctx, step, tiling->tiles) {
        struct tile tile = tile_at(tiling, step.index);
        clamp_tensor *sums = new_sums(pass, tiling->outputs, tile.positions, false);
        FOR_STEPS (pass->ctx, slice, tiling->slices) {
            clamp_tensor *b = new_b(pass, slice_length(pass, slice.index), tile.positions, false);
            copy_input(pass, b, gemm->b, &tile, slice.index);
            multiply(pass, sums, pass->per_slice[slice.index], b, slice.index > 0);
        }
        struct gemm part = *gemm;
        part.out = box_view(gemm->out, tile.out);
        if (gemm->epilogue.bias)
            part.epilogue.bias = box_view(gemm->epilogue.bias, tile.out);
        gemm_epilogue_run(&part, as_columns(sums, &tile, tiling->outputs, 1).positions);
    }
}

/* sums[input, tap][position] = w^T[input, tap][output] @ y[output][position], then col2im */
static void sum_into_images(const struct pass *pass, clamp_tensor *x, bool accumulate)
{
    const struct tiling *tiling = &pass->tiling;
    pack_weights(pass, 1);
    FOR_STEPS (pass->ctx, step, tiling->tiles) {
        struct tile tile = tile_at(tiling, step.index);
        clamp_tensor *b = new_b(pass, tiling->outputs, tile.positions, false);
        copy_output(pass, b, pass->gemm->b, &tile);
        FOR_STEPS (pass->ctx, slice, tiling->slices) {
            struct box box = box_of_slice(tiling, tile.in, slice.index);
            clamp_tensor *sums =
                new_sums(pass, slice_length(pass, slice.index), tile.positions, false);
            multiply(pass, sums, pass->per_slice[slice.index], b, false);
            col2im(&tile.window, box_view(x, box),
                   as_columns(sums, &tile, box.shape.dims[CHANNEL_AXIS], tiling->taps), accumulate);
        }
    }
}

/* Tiles that are not whole images overlap. They add up in fp32, so that x is still rounded once. */
static void input_grad(const struct pass *pass)
{
    const struct gemm *gemm = pass->gemm;
    if (pass->tiling.axis == IMAGE_AXIS && gemm_epilogue_is_plain(gemm)) {
        sum_into_images(pass, gemm->out, gemm->epilogue.accumulate);
        return;
    }
    clamp_tensor *sums = tensor_zeros(pass->ctx, CLAMP_F32, gemm->out->shape);
    sum_into_images(pass, sums, true);
    gemm_epilogue_run(gemm, sums);
}

/* Moves one slice's sums, whose rows are ordered as in as_columns, to the weights' layout. */
static void store_weight_sums(const struct pass *pass, int64_t slice)
{
    const struct tiling *tiling = &pass->tiling;
    int64_t length = slice_length(pass, slice), taps = tiling->taps, inputs = length / taps;
    struct shape shape = SHAPE(tiling->groups, tiling->outputs, inputs, taps);
    clamp_tensor *sums = tensor_slice(pass->per_slice[slice], 1, 0, length, 1);
    sums = transposed(tensor_slice(sums, 2, 0, tiling->outputs, 1));
    if (pass->method->layout == TILE_TN)
        sums = tensor_transpose(
            tensor_reshape(sums, SHAPE(tiling->groups, tiling->outputs, taps, inputs)), 2, 3);
    else
        sums = tensor_reshape(sums, shape);

    struct gemm part = *pass->gemm;
    part.out = tensor_reshape(slice_of(pass, part.out, 2, slice), shape);
    if (part.epilogue.bias)
        part.epilogue.bias = tensor_reshape(slice_of(pass, part.epilogue.bias, 2, slice), shape);
    if (gemm_epilogue_is_plain(&part) && !part.epilogue.accumulate)
        tensor_copy(part.out, sums); /* quicker than the epilogue's kernel on such short rows */
    else
        gemm_epilogue_run(&part, sums);
}

/* sums[input, tap][output] = im2col(x)[input, tap][position] @ y^T[position][output]. A back end
 * that takes any layout is spared transposing y and the sums. */
static void weight_grad(const struct pass *pass)
{
    const struct tiling *tiling = &pass->tiling;
    bool column_major = pass->method->layout == TILE_ANY;
    for (int64_t slice = 0; slice < tiling->slices; slice++)
        pass->per_slice[slice] =
            new_sums(pass, slice_length(pass, slice), tiling->outputs, column_major);

    FOR_STEPS (pass->ctx, step, tiling->tiles) {
        struct tile tile = tile_at(tiling, step.index);
        clamp_tensor *b = new_b(pass, tile.positions, tiling->outputs, column_major);
        copy_output(pass, transposed(b), pass->gemm->a, &tile);
        FOR_STEPS (pass->ctx, slice, tiling->slices) {
            clamp_tensor *a = new_a(pass, slice_length(pass, slice.index), tile.positions);
            copy_input(pass, a, pass->gemm->b, &tile, slice.index);
            multiply(pass, pass->per_slice[slice.index], a, b, step.index > 0);
        }
    }
    FOR_STEPS (pass->ctx, slice, tiling->slices)
        store_weight_sums(pass, slice.index);
}

void im2col_run(const struct gemm *gemm, const struct tile_gemm *method)
{
    enum gemm_im2col view = gemm->im2col;
    const clamp_tensor *x = view == IM2COL_OUT ? gemm->out : gemm->b;
    const clamp_tensor *y = view == IM2COL_B ? gemm->out : view == IM2COL_OUT ? gemm->b : gemm->a;
    struct pass pass = {x->ctx, gemm, method, tiling_of(method, gemm->window, x, y)};
    pass.per_slice = host_alloc(pass.ctx, (size_t)pass.tiling.slices, sizeof(clamp_tensor *));
    if (pass.per_slice)
        (view == IM2COL_B ? forward : view == IM2COL_OUT ? input_grad : weight_grad)(&pass);
    free(pass.per_slice);
}

/* ---- For back ends that take any strides ---- */

/* So that the rows that im2col writes start at aligned addresses. */
static struct gemm_size aligned_size(clamp_context *ctx, struct gemm_size size)
{
    enum { ALIGNMENT = 16 };
    (void)ctx;
    return (struct gemm_size){size.m, round_up(size.n, ALIGNMENT), round_up(size.k, ALIGNMENT)};
}

static void copy_and_pad(clamp_tensor *padded, const clamp_tensor *source)
{
    zero_past(padded, 2, tensor_dim(source, 2));
    tensor_copy(tensor_slice(padded, 2, 0, tensor_dim(source, 2), 1), source);
}

void im2col_run_strided(const struct gemm *gemm, gemm_fn *multiply_tile, int64_t k,
                        int64_t elements)
{
    im2col_run(gemm, &(struct tile_gemm){gemm->b->dtype, TILE_ANY, k, elements, aligned_size,
                                         copy_and_pad, multiply_tile});
}
