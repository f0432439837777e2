#include "io/safetensors.h"
#include "io/sink.h"
#include "tensor/host_values.h"

#include <stdlib.h>
#include <string.h>

enum { DATA_ALIGNMENT = 8 };

struct bundle_item {
    const clamp_tensor *tensor;
    clamp_dtype dtype;
    const char *name; /* the header's, as are the fields */
    json_t *fields;
    size_t order;
};

static bool check_memory(const struct bundle *bundle, bool got_it)
{
    return got_it ||
           fail(bundle->ctx, CLAMP_ERROR_MEMORY, "%s: the host is out of memory", bundle->function);
}

static bool begin(struct bundle *bundle)
{
    if (clamp_ok(bundle->ctx) && !bundle->header) {
        /* Hugging Face's loaders ask whose layouts a file has. Ours are PyTorch's. */
        bundle->header = json_pack("{s:{s:s}}", METADATA_KEY, "format", "pt");
        bundle->metadata = json_object_get(bundle->header, METADATA_KEY);
        check_memory(bundle, bundle->header);
    }
    return clamp_ok(bundle->ctx);
}

/* NULL on failure. */
static json_t *string_of(const struct bundle *bundle, const char *prefix, const char *text)
{
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s+", prefix, text);
    if (!string && json_error_code(&error) == json_error_invalid_utf8)
        fail(bundle->ctx, CLAMP_ERROR_ARGUMENT, "%s: \"%.200s%.200s\" is not valid UTF-8",
             bundle->function, prefix, text);
    check_memory(bundle, string);
    return string;
}

