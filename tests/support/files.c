#include "support/files.h"

#include <glob.h>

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

char *read_text_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    char *text = calloc((size_t)size + 1, 1);
    if (!text ||
        (file && (fseek(file, 0, SEEK_SET) || fread(text, 1, (size_t)size, file) != (size_t)size)))
        abort();
    if (file)
        fclose(file);
    return text;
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

const char *write_temp_file(const char *name, const void *head, size_t head_size, const void *body,
                            size_t body_size)
{
    const char *path = write_file(temp_path(name), head, head_size);
    put(path, "ab", body, body_size);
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

size_t count_files(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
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
