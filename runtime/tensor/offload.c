#include "tensor/offload.h"

#include "tensor/host_values.h"

#include <stdlib.h>

/* The values that 16 bits do not hold, and their places. If those are most, it has all values. */
struct remainder {
    struct object object;
    int64_t count;
    float *values;
    int32_t *places; /* NULL if it has all */
};

static void destroy_remainder(void *self)
{
    struct remainder *remainder = self;
    free(remainder->values);
    free(remainder->places);
    free(remainder);
}

/* Whether the value is finite, and has no bit below the last that the type keeps at its size. */
static bool survives(float value, clamp_dtype narrow)
{
    uint32_t size = (union float_bits){.value = value}.bits & 0x7fffffff;
    int exponent = (int)(size >> 23) - 127;
    if (narrow == CLAMP_BF16)
        return exponent < 128 && (size & 0xffff) == 0;
    int dropped = exponent >= -14 ? 13 : -1 - exponent;
    return size == 0 || (exponent <= 15 && dropped <= 23 && (size & ((1u << dropped) - 1)) == 0);
}

struct remainder *remainder_new(clamp_context *ctx, const void *values, clamp_dtype dtype,
                                int64_t count, clamp_dtype narrow)
{
    struct remainder *remainder = object_new(ctx, sizeof *remainder, destroy_remainder);
    if (!remainder)
        return NULL;
    int64_t lost = 0;
    for (int64_t i = 0; i < count && dtype != narrow; i++)
        lost += !survives(host_float_at(values, dtype, i), narrow);
    bool all = 2 * lost > count;
    remainder->count = all ? count : lost;
    remainder->values = host_alloc(ctx, (size_t)remainder->count, sizeof(float));
    remainder->places = all ? NULL : host_alloc(ctx, (size_t)lost, sizeof(int32_t));
    if (!clamp_ok(ctx)) {
        object_unref(remainder);
        return NULL;
    }
    for (int64_t i = 0, kept = 0; kept < remainder->count; i++) {
        float value = host_float_at(values, dtype, i);
        if (!all && survives(value, narrow))
            continue;
        if (!all)
            remainder->places[kept] = (int32_t)i;
        remainder->values[kept++] = value;
    }
    return remainder;
}

struct remainder *remainder_of(const clamp_tensor *values, clamp_dtype narrow)
{
    clamp_context *ctx = values->ctx;
    int64_t count = tensor_count(values);
    float *read = clamp_ok(ctx) ? host_alloc(ctx, (size_t)count, sizeof *read) : NULL;
    struct remainder *remainder = read && tensor_download(values, read)
                                      ? remainder_new(ctx, read, CLAMP_F32, count, narrow)
                                      : NULL;
    free(read);
    return remainder;
}

void storage_set_remainder(struct storage *storage, struct remainder *remainder)
{
    object_ref(remainder);
    object_unref(storage->remainder);
    storage->remainder = remainder;
}

/* A new storage with all of the tensor's, in the given type. It belongs to the current scope. */
static clamp_tensor *new_sibling(const clamp_tensor *tensor, clamp_dtype dtype,
                                 enum lifetime lifetime)
{
    clamp_tensor *sibling =
        tensor_new_for(tensor->ctx, dtype, SHAPE(tensor->storage->count), lifetime);
    if (sibling->storage) {
        sibling->storage->name = tensor->storage->name;
        sibling->storage->is_parameter = true;
    }
    return sibling;
}

static clamp_tensor *rebuild_master(const clamp_tensor *tensor, enum lifetime lifetime)
{
    clamp_context *ctx = tensor->ctx;
    const struct remainder *remainder = tensor->storage->remainder;
    clamp_tensor *master = new_sibling(tensor, CLAMP_F32, lifetime);
    if (!remainder->places) {
        tensor_upload(master, remainder->values);
        return master;
    }
    const clamp_tensor rounded = storage_whole(ctx, tensor->storage);
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *values = tensor_new(ctx, CLAMP_F32, SHAPE(remainder->count));
    clamp_tensor *places = tensor_new(ctx, CLAMP_I32, SHAPE(remainder->count));
    tensor_upload(values, remainder->values);
    tensor_upload(places, remainder->places);
    tensor_copy(master, &rounded);
    LAUNCH(ctx, KERNEL("tensor/index.cl", "index_put"), grid_items(remainder->count),
           arg_whole(master), arg_whole(values), arg_whole(places), arg_int(remainder->count));
    scope_unwind(ctx, mark);
    return master;
}

clamp_tensor *tensor_most_precise(const clamp_tensor *tensor)
{
    struct storage *storage = tensor->storage;
    if (storage && storage->remainder)
        storage = rebuild_master(tensor, LIFETIME_STEP)->storage;
    else if (storage && storage->master)
        storage = storage->master;
    return storage ? tensor_view_in(tensor, storage) : tensor_placeholder(tensor->ctx);
}

clamp_tensor *tensor_master(const clamp_tensor *tensor)
{
    struct storage *storage = tensor->storage;
    if (storage && storage->remainder) {
        const clamp_tensor *master = rebuild_master(tensor, LIFETIME_MODEL);
        if (!clamp_ok(tensor->ctx))
            return tensor_placeholder(tensor->ctx);
        storage_link_compute_copy(object_ref(master->storage), storage);
        storage->owns_link = true;
        storage_set_remainder(storage, NULL);
    }
    return tensor_most_precise(tensor);
}

clamp_tensor *tensor_compute_copy(const clamp_tensor *tensor, clamp_dtype dtype)
{
    struct storage *storage = tensor->storage;
    if (storage->rounds_on_demand && !storage->compute) {
        const clamp_tensor master = storage_whole(tensor->ctx, storage);
        clamp_tensor *copy = new_sibling(tensor, dtype, LIFETIME_MODEL);
        tensor_copy(copy, &master);
        if (!clamp_ok(tensor->ctx))
            return NULL;
        storage_link_compute_copy(storage, object_ref(copy->storage));
        storage->owns_link = true;
    }
    return storage->compute && storage->compute->dtype == dtype
               ? tensor_view_in(tensor, storage->compute)
               : NULL;
}

void tensor_assign_offloaded(clamp_tensor *parameter, const clamp_tensor *values)
{
    if (!parameter->storage->remainder) {
        tensor_assign(parameter, values);
        return;
    }
    struct remainder *remainder = remainder_of(values, parameter->dtype);
    tensor_copy(parameter, values);
    if (clamp_ok(parameter->ctx)) {
        storage_set_remainder(parameter->storage, remainder);
        tensor_count_write(parameter);
    }
    object_unref(remainder);
}
