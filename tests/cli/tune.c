#include "support/program.h"

#include "../../tools/cli/tune_verdict.h"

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

/* The next child of `parent` that is not `last`; 0 once the parent has ended. */
static pid_t next_child(pid_t parent, pid_t last)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", parent, parent);
    for (;;) {
        siginfo_t ended = {0};
        char line[32] = "";
        FILE *file = fopen(path, "r");
        pid_t child = file && fgets(line, sizeof line, file) ? (pid_t)strtol(line, NULL, 10) : 0;
        if (file)
            fclose(file);
        if (child > 0 && child != last)
            return child;
        if (waitid(P_PID, (id_t)parent, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid)
            return 0;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

TEST(the_search_survives_crashes_and_stores_what_worked)
{
    use_own_cache();
    pid_t tuner = program_start("clamp", WORDS("tune", "--seconds", "1000", "--json"));
    pid_t child = next_child(tuner, 0); /* the built-in tuning, which is spared */
    while ((child = next_child(tuner, child)))
        kill(child, SIGKILL);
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
        {{true, 400, 300}, 100, "on"},        {{false, 400, 300}, 100, "absent"},
        {{true, 0, 300}, 100, "failed"},      {{true, 400, 0}, 100, "failed"},
        {{true, 400, NAN}, 100, "failed"},    {{true, 101, 300}, 100, "not faster"},
        {{true, 400, 90}, 100, "not faster"}, {{true, 400, 300}, 0, "not faster"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECKF(strcmp(verdict_name(verdict_on(cases[i].cores, cases[i].clblast)),
                      cases[i].verdict) == 0,
               "case %zu", i);
}
