/* Making, comparing and damaging small files. */
#ifndef SUPPORT_FILES_H
#define SUPPORT_FILES_H

#include "support/test.h"

#define FORMAT_FIXTURE(name) (TESTS_FOLDER "/fixtures/formats/" name)

struct bytes {
    size_t size;
    char data[1 << 16]; /* zeros follow the end */
};

/* Empty if there is no such file. */
struct bytes file_bytes(const char *path);

/* The whole file, to be freed by the caller; "" if it cannot be read. */
char *read_text_file(const char *path);

/* Returns the path. */
const char *write_file(const char *path, const void *data, size_t size);

/* Writes bytes to a file in the temporary folder, and returns its path. */
const char *write_temp_file(const char *name, const void *head, size_t head_size, const void *body,
                            size_t body_size);

/* Of any size. False if either is missing or empty. */
bool same_files(const char *a, const char *b);

/* How many paths match a glob pattern. */
size_t count_files(const char *pattern);

/* A safetensors file with this header, and `data_size` bytes of data. */
const char *write_safetensors(const char *path, const char *header, const void *data,
                              size_t data_size);

#endif
