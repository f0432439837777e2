/* Attention on any device: two GEMMs with a softmax between them. Scores are fp32, and exist for
 * only a few heads, or a few of one head's queries, at a time. Backward makes them again, so
 * nothing is saved. */
#include "blas/gemm.h"
#include "ops/attention/method.h"
#include "ops/reduce/reduce.h"
#include "tensor/walk.h"

static struct grid grid_of_rows(const struct attention_args *args)
{
    return grid_groups(shape_product(args->scores, 0, args->scores.rank - 1));
}

static clamp_tensor *new_scratch(const struct attention_args *args, clamp_dtype dtype)
{
    return tensor_new_for(args->ctx, dtype, args->scores, LIFETIME_SCRATCH);
}

/* Room for the weights after dropout. NULL if there is no dropout. */
static clamp_tensor *new_dropped(const struct attention_args *args)
{
    return args->rows.dropout.p > 0 ? new_scratch(args, args->dtype) : NULL;
}

static clamp_tensor *transposed(const clamp_tensor *matrices)
{
    return tensor_transpose(matrices, -1, -2);
}

/* Either result may be NULL. `scores` is scratch. */
static void find_weights(const struct attention_args *args, clamp_tensor *weights,
                         clamp_tensor *dropped, clamp_tensor *scores)
{
    clamp_tensor *const *t = args->tensors;
    GEMM(.out = scores, .a = t[QUERY], .b = transposed(t[KEY]), .alpha = args->scale);
    struct matrices mask_layout = matrices_of(t[MASK]);
    LAUNCH(args->ctx, KERNEL("attention/softmax.cl", "attention_weights"), grid_of_rows(args),
           arg_tensor(weights), arg_tensor(dropped), arg_whole(scores), arg_tensor(t[MASK]),
           ARG_STRUCT(mask_layout), ARG_STRUCT(args->rows));
}

static void forward_slice(const struct attention_args *args)
{
    clamp_tensor *dropped = new_scratch(args, args->dtype);
    find_weights(args, NULL, dropped, new_scratch(args, CLAMP_F32));
    GEMM(.out = args->tensors[OUT], .a = dropped, .b = args->tensors[VALUE]);
}

void attention_add_mask_gradient(clamp_tensor *total, clamp_tensor *score_grads)
{
    axis_set axes = 0;
    for (int axis = 0; axis < total->shape.rank; axis++)
        if (total->shape.dims[axis] != score_grads->shape.dims[axis])
            axes |= 1u << axis;
    tensor_accumulate(total,
                      axes ? reduce(score_grads, axes, REDUCE_SUM, 1, CLAMP_F32) : score_grads);
}

static void backward_slice(const struct attention_args *args)
{
    clamp_tensor *const *t = args->tensors, *const *grads = &t[GRADS];
    clamp_tensor *weight_grads = new_scratch(args, CLAMP_F32), *dropped = new_dropped(args);
    clamp_tensor *weights = new_scratch(args, args->dtype);
    find_weights(args, weights, NULL, weight_grads);
    GEMM(.out = weight_grads, .a = t[OUT_GRAD], .b = transposed(t[VALUE]));

    /* In the op's type, as the operands of its products are, unless a mask sums them. */
    bool in_place = args->dtype == CLAMP_F32 || grads[MASK];
    clamp_tensor *score_grads = in_place ? weight_grads : new_scratch(args, args->dtype);
    LAUNCH(args->ctx, KERNEL("attention/softmax.cl", "attention_score_grads"), grid_of_rows(args),
           arg_tensor(score_grads), arg_tensor(dropped), arg_whole(weight_grads),
           arg_tensor(weights), ARG_STRUCT(args->rows));

    double scale = args->scale;
    struct gemm_epilogue adding = {.accumulate = args->rows.first_query > 0};
    if (grads[QUERY])
        GEMM(.out = grads[QUERY], .a = score_grads, .b = t[KEY], .alpha = scale);
    if (grads[KEY])
        GEMM(.out = grads[KEY], .a = transposed(score_grads), .b = t[QUERY], .alpha = scale,
             .epilogue = adding);
    if (grads[VALUE])
        GEMM(.out = grads[VALUE], .a = transposed(dropped ? dropped : weights), .b = t[OUT_GRAD],
             .epilogue = adding);
    if (grads[MASK])
        attention_add_mask_gradient(grads[MASK], score_grads);
}

static void forward_heads(const struct attention_args *args)
{
    if (attention_fits_a_tile(args))
        forward_slice(args);
    else
        attention_slice_along(args, args->scores.rank - 2, forward_slice);
}

/* The slices of one head add up their gradients of the keys and values in fp32. */
static void backward_heads(const struct attention_args *args)
{
    if (attention_fits_a_tile(args)) {
        backward_slice(args);
        return;
    }
    struct attention_args wide = *args;
    for (int i = GRADS + KEY; i <= GRADS + VALUE; i++)
        if (args->tensors[i] && args->tensors[i]->dtype != CLAMP_F32)
            wide.tensors[i] = tensor_new(args->ctx, CLAMP_F32, args->tensors[i]->shape);
    attention_slice_along(&wide, args->scores.rank - 2, backward_slice);
    for (int i = GRADS + KEY; i <= GRADS + VALUE; i++)
        if (wide.tensors[i] != args->tensors[i])
            tensor_copy(args->tensors[i], wide.tensors[i]);
}

static void forward(struct attention_args *args)
{
    attention_slice_batch(args, forward_heads);
}

static void backward(const struct attention_args *args)
{
    attention_slice_batch(args, backward_heads);
}

const struct attention_method attention_by_gemm = {
    .reads = READS_INPUTS,
    .any_length = true,
    .forward = forward,
    .backward = backward,
};
