#include "io/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum {
    GZIP_ONLY = 16, /* added to zlib's window bits */
    MAX_TRANSFER = 1 << 30,
};

struct inflater {
    z_stream stream;
    bool member_ended; /* a gzip file is one or more members in a row */
    unsigned char input[1 << 16];
};

void source_error(const struct source *source, const char *format, ...)
{
    struct text message = {0};
    va_list args;
    va_start(args, format);
    text_add_list(&message, format, args);
    va_end(args);
    fail(source->ctx, CLAMP_ERROR_FILE, "%s: %s", source->path, message.chars);
}

/* These three give fewer than `size` bytes only at the end, or after an error. */

static size_t read_plain(struct source *source, unsigned char *data, size_t size)
{
    size_t done = 0;
    while (done < size && clamp_ok(source->ctx)) {
        size_t wanted = size - done < MAX_TRANSFER ? size - done : MAX_TRANSFER;
        ssize_t got = pread(source->file, data + done, wanted, (off_t)source->file_position);
        if (got == 0)
            break;
        if (got > 0) {
            done += (size_t)got;
            source->file_position += got;
        } else if (errno != EINTR) {
            refuse(source, "cannot be read: %s", strerror(errno));
        }
    }
    return done;
}

static size_t read_gzipped(struct source *source, unsigned char *data, size_t size)
{
    struct inflater *inflater = source->inflater;
    z_stream *stream = &inflater->stream;
    size_t done = 0;
    while (done < size && clamp_ok(source->ctx)) {
        if (stream->avail_in == 0) {
            stream->next_in = inflater->input;
            stream->avail_in = (uInt)read_plain(source, inflater->input, sizeof inflater->input);
        }
        if (inflater->member_ended) {
            if (stream->avail_in == 0)
                break;
            if (stream->next_in[0] == 0) { /* padding, which gzip passes over too */
                stream->next_in++;
                stream->avail_in--;
                continue;
            }
            if (stream->next_in[0] != 0x1f)
                refuse(source, "has stray bytes after its gzip stream. Get the file again");
            inflateReset(stream);
        }
        stream->next_out = data + done;
        stream->avail_out = (uInt)(size - done < MAX_TRANSFER ? size - done : MAX_TRANSFER);
        int status = inflate(stream, Z_NO_FLUSH);
        done = (size_t)(stream->next_out - data);
        inflater->member_ended = status == Z_STREAM_END;
        if (status == Z_BUF_ERROR)
            refuse(source, "is cut off in the middle of its gzip stream. Get the file again");
        else if (status != Z_OK && status != Z_STREAM_END)
            refuse(source, "has a damaged gzip stream (%s). Get the file again",
                   stream->msg ? stream->msg : zError(status));
    }
    return done;
}

static size_t read_contents(struct source *source, void *data, size_t size)
{
    size_t done = source->member     ? source->member->read(source, data, size)
                  : source->inflater ? read_gzipped(source, data, size)
                                     : read_plain(source, data, size);
    source->position += (int64_t)done;
    return done;
}

void source_seek(struct source *source, int64_t position)
{
    source->position = source->file_position = position;
}

/* Fills in `start`, and goes back to the beginning. */
static bool read_start(struct source *source)
{
    memset(source->start, 0, sizeof source->start);
    source->start_size = read_contents(source, source->start, SOURCE_START_SIZE);
    source_seek(source, 0);
    if (source->inflater) {
        inflateReset(&source->inflater->stream);
        source->inflater->stream.avail_in = 0;
        source->inflater->member_ended = false;
    }
    return source->start_size > 0 ? clamp_ok(source->ctx) : refuse(source, "is empty");
}

static bool start_inflating(struct source *source)
{
    source->inflater = host_alloc(source->ctx, 1, sizeof *source->inflater);
    if (!source->inflater || inflateInit2(&source->inflater->stream, MAX_WBITS + GZIP_ONLY) != Z_OK)
        return fail(source->ctx, CLAMP_ERROR_MEMORY, "the host is out of memory for zlib");
    return read_start(source);
}

/* The length of a safetensors header can spell gzip's magic. Its '{' is no gzip flag, though. */
static bool is_gzip(const struct source *source)
{
    return source_starts_with(source, "\x1f\x8b\x08", 3) && source->start[8] != '{';
}

bool source_open_plain(struct source *source, clamp_context *ctx, const char *function,
                       const char *path)
{
    *source = (struct source){.ctx = ctx, .file = -1};
    if (!clamp_ok(ctx) || !path || !path[0])
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the path is NULL or empty", function);
    source->path = host_string(ctx, path);
    if (!source->path)
        return false;

    struct stat status;
    source->file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* a pipe must not block */
    if (source->file < 0 || fstat(source->file, &status) != 0)
        return refuse(source, "cannot be opened: %s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return refuse(source, "is a %s. Name a regular file",
                      S_ISDIR(status.st_mode) ? "directory" : "pipe or device");
    source->file_size = status.st_size;
    return read_start(source);
}

bool source_open(struct source *source, clamp_context *ctx, const char *function, const char *path)
{
    return source_open_plain(source, ctx, function, path) &&
           (!is_gzip(source) || start_inflating(source));
}

void source_close(struct source *source)
{
    if (source->inflater)
        inflateEnd(&source->inflater->stream);
    if (source->file >= 0)
        close(source->file);
    free(source->inflater);
    free(source->path);
    *source = (struct source){.file = -1};
}

bool source_read(struct source *source, void *data, size_t size)
{
    if (read_contents(source, data, size) < size)
        refuse(source, "is cut off after %lld bytes. Get the file again",
               (long long)source->position);
    return clamp_ok(source->ctx);
}

static bool expect_from_gzip(struct source *source, int64_t size)
{
    if (size / MAX_DEFLATE_RATIO > source->file_size)
        return refuse(source,
                      "is cut off or damaged: it promises %lld bytes, which a gzip file of %lld "
                      "cannot hold. Get the file again",
                      (long long)size, (long long)source->file_size);
    return size <= BOMB_SIZE || size / BOMB_RATIO <= source->file_size ||
           refuse(source,
                  "would unpack to %lld bytes, over %d times its size, as a gzip bomb does. If "
                  "you trust it, unpack it with gunzip",
                  (long long)size, BOMB_RATIO);
}

bool source_expect(struct source *source, int64_t size)
{
    if (source->inflater)
        return expect_from_gzip(source, size);
    int64_t left = source->file_size - source->position;
    return size <= left ||
           refuse(source,
                  "is cut off or damaged: it promises %lld more bytes, but only %lld follow. Get "
                  "the file again",
                  (long long)size, (long long)left);
}

bool source_expect_end(struct source *source)
{
    char extra;
    if (read_contents(source, &extra, 1) > 0)
        refuse(source, "has stray bytes after the %lld that its header accounts for",
               (long long)source->position - 1);
    return clamp_ok(source->ctx);
}

bool source_starts_with(const struct source *source, const void *magic, size_t size)
{
    return size <= source->start_size && memcmp(source->start, magic, size) == 0;
}
