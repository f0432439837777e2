/* Files that hold one array. */
#include "io/formats.h"
#include "io/sink.h"

enum { NPY_ALIGNMENT = 64, NPY_PREFIX_SIZE = NPY_MAGIC_SIZE + 4 };

static bool read_header(struct source *source, struct stored *stored)
{
    if (is_npy(source))
        return npy_read_header(source, stored);
    if (is_idx(source))
        return idx_read_header(source, stored);
    return refuse_format(source, "an IDX or .npy file");
}

const clamp_array *clamp_array_load(clamp_context *ctx, const char *path)
{
    struct source source;
    struct stored stored;
    const clamp_array *array = NULL;
    if (source_open(&source, ctx, "clamp_array_load", path) && read_header(&source, &stored))
        array = stored_read_array(&source, &stored);
    if (array && !source_expect_end(&source))
        clamp_array_free(&array);
    source_close(&source);
    return array;
}

clamp_tensor *clamp_npy_load(clamp_context *ctx, const char *path)
{
    struct source source;
    struct stored stored;
    clamp_tensor *tensor = NULL;
    if (source_open(&source, ctx, "clamp_npy_load", path) && read_header(&source, &stored) &&
        stored_fits_tensor(&source, &stored)) {
        tensor = array_into_tensor(ctx, stored_read_array(&source, &stored));
        source_expect_end(&source);
    }
    source_close(&source);
    return clamp_ok(ctx) ? tensor : tensor_placeholder(ctx);
}

/* Version 1.0, spelt and padded as NumPy does. */
static void write_npy_header(struct sink *sink, const struct element *type, struct shape shape)
{
    struct text header = {0};
    text_add(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             type->bits == 8 ? '|' : '<', type->numpy);
    for (int axis = 0; axis < shape.rank; axis++)
        text_add(&header, "%s%lld", axis ? ", " : "", (long long)shape.dims[axis]);
    text_add(&header, "%s), }", shape.rank == 1 ? "," : "");
    int64_t unpadded = NPY_PREFIX_SIZE + (int64_t)header.length + 1;
    text_add(&header, "%*s\n", (int)(round_up(unpadded, NPY_ALIGNMENT) - unpadded), "");

    sink_write(sink, NPY_MAGIC "\1\0", NPY_MAGIC_SIZE + 2);
    sink_write_number(sink, header.length, 2);
    sink_write(sink, header.chars, header.length);
}

bool clamp_npy_save(const clamp_tensor *tensor, const char *path)
{
    if (!tensor || !tensor_check(tensor->ctx, tensor, "clamp_npy_save: the tensor"))
        return false;
    clamp_dtype dtype = tensor->dtype == CLAMP_BF16 ? CLAMP_F32 : clamp_tensor_dtype(tensor);
    struct sink sink;
    sink_open(&sink, tensor->ctx, "clamp_npy_save", path);
    write_npy_header(&sink, element_of_dtype(dtype), tensor->shape);
    sink_write_tensor(&sink, tensor, dtype);
    return sink_finish(&sink);
}
