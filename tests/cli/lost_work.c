/* However a run with --save ends, its good steps are in the checkpoint. */
#include "support/tiny_gpt.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char clamp[] = TOOLS_FOLDER "/clamp";
static const char *saved, *log_path;

/* Starts gpt from a shell script, in which "$@" is the command. */
static pid_t start_in(const char *script, const char *const *more)
{
    static const char *text, *weights;
    text = text ? text : write_alphabet();
    weights = weights ? weights : write_tiny_gpt("tiny", "", 64, NULL);
    saved = temp_path("saved"), log_path = temp_path("log");
    remove(saved);
    remove(log_path);
    const char *words[32] = {"-c",     script,   "sh",     clamp,    "train",   "--model",
                             "gpt",    "--json", "--text", text,     "--init",  weights,
                             "--save", saved,    "--log",  log_path, "--steps", "1000000"};
    for (int count = 18; *more; more++)
        words[count++] = *more;
    return program_start("/bin/sh", words);
}

#define DIRECTLY "exec \"$@\""
#define NO_MORE ((const char *const[]){NULL})

static double stored_number(const char *path, const char *key)
{
    clamp_weights *file = access(path, F_OK) == 0 ? clamp_weights_open(ctx, path) : NULL;
    const char *text = clamp_weights_metadata(file, key);
    double number = text ? strtod(text, NULL) : NAN;
    clamp_weights_close(&file);
    return number;
}

static void check_all_steps_saved(struct outcome run, int status)
{
    CHECKF(run.status == status, "the exit status is %d, not %d:\n%s", run.status, status, run.err);
    double steps = json_field(run.json, "steps");
    CHECK(steps > 0 && stored_number(saved, "clamp.trainer.steps") == steps);
}

TEST(each_signal_that_asks_to_end_saves_first)
{
    const int signals[] = {SIGHUP, SIGQUIT, SIGTERM, SIGUSR2, SIGALRM, SIGXCPU, SIGUSR1};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        pid_t child = start_in("ulimit -c 0; " DIRECTLY, WORDS("--steps", "5000"));
        wait_for_text(child, log_path, "\n");
        kill(child, signals[i]);
        check_all_steps_saved(program_wait(child), 128 + signals[i]);
    }
}

/* Returns once a step that began after the call is in the log. */
static bool wait_for_more_steps(pid_t child)
{
    char *lines = read_text_file(log_path), part[32];
    snprintf(part, sizeof part, "{\"step\": %d,", count_parts(lines, "\n") + 20);
    free(lines);
    return wait_for_text(child, log_path, part);
}

TEST(nohup_outlasts_a_hangup_and_still_saves)
{
    pid_t child = start_in("exec nohup \"$@\" </dev/null", NO_MORE);
    wait_for_more_steps(child);
    kill(child, SIGHUP);
    CHECK(wait_for_more_steps(child));
    kill(child, SIGTERM);
    check_all_steps_saved(program_wait(child), 128 + SIGTERM);
}

/* Returns its reading end, which can also write. */
static int make_pipe(const char *path)
{
    remove(path);
    CHECK(mkfifo(path, 0600) == 0);
    return open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

TEST(a_pipe_that_closes_ends_the_run_with_a_checkpoint)
{
    const char *pipe = temp_path("pipe");
    setenv("PIPE", pipe, true);
    int reader = make_pipe(pipe);
    pid_t child = start_in(DIRECTLY " 2>\"$PIPE\"", NO_MORE);
    wait_for_text(child, log_path, "\n");
    close(reader);
    check_all_steps_saved(program_wait(child), 128 + SIGPIPE);

    reader = make_pipe(pipe);
    child = start_in(DIRECTLY, WORDS("--log", pipe, "--save-every", "2"));
    wait_for_text(child, saved, "");
    close(reader);
    struct outcome run = program_wait(child);
    check_all_steps_saved(run, 1);
    CHECK_EXIT(run, 1, "cannot write the log", "Broken pipe");
}

static void press_ctrl_c_twice(pid_t child)
{
    kill(child, SIGINT);
    nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
    kill(child, SIGINT);
}

/* Each run is held up by a pipe: the first by its full log, and the second by its text. */
TEST(a_second_ctrl_c_ends_at_once_only_if_that_loses_nothing)
{
    const char *pipe = temp_path("pipe");
    char lines[1 << 16];
    int reader = make_pipe(pipe);
    pid_t child = start_in(DIRECTLY, WORDS("--log", pipe));
    for (int steps = 0; steps < 10 && poll(&(struct pollfd){reader, POLLIN}, 1, 300000) == 1;
         steps++)
        CHECK(read(reader, lines, sizeof lines) > 0);
    while (write(reader, "\n", 1) == 1)
        continue;
    press_ctrl_c_twice(child);
    wait_for_text(child, temp_path("stderr"), "clamp: s"); /* "stopping", or else "saved" */
    CHECK(read(reader, lines, sizeof lines) > 0);
    check_all_steps_saved(program_wait(child), 128 + SIGINT);
    close(reader);

    child = start_in(DIRECTLY, WORDS("--text", pipe));
    int writer = open(pipe, O_WRONLY | O_CLOEXEC);
    press_ctrl_c_twice(child);
    CHECK_EQ(program_wait(child).status, 128 + SIGINT);
    close(writer);
}

static void limit_file_size(pid_t child, rlim_t bytes)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    CHECK(prlimit(child, RLIMIT_FSIZE, &limit, NULL) == 0);
}

