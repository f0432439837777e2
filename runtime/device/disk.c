#include "device/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* PoCL 3.1 writes about 1 MB of preprocessed source for each program. */
enum { ROOM_BYTES = 2 << 20 };

/* Gives an errno. It reserves real room, because statvfs does not show quotas. */
static int try_room(const char *folder)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/room.XXXXXX", folder) >= PATH_MAX)
        return ENAMETOOLONG;
    int file = mkstemp(path);
    if (file < 0)
        return errno;
    unlink(path);
    struct rlimit limit; /* past which SIGXFSZ would end the process */
    bool allowed = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= ROOM_BYTES;
    int error = allowed ? posix_fallocate(file, 0, ROOM_BYTES) : EFBIG;
    close(file);
    return error;
}

/* The shortest prefix of the folder's real path that is on its disk. */
static void add_mount_point(const char *folder, struct text *text)
{
    char path[PATH_MAX], parent[PATH_MAX + 3];
    struct stat here, above;
    if (!realpath(folder, path))
        snprintf(path, sizeof path, "%s", folder);
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        snprintf(parent, sizeof parent, "%s/..", path);
        if (stat(path, &here) != 0 || stat(parent, &above) != 0 || here.st_dev != above.st_dev)
            break;
    }
    text_add(text, "%s", *path ? path : "/");
}

bool disk_is_full(const char *folder, struct text *why)
{
    int error = try_room(folder);
    if (error != ENOSPC && error != EDQUOT)
        return false;
    text_add(why, "%sthe disk at ", error == EDQUOT ? "your quota on " : "");
    add_mount_point(folder, why);
    text_add(why, " is full, so there is no room in the cache folder %s", folder);
    return true;
}

/* Where PoCL documents its cache to be. */
static void add_pocl_folder(struct text *folder)
{
    const char *own = getenv("POCL_CACHE_DIR"), *xdg = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (own)
        text_add(folder, "%s", own);
    else if (xdg && *xdg)
        text_add(folder, "%s/pocl/kcache", xdg);
    else
        text_add(folder, "%s%s/pocl/kcache", home ? home : "/tmp", home ? "/.cache" : "");
}

bool compiler_disk_is_full(const struct device *device, struct text *why)
{
    if (strcmp(device->info->platform, "Portable Computing Language") != 0)
        return false;
    struct text folder = {0};
    add_pocl_folder(&folder);
    if (!disk_is_full(folder.chars, why))
        return false;
    text_add(why, ". Free some space, or set POCL_CACHE_DIR to a folder on another disk");
    return true;
}

bool compiler_check_disk(clamp_context *ctx)
{
    struct text why = {0};
    return !compiler_disk_is_full(ctx->device, &why) ||
           fail(ctx, CLAMP_ERROR_KERNEL, "PoCL cannot compile kernels: %s", why.chars);
}
