/* Reading a file: plain, gzipped or in an archive. Every failure is recorded with its name. */
#ifndef IO_SOURCE_H
#define IO_SOURCE_H

#include "core/context.h"

enum {
    SOURCE_START_SIZE = 64,
    MAX_DEFLATE_RATIO = 1032, /* two bits for a run of 258 bytes */
    BOMB_RATIO = 100,         /* images and tokens stay far below it */
    BOMB_SIZE = 256 << 20,    /* anything smaller unpacks within a second or so */
};

struct source;

/* A file in an archive. `read` gives fewer than `size` bytes only at the end, or after an error. */
struct archive_member {
    size_t (*read)(struct source *source, unsigned char *data, size_t size);
    bool deflated;
};

struct source {
    clamp_context *ctx;
    char *path;
    int file;
    int64_t file_size, file_position;
    int64_t position;          /* in the contents, which differ from the file if it is gzipped */
    struct inflater *inflater; /* NULL if it is not */
    struct archive_member *member; /* if set, the contents are its own, of `file_size` bytes */

    /* How the contents begin, to tell the format by. Zeros follow the end. */
    unsigned char start[SOURCE_START_SIZE + 1];
    size_t start_size;
};

/* Takes regular files that are not empty. Close the source even if this fails. */
bool source_open(struct source *source, clamp_context *ctx, const char *function, const char *path);
void source_close(struct source *source);

/* Likewise for raw numbers, which may begin as a gzip file does. */
bool source_open_plain(struct source *source, clamp_context *ctx, const char *function,
                       const char *path);

/* Fails if the contents end first. */
bool source_read(struct source *source, void *data, size_t size);

/* For plain files only. */
void source_seek(struct source *source, int64_t position);

/* Fails, without reading, if it is clear that `size` more bytes will not come, or that they
 * are a gzip bomb. */
bool source_expect(struct source *source, int64_t size);

/* Fails unless the contents end here, with a good checksum if they have one. */
bool source_expect_end(struct source *source);

bool source_starts_with(const struct source *source, const void *magic, size_t size);

/* Records CLAMP_ERROR_FILE as "PATH: message". */
void source_error(const struct source *source, const char *format, ...) PRINTF_LIKE(2);
#define refuse(...) (source_error(__VA_ARGS__), returned_false())

#endif
