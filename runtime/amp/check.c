#include "amp/check.h"

#include <math.h>

_Static_assert(offsetof(struct verdict, factor) == CLAMP_VERDICT_FACTOR * sizeof(float) &&
                   offsetof(struct verdict, norm) == CLAMP_VERDICT_NORM * sizeof(float) &&
                   offsetof(struct verdict, skip) == CLAMP_VERDICT_SKIP * sizeof(float),
               "users read a verdict as a tensor");

static struct arg arg_optional(const clamp_tensor *whole)
{
    return whole ? arg_whole(whole) : arg_buffer(NULL);
}

void check_blocks(clamp_tensor *norms, const clamp_tensor *grads, const clamp_tensor *blocks,
                  const clamp_tensor *settings)
{
    int64_t count =
        blocks ? device_struct_count(blocks, sizeof(struct block)) : tensor_count(norms);
    LAUNCH(norms->ctx, KERNEL("step/amp.cl", "amp_block_norms"), grid_groups(count),
           arg_tensor(norms), arg_tensor(grads), arg_int(tensor_count(grads)), arg_optional(blocks),
           arg_optional(settings));
}

void check_judge(clamp_tensor *verdict, clamp_scaler *scaler, const clamp_tensor *norms,
                 double batches, double max_norm)
{
    LAUNCH(verdict->ctx, KERNEL("step/amp.cl", "amp_judge"), grid_groups(1), arg_whole(verdict),
           arg_optional(scaler ? scaler->state : NULL), arg_tensor(norms),
           arg_int(tensor_count(norms)), arg_float(batches), arg_float(max_norm));
}

static int64_t blocks_in(const clamp_tensor *tensor)
{
    return ceil_div(tensor_count(tensor), BLOCK_ELEMENTS);
}

static bool check_list(clamp_context *ctx, clamp_tensor *const *grads, int count, double max_norm)
{
    if (!grads || count < 1)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_scaler_verdict: there are no gradients");
    for (int i = 0; i < count; i++) {
        if (!tensor_check(ctx, grads[i], "clamp_scaler_verdict: a gradient"))
            return false;
        if (!dtype_is_float(grads[i]->dtype))
            return fail(ctx, CLAMP_ERROR_ARGUMENT,
                        "clamp_scaler_verdict: gradient %d is %s, not a float type", i,
                        clamp_dtype_name(grads[i]->dtype));
    }
    return max_norm > 0 ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "clamp_scaler_verdict: max_norm must be positive, or INFINITY, not %g", max_norm);
}

clamp_tensor *clamp_scaler_verdict(clamp_scaler *scaler, clamp_tensor *const *grads, int count,
                                   double max_norm)
{
    clamp_context *ctx = scaler ? scaler->ctx : tensors_context(grads, count);
    if (!check_list(ctx, grads, count, max_norm))
        return tensor_placeholder(ctx);

    clamp_tensor *verdict =
        tensor_new(ctx, CLAMP_F32, SHAPE(sizeof(struct verdict) / sizeof(float)));
    struct scope_mark mark = scope_mark(ctx);
    int64_t total = 0, done = 0;
    for (int i = 0; i < count; i++)
        total += blocks_in(grads[i]);
    clamp_tensor *norms = tensor_new(ctx, CLAMP_F32, SHAPE(total));
    for (int i = 0; i < count; done += blocks_in(grads[i++]))
        check_blocks(tensor_slice(norms, 0, done, blocks_in(grads[i]), 1),
                     tensor_contiguous(grads[i]), NULL, NULL);
    check_judge(verdict, scaler, norms, 1, max_norm);
    scope_unwind(ctx, mark);
    if (!clamp_ok(ctx))
        return tensor_placeholder(ctx);
    if (scaler) {
        scaler->stepped = true;
        scaler->max_lr_scale = NAN;
    }
    return verdict;
}
