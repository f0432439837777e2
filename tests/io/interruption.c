/* A checkpoint's save, stopped at each of its calls to the system. The linker sends them here. */
#include "io/sink.h"
#include "support/files.h"
#include "support/network.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
ssize_t __real_write(int file, const void *data, size_t size);
ssize_t __wrap_write(int file, const void *data, size_t size);
int __real_fsync(int file), __wrap_fsync(int file);
int __real_close(int file), __wrap_close(int file);
int __real_rename(const char *from, const char *to),
    __wrap_rename(const char *from, const char *to);

static bool (*may_go_on)(void); /* NULL outside a save */
static bool synced, synced_before_rename;

static bool disk_is_full(void)
{
    if (!may_go_on || may_go_on())
        return false;
    errno = ENOSPC;
    return true;
}

/* In pieces, as a disk that is nearly full takes it. */
ssize_t __wrap_write(int file, const void *data, size_t size)
{
    synced = false;
    return disk_is_full() ? -1 : __real_write(file, data, may_go_on && size > 500 ? 500 : size);
}

int __wrap_fsync(int file)
{
    synced = true;
    return disk_is_full() ? -1 : __real_fsync(file);
}

int __wrap_close(int file)
{
    return __real_close(file) != 0 || disk_is_full() ? -1 : 0;
}

int __wrap_rename(const char *from, const char *to)
{
    synced_before_rename = synced;
    return disk_is_full() ? -1 : __real_rename(from, to);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const char *path, *older, *newer;
static clamp_checkpoint_opts run = {CLAMP_CHECKPOINT_DEFAULTS};

/* Leaves the run as in `newer`, and `path` as `older`. */
static void prepare(void)
{
    path = temp_path("run"), older = temp_path("older"), newer = temp_path("newer");
    struct network net = network_new(ctx);
    run.trainer = clamp_trainer_new(clamp_adamw_new(net.model, NULL), NULL);
    CHECK(clamp_checkpoint_save(ctx, path, &run) && clamp_checkpoint_save(ctx, older, &run));
    CHECK(clamp_trainer_step(run.trainer, network_loss, &net));
    CHECK(clamp_checkpoint_save(ctx, newer, &run) && !same_files(older, newer));
}

static bool save_asking(bool (*question)(void))
{
    may_go_on = question;
    bool saved = clamp_checkpoint_save(ctx, path, &run);
    may_go_on = NULL;
    return saved;
}

static size_t count_temporaries(void)
{
    return count_files(temp_path("*.tmp"));
}

static int calls_left;

static bool has_room(void)
{
    return calls_left-- != 0;
}

TEST(a_full_disk_at_any_call_leaves_the_previous_checkpoint)
{
    prepare();
    int failures = 0;
    for (calls_left = 0; !save_asking(has_room); calls_left = ++failures) {
        if (!CHECK_ERROR(CLAMP_ERROR_FILE, path, "cannot be written", "No space"))
            return;
        CHECK(same_files(path, older) && count_temporaries() == 0);
    }
    /* The first failure that is no error is that of syncing the folder. */
    CHECK(failures > 20 && same_files(path, newer) && strstr(test_log(), "power cut"));
    CHECK(clamp_checkpoint_load(ctx, older, &run));
}

static int moments_older, moments_newer;

/* A kill would leave the file as it is now. */
static bool look_at_file(void)
{
    bool is_newer = same_files(path, newer);
    CHECK(is_newer || (moments_newer == 0 && same_files(path, older)));
    ++*(is_newer ? &moments_newer : &moments_older);
    return true;
}

TEST(the_file_is_a_whole_checkpoint_at_every_moment)
{
    prepare();
    CHECK(save_asking(look_at_file) && synced_before_rename);
    CHECK(moments_older > 20 && moments_newer > 0);
}

/* Starts another process that writes `path` and stops half-way. */
static pid_t start_writer(void)
{
    pid_t child = fork();
    if (child == 0) {
        struct sink sink;
        sink_open(&sink, ctx, "start_writer", path);
        raise(SIGSTOP);
        sink_write(&sink, "late", 4);
        _exit(!sink_finish(&sink));
    }
    int status = 0;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

/* Returns the writer's wait status. */
static int signal_writer(pid_t child, int number)
{
    int status = -1;
    CHECK(child > 0 && kill(child, number) == 0 && waitpid(child, &status, 0) == child);
    return status;
}

TEST(a_save_removes_the_files_of_killed_writers_and_not_of_live_ones)
{
    prepare();
    pid_t first = start_writer(), live = start_writer(), last = start_writer();
    signal_writer(first, SIGKILL);
    signal_writer(last, SIGKILL);
    CHECK_EQ(count_temporaries(), 3);
    CHECK(clamp_checkpoint_save(ctx, path, &run) && same_files(path, newer));
    CHECK_EQ(count_temporaries(), 1);
    CHECK(signal_writer(live, SIGCONT) == 0 && strcmp(file_bytes(path).data, "late") == 0);
    CHECK_EQ(count_temporaries(), 0);
}

TEST(a_resume_removes_them_too)
{
    prepare();
    signal_writer(start_writer(), SIGKILL);
    CHECK(count_temporaries() == 1 && clamp_checkpoint_load(ctx, path, &run));
    CHECK_EQ(count_temporaries(), 0);
}
