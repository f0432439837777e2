#include "device/cache.h"

#include "core/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { MAX_ENTRY_BYTES = 256 << 20 };

/* An entry is this header, the whole key, and the data. Drivers crash on damaged binaries, so the
 * data has a checksum. */
struct header {
    char magic[8];
    uint64_t key_size, data_size, data_checksum;
};

static struct header make_header(const char *key, const void *data, size_t size)
{
    return (struct header){"clamp\0\0\1", strlen(key), size, crc32_z(0, data, size)};
}

static bool entry_path(char path[CACHE_MAX_PATH], const char *key)
{
    /* The XDG specification has relative paths ignored. */
    const char *base = getenv("XDG_CACHE_HOME"), *below = "";
    if (!base || base[0] != '/') {
        base = getenv("HOME");
        below = "/.cache";
    }
    return base && base[0] &&
           snprintf(path, CACHE_MAX_PATH, "%s%s/libclamp/%016" PRIx64, base, below,
                    hash_bytes(key, strlen(key))) < CACHE_MAX_PATH;
}

static void make_parent_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

/* The whole of a regular file of plausible size. */
static char *read_entry(const char *path, size_t *size)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct stat status;
    char *bytes = NULL;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
        status.st_size <= MAX_ENTRY_BYTES) {
        *size = (size_t)status.st_size;
        bytes = malloc(*size);
    }
    if (bytes && read(file, bytes, *size) != status.st_size) {
        free(bytes);
        bytes = NULL;
    }
    close(file);
    return bytes;
}

void *cache_load(const char *key, size_t *size)
{
    char path[CACHE_MAX_PATH];
    size_t entry_size = 0, data_start = sizeof(struct header) + strlen(key);
    char *entry = entry_path(path, key) ? read_entry(path, &entry_size) : NULL;
    if (entry && entry_size > data_start) {
        *size = entry_size - data_start;
        struct header expected = make_header(key, entry + data_start, *size);
        if (memcmp(entry, &expected, sizeof expected) == 0 &&
            memcmp(entry + sizeof expected, key, expected.key_size) == 0)
            return memmove(entry, entry + data_start, *size);
    }
    free(entry);
    return NULL;
}

bool cache_make_folder(char path[CACHE_MAX_PATH])
{
    if (!entry_path(path, ""))
        return false;
    make_parent_folders(path);
    *strrchr(path, '/') = '\0';
    return access(path, W_OK | X_OK) == 0;
}

bool cache_store(const char *key, const void *data, size_t size)
{
    char path[CACHE_MAX_PATH], temporary[CACHE_MAX_PATH + 8];
    if (!cache_make_folder(path) || !entry_path(path, key))
        return false;
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int file = mkstemp(temporary);
    if (file < 0)
        return false;

    struct header header = make_header(key, data, size);
    bool written = write(file, &header, sizeof header) == (ssize_t)sizeof header &&
                   write(file, key, header.key_size) == (ssize_t)header.key_size &&
                   write(file, data, size) == (ssize_t)size;
    bool stored = close(file) == 0 && written && rename(temporary, path) == 0;
    if (!stored)
        unlink(temporary);
    return stored;
}
