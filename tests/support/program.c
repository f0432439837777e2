#include "support/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_WORDS = 64 };

extern char **environ;

static const char *out_path, *err_path;

pid_t program_start(const char *program, const char *const *words)
{
    if (!out_path) {
        out_path = temp_path("stdout");
        err_path = temp_path("stderr");
    }
    char path[4096];
    snprintf(path, sizeof path, "%s%s", *program == '/' ? "" : TOOLS_FOLDER "/", program);
    const char *argv[MAX_WORDS] = {"env"};
    int count = 1;
    while (*words && **words != '-' && strchr(*words, '='))
        argv[count++] = *words++;
    argv[count++] = path;
    while (*words && count < MAX_WORDS - 1)
        argv[count++] = *words++;

    pid_t child;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, out_path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, err_path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (posix_spawnp(&child, "env", &actions, NULL, (char *const *)argv, environ) != 0)
        abort();
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

struct outcome program_wait(pid_t child)
{
    static struct outcome last;
    int status;
    if (waitpid(child, &status, 0) != child)
        abort();
    free((void *)last.out);
    free((void *)last.err);
    json_decref(last.json);

    last.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    last.out = read_text_file(out_path);
    last.err = read_text_file(err_path);
    const char *line = last.out;
    for (const char *end; (end = strchr(line, '\n')) && end[1];)
        line = end + 1;
    last.json = json_loads(line, 0, NULL);
    return last;
}

bool wait_for_text(pid_t child, const char *path, const char *part)
{
    siginfo_t ended = {0};
    bool found = false;
    for (int tries = 0; !found && ended.si_pid == 0 && tries < 30000; tries++) {
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT);
        char *text = read_text_file(path);
        found = access(path, F_OK) == 0 && strstr(text, part);
        free(text);
    }
    return found;
}

int count_parts(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

int steps_in_log(const char *path)
{
    char *text = read_text_file(path);
    int count = 0;
    for (char *line = strtok(text, "\n"); line && count >= 0; line = strtok(NULL, "\n")) {
        json_t *record = json_loads(line, 0, NULL);
        count = json_field(record, "step") == count + 1 ? count + 1 : -1;
        json_decref(record);
    }
    free(text);
    return count;
}

double json_field(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

bool test_exit(struct outcome outcome, int status, const char *const *parts, const char *file,
               int line)
{
    return test_check(outcome.status == status, file, line, "the exit status is %d, not %d:\n%s",
                      outcome.status, status, outcome.err) &&
           test_has_parts(outcome.err, parts, file, line);
}

const char *write_arrays(const char *name, const clamp_named_tensor *arrays)
{
    int count = 0;
    while (arrays[count].name)
        count++;
    const char *path = temp_path(name);
    CHECK(clamp_weights_save(ctx, path, arrays, count, NULL));
    return path;
}

clamp_tensor *stored_tensor(const char *path, const char *name)
{
    clamp_weights *file = clamp_weights_open(ctx, path);
    clamp_tensor *tensor = clamp_weights_tensor(file, name);
    clamp_weights_close(&file);
    return tensor;
}
