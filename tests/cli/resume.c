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

TEST(a_resume_names_what_changes_the_batches)
{
    const char *saved = temp_path("saved");
    char letters[26 * TINY_POSITIONS + 1];
    memset(letters, 'z', sizeof letters);
    const char *other = write_temp_file("other", "", 0, letters, sizeof letters);
    RUN("--steps", "1", "--batch", "3", "--seed", "5", "--save", saved);
#define AGAIN(...) RUN("--steps", "2", "--batch", "3", "--resume", saved, __VA_ARGS__)
    CHECK(!strstr(AGAIN("--seed", "5").err, "was trained"));
    CHECK_EXIT(AGAIN("--seed", "0"), 0, "--seed 5", "--seed 0 is not used");
    CHECK_EXIT(AGAIN("--batch", "4"), 0, "with --batch 3", "with --batch 4");
    CHECK_EXIT(AGAIN("--no-shuffle"), 0, "without --no-shuffle");
    CHECK_EXIT(AGAIN("--text", other), 0, "other data of the same size");
    CHECK_EXIT(AGAIN("--on-overflow", "skip"), 0, "on_overflow = skip (not heal)");
}

TEST(a_checkpoint_that_holds_only_the_place_in_the_data_resumes)
{
    const char *older = temp_path("older"), *whole = temp_path("whole");
    RUN("--steps", "2", "--save", older);
    FILE *file = fopen(older, "r+b");
    char *header = calloc(1, 1 << 16);
    size_t size = fread(header, 1, (1 << 16) - 1, file);
    const char *keys[] = {"position.batch", "position.shuffle\"", "position.data_", "position.gpt.",
                          "checksum"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        for (char *key; (key = strstr(header + 8, keys[i]));)
            *key = 'x';
    CHECK(fseek(file, 0, SEEK_SET) == 0 && fwrite(header, 1, size, file) == size &&
          fclose(file) == 0);
    free(header);
    CHECK(!strstr(RUN("--steps", "4", "--resume", older, "--save", older).err, "was trained"));
    RUN("--steps", "4", "--save", whole);
    CHECK(same_files(older, whole));
}

TEST(a_resume_replaces_only_the_later_lines_of_the_log)
{
    const char *saved = temp_path("saved"), *log = temp_path("replaced.jsonl");
    RUN("--steps", "2", "--save", saved);
    RUN("--steps", "5", "--log", log);
    struct bytes lines = file_bytes(log);
    write_file(log, lines.data, lines.size - 20);
    RUN("--steps", "0", "--resume", saved, "--log", log);
    CHECK_EQ(file_bytes(log).size, lines.size - 20);
    RUN("--steps", "5", "--resume", saved, "--log", log);
    CHECK(strcmp(file_bytes(log).data, lines.data) == 0);

    write_file(log, "my notes", 8);
    RUN("--steps", "3", "--resume", saved, "--log", log);
    CHECK(strncmp(file_bytes(log).data, "my notes\n{\"step\": 3,", 20) == 0);
}

TEST(ctrl_c_leaves_a_checkpoint_that_resumes)
{
    const char *log = temp_path("stopped.jsonl"), *cut = temp_path("cut");
    pid_t child =
        program_start("clamp", RUN_WORDS("--steps", "1000000", "--save", cut, "--log", log));
    wait_for_text(child, log, "\n");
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
    const char *log = temp_path("killed.jsonl");
#define GO_ON "--resume", saved, "--save", saved, "--log", log
    RUN("--steps", "1", "--save", saved, "--log", log);
    for (long microseconds = 10; microseconds <= 10000; microseconds *= 10) {
        pid_t child =
            program_start("clamp", RUN_WORDS(GO_ON, "--steps", "2000", "--save-every", "1"));
        char next[32], *lines = read_text_file(log);
        snprintf(next, sizeof next, "{\"step\": %d,", count_parts(lines, "\n") + 2);
        free(lines);
        wait_for_text(child, log, next); /* by then the last run's temporary file is gone */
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
    CHECK_EQ(count_files(temp_path("*.tmp")), 0);
    CHECK_EQ(steps_in_log(log), steps + 2);
}

TEST(mistakes_show_before_the_training)
{
    CHECK_EXIT(RUN("--save", temp_path("no/folder")), 1, "cannot save to", "No such file");
    CHECK_EXIT(RUN("--save", "/"), 1, "not of a folder");
    CHECK_EXIT(RUN("--resume", temp_path("missing")), 1, "missing", "No such file");
    CHECK_EXIT(RUN("--resume", weights), 1, "checkpoint");
}
