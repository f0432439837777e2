#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are written as they lie");

enum {
    MAX_SLOTS = 1000, /* temporary files of one target */
    SWEPT_SLOTS = 16, /* are always looked at, as a writer that finishes leaves a gap */
    MAX_LINKS = 40,
    MAX_TRANSFER = 1 << 30,
};

static void fail_with_errno(const struct sink *sink)
{
    if (errno == ENOMEM)
        fail(sink->ctx, CLAMP_ERROR_MEMORY, "%s: the host is out of memory for writing it",
             sink->path);
    else
        fail(sink->ctx, CLAMP_ERROR_FILE, "%s: cannot be written: %s", sink->path, strerror(errno));
}

static size_t folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Beside the target, as a rename cannot cross file systems. The name follows from the target's, so
 * a later writer finds what a killed one left without listing the folder. */
static void name_temporary(struct text *temporary, const char *target, int slot)
{
    size_t folder = folder_length(target);
    temporary->length = 0;
    text_add(temporary, "%.*sclamp-%016llx-%d.tmp", (int)folder, target,
             (unsigned long long)hash_bytes(target + folder, strlen(target + folder)), slot);
}

static bool is_file_at(int file, const char *path)
{
    struct stat opened, named;
    return fstat(file, &opened) == 0 && lstat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

/* Only the holder of a temporary file's lock may rename or remove it. A writer holds it until it
 * has done so, or dies. */
static void remove_abandoned_temporaries(const char *target)
{
    struct text temporary = {0};
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        name_temporary(&temporary, target, slot);
        int file = open(temporary.chars, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (file < 0 && slot >= SWEPT_SLOTS)
            break;
        if (file < 0)
            continue;
        if (flock(file, LOCK_EX | LOCK_NB) == 0 && is_file_at(file, temporary.chars))
            unlink(temporary.chars);
        close(file);
    }
}

void sink_remove_abandoned(const char *path)
{
    char target[PATH_MAX];
    remove_abandoned_temporaries(realpath(path, target) ? target : path);
}

/* False if another writer's sweep came between making the file and locking it. Where the file
 * system has no locks, no sweep can take one either. */
static bool lock_temporary(const struct sink *sink)
{
    return (flock(sink->file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
           is_file_at(sink->file, sink->temporary.chars);
}

/* mkstemp would ignore the umask. */
static void create_temporary(struct sink *sink)
{
    remove_abandoned_temporaries(sink->target);
    for (int slot = 0; slot < MAX_SLOTS && sink->file < 0; slot++) {
        name_temporary(&sink->temporary, sink->target, slot);
        sink->file = open(sink->temporary.chars, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (sink->file < 0 && errno != EEXIST)
            break;
        if (sink->file >= 0 && !lock_temporary(sink)) {
            close(sink->file);
            sink->file = -1;
        }
    }
    if (sink->file < 0)
        fail_with_errno(sink);
}

/* Where a file that does not exist yet is to be: `path` may be a link that was made for it. */
static char *follow_dangling_links(clamp_context *ctx, const char *path)
{
    struct text target = {0};
    text_add(&target, "%s", path);
    char link[PATH_MAX];
    ssize_t length;
    for (int hops = 0; hops < MAX_LINKS && (length = readlink(target.chars, link, sizeof link)) > 0;
         hops++) {
        target.length = link[0] == '/' ? 0 : folder_length(target.chars);
        text_add(&target, "%.*s", (int)length, link);
    }
    return host_string(ctx, target.chars);
}

void sink_open(struct sink *sink, clamp_context *ctx, const char *function, const char *path)
{
    *sink = (struct sink){.ctx = ctx, .path = path, .file = -1};
    if (!clamp_ok(ctx) || !path || !path[0]) {
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the path is NULL or empty", function);
        return;
    }
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        fail(ctx, CLAMP_ERROR_FILE, "%s: cannot be written: it is a %s. Name a regular file", path,
             S_ISDIR(old.st_mode) ? "directory" : "pipe or device");
        return;
    }
    sink->target = exists ? realpath(path, NULL) : follow_dangling_links(ctx, path);
    if (!sink->target || (exists && access(path, W_OK) != 0)) {
        fail_with_errno(sink);
        return;
    }
    create_temporary(sink);
    if (exists && sink->file >= 0)
        fchmod(sink->file, old.st_mode & 0777); /* not every file system has modes */
}

void sink_write(struct sink *sink, const void *data, size_t size)
{
    const char *bytes = data;
    for (size_t done = 0; done < size && clamp_ok(sink->ctx);) {
        size_t wanted = size - done < MAX_TRANSFER ? size - done : MAX_TRANSFER;
        ssize_t written = write(sink->file, bytes + done, wanted);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            fail_with_errno(sink);
    }
}

void sink_write_number(struct sink *sink, uint64_t number, size_t size)
{
    sink_write(sink, &number, size);
}

void sink_rewind(struct sink *sink)
{
    if (clamp_ok(sink->ctx) && lseek(sink->file, 0, SEEK_SET) != 0)
        fail_with_errno(sink);
}

uint32_t sink_write_tensor(struct sink *sink, const clamp_tensor *tensor, clamp_dtype dtype)
{
    size_t count = (size_t)tensor_count(tensor), size = clamp_dtype_size(dtype);
    void *data = clamp_ok(sink->ctx) ? host_alloc(sink->ctx, count, size) : NULL;
    uint32_t checksum = 0;
    if (data && clamp_tensor_read(tensor, dtype, data, (int64_t)count)) {
        sink_write(sink, data, count * size);
        checksum = (uint32_t)crc32_z(0, data, count * size);
    }
    free(data);
    return checksum;
}

/* Makes the rename last. The new file is in place by now, so a failure is only a warning. */
static void sync_folder(const struct sink *sink)
{
    struct text path = {0};
    text_add(&path, "%.*s.", (int)folder_length(sink->target), sink->target);
    int folder = open(path.chars, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (fsync(folder) != 0 && errno != EINVAL))
        log_message(sink->ctx, CLAMP_LOG_WARNING,
                    "%s is written, but may not survive a power cut: syncing its folder gave: %s",
                    sink->path, strerror(errno));
    if (folder >= 0)
        close(folder);
}

bool sink_finish(struct sink *sink)
{
    clamp_context *ctx = sink->ctx;
    if (sink->file >= 0) {
        if (clamp_ok(ctx) && fsync(sink->file) != 0)
            fail_with_errno(sink);
        /* Closing any duplicate reports late errors of NFS. The lock goes with the last. */
        int duplicate = fcntl(sink->file, F_DUPFD_CLOEXEC, 0);
        if (duplicate < 0 || close(duplicate) != 0)
            fail_with_errno(sink);
        if (clamp_ok(ctx) && rename(sink->temporary.chars, sink->target) != 0)
            fail_with_errno(sink);
        if (clamp_ok(ctx))
            sync_folder(sink);
        else
            unlink(sink->temporary.chars);
        close(sink->file);
    }
    free(sink->target);
    return clamp_ok(ctx);
}
