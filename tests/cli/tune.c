#include "support/program.h"

#include "../../tools/cli/tune/verdict.h"

#include <signal.h>
#include <sys/wait.h>
#include <time.h>

/* A cache of our own for tunings, but the driver's usual one for kernels. */
static void use_own_cache(void)
{
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    char driver_cache[4096];
    snprintf(driver_cache, sizeof driver_cache, "%s%s/pocl/kcache",
             base   ? base
             : home ? home
                    : "/tmp",
             base ? "" : "/.cache");
    setenv("POCL_CACHE_DIR", driver_cache, 0);
    setenv("XDG_CACHE_HOME", temp_path("cache"), 1);
}

/* The file's start, with zeros after it; all zeros if it cannot be read. */
static void read_start(const char *path, char *text, size_t size)
{
    FILE *file = fopen(path, "rb");
    size_t length = file ? fread(text, 1, size - 1, file) : 0;
    memset(text + length, 0, size - length);
    if (file)
        fclose(file);
}

/* Kills the tuner's child if it is trying any tuning but `spared`. */
static void kill_trial(pid_t tuner, const char *spared)
{
    static const char trial[] = "clamp\0tune\0--try";
    char path[64], text[1024];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", tuner, tuner);
    read_start(path, text, sizeof text);
    pid_t child = (pid_t)strtol(text, NULL, 10);
    snprintf(path, sizeof path, "/proc/%d/cmdline", child);
    read_start(path, text, sizeof text);
    if (child > 0 && memcmp(text, trial, sizeof trial) == 0 &&
        strcmp(text + sizeof trial, spared) != 0)
        kill(child, SIGKILL);
}

static bool is_running(pid_t child)
{
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid;
}

TEST(the_search_survives_crashes_and_stores_what_worked)
{
    use_own_cache();
    pid_t tuner = program_start("clamp", WORDS("tune", "--seconds", "1000", "--json"));
    while (is_running(tuner)) {
        kill_trial(tuner, clamp_tuning_candidate(ctx, 0));
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    struct outcome run = program_wait(tuner);
    CHECK_EXIT(run, 0, "GFLOP/s", "crashed (Killed)", "s left");
    const char *stored = json_string_value(json_object_get(run.json, "tuning"));
    CHECK(stored && strcmp(stored, clamp_tuning_candidate(ctx, 0)) == 0);
    CHECK(json_array_size(json_object_get(run.json, "tried")) > 9 &&
          json_field(run.json, "gflops") > 0);
}

TEST(with_no_time_nothing_is_stored)
{
    use_own_cache();
    CHECK_EXIT(CLAMP("tune", "--seconds", "0"), 1, "ran out of time", "none is stored");
}

TEST(a_tuning_that_breaks_a_rule_is_refused)
{
    CHECK_EXIT(CLAMP("tune", "--try", "VWM=3"), 1, "VWM and VWN must be");
}

TEST(tensor_cores_are_refused_on_a_device_without_them)
{
    CHECK_EXIT(CLAMP("CLAMP_KERNELS=gpu", "tune", "--try", "MMA=1", "--device", "cpu"), 1,
               "compute capability 8.0");
}

TEST(tensor_cores_must_be_right_and_faster_in_both_types)
{
    static const struct {
        struct tensor_cores cores;
        double clblast;
        const char *verdict;
    } cases[] = {
        {{true, 400, 300}, 100, "on"},           {{false, 400, 300}, 100, "absent"},
        {{true, 0, 300}, 100, "failed"},         {{true, 400, 0}, 100, "failed"},
        {{true, 400, NAN}, 100, "failed"},       {{true, 101, 300}, 100, "not faster"},
        {{true, 400, 90}, 100, "not faster"},    {{true, 400, 300}, 0, "on"},
        {{true, 0, 0, true}, 100, "no verdict"}, {{true, 400, 0, true}, 100, "no verdict"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECKF(strcmp(verdict_name(verdict_on(cases[i].cores, cases[i].clblast)),
                      cases[i].verdict) == 0,
               "case %zu", i);
}
