/* Each entry of an accepted archive is either refused or reads as listed, and the same again. */
#include "fuzz/arrays.h"

static void check_entry(clamp_context *ctx, clamp_weights *file, const char *path,
                        const clamp_weights_entry *entry)
{
    REQUIRE(clamp_weights_find(file, entry->name) == entry);
    const clamp_array *array = clamp_weights_array(file, entry->name);
    if (!fuzz_outcome(ctx, array, path))
        return;
    fuzz_check_array(array);
    REQUIRE(entry->readable && array->dtype == entry->dtype && array->count == entry->count);
    const clamp_array *again = clamp_weights_array(file, entry->name);
    REQUIRE(again && same_arrays(array, again));
    clamp_array_free(&again);
    clamp_array_free(&array);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clamp_context *ctx = fuzz_open();
    struct text path = fuzz_path("archive");
    fuzz_write(path.chars, data, size);
    clamp_weights *file = clamp_weights_open(ctx, path.chars);
    fuzz_outcome(ctx, file, path.chars);
    const clamp_weights_entry *entry;
    for (int i = 0; (entry = clamp_weights_at(file, i)); i++)
        check_entry(ctx, file, path.chars, entry);
    fuzz_close(ctx);
    return 0;
}
