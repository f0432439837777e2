#include "support/files.h"

struct bytes file_bytes(const char *path)
{
    struct bytes bytes = {0};
    FILE *file = fopen(path, "rb");
    if (file) {
        bytes.size = fread(bytes.data, 1, sizeof bytes.data, file);
        fclose(file);
    }
    if (bytes.size == sizeof bytes.data)
        abort();
    return bytes;
}

static void put(const char *path, const char *mode, const void *data, size_t size)
{
    FILE *file = fopen(path, mode);
    if (!file || (size > 0 && fwrite(data, size, 1, file) != 1) || fclose(file) != 0)
        abort();
}

const char *write_file(const char *path, const void *data, size_t size)
{
    remove(path); /* some file systems sync a file that is cut to nothing and written again */
    put(path, "wb", data, size);
    return path;
}

bool same_files(const char *a, const char *b)
{
    FILE *first = fopen(a, "rb"), *second = fopen(b, "rb");
    bool same = first && second;
    int byte = 0;
    while (same && byte != EOF)
        same = (byte = getc(first)) == getc(second);
    same = same && ftell(first) > 0;
    if (first)
        fclose(first);
    if (second)
        fclose(second);
    return same;
}

const char *write_safetensors(const char *path, const char *header, const void *data,
                              size_t data_size)
{
    uint64_t length = strlen(header);
    write_file(path, &length, sizeof length);
    put(path, "ab", header, length);
    put(path, "ab", data, data_size);
    return path;
}
