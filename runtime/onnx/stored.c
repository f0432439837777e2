/* Tensors as a file stores them: as bytes, as lists of numbers, or in a file beside it. */
#include "io/formats.h"
#include "onnx/file.h"
#include "tensor/host_values.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

struct contents {
    const struct source *source;
    const Onnx__Tensor *stored;
    const char *name;
    const struct onnx_type_facts *type;
    struct shape shape;
    int64_t count;
    const uint8_t *bytes; /* NULL if it is a list */
    uint8_t *read;        /* to free */
};

/* Whether `path`, which has no links in it, lies in or below the folder of `model`. */
static bool is_beside(const char *path, const char *model)
{
    char *copy = model ? strdup(model) : NULL;
    char *folder = copy ? realpath(dirname(copy), NULL) : NULL;
    size_t length = folder && strcmp(folder, "/") != 0 ? strlen(folder) : 0;
    bool inside = folder && strncmp(path, folder, length) == 0 && path[length] == '/';
    free(folder);
    free(copy);
    return inside;
}

/* To be freed. Hugging Face's cache links a model and its data to one other folder, which counts
 * as the model's too. */
static char *find_external(const struct contents *contents, const char *location)
{
    const struct source *source = contents->source;
    const char *slash = strrchr(source->path, '/');
    struct text path = {0};
    text_add(&path, "%.*s%s", slash ? (int)(slash + 1 - source->path) : 0, source->path, location);
    bool climbs =
        location[0] == '/' || strncmp(location, "../", 3) == 0 || strstr(location, "/../");
    char *found = climbs ? NULL : realpath(path.chars, NULL);
    if (!found && !climbs) {
        source_error(source, "keeps its weights in %.300s, which must be copied with it: %s",
                     path.chars, strerror(errno));
        return NULL;
    }
    char *model = realpath(source->path, NULL);
    bool inside = found && (is_beside(found, source->path) || is_beside(found, model));
    free(model);
    if (inside)
        return found;
    source_error(source, "keeps %.200s in %.300s, which is outside the model's folder",
                 contents->name, location);
    free(found);
    return NULL;
}

/* -1 for anything but a count. */
static int64_t external_number(const Onnx__Tensor *stored, const char *key, int64_t otherwise)
{
    const char *text = entry_value(stored->external, stored->n_external, key);
    char *end;
    long long number = text ? strtoll(text, &end, 10) : otherwise;
    return text && (end == text || *end || number < 0) ? -1 : number;
}

static bool read_external(struct contents *contents, int64_t size)
{
    const Onnx__Tensor *stored = contents->stored;
    int64_t offset = external_number(stored, "offset", 0);
    const char *location = entry_value(stored->external, stored->n_external, "location");
    if (!location || offset < 0 || external_number(stored, "length", size) != size)
        return refuse(contents->source, "is damaged: the place of %.200s does not fit its shape",
                      contents->name);
    char *path = find_external(contents, location);
    if (!path)
        return false;
    struct source data;
    if (source_open_plain(&data, contents->source->ctx, "clamp_onnx_load", path)) {
        if (offset > data.file_size - size)
            source_error(&data, "ends before %.200s does. It is cut short, or of another export",
                         contents->name);
        else if ((contents->read = host_alloc(data.ctx, (size_t)size, 1))) {
            source_seek(&data, offset);
            source_read(&data, contents->read, (size_t)size);
        }
    }
    source_close(&data);
    free(path);
    contents->bytes = contents->read;
    return clamp_ok(contents->source->ctx);
}

static size_t listed_count(const Onnx__Tensor *stored)
{
    return stored->type == ONNX_FLOAT    ? stored->n_floats
           : stored->type == ONNX_DOUBLE ? stored->n_doubles
           : stored->type == ONNX_INT64  ? stored->n_int64s
           : stored->type == ONNX_UINT32 ? stored->n_uint64s
                                         : stored->n_int32s;
}

