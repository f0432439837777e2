#include "tensor/device_struct.h"

clamp_tensor *device_struct_new(clamp_context *ctx, size_t size, const void *initial)
{
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *words =
        tensor_new_for(ctx, CLAMP_F32, SHAPE((int64_t)(size / sizeof(float))), LIFETIME_MODEL);
    if (initial)
        tensor_upload(words, initial);
    else
        tensor_fill(words, 0);
    words = clamp_ok(ctx) ? object_ref(words) : NULL;
    scope_unwind(ctx, mark);
    return words;
}

clamp_tensor *device_struct_first_float(const clamp_tensor *device_struct)
{
    if (!device_struct)
        return NULL;
    clamp_context *ctx = device_struct->ctx;
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *field = tensor_within(device_struct, 0, SCALAR_SHAPE);
    field = clamp_ok(ctx) ? object_ref(field) : NULL;
    scope_unwind(ctx, mark);
    return field;
}
