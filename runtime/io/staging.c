#include "io/staging.h"

#include "tensor/host_values.h"
#include "tensor/offload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_ELEMENTS = 1 << 22 };

bool staging_open(struct staging *staging, clamp_context *ctx, const char *function,
                  const char *path)
{
    *staging = (struct staging){.ctx = ctx, .file = weights_open(ctx, function, path)};
    if (staging->file)
        staging->wanted = host_alloc(ctx, staging->file->count, sizeof *staging->wanted);
    return staging->wanted;
}

void staging_close(struct staging *staging)
{
    for (size_t i = 0; i < staging->count; i++) {
        clamp_array_free(&staging->items[i].array);
        object_unref(staging->items[i].remainder);
    }
    free(staging->items);
    free(staging->wanted);
    clamp_weights_close(&staging->file);
}

static bool fits(struct staging *staging, const clamp_weights_entry *entry, struct shape shape,
                 enum staged_values values)
{
    if (entry->shape.count != shape.rank ||
        memcmp(entry->shape.values, shape.dims, (size_t)shape.rank * sizeof *shape.dims) != 0) {
        struct text stored = {0};
        text_add_dims(&stored, entry->shape);
        listing_add(&staging->unfit, "%.200s is %.100s instead of %s", entry->name, stored.chars,
                    SHAPE_TEXT(shape));
        return false;
    }
    if (!entry->readable || (values >= ANY_FLOATS && !dtype_is_float(entry->dtype)) ||
        (values >= FP32_ANY && entry->dtype != CLAMP_F32)) {
        listing_add(&staging->unfit, "%.200s has the type %.40s instead of %s", entry->name,
                    entry->stored_type, values >= FP32_ANY ? "F32" : "F64, F32, F16 or BF16");
        return false;
    }
    return true;
}

/* Quantisers put them under the weight's name with one of two endings, and both multiply. */
static bool want_scales(struct staging *staging, struct staged *item, const char *name)
{
    static const char *const endings[] = {"_scale", "_scale_inv"};
    for (size_t i = 0; i < COUNT_OF(endings) && !item->scales; i++) {
        struct text key = {0};
        text_add(&key, "%s%s", name, endings[i]);
        item->scales = weights_find(staging->file, key.chars);
    }
    if (!item->scales)
        return true;
    const clamp_weights_entry *scales = &item->scales->view;
    staging->wanted[item->scales - staging->file->entries] = true;
    if (scales->readable && dtype_is_float(scales->dtype) &&
        fp8_find_block(item->entry->view.shape, scales->shape, &item->block))
        return true;
    listing_add(&staging->unfit,
                "%.200s is not floats for the whole of its weight, each row, or blocks",
                scales->name);
    return false;
}

struct staged *staging_want(struct staging *staging, const char *prefix, const char *name,
                            clamp_tensor *target, enum staged_values values)
{
    if (!clamp_ok(staging->ctx))
        return NULL;
    struct text key = {0};
    text_add(&key, "%s%s", prefix, name);
    const struct weights_entry *entry = weights_find(staging->file, key.chars);
    if (!entry) {
        if (staging->missing.count == 0)
            staging->first_missing = name;
        listing_add(&staging->missing, "%.200s", key.chars);
        return NULL;
    }
    staging->wanted[entry - staging->file->entries] = true;
    if (!fits(staging, &entry->view, target->shape, values) ||
        !RESERVE(staging->ctx, staging->items, staging->capacity, staging->count + 1))
        return NULL;
    struct staged *item = &staging->items[staging->count];
    *item = (struct staged){target, entry, values, .factor = 1};
    if (entry->stored.type->fp8 && !want_scales(staging, item, key.chars))
        return NULL;
    staging->count++;
    return item;
}

static void suggest_prefix(const struct staging *staging, struct text *message)
{
    size_t wanted = strlen(staging->first_missing);
    for (size_t i = 0; i < staging->file->count; i++) {
        const char *name = staging->file->entries[i].view.name;
        size_t length = strlen(name);
        if (!staging->wanted[i] && length > wanted && name[length - wanted - 1] == '.' &&
            strcmp(name + length - wanted, staging->first_missing) == 0 && !is_reserved(name)) {
            text_add(message, " The file has %.200s: is \"%.*s\" a prefix to take off?", name,
                     (int)min64((int64_t)(length - wanted), 200), name);
            return;
        }
    }
}

bool staging_check(struct staging *staging)
{
    struct text message = {0};
    if (staging->missing.count > 0) {
        text_add(&message, " Missing: %s.", listing_finish(&staging->missing));
        suggest_prefix(staging, &message);
    }
    if (staging->unfit.count > 0)
        text_add(&message, " In the file, %s.", listing_finish(&staging->unfit));
    if (message.length > 0)
        refuse(&staging->file->source, "does not fit the model, so nothing was loaded.%s",
               message.chars);
    return clamp_ok(staging->ctx);
}

