#include "device/crash_guard.h"

#include "device/cache.h"
#include "device/card.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PREFIX_SIZE = 32 };

static const int STOP_SIGNALS[] = {SIGHUP, SIGINT, SIGTERM};

/* Signals are the process's, so this is too. */
static pthread_mutex_t guard_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int file;
    char path[CACHE_MAX_PATH + PREFIX_SIZE + 8];
    struct sigaction previous[COUNT_OF(STOP_SIGNALS)];
} guard;

/* How the names of this card's files start. */
static void find_prefix(const struct device *device, char prefix[PREFIX_SIZE])
{
    struct text key = {0};
    text_add(&key, "%s\n%s\n%s\n", device->info->name, device->info->driver, clamp_version());
    card_identify(device, &key);
    snprintf(prefix, PREFIX_SIZE, "crash-%016" PRIx64 "-", hash_bytes(key.chars, key.length));
}

/* Hands the signal on only once, in case a handler that came later hands it back. */
static void withdraw(int signal)
{
    unlink(guard.path);
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        if (STOP_SIGNALS[i] == signal) {
            sigaction(signal, &guard.previous[i], NULL);
            guard.previous[i] = (struct sigaction){.sa_handler = SIG_DFL};
        }
    }
    raise(signal);
}

void crash_guard_begin(clamp_context *ctx)
{
    char folder[CACHE_MAX_PATH], prefix[PREFIX_SIZE];
    find_prefix(ctx->device, prefix);
    pthread_mutex_lock(&guard_lock);
    guard.file = -1;
    if (!cache_make_folder(folder))
        return;
    snprintf(guard.path, sizeof guard.path, "%s/%sXXXXXX", folder, prefix);
    guard.file = mkstemp(guard.path);
    if (guard.file < 0)
        return;

    const struct sigaction ours = {.sa_handler = withdraw, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++)
        if (sigaction(STOP_SIGNALS[i], NULL, &guard.previous[i]) == 0 &&
            guard.previous[i].sa_handler != SIG_IGN)
            sigaction(STOP_SIGNALS[i], &ours, NULL);

    /* An empty file does not count, so nobody takes this one for a crash before it is locked. */
    if (fcntl(guard.file, F_SETFD, FD_CLOEXEC) != 0 || flock(guard.file, LOCK_EX) != 0 ||
        write(guard.file, "\n", 1) != 1)
        unlink(guard.path);
}

void crash_guard_end(clamp_context *ctx)
{
    if (guard.file >= 0) {
        if (clamp_error(ctx) != CLAMP_ERROR_DEVICE)
            unlink(guard.path);
        close(guard.file);
        struct sigaction current;
        for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++)
            if (sigaction(STOP_SIGNALS[i], NULL, &current) == 0 && current.sa_handler == withdraw)
                sigaction(STOP_SIGNALS[i], &guard.previous[i], NULL);
    }
    pthread_mutex_unlock(&guard_lock);
}

/* An owner that lives removes its file before it unlocks it. */
static bool is_abandoned(int folder, const char *name)
{
    int file = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status;
    bool abandoned = flock(file, LOCK_SH | LOCK_NB) == 0 && fstat(file, &status) == 0 &&
                     status.st_size > 0 && status.st_nlink > 0;
    close(file);
    return abandoned;
}

static bool find_abandoned(const struct device *device, bool removes)
{
    char path[CACHE_MAX_PATH], prefix[PREFIX_SIZE];
    find_prefix(device, prefix);
    DIR *folder = cache_make_folder(path) ? opendir(path) : NULL;
    if (!folder)
        return false;
    bool found = false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0 ||
            !is_abandoned(dirfd(folder), entry->d_name))
            continue;
        found = true;
        if (removes)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);
    return found;
}

bool crash_is_recorded(const struct device *device)
{
    return find_abandoned(device, false);
}

void crash_forget(const struct device *device)
{
    find_abandoned(device, true);
}
