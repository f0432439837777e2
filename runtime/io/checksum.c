/* The checksums in a safetensors file's metadata: one for each tensor, and one over our own keys.
 */
#include "io/safetensors.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

#define TENSOR_KEY RESERVED_PREFIX "crc32."
#define METADATA_SUM_KEY RESERVED_PREFIX "checksum"

struct digits {
    char chars[sizeof "ffffffff"];
};

static struct digits digits_of(uint32_t checksum)
{
    struct digits digits;
    snprintf(digits.chars, sizeof digits.chars, "%08x", checksum);
    return digits;
}

static struct text tensor_key(const char *name)
{
    struct text key = {0};
    text_add(&key, TENSOR_KEY "%s", name);
    return key;
}

/* A sum, because other writers reorder the keys. */
static uint32_t sum_metadata(json_t *metadata)
{
    uint32_t sum = 0;
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value)
        if (is_reserved(key) && strcmp(key, METADATA_SUM_KEY) != 0)
            sum += (uint32_t)crc32_z(crc32_z(0, (const Bytef *)key, strlen(key) + 1),
                                     (const Bytef *)json_string_value(value),
                                     json_string_length(value));
    return sum;
}

void checksum_add_tensor(struct bundle *bundle, const char *name, uint32_t checksum)
{
    bundle_add_metadata(bundle, tensor_key(name).chars, digits_of(checksum).chars);
}

void checksum_add_metadata(struct bundle *bundle)
{
    if (clamp_ok(bundle->ctx))
        bundle_add_metadata(bundle, METADATA_SUM_KEY,
                            digits_of(sum_metadata(bundle->metadata)).chars);
}

bool checksum_verify_tensor(clamp_weights *file, const struct weights_entry *entry,
                            const clamp_array *array)
{
    const char *name = entry->view.name;
    const char *stored = clamp_weights_metadata(file, tensor_key(name).chars);
    if (!stored || strcmp(entry->view.stored_type, "F32") != 0) /* another tool has converted it */
        return true;
    uint32_t found = (uint32_t)crc32_z(0, array->data, (size_t)array->count * sizeof(float));
    return strcmp(stored, digits_of(found).chars) == 0 ||
           refuse(&file->source,
                  "is damaged: the values of %.200s do not match their checksum. If you changed "
                  "them on purpose, delete the metadata keys " TENSOR_KEY "* and " METADATA_SUM_KEY,
                  name);
}

bool checksum_verify_metadata(clamp_weights *file)
{
    const char *stored = clamp_weights_metadata(file, METADATA_SUM_KEY);
    uint32_t found = sum_metadata(json_object_get(file->header, METADATA_KEY));
    return !stored || strcmp(stored, digits_of(found).chars) == 0 ||
           refuse(&file->source, "is damaged: its metadata does not match its checksum. If you "
                                 "changed it on purpose, delete the key " METADATA_SUM_KEY);
}
