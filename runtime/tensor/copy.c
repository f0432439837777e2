#include "tensor/offload.h"
#include "tensor/walk.h"

#include <math.h>

static void convert(clamp_tensor *to, const clamp_tensor *from, const clamp_tensor *factor,
                    double limit, bool accumulate)
{
    struct layout layout = LAYOUT_OF(to->ctx, to->shape, to, from);
    LAUNCH(to->ctx, KERNEL("tensor/tensor.cl", "tensor_convert"), grid_for(&layout),
           ARG_STRUCT(layout), arg_tensor(to), arg_tensor(from), arg_tensor(factor),
           arg_float(limit), arg_int(accumulate));
}

void tensor_copy(clamp_tensor *to, const clamp_tensor *from)
{
    if (to->dtype != from->dtype) {
        convert(to, from, NULL, INFINITY, false);
        return;
    }
    struct layout layout = LAYOUT_OF(to->ctx, to->shape, to, from);
    LAUNCH(to->ctx, KERNEL("tensor/tensor.cl", "tensor_move"), grid_for(&layout),
           ARG_STRUCT(layout), arg_tensor(to), arg_tensor(from));
}

void tensor_accumulate(clamp_tensor *to, const clamp_tensor *from)
{
    convert(to, from, NULL, INFINITY, true);
}

void tensor_copy_scaled(clamp_tensor *to, const clamp_tensor *from, const clamp_tensor *factor,
                        double limit)
{
    convert(to, from, factor, limit, false);
}

void tensor_fill(clamp_tensor *tensor, double value)
{
    struct layout layout = LAYOUT_OF(tensor->ctx, tensor->shape, tensor);
    LAUNCH(tensor->ctx, KERNEL("tensor/tensor.cl", "tensor_fill"), grid_for(&layout),
           ARG_STRUCT(layout), arg_tensor(tensor), arg_float(value),
           arg_int(tensor->dtype == CLAMP_I32 ? (int64_t)value : 0));
}

clamp_tensor *tensor_clone(const clamp_tensor *tensor, clamp_dtype dtype)
{
    clamp_tensor *clone = tensor_new(tensor->ctx, dtype, tensor->shape);
    tensor_copy(clone, tensor);
    return clone;
}

clamp_tensor *tensor_contiguous(clamp_tensor *tensor)
{
    return !tensor || tensor_is_contiguous(tensor) ? tensor : tensor_clone(tensor, tensor->dtype);
}

clamp_tensor *tensor_as(clamp_tensor *tensor, clamp_dtype dtype)
{
    return !tensor || tensor->dtype == dtype ? tensor : tensor_clone(tensor, dtype);
}

static clamp_tensor *linked_view(const clamp_tensor *tensor)
{
    return tensor->storage->remainder ? tensor_master(tensor)
                                      : tensor_view_in(tensor, storage_linked(tensor->storage));
}

void tensor_note_write(clamp_tensor *tensor, const clamp_tensor *values)
{
    clamp_tensor *linked = clamp_ok(tensor->ctx) ? linked_view(tensor) : NULL;
    if (!clamp_ok(tensor->ctx))
        return;
    tensor_count_write(tensor);
    if (linked) {
        tensor_copy(linked, values);
        tensor_count_write(linked);
    }
    tensor_refresh_copies(tensor);
}

void tensor_assign(clamp_tensor *to, const clamp_tensor *from)
{
    if (!clamp_ok(to->ctx))
        return;
    from = tensor_apart_from(tensor_apart_from(from, to), linked_view(to));
    tensor_copy(to, from);
    tensor_note_write(to, from);
}

bool clamp_tensor_assign(clamp_tensor *tensor, const clamp_tensor *source)
{
    clamp_context *ctx = clamp_tensor_context(tensor ? tensor : source);
    if (!tensor_check_writable(ctx, tensor, "clamp_tensor_assign: the tensor") ||
        !tensor_check(ctx, source, "clamp_tensor_assign: the source") || !tensor)
        return false;
    if (!shape_broadcasts_to(source->shape, tensor->shape))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_tensor_assign: %s does not broadcast to %s",
                    SHAPE_TEXT(source->shape), SHAPE_TEXT(tensor->shape));

    struct scope_mark mark = scope_mark(ctx);
    tensor_assign(tensor, tensor_most_precise(source));
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}
