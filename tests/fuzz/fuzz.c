#include "fuzz/fuzz.h"

#include <stdio.h>
#include <unistd.h>

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

clamp_context *fuzz_open(void)
{
    static const clamp_device_info info = {.max_work_group = 256, .local_memory_bytes = 32768};
    static struct device device = {.info = &info, .shape.for_cpu = true};
    clamp_context *ctx = context_new();
    REQUIRE(ctx);
    ctx->device = &device;
    return ctx;
}

void fuzz_close(clamp_context *ctx)
{
    ctx->device = NULL;
    clamp_close(&ctx);
}

const char *fuzz_folder(void)
{
    static struct text folder;
    if (folder.length == 0) {
        const char *parent = getenv("TMPDIR");
        text_add(&folder, "%s/clamp-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(folder.chars));
    }
    return folder.chars;
}

struct text fuzz_path(const char *name)
{
    struct text path = {0};
    text_add(&path, "%s/%s", fuzz_folder(), name);
    return path;
}

void fuzz_write(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "wb");
    REQUIRE(file && (size == 0 || fwrite(data, size, 1, file) == 1) && fclose(file) == 0);
}

char *fuzz_read(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
    *size = (size_t)ftell(file);
    rewind(file);
    char *bytes = calloc(*size + 1, 1);
    REQUIRE(bytes && fread(bytes, 1, *size, file) == *size && fclose(file) == 0);
    return bytes;
}

bool fuzz_same_files(const char *a, const char *b)
{
    size_t first_size, second_size;
    char *first = fuzz_read(a, &first_size), *second = fuzz_read(b, &second_size);
    bool same = first_size == second_size && memcmp(first, second, first_size) == 0;
    free(first);
    free(second);
    return same;
}

bool fuzz_outcome(clamp_context *ctx, bool worked, const char *path)
{
    const char *message = clamp_error_message(ctx);
    REQUIRE(clamp_error(ctx) == (worked ? CLAMP_OK : CLAMP_ERROR_FILE));
    if (worked)
        return true;
    REQUIRE(strncmp(message, path, strlen(path)) == 0 && strlen(message) > strlen(path) + 2);
    REQUIRE(clamp_clear_error(ctx));
    return false;
}

void fuzz_check_array(const clamp_array *array)
{
    int64_t count = 1;
    for (int64_t axis = 0; axis < array->shape.count; axis++) {
        REQUIRE(array->shape.values[axis] >= 0);
        count *= array->shape.values[axis];
    }
    REQUIRE(array->count == count && array->data && clamp_dtype_size(array->dtype) > 0);
    volatile uint64_t read =
        hash_bytes(array->data, (size_t)count * clamp_dtype_size(array->dtype));
    (void)read;
}
