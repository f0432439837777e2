#include "blas/clblast/packed.h"
#include "ops/conv/method.h"

#include <stdlib.h>

/* Each step's temporaries go when it ends. */
#define FOR_STEPS(ctx, i, count)                                                                   \
    for (struct step i = {0, scope_mark(ctx)}; i.index < (count) && clamp_ok(ctx);                 \
         scope_unwind(ctx, i.mark), i.index++)
struct step {
    int64_t index;
    struct scope_mark mark;
};

enum matrix_order {
    ROW_PER_TAP,      /* [groups][channel, tap][position] */
    ROW_PER_POSITION, /* [groups][position][tap, channel] */
};

/* A packed matrix as a tile's columns. */
static struct columns columns_in(const clamp_tensor *packed, enum matrix_order order,
                                 const struct tile *tile, int64_t channels, int64_t taps)
{
    clamp_tensor *view = tensor_alias(packed);
    if (!clamp_ok(packed->ctx))
        return (struct columns){view};
    int64_t width = packed->shape.dims[2], stride = order == ROW_PER_TAP ? 1 : width;
    view->shape = tile->out.shape;
    view->shape.dims[CHANNEL_AXIS] = channels;
    for (int axis = view->shape.rank - 1; axis >= FIRST_SPATIAL_AXIS; axis--) {
        view->strides[axis] = stride;
        stride *= view->shape.dims[axis];
    }
    view->strides[IMAGE_AXIS] = stride;
    view->strides[GROUP_AXIS] = packed->strides[0];
    view->strides[CHANNEL_AXIS] = order == ROW_PER_TAP ? taps * width : 1;
    return (struct columns){view, order == ROW_PER_TAP ? width : channels};
}

static void zero_past(clamp_tensor *packed, int axis, int64_t used)
{
    if (tensor_dim(packed, axis) > used)
        tensor_fill(tensor_slice(packed, axis, used, tensor_dim(packed, axis) - used, 1), 0);
}

/* What the window touches in `image`, as an operand. Its padding is zero along the depth only: the
 * rest reaches only the product's padding. */
static clamp_tensor *unfolded(const struct tile *tile, const struct window *window,
                              const clamp_tensor *image, enum matrix_order order, int64_t width)
{
    clamp_context *ctx = image->ctx;
    int64_t channels = tensor_dim(image, CHANNEL_AXIS), taps = window_taps(window);
    int64_t rows = order == ROW_PER_TAP ? channels * taps : tile->positions;
    int64_t depth = packed_size(ctx, (struct gemm_size){.depth = rows}).depth;
    clamp_tensor *packed = packed_new(ctx, tensor_dim(image, GROUP_AXIS), depth, width);
    zero_past(packed, 1, rows);
    im2col(window, image, columns_in(packed, order, tile, channels, taps));
    return packed;
}

/* The same as a left operand whose depth is the positions. Its rows are [channel, tap] if it lies
 * by rows, and else [tap, channel]. */
static clamp_tensor *unfolded_left(const struct tile *tile, const clamp_tensor *image, int64_t rows)
{
    clamp_context *ctx = image->ctx;
    if (!packed_left_is_by_rows(ctx))
        return unfolded(tile, &tile->window, image, ROW_PER_POSITION, rows);
    int64_t depth = packed_size(ctx, (struct gemm_size){.depth = tile->positions}).depth;
    clamp_tensor *left = packed_new_left(ctx, tensor_dim(image, GROUP_AXIS), depth, rows);
    zero_past(left, 1, tile->positions);
    im2col(&tile->window, image,
           columns_in(tensor_transpose(left, 1, 2), ROW_PER_TAP, tile,
                      tensor_dim(image, CHANNEL_AXIS), window_taps(&tile->window)));
    return left;
}

static int64_t padded_columns(clamp_context *ctx, int64_t columns)
{
    return packed_size(ctx, (struct gemm_size){.columns = columns}).columns;
}

static clamp_tensor *weights_of_slice(const struct conv_plan *plan, const clamp_tensor *weight,
                                      int64_t slice)
{
    struct box box = box_of_slice(plan, (struct box){0}, slice);
    return tensor_slice(weight, 2, box.start[CHANNEL_AXIS] * plan->taps,
                        box.shape.dims[CHANNEL_AXIS] * plan->taps, 1);
}

/* Each slice's weights as a left operand. The caller frees the list, which is NULL on failure. */
static clamp_tensor **pack_weights(const struct conv_plan *plan, const clamp_tensor *weight,
                                   bool transposed)
{
    clamp_context *ctx = weight->ctx;
    clamp_tensor **packed = host_alloc(ctx, (size_t)plan->slices, sizeof(clamp_tensor *));
    for (int64_t slice = 0; packed && slice < plan->slices; slice++) {
        clamp_tensor *source = weights_of_slice(plan, weight, slice);
        if (transposed)
            source = tensor_transpose(source, 1, 2);
        struct gemm_size size = packed_size(
            ctx, (struct gemm_size){.rows = tensor_dim(source, 2), .depth = tensor_dim(source, 1)});
        packed[slice] = packed_new_left(ctx, plan->groups, size.depth, size.rows);
        packed_fill(packed[slice], source);
    }
    return packed;
}

