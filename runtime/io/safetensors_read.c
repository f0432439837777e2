#include "core/json.h"
#include "io/formats.h"
#include "io/safetensors.h"

#include <stdlib.h>
#include <string.h>

/* A C string cannot hold U+0000, so it becomes the replacement character. */
static void replace_null_escapes(char *json, size_t size)
{
    static const char null[] = {'u', '0', '0', '0', '0'}, replacement[] = {'u', 'f', 'f', 'f', 'd'};
    for (size_t at = 0; at + sizeof null < size; at++)
        if (json[at] == '\\' && memcmp(&json[++at], null, sizeof null) == 0)
            memcpy(&json[at], replacement, sizeof replacement);
}

json_t *source_read_json(struct source *source, size_t size, json_error_t *error)
{
    json_t *value = NULL;
    if (size > MAX_JSON_BYTES)
        refuse(source, "has %zu bytes of JSON, past the limit of %d", size, MAX_JSON_BYTES);
    char *json = clamp_ok(source->ctx) ? host_alloc(source->ctx, size, 1) : NULL;
    if (json && source_read(source, json, size)) {
        replace_null_escapes(json, size);
        if (!json_parse(json, size, &value, error))
            fail(source->ctx, CLAMP_ERROR_MEMORY, "%s: the host is out of memory for its JSON",
                 source->path);
    }
    free(json);
    return value;
}

static bool parse_header(clamp_weights *weights)
{
    struct source *source = &weights->source;
    if (!is_safetensors(source))
        return refuse_format(source, "a safetensors or .npz file");
    if (source->inflater)
        return refuse(source, "is a gzipped safetensors file. Unpack it with gunzip");
    size_t size = little_endian(source->start, HEADER_LENGTH_BYTES);
    source_seek(source, HEADER_LENGTH_BYTES);
    if (!source_expect(source, (int64_t)size))
        return false;
    if (size > MAX_JSON_BYTES)
        return refuse(source, "has a header of %zu bytes, past the limit of %d", size,
                      MAX_JSON_BYTES);

    json_error_t error = {0};
    weights->header = source_read_json(source, size, &error);
    if (!weights->header)
        refuse(source, "has a damaged header: %s, at its byte %d", error.text, error.position);
    weights->data_start = source->position;
    return clamp_ok(source->ctx);
}

static bool check_metadata(struct source *source, json_t *metadata)
{
    bool is_text = json_is_object(metadata) || json_is_null(metadata);
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value)
        is_text &= json_is_string(value);
    return is_text || refuse(source, "has a damaged header: " METADATA_KEY " must hold strings");
}

static bool is_list_of_sizes(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(list);
}

static bool parse_entry(struct source *source, const char *name, const json_t *fields,
                        struct weights_entry *entry)
{
    const char *type = json_string_value(json_object_get(fields, "dtype"));
    const json_t *shape = json_object_get(fields, "shape");
    const json_t *offsets = json_object_get(fields, "data_offsets");
    entry->begin = json_integer_value(json_array_get(offsets, 0));
    entry->end = json_integer_value(json_array_get(offsets, 1));
    if (!type || !is_list_of_sizes(shape) || !is_list_of_sizes(offsets) ||
        json_array_size(offsets) != 2 || entry->end < entry->begin)
        return refuse(source,
                      "has a damaged header: %.200s needs a dtype, a shape of whole numbers and "
                      "two rising data_offsets",
                      name);

    struct stored *stored = &entry->stored;
    *stored = (struct stored){.name = name, .type = element_named(type)};
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        if (!stored_add_axis(source, stored, json_integer_value(json_array_get(shape, axis))))
            return false;
    if (!stored_count_elements(source, stored))
        return false;
    if (stored->type && stored_bytes(stored) != entry->end - entry->begin)
        return refuse(source,
                      "is damaged: the %lld %s elements of %.200s take %lld bytes, but its offsets "
                      "span %lld",
                      (long long)stored->count, type, name, (long long)stored_bytes(stored),
                      (long long)(entry->end - entry->begin));

    entry->view = (clamp_weights_entry){.name = name, .stored_type = type};
    return true;
}

static bool parse_entries(clamp_weights *weights)
{
    struct source *source = &weights->source;
    size_t capacity = 0;
    const char *name;
    json_t *value;
    json_object_foreach (weights->header, name, value) {
        if (strcmp(name, METADATA_KEY) == 0)
            check_metadata(source, value);
        else if (RESERVE(source->ctx, weights->entries, capacity, weights->count + 1))
            parse_entry(source, name, value, &weights->entries[weights->count++]);
        if (!clamp_ok(source->ctx))
            return false;
    }
    return true;
}

static int by_offset(const void *a, const void *b)
{
    const struct weights_entry *left = a, *right = b;
    if (left->begin != right->begin)
        return left->begin < right->begin ? -1 : 1;
    if (left->end != right->end)
        return left->end < right->end ? -1 : 1;
    return strcmp(left->view.name, right->view.name);
}

/* Sorts the entries, which must then tile the rest of the file. */
static bool check_offsets(clamp_weights *weights)
{
    struct source *source = &weights->source;
    if (weights->count > 0)
        qsort(weights->entries, weights->count, sizeof *weights->entries, by_offset);
    int64_t end = 0;
    for (size_t i = 0; i < weights->count; i++) {
        const struct weights_entry *entry = &weights->entries[i];
        if (entry->begin < end)
            return refuse(source, "is damaged: the data of %.200s and %.200s overlap",
                          entry[-1].view.name, entry->view.name);
        if (entry->begin > end)
            return refuse(source, "is damaged: there is a gap of %lld bytes before %.200s",
                          (long long)(entry->begin - end), entry->view.name);
        end = entry->end;
    }
    if (!source_expect(source, end))
        return false;
    source_seek(source, weights->data_start + end);
    return source_expect_end(source);
}

bool safetensors_read_header(clamp_weights *weights)
{
    return parse_header(weights) && parse_entries(weights) && check_offsets(weights);
}