static bool open_contents(struct contents *contents, const struct onnx_file *file,
                          const Onnx__Tensor *stored)
{
    const struct source *source = &file->source;
    const char *name = *or_empty(stored->name) ? stored->name : "a constant";
    *contents = (struct contents){source, stored, name, onnx_type_facts(stored->type)};
    if (contents->type->kind == KIND_UNSUPPORTED)
        return refuse(source, "%.200s has %s, which is not supported", name, contents->type->name);
    if (stored->n_dims > CLAMP_MAX_RANK)
        return refuse(source, "%.200s has more than %d axes, which is not supported", name,
                      CLAMP_MAX_RANK);
    int64_t bound = 1;
    for (size_t axis = 0; axis < stored->n_dims; axis++) {
        if (stored->dims[axis] < 0 || stored->dims[axis] > CLAMP_MAX_ELEMENTS / bound)
            return refuse(source, "%.200s has a size below 0, or more than %d elements", name,
                          CLAMP_MAX_ELEMENTS);
        bound *= max64(stored->dims[axis], 1);
        contents->shape.dims[contents->shape.rank++] = stored->dims[axis];
    }
    contents->count = shape_count(contents->shape);
    int64_t size = contents->count * contents->type->bytes;
    if (stored->is_external && size > 0)
        return read_external(contents, size);
    contents->bytes = stored->raw.data;
    return (contents->bytes ? stored->raw.len == (size_t)size
                            : listed_count(stored) == (size_t)contents->count) ||
           refuse(source, "is damaged: the data of %.200s do not fill its shape, %s", name,
                  SHAPE_TEXT(contents->shape));
}

static union number element_at(const struct contents *contents, int64_t i)
{
    const Onnx__Tensor *stored = contents->stored;
    if (!contents->bytes && stored->type == ONNX_FLOAT)
        return (union number){.f = stored->floats[i]};
    if (!contents->bytes && stored->type == ONNX_DOUBLE)
        return (union number){.f = stored->doubles[i]};
    const int size = contents->type->bytes;
    const uint64_t bits = contents->bytes ? little_endian(contents->bytes + i * size, (size_t)size)
                          : stored->type == ONNX_INT64  ? (uint64_t)stored->int64s[i]
                          : stored->type == ONNX_UINT32 ? stored->uint64s[i]
                                                        : (uint64_t)stored->int32s[i];
    if (contents->type->kind != KIND_FLOAT || size == sizeof(double))
        return (union number){(int64_t)bits};
    if (size == sizeof(float))
        return (union number){.f = (union float_bits){(uint32_t)bits}.value};
    return (union number){
        .f = host_float_at(&(uint16_t){(uint16_t)bits},
                           contents->type->dtype == CLAMP_BF16 ? CLAMP_BF16 : CLAMP_F16, 0)};
}

struct value *stored_value(const struct onnx_file *file, const Onnx__Tensor *stored)
{
    struct contents contents;
    struct value *value = open_contents(&contents, file, stored)
                              ? host_zeros(file->source.ctx, stored->type, contents.shape)
                              : value_placeholder();
    for (int64_t i = 0; i < shape_count(value->shape); i++)
        host_set(value, i, element_at(&contents, i));
    free(contents.read);
    return value;
}

clamp_tensor *stored_weights(const struct onnx_file *file, Onnx__Tensor *stored)
{
    clamp_context *ctx = file->source.ctx;
    struct contents contents;
    float *weights = open_contents(&contents, file, stored)
                         ? host_alloc(ctx, (size_t)contents.count, sizeof *weights)
                         : NULL;
    for (int64_t i = 0; weights && i < contents.count; i++)
        weights[i] = (float)element_at(&contents, i).f;
    free(contents.read);
    free(stored->raw.data);
    stored->raw = (ProtobufCBinaryData){0};
    clamp_tensor *tensor = clamp_from_host(ctx, CLAMP_F32, shape_dims(&contents.shape), weights);
    free(weights);
    return tensor;
}
