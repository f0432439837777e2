/* The entries of an accepted file tile its data, each reads as the bytes that lie there, and a
 * checkpoint's fields are either refused or survive being written again. */
#include "fuzz/fuzz.h"

#include "train/checkpoint/checkpoint.h"

static void check_entry(clamp_weights *file, const struct weights_entry *entry, const uint8_t *data)
{
    const clamp_weights_entry *view = &entry->view;
    REQUIRE(clamp_weights_find(file, view->name) == view);
    const clamp_array *array = clamp_weights_array(file, view->name);
    bool as_is = view->readable && entry->stored.type->how == AS_IS;
    if (!fuzz_outcome(file->source.ctx, array, file->source.path)) {
        REQUIRE(!as_is);
        return;
    }
    fuzz_check_array(array);
    REQUIRE(view->readable && array->dtype == view->dtype && array->count == view->count);
    size_t bytes = (size_t)array->count * clamp_dtype_size(array->dtype);
    REQUIRE(!as_is || (bytes == (size_t)(entry->end - entry->begin) &&
                       memcmp(array->data, data + file->data_start + entry->begin, bytes) == 0));
    clamp_array_free(&array);
}

/* As metadata, which the caller frees. */
static json_t *written(clamp_context *ctx, const struct field *fields, const struct snapshot *from)
{
    struct bundle bundle = {.ctx = ctx, .function = "written"};
    fields_write(&bundle, RESERVED_PREFIX, "", fields, from);
    REQUIRE(clamp_ok(ctx));
    return bundle.header;
}

static void check_fields(clamp_weights *file, const struct field *fields)
{
    clamp_context *ctx = file->source.ctx;
    struct snapshot read = {0}, again = {0};
    if (!fuzz_outcome(ctx, fields_read(file, RESERVED_PREFIX, "", fields, &read),
                      file->source.path))
        return;
    clamp_weights copy = {.source = file->source, .header = written(ctx, fields, &read)};
    REQUIRE(fields_read(&copy, RESERVED_PREFIX, "", fields, &again));
    json_t *twice = written(ctx, fields, &again);
    REQUIRE(json_equal(copy.header, twice));
    json_decref(copy.header);
    json_decref(twice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clamp_context *ctx = fuzz_open();
    struct text path = fuzz_path("weights");
    fuzz_write(path.chars, data, size);
    clamp_weights *file = clamp_weights_open(ctx, path.chars);
    /* The same call opens archives, which are npz.c's. */
    if (fuzz_outcome(ctx, file, path.chars) && !file->archive) {
        int64_t end = 0;
        for (size_t i = 0; i < file->count; end = file->entries[i++].end) {
            REQUIRE(file->entries[i].begin == end);
            check_entry(file, &file->entries[i], data);
        }
        REQUIRE(file->data_start + end == (int64_t)size);
        check_fields(file, version_fields);
        check_fields(file, run_fields);
        check_fields(file, trainer_fields);
    }
    fuzz_close(ctx);
    return 0;
}
