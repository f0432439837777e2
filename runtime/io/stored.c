#include "io/stored.h"

#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { CHUNK_COUNT = 1 << 15 };

#define MAX_STORED_COUNT ((int64_t)1 << 56)

struct array {
    struct object object;
    struct handle handle;
    clamp_array view;
    int64_t dims[MAX_STORED_RANK];
    char *data;
};

static const char *name_of(const struct stored *stored)
{
    return stored->name ? stored->name : "the array";
}

void text_add_dims(struct text *text, clamp_dims dims)
{
    text_add(text, "[");
    for (int64_t axis = 0; axis < dims.count; axis++)
        text_add(text, "%s%lld", axis ? ", " : "", (long long)dims.values[axis]);
    text_add(text, "]");
}

bool stored_add_axis(struct source *source, struct stored *stored, int64_t size)
{
    if (stored->rank == MAX_STORED_RANK)
        return refuse(source, "%s has more than %d axes", name_of(stored), MAX_STORED_RANK);
    stored->dims[stored->rank++] = size;
    return true;
}

static bool refuse_shape(struct source *source, const struct stored *stored, const char *reason)
{
    struct text shape = {0};
    text_add_dims(&shape, stored_shape(stored));
    return refuse(source, "%s has the shape %s, which %s", name_of(stored), shape.chars, reason);
}

bool stored_count_elements(struct source *source, struct stored *stored)
{
    /* An empty array's other axes count too, so that no product of some of them overflows. */
    int64_t bound = 1;
    stored->count = 1;
    for (int axis = 0; axis < stored->rank; axis++) {
        int64_t size = stored->dims[axis];
        if (size < 0 || size > MAX_STORED_COUNT / bound)
            return refuse_shape(source, stored, "is impossible. The file is damaged");
        bound *= max64(size, 1);
        stored->count *= size;
    }
    return true;
}

static bool is_within_limit(int resource, double bytes)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || bytes <= (double)limit.rlim_cur;
}

static bool fits_in_memory(struct source *source, const struct stored *stored)
{
    double copies = stored->column_major ? 2 : 1;
    double bytes = copies * (double)stored->count * (double)clamp_dtype_size(stored->type->dtype);
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (bytes >= (double)(SIZE_MAX / 2) || (memory > 0 && bytes > memory))
        return refuse_shape(source, stored, "takes more memory than this machine has. Split it up");
    return (is_within_limit(RLIMIT_AS, bytes) && is_within_limit(RLIMIT_DATA, bytes)) ||
           refuse_shape(source, stored,
                        "takes more memory than ulimit gives this process. Raise the limit, or "
                        "split it up");
}

static bool refuse_value(struct source *source, const struct stored *stored, int64_t position,
                         const char *value)
{
    int64_t index[MAX_STORED_RANK];
    for (int i = 0; i < stored->rank; i++) {
        int axis = stored->column_major ? i : stored->rank - 1 - i;
        index[axis] = position % stored->dims[axis];
        position /= stored->dims[axis];
    }
    struct text place = {0};
    text_add_dims(&place, (clamp_dims){stored->rank, index});
    return refuse(source, "%s holds %s at index %s, which does not fit in %s. Rescale the values",
                  name_of(stored), value, place.chars, clamp_dtype_name(stored->type->dtype));
}

static bool resize(clamp_context *ctx, struct array *array, size_t bytes)
{
    char *data = realloc(array->data, bytes ? bytes : 1);
    if (!data)
        return fail(ctx, CLAMP_ERROR_MEMORY, "the host is out of memory (%zu bytes were needed)",
                    bytes);
    array->data = data;
    return true;
}

/* A plain file's size vouches for its header. If it is compressed, room is made as elements
 * arrive. */
