#include "onnx/file.h"

#include "io/formats.h"

#include <stdlib.h>
#include <string.h>

/* Two bytes in a file can unpack to a hundred times that. Real graphs stay far below this. */
enum { SPARE_BYTES = 64 << 20, BYTES_PER_BYTE = 8 };

struct allowance {
    int64_t bytes;
    bool is_spent, is_out_of_memory;
};

static void *allocate_within(void *user, size_t size)
{
    struct allowance *allowance = user;
    allowance->is_spent |= size > (uint64_t)allowance->bytes;
    if (allowance->is_spent)
        return NULL;
    allowance->bytes -= (int64_t)size;
    void *block = malloc(size ? size : 1);
    allowance->is_out_of_memory |= !block;
    return block;
}

static void release(void *user, void *block)
{
    (void)user;
    free(block);
}

static bool unpack(struct onnx_file *file)
{
    struct source *source = &file->source;
    size_t size = (size_t)source->file_size;
    uint8_t *bytes = host_alloc(source->ctx, size, 1);
    struct allowance allowance = {SPARE_BYTES + BYTES_PER_BYTE * source->file_size};
    ProtobufCAllocator allocator = {allocate_within, release, &allowance};
    if (bytes && source_read(source, bytes, size))
        file->model = onnx__model__unpack(&allocator, size, bytes);
    free(bytes);
    if (allowance.is_out_of_memory)
        return fail(source->ctx, CLAMP_ERROR_MEMORY, "%s: the host is out of memory", source->path);
    if (allowance.is_spent)
        return refuse(source, "unpacks to more than %d times its size, which no real model does",
                      BYTES_PER_BYTE);
    if (file->model && file->model->graph)
        return true;
    /* Writers begin with the field that holds the format's version. */
    return source->start[0] == 8 ? refuse(source, "is cut short or damaged. Export it again")
                                 : refuse_format(source, "an ONNX file");
}

bool onnx_file_open(struct onnx_file *file, clamp_context *ctx, const char *path)
{
    struct source *source = &file->source;
    *file = (struct onnx_file){0};
    if (!source_open(source, ctx, "clamp_onnx_load", path))
        return false;
    if (source->inflater)
        return refuse(source, "is gzipped. Unpack it with gunzip");
    if (source->file_size > MAX_ONNX_BYTES)
        return refuse(source, "is past ONNX's limit of 2 GiB. Export it with external_data=True");
    if (!unpack(file))
        return false;

    const Onnx__Model *model = file->model;
    if (model->graph->n_nodes + model->graph->n_initializers > MAX_ONNX_NODES)
        return refuse(source, "has %zu nodes and initializers, and the limit is %d",
                      model->graph->n_nodes + model->graph->n_initializers, MAX_ONNX_NODES);
    for (size_t i = 0; i < model->n_opsets; i++) {
        const char *domain = or_empty(model->opsets[i]->domain);
        if (!*domain || strcmp(domain, "ai.onnx") == 0)
            file->opset = model->opsets[i]->version;
    }
    return model->n_opsets > 0 ||
           refuse(source, "is cut short: it names no opset. Export it again");
}

void onnx_file_close(struct onnx_file *file)
{
    if (file->model)
        onnx__model__free_unpacked(file->model, NULL);
    source_close(&file->source);
}

const char *entry_value(Onnx__Entry *const *entries, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(or_empty(entries[i]->key), key) == 0)
            return or_empty(entries[i]->value);
    return NULL;
}
