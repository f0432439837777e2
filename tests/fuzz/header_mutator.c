/* Changes one value in a safetensors header, and then mends the header's length and the size of
 * the data. Changes to bytes alone would nearly all end at those checks, or in Jansson. */
#include "fuzz/fuzz.h"

#include "io/formats.h"
#include "io/safetensors.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

/* NULL if the change spoils it. */
static json_t *changed_leaf(const json_t *value)
{
    char text[256];
    size_t length = json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY | JSON_COMPACT);
    if (length == 0 || length > sizeof text)
        return NULL;
    if (json_is_string(value))
        return json_stringn(text + 1,
                            LLVMFuzzerMutate((uint8_t *)text + 1, length - 2, sizeof text - 1));
    length = LLVMFuzzerMutate((uint8_t *)text, length, sizeof text);
    return json_loadb(text, length, JSON_DECODE_ANY, NULL);
}

static void change(json_t *parent, unsigned *seed)
{
    size_t count = json_array_size(parent) + json_object_size(parent);
    if (count == 0)
        return;
    size_t index = (size_t)rand_r(seed) % count;
    void *member = json_object_iter(parent);
    for (size_t i = 0; i < index; i++)
        member = json_object_iter_next(parent, member);
    json_t *child = member ? json_object_iter_value(member) : json_array_get(parent, index);

    int dice = rand_r(seed) % 16;
    if (dice == 0 && member)
        json_object_del(parent, json_object_iter_key(member));
    else if (dice > 2 && (json_is_object(child) || json_is_array(child)))
        change(child, seed);
    else if (member)
        json_object_iter_set_new(parent, member, changed_leaf(child));
    else
        json_array_set_new(parent, index, changed_leaf(child));
}

static size_t data_size(json_t *header)
{
    int64_t end = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        const json_t *offsets = json_object_get(entry, "data_offsets");
        end = max64(end, json_integer_value(json_array_get(offsets, 1)));
    }
    return (size_t)end;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    const size_t start = HEADER_LENGTH_BYTES;
    size_t length = size > start ? little_endian(data, start) : 0;
    bool has_header = length > 0 && length <= size - start && rand_r(&seed) % 4 > 0;
    json_t *header = has_header ? json_loadb((char *)data + start, length, 0, NULL) : NULL;
    if (!header)
        return LLVMFuzzerMutate(data, size, room);

    json_t *metadata = json_object_get(header, METADATA_KEY);
    bool in_metadata = (size_t)rand_r(&seed) % 100 < json_object_size(metadata);
    change(in_metadata ? metadata : header, &seed);
    uint64_t new_length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    size_t wanted = data_size(header), present = size - start - length;
    if (wanted < room && start + new_length + wanted <= room) {
        memmove(data + start + new_length, data + start + length,
                wanted < present ? wanted : present);
        memcpy(data, &new_length, start);
        json_dumpb(header, (char *)data + start, new_length, JSON_COMPACT);
        size = start + new_length + wanted;
    }
    json_decref(header);
    return size;
}
