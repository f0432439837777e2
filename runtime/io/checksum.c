/* The checksums in a safetensors file's metadata: one for each tensor, and one over our own keys.
 */
#include "io/safetensors.h"
#include "tensor/host_values.h"
#include "tensor/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define TENSOR_KEY RESERVED_PREFIX "crc32."
#define OMITTED_KEY RESERVED_PREFIX "omitted."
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

static struct text joined(const char *first, const char *second)
{
    struct text text = {0};
    text_add(&text, "%s%s", first, second);
    return text;
}

/* What comes before the digits, so that a tensor that another tool has converted can be told. */
static const char *tag_of(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? "F16:" : dtype == CLAMP_BF16 ? "BF16:" : "";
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

void checksum_add_tensor(struct bundle *bundle, const char *name, clamp_dtype dtype,
                         uint32_t checksum)
{
    bundle_add_metadata(bundle, joined(TENSOR_KEY, name).chars,
                        joined(tag_of(dtype), digits_of(checksum).chars).chars);
}

void checksum_add_metadata(struct bundle *bundle)
{
    if (clamp_ok(bundle->ctx))
        bundle_add_metadata(bundle, METADATA_SUM_KEY,
                            digits_of(sum_metadata(bundle->metadata)).chars);
}

bool checksum_verify_tensor(const struct weights_entry *entry, const clamp_array *array)
{
    const char *name = entry->view.name, *tag = tag_of(array->dtype);
    const char *stored = clamp_weights_metadata(entry->file, joined(TENSOR_KEY, name).chars);
    const char *colon = stored ? strchr(stored, ':') : NULL, *digits = colon ? colon + 1 : stored;
    if (!stored || entry->stored.type->how != AS_IS || !dtype_is_float(array->dtype) ||
        (size_t)(digits - stored) != strlen(tag) || strncmp(stored, tag, strlen(tag)) != 0)
        return true;
    size_t bytes = (size_t)array->count * clamp_dtype_size(array->dtype);
    return strcmp(digits, digits_of((uint32_t)crc32_z(0, array->data, bytes)).chars) == 0 ||
           refuse(&entry->file->source,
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

/* Widened on the host, so that the device needs no fp32 copy of a 16-bit parameter. */
static struct digits digits_of_values(const clamp_tensor *parameter)
{
    clamp_context *ctx = parameter->ctx;
    struct scope_mark mark = scope_mark(ctx);
    const clamp_tensor *values = tensor_most_precise(parameter);
    int64_t count = tensor_count(values);
    void *read = host_alloc(ctx, (size_t)count, clamp_dtype_size(values->dtype));
    uLong checksum = 0;
    bool was_read = read && tensor_download(values, read);
    for (int64_t done = 0; was_read && done < count;) {
        float wide[1024];
        size_t filled = 0;
        while (filled < COUNT_OF(wide) && done < count)
            wide[filled++] = host_float_at(read, values->dtype, done++);
        checksum = crc32_z(checksum, (const Bytef *)wide, filled * sizeof *wide);
    }
    free(read);
    scope_unwind(ctx, mark);
    return digits_of((uint32_t)checksum);
}

void checksum_add_omitted(struct bundle *bundle, const char *name, const clamp_tensor *parameter)
{
    bundle_add_metadata(bundle, joined(OMITTED_KEY, name).chars, digits_of_values(parameter).chars);
}

bool is_omitted(const clamp_weights *file, const char *name)
{
    return clamp_weights_metadata(file, joined(OMITTED_KEY, name).chars);
}

bool checksum_verify_omitted(clamp_weights *file, const char *name, const clamp_tensor *parameter)
{
    const char *stored = clamp_weights_metadata(file, joined(OMITTED_KEY, name).chars);
    return !stored || strcmp(stored, digits_of_values(parameter).chars) == 0 ||
           refuse(&file->source,
                  "holds only what was trained, and the frozen %.200s has other values than it had "
                  "then. Load the same weights first, in the same type",
                  name);
}
