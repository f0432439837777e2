#include "support/files.h"
#include "support/tiny_gpt.h"

#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *text, *weights;

#define RUN_WORDS(...)                                                                             \
    (text = text ? text : write_alphabet(),                                                        \
     weights = weights ? weights : write_tiny_gpt("tiny", "", 64, NULL),                           \
     WORDS("train", "--model", "gpt", "--json", "--text", text, "--init", weights, __VA_ARGS__))
#define RUN(...) program_wait(program_start("clamp", RUN_WORDS(__VA_ARGS__)))

TEST(forty_steps_are_twenty_and_twenty)
{
    const char *whole = temp_path("whole"), *parts = temp_path("parts");
    const char *whole_log = temp_path("whole.jsonl"), *parts_log = temp_path("parts.jsonl");
    const char *setups[][2] = {{"fp32", "1"}, {"fp16", "1"}, {"fp16", "3"}};
    for (size_t i = 0; i < COUNT_OF(setups); i++) {
#define SETUP "--precision", setups[i][0], "--accumulate", setups[i][1], "--batch", "3"
        CHECK_EXIT(RUN(SETUP, "--seed", "5", "--steps", "40", "--save", whole, "--log", whole_log),
                   0, "saved step 40");
        RUN(SETUP, "--seed", "5", "--steps", "20", "--save", parts, "--log", parts_log);
        CHECK(!same_files(whole, parts));
        RUN(SETUP, "--steps", "40", "--resume", parts, "--save", parts, "--log", parts_log);
        CHECK(same_files(whole, parts) && same_files(whole_log, parts_log));
    }
}

TEST(epochs_count_those_before_the_checkpoint)
{
    const char *saved = temp_path("saved");
    RUN("--steps", "5", "--batch", "10", "--save", saved); /* 20 of 26 into the second epoch */
    struct outcome run = RUN("--epochs", "3", "--batch", "2", "--resume", saved);
    CHECK(json_field(run.json, "steps") == 5 + 3 + 13);
    CHECK_EXIT(RUN("--steps", "4", "--resume", saved), 0, "has done 5 steps already");
    const char *shorter = write_temp_file("short", "", 0, "abcdef", 6);
    CHECK_EXIT(RUN("--steps", "6", "--resume", saved, "--text", shorter), 0, "this data has 1");
}

static void wait_for_a_line(const char *log)
{
    bool written = false;
    for (int tries = 0; !written && tries < 30000; tries++) {
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        char *lines = read_text_file(log);
        written = *lines;
        free(lines);
    }
}

TEST(ctrl_c_leaves_a_checkpoint_that_resumes)
{
    const char *log = temp_path("stopped.jsonl"), *cut = temp_path("cut");
    pid_t child =
        program_start("clamp", RUN_WORDS("--steps", "1000000", "--save", cut, "--log", log));
    wait_for_a_line(log);
    kill(child, SIGINT);
    struct outcome run = program_wait(child);
    CHECK_EXIT(run, 130, "saved step", "--resume");
    CHECK(json_is_true(json_object_get(run.json, "interrupted")));

    char total[32];
    const char *uncut = temp_path("uncut");
    snprintf(total, sizeof total, "%.0f", json_field(run.json, "steps") + 3);
    RUN("--steps", total, "--resume", cut, "--save", cut);
    RUN("--steps", total, "--save", uncut);
    CHECK(same_files(cut, uncut));
}

static void wait_for_a_save_to_begin(pid_t child)
{
    const char *pattern = temp_path("*.tmp");
    siginfo_t ended = {0};
    while (count_files(pattern) == 0 && ended.si_pid == 0) {
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT);
    }
}

/* Each run resumes from what the last one left. tests/io/interruption.c looks at every moment. */
TEST(a_kill_during_a_save_leaves_a_checkpoint_that_resumes)
{
    const char *saved = temp_path("killed"), *straight = temp_path("straight");
#define GO_ON "--resume", saved, "--save", saved
    RUN("--steps", "1", "--save", saved);
    for (long microseconds = 10; microseconds <= 10000; microseconds *= 10) {
        pid_t child =
            program_start("clamp", RUN_WORDS(GO_ON, "--steps", "2000", "--save-every", "1"));
        wait_for_a_save_to_begin(child);
        nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
        kill(child, SIGKILL);
        CHECK_EXIT(program_wait(child), 128 + SIGKILL, "training");
    }

    char total[32];
    double steps = json_field(RUN("--resume", saved, "--steps", "0").json, "steps");
    snprintf(total, sizeof total, "%.0f", steps + 2);
    RUN(GO_ON, "--steps", total);
    RUN("--steps", total, "--save", straight);
    CHECK(same_files(saved, straight));
}

TEST(mistakes_show_before_the_training)
{
    CHECK_EXIT(RUN("--save", temp_path("no/folder")), 1, "cannot save to", "No such file");
    CHECK_EXIT(RUN("--save", "/"), 1, "not of a folder");
    CHECK_EXIT(RUN("--resume", temp_path("missing")), 1, "missing", "No such file");
    CHECK_EXIT(RUN("--resume", weights), 1, "checkpoint");
}
