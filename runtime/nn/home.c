/* Swapping an entry's storage under the handle that the program holds. */
#include "nn/model.h"
#include "tensor/offload.h"

void tensor_replace(clamp_tensor **slot, clamp_tensor *tensor)
{
    object_ref(tensor);
    object_unref(*slot);
    *slot = tensor;
}

/* Gives the old storage the home's memory, and the home the old storage. */
static bool take_over(struct storage *old, clamp_tensor *home)
{
    if (!home || home->dtype != old->dtype)
        return false;
    struct storage *fresh = home->storage;
    struct buffer *left = old->buffer;
    old->buffer = fresh->buffer;
    old->start = fresh->start;
    fresh->buffer = left;
    home->storage = object_ref(old);
    object_unref(fresh);
    return true;
}

static void leave(struct storage *shown, struct home home, bool keeps_views)
{
    struct storage *olds[] = {object_ref(shown), object_ref(storage_linked(shown))};
    storage_unlink(shown);
    for (size_t i = 0; i < COUNT_OF(olds) && olds[i]; i++) {
        struct storage *old = olds[i];
        storage_set_remainder(old, NULL);
        old->rounds_on_demand = false;
        old->retired = !keeps_views || !(take_over(old, home.values) || take_over(old, home.copy));
        object_unref(old);
    }
}

void entry_move(struct entry *entry, struct home home, clamp_level level, bool keeps_views)
{
    if (!home.values)
        return;
    struct storage *old = entry->tensor->storage;
    bool has_compute_copy = home.copy && entry->kind != ENTRY_BUFFER;
    clamp_tensor *shown =
        has_compute_copy && entry_shows_compute_copy(entry, level) ? home.copy : home.values;
    shown->storage->version = old->version; /* a move is no write */
    leave(old, home, keeps_views);

    struct storage *values = home.values->storage;
    values->name = old->name;
    values->is_parameter = true;
    if (has_compute_copy)
        storage_link_compute_copy(values, home.copy->storage);
    else if (home.copy)
        values->rollback = object_ref(home.copy->storage);
    entry->tensor->storage = object_ref(shown->storage);
    entry->tensor->dtype = shown->dtype;
    object_unref(old);
    tensor_replace(&entry->master, has_compute_copy ? home.values : NULL);
    tensor_replace(&entry->compute, has_compute_copy ? home.copy : NULL);
}
