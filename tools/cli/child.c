#include "child.h"

#include "timing.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORDS = 16, MAX_OUTPUT = 1 << 16, SECONDS_TO_STOP = 2 };

extern char **environ;

/* Returns 0 or an error number. */
static int start(pid_t *child, const char *const *words, int output)
{
    const char *argv[MAX_WORDS + 2] = {"clamp"};
    for (int i = 0; i < MAX_WORDS && words[i]; i++)
        argv[i + 1] = words[i];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int error = posix_spawn(child, "/proc/self/exe", &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Keeps the last line in `line`. False if the time ran out. */
static bool read_last_line(int input, char line[MAX_OUTPUT], double deadline)
{
    size_t length = 0;
    while (seconds_now() < deadline) {
        char chunk[4096];
        if (poll(&(struct pollfd){input, POLLIN}, 1, 100) <= 0)
            continue;
        ssize_t count = read(input, chunk, sizeof chunk);
        if (count <= 0)
            return true;
        for (ssize_t i = 0; i < count; i++) {
            if (length == MAX_OUTPUT - 1 || (length > 0 && line[length - 1] == '\n'))
                length = 0;
            line[length++] = chunk[i];
        }
        line[length] = '\0';
    }
    return false;
}

/* It is asked first, so that the library does not take its end for a crash of the driver. */
static void stop(pid_t child, int output)
{
    char line[MAX_OUTPUT] = "";
    kill(child, SIGTERM);
    read_last_line(output, line, seconds_now() + SECONDS_TO_STOP);
    kill(child, SIGKILL);
}

static struct child_result result_of(int status, bool in_time, const char *line)
{
    json_t *json = json_loads(line, 0, NULL);
    const char *error = json_string_value(json_object_get(json, "error"));
    struct child_result result = {.timed_out = !in_time};
    if (!in_time)
        snprintf(result.failure, sizeof result.failure, "ran out of time");
    else if (WIFSIGNALED(status))
        snprintf(result.failure, sizeof result.failure, "crashed (%s)",
                 strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != 0 || !json)
        snprintf(result.failure, sizeof result.failure, "%s", error ? error : "gave no result");
    else
        result.json = json_incref(json);
    json_decref(json);
    return result;
}

struct child_result run_child(const char *const *words, double seconds)
{
    struct child_result result = {0};
    pid_t child = 0;
    int ends[2];
    if (pipe(ends) != 0) {
        snprintf(result.failure, sizeof result.failure, "has no pipe: %s", strerror(errno));
        return result;
    }
    int error = start(&child, words, ends[1]), status = 0;
    close(ends[1]);
    if (error) {
        snprintf(result.failure, sizeof result.failure, "did not start: %s", strerror(error));
    } else {
        char line[MAX_OUTPUT] = "";
        bool in_time = read_last_line(ends[0], line, seconds_now() + seconds);
        if (!in_time)
            stop(child, ends[0]);
        waitpid(child, &status, 0);
        result = result_of(status, in_time, line);
    }
    close(ends[0]);
    return result;
}
