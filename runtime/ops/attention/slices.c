/* Cutting a call into slices whose scores take little memory. */
#include "ops/attention/method.h"

static bool has_a_row_for_each_query(int tensor)
{
    return tensor != KEY && tensor != VALUE && tensor != GRADS + KEY && tensor != GRADS + VALUE;
}

void attention_slice_along(const struct attention_args *args, int axis, attention_work *work)
{
    clamp_context *ctx = args->ctx;
    struct shape shape = args->scores;
    bool by_queries = axis == shape.rank - 2;
    int64_t each = max64(shape_product(shape, axis + 1, shape.rank), 1);
    int64_t step = max64(ctx->device->shape.tile_elements / each, 1);
    for (int64_t start = 0; start < shape.dims[axis] && clamp_ok(ctx); start += step) {
        struct scope_mark mark = scope_mark(ctx);
        struct attention_args part = *args;
        int64_t count = part.scores.dims[axis] = min64(step, shape.dims[axis] - start);
        part.rows.first += part.rows.dropout.p > 0 ? (int)(start * each) : 0;
        if (by_queries) {
            part.rows.first_query = (int)start;
            part.rows.queries = (int)count;
        }
        for (int i = 0; i < ATTENTION_TENSORS; i++)
            if (part.tensors[i] && part.tensors[i]->shape.dims[axis] != 1 &&
                (!by_queries || has_a_row_for_each_query(i)))
                part.tensors[i] = tensor_slice(part.tensors[i], axis, start, count, 1);
        if (by_queries)
            work(&part);
        else
            attention_slice_batch(&part, work);
        scope_unwind(ctx, mark);
    }
}

bool attention_fits_a_tile(const struct attention_args *args)
{
    return shape_count(args->scores) <= args->ctx->device->shape.tile_elements;
}

void attention_slice_batch(const struct attention_args *args, attention_work *work)
{
    int axis = 0, batch_rank = args->scores.rank - 2;
    while (axis < batch_rank && args->scores.dims[axis] == 1)
        axis++;
    if (!clamp_ok(args->ctx))
        return;
    if (axis == batch_rank || attention_fits_a_tile(args))
        work(args);
    else
        attention_slice_along(args, axis, work);
}
