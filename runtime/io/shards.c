/* A model in several safetensors files, with an index beside them such as
 *
 *     {"weight_map": {"fc.bias": "model-00001-of-00002.safetensors", ...}}
 */
#include "io/formats.h"
#include "io/safetensors.h"

#include <sys/stat.h>

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

struct text weights_in_folder(const char *path)
{
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json"};
    for (size_t i = 0; i < COUNT_OF(names) && path && *path; i++) {
        struct text inside = {0};
        text_add(&inside, "%s/%s", path, names[i]);
        if (is_file(inside.chars))
            return inside;
    }
    return (struct text){0};
}

struct index {
    clamp_weights *weights;
    const char *function;
    json_t *map;    /* from each tensor to its shard's name */
    json_t *opened; /* from a shard's name to its number */
    size_t shard_capacity, entry_capacity;
};

static bool check_memory(const struct index *index, bool got_it)
{
    return got_it || fail(index->weights->source.ctx, CLAMP_ERROR_MEMORY,
                          "%s: the host is out of memory", index->function);
}

/* Takes the entries that the index gives to this shard, and the metadata that is not ours. */
static void take_contents(struct index *index, const clamp_weights *shard, const json_t *name)
{
    clamp_weights *weights = index->weights;
    for (size_t i = 0; i < shard->count; i++)
        if (json_equal(json_object_get(index->map, shard->entries[i].view.name), name) &&
            RESERVE(weights->source.ctx, weights->entries, index->entry_capacity,
                    weights->count + 1))
            weights->entries[weights->count++] = shard->entries[i];

    const char *key;
    json_t *value, *metadata = json_object_get(weights->header, METADATA_KEY);
    json_object_foreach (json_object_get(shard->header, METADATA_KEY), key, value)
        if (!is_reserved(key))
            check_memory(index, json_object_set(metadata, key, value) == 0);
}

/* NULL on failure. */
static const clamp_weights *shard_named(struct index *index, const json_t *name)
{
    clamp_weights *weights = index->weights;
    const struct source *source = &weights->source;
    const char *file = json_string_value(name), *slash = strrchr(source->path, '/');
    const json_t *number = file ? json_object_get(index->opened, file) : NULL;
    if (number)
        return weights->shards[json_integer_value(number)];
    if (!file || strchr(file, '/')) {
        refuse(source, "is damaged: an index must name files in its own folder as its shards");
        return NULL;
    }
    struct text path = {0};
    text_add(&path, "%.*s%s", slash ? (int)(slash + 1 - source->path) : 0, source->path, file);
    if (!is_file(path.chars))
        refuse(source, "names the shard %.200s, which is not in its folder", file);
    if (!RESERVE(source->ctx, weights->shards, index->shard_capacity, weights->shard_count + 1))
        return NULL;
    clamp_weights *shard = weights_open_shard(source->ctx, index->function, path.chars);
    if (!shard)
        return NULL;
    json_t *own_number = json_integer((json_int_t)weights->shard_count);
    weights->shards[weights->shard_count++] = shard;
    check_memory(index, json_object_set_new(index->opened, file, own_number) == 0);
    take_contents(index, shard, name);
    return clamp_ok(source->ctx) ? shard : NULL;
}

static void open_each(struct index *index)
{
    const struct source *source = &index->weights->source;
    if (json_object_size(index->map) == 0)
        refuse(source, "is an index with no shards");
    const char *tensor;
    json_t *name;
    json_object_foreach (index->map, tensor, name) {
        const clamp_weights *shard = shard_named(index, name);
        if (shard && !weights_find(shard, tensor))
            refuse(source, "puts %.200s in %.200s, which lacks it. Get the files again", tensor,
                   json_string_value(name));
        if (!clamp_ok(source->ctx))
            return;
    }
}

bool weights_open_shards(clamp_weights *weights, const char *function)
{
    struct source *source = &weights->source;
    json_error_t error;
    json_t *whole = source_read_json(source, (size_t)source->file_size, &error);
    struct index index = {weights, function, json_object_get(whole, "weight_map"), json_object()};
    weights->header = json_pack("{s:{}}", METADATA_KEY);
    if (!json_is_object(index.map))
        refuse_format(source, "a safetensors file or an index of several");
    else if (check_memory(&index, index.opened && weights->header))
        open_each(&index);
    json_decref(index.opened);
    json_decref(whole);
    return clamp_ok(source->ctx);
}