/* out[output][position] = sum of weight[input, tap][output] * columns[input, tap][position] */
static void forward(const struct conv_plan *plan, clamp_tensor *out, const clamp_tensor *in,
                    const clamp_tensor *weight, const clamp_tensor *bias)
{
    clamp_context *ctx = out->ctx;
    clamp_tensor **weights = pack_weights(plan, weight, true);
    if (!weights)
        return;
    const clamp_tensor *biases =
        bias ? tensor_reshape(tensor_alias(bias), SHAPE(plan->groups, plan->outputs, 1, 1, 1))
             : NULL;
    FOR_STEPS (ctx, step, plan->tiles) {
        struct tile tile = tile_at(plan, step.index);
        int64_t width = padded_columns(ctx, tile.positions);
        clamp_tensor *product = packed_new(ctx, plan->groups, tensor_dim(weights[0], 2), width);
        FOR_STEPS (ctx, slice, plan->slices) {
            clamp_tensor *image = box_view(in, box_of_slice(plan, tile.in, slice.index));
            packed_multiply(product, weights[slice.index],
                            unfolded(&tile, &tile.window, image, ROW_PER_TAP, width),
                            slice.index > 0);
        }
        packed_finish(box_view(out, tile.out),
                      columns_in(product, ROW_PER_TAP, &tile, plan->outputs, 1).positions, biases,
                      1, false);
    }
    free(weights);
}

/* columns[input, tap][position] = sum of weight[output][input, tap] * grad[output][position] */
static void input_grad(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                       const clamp_tensor *weight, bool accumulate)
{
    clamp_context *ctx = total->ctx;
    clamp_tensor **weights = pack_weights(plan, weight, false);
    if (!weights)
        return;
    FOR_STEPS (ctx, step, plan->tiles) {
        struct tile tile = tile_at(plan, step.index);
        int64_t width = padded_columns(ctx, tile.positions);
        clamp_tensor *grads =
            unfolded(&tile, &POINT_WINDOW, box_view(grad, tile.out), ROW_PER_TAP, width);
        FOR_STEPS (ctx, slice, plan->slices) {
            struct box box = box_of_slice(plan, tile.in, slice.index);
            const clamp_tensor *left = weights[slice.index];
            clamp_tensor *product = packed_new(ctx, plan->groups, tensor_dim(left, 2), width);
            packed_multiply(product, left, grads, false);
            col2im(
                &tile.window, box_view(total, box),
                columns_in(product, ROW_PER_TAP, &tile, box.shape.dims[CHANNEL_AXIS], plan->taps),
                accumulate);
        }
    }
    free(weights);
}

/* Moves one slice's sums, [groups][unfolded_left's rows][output], to the weights' layout. */
static void add_weight_sums(const struct conv_plan *plan, clamp_tensor *total,
                            const clamp_tensor *sums, bool accumulate)
{
    int64_t terms = tensor_dim(total, 2), inputs = terms / plan->taps;
    clamp_tensor *from = tensor_slice(tensor_slice(sums, 1, 0, terms, 1), 2, 0, plan->outputs, 1);
    if (packed_left_is_by_rows(total->ctx))
        from = tensor_reshape(from, SHAPE(plan->groups, inputs, plan->taps, plan->outputs));
    else
        from = tensor_transpose(
            tensor_reshape(from, SHAPE(plan->groups, plan->taps, inputs, plan->outputs)), 1, 2);
    from = tensor_permute(from, (const int[]){0, 3, 1, 2});
    clamp_tensor *to =
        tensor_reshape(total, SHAPE(plan->groups, plan->outputs, inputs, plan->taps));
    (accumulate ? tensor_accumulate : tensor_copy)(to, from);
}

/* sums[tap, input][output] = sum of columns[position][tap, input] * grad[position][output] */
static void weight_grad(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                        const clamp_tensor *in, bool accumulate)
{
    clamp_context *ctx = total->ctx;
    struct gemm_size size =
        packed_size(ctx, (struct gemm_size){plan->slice_inputs * plan->taps, plan->outputs});
    clamp_tensor **sums = host_alloc(ctx, (size_t)plan->slices, sizeof(clamp_tensor *));
    if (!sums)
        return;
    for (int64_t slice = 0; slice < plan->slices; slice++)
        sums[slice] = packed_new(ctx, plan->groups, size.rows, size.columns);

    FOR_STEPS (ctx, step, plan->tiles) {
        struct tile tile = tile_at(plan, step.index);
        clamp_tensor *grads = unfolded(&tile, &POINT_WINDOW, box_view(grad, tile.out),
                                       ROW_PER_POSITION, size.columns);
        FOR_STEPS (ctx, slice, plan->slices) {
            clamp_tensor *image = box_view(in, box_of_slice(plan, tile.in, slice.index));
            packed_multiply(sums[slice.index], unfolded_left(&tile, image, size.rows), grads,
                            step.index > 0);
        }
    }
    FOR_STEPS (ctx, slice, plan->slices)
        add_weight_sums(plan, weights_of_slice(plan, total, slice.index), sums[slice.index],
                        accumulate);
    free(sums);
}

const struct conv_method conv_by_products = {forward, input_grad, weight_grad};