/* A limit on the size of files stands in for the full disk. */
TEST(a_disk_that_is_full_for_a_while_costs_no_step_and_no_line)
{
    pid_t child = start_in(DIRECTLY, WORDS("--save-every", "2"));
    wait_for_more_steps(child);
    limit_file_size(child, 4000);
    CHECK(wait_for_text(child, temp_path("stderr"), "was not saved") &&
          wait_for_text(child, temp_path("stderr"), "falls behind"));
    limit_file_size(child, RLIM_INFINITY);
    CHECK(wait_for_text(child, temp_path("stderr"), "works again"));
    kill(child, SIGTERM);
    struct outcome run = program_wait(child);
    check_all_steps_saved(run, 128 + SIGTERM);
    CHECK_EQ(steps_in_log(log_path), json_field(run.json, "steps"));
    CHECK(count_parts(run.err, "was not saved") == 1 && !json_object_get(run.json, "error"));
}

TEST(a_disk_that_is_full_from_the_start_is_named_at_the_start)
{
    struct outcome run = program_wait(start_in("ulimit -f 200; " DIRECTLY, WORDS("--steps", "1")));
    CHECK_EXIT(run, 1, "cannot save to", "File too large", "room for 1 MB");
    CHECK(!strstr(run.err, "training in") && count_files(temp_path("clamp-*")) == 0);
}

TEST(a_last_save_that_fails_goes_to_the_temporary_folder)
{
    CHECK(mkdir(temp_path("gone"), 0700) == 0 && mkdir(temp_path("rescue"), 0700) == 0);
    setenv("RESCUE", temp_path("rescue"), true);
    pid_t child =
        start_in("export TMPDIR=\"$RESCUE\"; " DIRECTLY, WORDS("--save", temp_path("gone/run")));
    wait_for_text(child, log_path, "\n");
    CHECK(rmdir(temp_path("gone")) == 0);
    kill(child, SIGTERM);
    struct outcome run = program_wait(child);
    char path[4096] = "";
    const char *named = strstr(run.err, temp_path("rescue/clamp-"));
    if (CHECK_EXIT(run, 1, "was not saved", "instead") && CHECK(named))
        snprintf(path, sizeof path, "%.*s", (int)(strstr(named, " instead") - named), named);
    CHECK(stored_number(path, "clamp.trainer.steps") == json_field(run.json, "steps"));
}

enum { GOOD = 20, IMAGES = 80, PIXELS = 28 * 28 };

/* One image a step, and those after the first `good` are all NaN. */
static struct outcome train_mlp(int good, const char *const *more)
{
    static float pixels[IMAGES * PIXELS];
    const char *images = temp_path("images.npy"), *labels = temp_path("labels.npy");
    for (int i = 0; i < IMAGES * PIXELS; i++)
        pixels[i] = i < good * PIXELS ? (float)(i % 11) / 11 : NAN;
    clamp_npy_save(clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(IMAGES, PIXELS), pixels), images);
    clamp_npy_save(clamp_zeros(ctx, CLAMP_I32, CLAMP_DIMS(IMAGES)), labels);
    const char *words[32] = {"train",        "--model",  "mlp",  "--json",   "--batch", "1",
                             "--no-shuffle", "--images", images, "--labels", labels};
    for (int count = 11; *more; more++)
        words[count++] = *more;
    return program_wait(program_start("clamp", words));
}

static bool same_tensor(const char *a, const char *b, const char *name)
{
    if (access(a, F_OK) != 0 || access(b, F_OK) != 0)
        return false;
    clamp_weights *left = clamp_weights_open(ctx, a), *right = clamp_weights_open(ctx, b);
    bool same = same_bits(clamp_weights_tensor(left, name), clamp_weights_tensor(right, name));
    clamp_weights_close(&left);
    clamp_weights_close(&right);
    return same;
}

TEST(an_error_that_ends_the_run_leaves_its_good_steps)
{
    const char *good = temp_path("good"), *stalled = temp_path("stalled");
    const char *setups[][2] = {{"heal", "1"}, {"replay", "3"}, {"skip", "1"}};
    for (size_t i = 0; i < COUNT_OF(setups); i++) {
#define SETUP "--on-overflow", setups[i][0], "--accumulate", setups[i][1]
        remove(stalled);
        train_mlp(GOOD, WORDS(SETUP, "--steps", "20", "--save", good));
        struct outcome run = train_mlp(GOOD, WORDS(SETUP, "--steps", "80", "--save", stalled));
        CHECK_EXIT(run, 1, "50 steps in a row", "saved step");
        CHECK(same_tensor(good, stalled, "fc1.weight") &&
              same_tensor(good, stalled, "clamp.second_moment.fc3.bias"));
        CHECK_EQ(stored_number(stalled, "clamp.position.example"), json_field(run.json, "steps"));
        run = train_mlp(IMAGES, WORDS(SETUP, "--resume", stalled));
        CHECK(run.status == 0 && json_field(run.json, "steps") == IMAGES);
    }
}

TEST(a_good_checkpoint_is_not_replaced_by_a_run_that_has_nothing_better)
{
    const char *kept = temp_path("kept"), *copy = temp_path("copy");
    train_mlp(IMAGES, WORDS("--steps", "2", "--save", kept));
    train_mlp(IMAGES, WORDS("--steps", "2", "--save", copy));
#define GO_ON "--resume", kept, "--save", kept
    CHECK_EXIT(train_mlp(0, WORDS("--save", kept)), 1, "50 steps in a row");
    /* The first rate makes the weights infinite, and the second only the activations. */
    CHECK_EXIT(train_mlp(IMAGES, WORDS(GO_ON, "--lr", "3e38", "--steps", "3", "--opt-level", "O3")),
               1, "stays as it was");
    CHECK_EXIT(train_mlp(IMAGES, WORDS(GO_ON, "--lr", "1e20", "--save-every", "10", "--on-overflow",
                                       "skip")),
               1, "50 steps in a row", "stays as it was");
    CHECK(same_files(kept, copy));
}