static bool read_elements(struct source *source, const struct stored *stored, struct array *array,
                          void *chunk)
{
    const struct element *type = stored->type;
    size_t total = (size_t)stored->count, size = clamp_dtype_size(type->dtype);
    size_t capacity = source->inflater || (source->member && source->member->deflated) ? 0 : total;
    if (!resize(source->ctx, array, capacity * size))
        return false;

    struct text value = {0};
    for (size_t done = 0; done < total; done += CHUNK_COUNT) {
        size_t count = total - done < CHUNK_COUNT ? total - done : CHUNK_COUNT;
        if (!source_read(source, chunk, count * (size_t)type->bits / 8))
            return false;
        if (done + count > capacity) {
            capacity = 2 * (done + count) < total ? 2 * (done + count) : total;
            if (!resize(source->ctx, array, capacity * size))
                return false;
        }
        if (stored->big_endian)
            elements_swap_bytes(type, chunk, count);
        size_t converted = elements_convert(type, array->data + done * size, chunk, count, &value);
        if (converted < count)
            return refuse_value(source, stored, (int64_t)(done + converted), value.chars);
    }
    return true;
}

static void make_row_major(clamp_context *ctx, const struct stored *stored, struct array *array)
{
    size_t size = clamp_dtype_size(stored->type->dtype);
    char *rows = host_alloc(ctx, (size_t)stored->count, size);
    if (!rows)
        return;
    int64_t strides[MAX_STORED_RANK] = {0}, index[MAX_STORED_RANK] = {0}, from = 0;
    for (int axis = 0; axis < stored->rank; axis++)
        strides[axis] = axis ? strides[axis - 1] * stored->dims[axis - 1] : 1;
    for (size_t to = 0; to < (size_t)stored->count; to++) {
        memcpy(rows + to * size, array->data + (size_t)from * size, size);
        for (int axis = stored->rank - 1; axis >= 0; axis--) {
            from += strides[axis];
            if (++index[axis] < stored->dims[axis])
                break;
            from -= index[axis] * strides[axis];
            index[axis] = 0;
        }
    }
    free(array->data);
    array->data = rows;
}

static void destroy_array(void *self)
{
    struct array *array = self;
    free(array->data);
    free(array);
}

static const clamp_array *publish(clamp_context *ctx, struct array *array, clamp_dtype dtype,
                                  clamp_dims shape, int64_t count)
{
    memcpy(array->dims, shape.values, (size_t)shape.count * sizeof *array->dims);
    array->view = (clamp_array){
        .dtype = dtype, .shape = {shape.count, array->dims}, .count = count, .data = array->data};
    handle_open(&array->handle, ctx, array);
    return &array->view;
}

const clamp_array *stored_read_array(struct source *source, const struct stored *stored)
{
    clamp_context *ctx = source->ctx;
    if (!source_expect(source, stored_bytes(stored)) || !fits_in_memory(source, stored))
        return NULL;
    struct array *array = object_new(ctx, sizeof *array, destroy_array);
    void *chunk = host_alloc(ctx, (size_t)min64(stored->count, CHUNK_COUNT), sizeof(uint64_t));
    if (array && chunk && read_elements(source, stored, array, chunk) && stored->column_major)
        make_row_major(ctx, stored, array);
    free(chunk);
    if (!array || !clamp_ok(ctx)) {
        object_unref(array);
        return NULL;
    }
    return publish(ctx, array, stored->type->dtype, stored_shape(stored), stored->count);
}

const clamp_array *array_new_like(clamp_context *ctx, const clamp_array *model, clamp_dtype dtype)
{
    struct array *array = object_new(ctx, sizeof *array, destroy_array);
    if (array && resize(ctx, array, (size_t)model->count * clamp_dtype_size(dtype)))
        return publish(ctx, array, dtype, model->shape, model->count);
    object_unref(array);
    return NULL;
}

void clamp_array_free(const clamp_array **array)
{
    if (!array || !*array)
        return;
    handle_close(&((struct array *)((char *)*array - offsetof(struct array, view)))->handle);
    *array = NULL;
}

bool stored_fits_tensor(struct source *source, const struct stored *stored)
{
    return (stored->rank <= CLAMP_MAX_RANK && stored->count <= CLAMP_MAX_ELEMENTS) ||
           refuse_shape(source, stored, "is past a tensor's limits. Read it as a host array");
}

clamp_tensor *array_into_tensor(clamp_context *ctx, const clamp_array *array)
{
    clamp_tensor *tensor = array ? clamp_from_host(ctx, array->dtype, array->shape, array->data)
                                 : tensor_placeholder(ctx);
    clamp_array_free(&array);
    return tensor;
}
