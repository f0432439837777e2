#include "tensor/rounded.h"

void tensor_note_rounded(const clamp_tensor *copy, const clamp_tensor *source)
{
    if (!clamp_ok(copy->ctx))
        return;
    struct storage *earlier = source->storage->rounded;
    if (earlier && earlier->buffer)
        earlier->source = NULL;
    source->storage->rounded = copy->storage;
    copy->storage->source = source->storage;
    copy->storage->source_version = source->storage->version;
}

void storage_forget_rounding(struct storage *storage)
{
    struct storage *source = storage->source;
    if (storage->rounded)
        storage->rounded->source = NULL;
    if (source && source->rounded == storage)
        source->rounded = NULL;
    storage->source = storage->rounded = NULL;
    if (!storage->buffer)
        object_unref(source);
}

void storage_drop_if_redundant(struct storage *copy)
{
    if (!copy || !copy->source || !copy->buffer || copy->object.refs != copy->tape_refs ||
        copy->version > 0 || copy->exposed_at || copy->source->tape_refs == 0 ||
        copy->source->version != copy->source_version)
        return;
    object_ref(copy->source);
    object_unref(copy->buffer);
    copy->buffer = NULL;
}

void tensor_round_again(const clamp_tensor *copy)
{
    struct storage *storage = copy->storage, *source = storage->source;
    if (!source)
        return;
    tensor_alias(copy); /* so that the tape is not alone in holding it */
    if (storage->buffer)
        return;
    const clamp_tensor values = storage_whole(copy->ctx, source);
    const clamp_tensor *again = tensor_clone(&values, storage->dtype);
    if (!clamp_ok(copy->ctx))
        return;
    storage->buffer = object_ref(again->storage->buffer);
    if (source->rounded != storage)
        storage->source = NULL;
    object_unref(source);
}