static json_t *fields_of(const clamp_tensor *tensor, clamp_dtype dtype)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (json_array_append_new(shape, json_integer(tensor->shape.dims[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o}", "dtype", element_of_dtype(dtype)->name, "shape", shape);
}

void bundle_add(struct bundle *bundle, const char *prefix, const char *name,
                const clamp_tensor *tensor, clamp_dtype dtype)
{
    json_t *string = begin(bundle) ? string_of(bundle, prefix ? prefix : "", name) : NULL;
    const char *key = json_string_value(string);
    if (key && json_object_get(bundle->header, key)) {
        fail(bundle->ctx, CLAMP_ERROR_ARGUMENT, "%s: the name \"%.200s\" is already taken",
             bundle->function, key);
    } else if (key && RESERVE(bundle->ctx, bundle->items, bundle->capacity, bundle->count + 1)) {
        json_t *fields = fields_of(tensor, dtype);
        if (check_memory(bundle, json_object_set_new(bundle->header, key, fields) == 0)) {
            bundle->items[bundle->count] = (struct bundle_item){
                tensor, dtype, json_object_iter_key(json_object_iter_at(bundle->header, key)),
                fields, bundle->count};
            bundle->count++;
        }
    }
    json_decref(string);
}

void bundle_add_metadata(struct bundle *bundle, const char *key, const char *value)
{
    json_t *checked_key = begin(bundle) ? string_of(bundle, "", key) : NULL;
    if (checked_key)
        check_memory(bundle,
                     json_object_set_new(bundle->metadata, key, string_of(bundle, "", value)) == 0);
    json_decref(checked_key);
}

void bundle_add_given_metadata(struct bundle *bundle, const clamp_save_opts *opts)
{
    for (const char *const *pair = opts->metadata; pair && pair[0]; pair += 2) {
        if (!pair[1]) {
            fail(bundle->ctx, CLAMP_ERROR_ARGUMENT, "%s: the metadata key \"%.200s\" has no value",
                 bundle->function, pair[0]);
            return;
        }
        bundle_add_metadata(bundle, pair[0], pair[1]);
    }
}

static int widest_first(const void *a, const void *b)
{
    const struct bundle_item *left = a, *right = b;
    int narrower = (int)clamp_dtype_size(right->dtype) - (int)clamp_dtype_size(left->dtype);
    return narrower ? narrower : (left->order > right->order) - (left->order < right->order);
}

/* With the widest types first every tensor is aligned, for readers that map the file. */
static bool assign_offsets(struct bundle *bundle)
{
    if (bundle->count > 0)
        qsort(bundle->items, bundle->count, sizeof *bundle->items, widest_first);
    json_int_t offset = 0;
    for (size_t i = 0; i < bundle->count; i++) {
        const struct bundle_item *item = &bundle->items[i];
        json_int_t end =
            offset + tensor_count(item->tensor) * (json_int_t)clamp_dtype_size(item->dtype);
        if (json_object_set_new(item->fields, "data_offsets", json_pack("[I,I]", offset, end)) != 0)
            return check_memory(bundle, false);
        offset = end;
    }
    return true;
}

static void write_header(const struct bundle *bundle, struct sink *sink)
{
    size_t length = json_dumpb(bundle->header, NULL, 0, JSON_COMPACT);
    size_t size = (size_t)round_up((int64_t)length, DATA_ALIGNMENT);
    if (size > MAX_JSON_BYTES) {
        fail(bundle->ctx, CLAMP_ERROR_ARGUMENT,
             "%s: the header would take %zu bytes, past the limit of %d. Use several files",
             bundle->function, size, MAX_JSON_BYTES);
        return;
    }
    char *json = host_alloc(bundle->ctx, size, 1);
    if (!json)
        return;
    memset(json, ' ', size);
    check_memory(bundle, length && json_dumpb(bundle->header, json, size, JSON_COMPACT) == length);
    sink_write_number(sink, size, HEADER_LENGTH_BYTES);
    sink_write(sink, json, size);
    free(json);
}

static void check_range(const struct bundle *bundle, const struct bundle_item *item,
                        const clamp_tensor *values)
{
    if (dtype_overflow_limit(item->dtype) >= dtype_overflow_limit(values->dtype))
        return;
    int64_t count = tensor_count(values);
    void *read = host_alloc(bundle->ctx, (size_t)count, clamp_dtype_size(values->dtype));
    int64_t at = read && tensor_download(values, read)
                     ? host_find_overflow(read, values->dtype, count, item->dtype)
                     : count;
    if (at < count)
        fail(bundle->ctx, CLAMP_ERROR_ARGUMENT,
             "%s: element %lld of %.200s is %g, which does not fit in %s. Save it in a type with "
             "more range",
             bundle->function, (long long)at, item->name, host_float_at(read, values->dtype, at),
             clamp_dtype_name(item->dtype));
    free(read);
}

/* Checksums are known only after the data, so the header is written twice, at the same length. */
static void write_with_checksums(struct bundle *bundle, struct sink *sink)
{
    for (size_t i = 0; i < bundle->count; i++)
        checksum_add_tensor(bundle, bundle->items[i].name, bundle->items[i].dtype, 0);
    checksum_add_metadata(bundle);
    write_header(bundle, sink);
    for (size_t i = 0; i < bundle->count; i++) {
        const struct bundle_item *item = &bundle->items[i];
        struct scope_mark mark = scope_mark(bundle->ctx);
        const clamp_tensor *values = tensor_most_precise(item->tensor);
        check_range(bundle, item, values);
        checksum_add_tensor(bundle, item->name, item->dtype,
                            sink_write_tensor(sink, values, item->dtype));
        scope_unwind(bundle->ctx, mark);
    }
    checksum_add_metadata(bundle);
    sink_rewind(sink);
    write_header(bundle, sink);
}

static void write_plain(struct bundle *bundle, struct sink *sink)
{
    write_header(bundle, sink);
    for (size_t i = 0; i < bundle->count; i++)
        sink_write_tensor(sink, bundle->items[i].tensor, bundle->items[i].dtype);
}

bool bundle_finish(struct bundle *bundle, const char *path)
{
    if (begin(bundle) && assign_offsets(bundle)) {
        struct sink sink;
        sink_open(&sink, bundle->ctx, bundle->function, path);
        (bundle->of_model ? write_with_checksums : write_plain)(bundle, &sink);
        sink_finish(&sink);
    }
    json_decref(bundle->header);
    free(bundle->items);
    return clamp_ok(bundle->ctx);
}

bool clamp_weights_save(clamp_context *ctx, const char *path, const clamp_named_tensor *tensors,
                        int count, const clamp_save_opts *given)
{
    struct bundle bundle = {.ctx = ctx, .function = "clamp_weights_save"};
    clamp_save_opts opts = {CLAMP_SAVE_DEFAULTS};
    if (!options_read(ctx, bundle.function, &opts, given))
        return false;
    if (count < 0 || (count > 0 && !tensors))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_weights_save: the list is NULL, or its count (%d) is negative", count);
    if (opts.only || opts.trained_only || opts.dtype != CLAMP_F32)
        return fail(
            ctx, CLAMP_ERROR_ARGUMENT,
            "clamp_weights_save stores each tensor that it is given, in its own type: only, "
            "trained_only and dtype are for clamp_model_save");

    bundle_add_given_metadata(&bundle, &opts);
    for (int i = 0; i < count; i++) {
        struct text role = {0};
        text_add(&role, "clamp_weights_save: tensor %d", i);
        if (!tensors[i].name)
            fail(ctx, CLAMP_ERROR_ARGUMENT, "%s has no name", role.chars);
        else if (tensor_check(ctx, tensors[i].tensor, role.chars))
            bundle_add(&bundle, opts.prefix, tensors[i].name, tensors[i].tensor,
                       clamp_tensor_dtype(tensors[i].tensor));
    }
    return bundle_finish(&bundle, path);
}