static void check_values(struct staging *staging, const struct staged *item)
{
    const float *values = item->array->data;
    for (int64_t i = 0; i < item->array->count && item->values >= FP32_FINITE; i++) {
        if (!isfinite(values[i]) || (item->values == FP32_NOT_NEGATIVE && values[i] < 0)) {
            refuse(&staging->file->source, "is damaged: element %lld of %.200s is %g", (long long)i,
                   item->entry->view.name, values[i]);
            return;
        }
    }
}

static void scale_values(const struct staged *item)
{
    float *values = (float *)item->array->data; /* the array is ours */
    for (int64_t i = 0; i < item->array->count && item->factor != 1; i++)
        values[i] = (float)(values[i] * item->factor);
}

/* With no fp32 master, a value past the target's range would be lost for good. */
static void check_range(struct staging *staging, const struct staged *item)
{
    const clamp_array *array = item->array;
    const clamp_tensor *target = item->target;
    if (target->dtype == CLAMP_F32 || storage_has_master(target->storage))
        return;
    int64_t at = host_find_overflow(array->data, array->dtype, array->count, target->dtype);
    if (at < array->count)
        refuse(&staging->file->source,
               "element %lld of %.200s is %g, which does not fit in %s. Use O1 or O2, which keep "
               "masters, or a type with more range",
               (long long)at, item->entry->view.name, host_float_at(array->data, array->dtype, at),
               clamp_dtype_name(target->dtype));
}

/* NULL on failure. */
static const clamp_array *read_values(const struct staged *item)
{
    const clamp_array *stored = weights_read(item->entry);
    if (!stored || !item->scales)
        return stored;
    const clamp_array *scales = weights_read(item->scales);
    const clamp_array *scaled =
        scales ? array_new_like(item->target->ctx, stored, CLAMP_F32) : NULL;
    if (scaled)
        fp8_apply_scales((float *)scaled->data, stored, scales, item->block);
    clamp_array_free(&stored);
    clamp_array_free(&scales);
    return scaled;
}

bool staging_read(struct staging *staging)
{
    int64_t largest[COUNT_OF(staging->scratch)] = {0};
    for (size_t i = 0; i < staging->count; i++) {
        struct staged *item = &staging->items[i];
        item->array = read_values(item);
        if (!item->array)
            return false;
        check_values(staging, item);
        checksum_verify_tensor(item->entry, item->array);
        scale_values(item);
        check_range(staging, item);
        if (item->target->storage->remainder)
            item->remainder = remainder_new(staging->ctx, item->array->data, item->array->dtype,
                                            item->array->count, item->target->dtype);
        largest[item->array->dtype] = max64(largest[item->array->dtype], item->array->count);
    }
    checksum_verify_metadata(staging->file);
    for (size_t dtype = 0; dtype < COUNT_OF(largest); dtype++)
        staging->scratch[dtype] =
            tensor_new_for(staging->ctx, (clamp_dtype)dtype,
                           SHAPE(min64(largest[dtype], PIECE_ELEMENTS)), LIFETIME_MODEL);
    return clamp_sync(staging->ctx); /* a fault from before must not end the commit halfway */
}

static void commit_piece(struct staging *staging, const struct staged *item, int64_t start)
{
    const clamp_array *array = item->array;
    int64_t count = min64(PIECE_ELEMENTS, array->count - start);
    struct scope_mark mark = scope_mark(staging->ctx);
    clamp_tensor *values = tensor_within(staging->scratch[array->dtype], 0, SHAPE(count));
    tensor_upload(values,
                  (const char *)array->data + (size_t)start * clamp_dtype_size(array->dtype));
    clamp_tensor *piece =
        tensor_slice(tensor_reshape(item->target, SHAPE(array->count)), 0, start, count, 1);
    (item->remainder ? tensor_copy : tensor_assign)(piece, values);
    scope_unwind(staging->ctx, mark);
}

bool staging_commit(struct staging *staging)
{
    for (size_t i = 0; i < staging->count && clamp_ok(staging->ctx); i++) {
        struct staged *item = &staging->items[i];
        for (int64_t start = 0; start < item->array->count; start += PIECE_ELEMENTS)
            commit_piece(staging, item, start);
        if (item->remainder) {
            storage_set_remainder(item->target->storage, item->remainder);
            tensor_count_write(item->target);
        }
        clamp_array_free(&item->array);
    }
    return clamp_ok(staging->ctx);
}
