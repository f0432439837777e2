/* Real ranks, under mpirun. tests/train/ranks.c has the finer points. */
#include "support/tiny_gpt.h"

#include <signal.h>
#include <unistd.h>

static const char clamp[] = TOOLS_FOLDER "/clamp",
                  checks[] = TOOLS_FOLDER "/../tests/mpi/mpi_checks";
static const char *text, *weights;

/* The time limit makes a hang a failure. */
#define START(...)                                                                                 \
    program_start(TESTS_FOLDER "/../tools/mpirun-local", WORDS("--timeout", "300", __VA_ARGS__))
#define MPIRUN(...) program_wait(START(__VA_ARGS__))
#define GPT "train", "--model", "gpt", "--json", "--text", text, "--init", weights
#define ON(ranks) "-n", ranks, clamp

static void write_inputs(void)
{
    text = text ? text : write_alphabet();
    weights = weights ? weights : write_tiny_gpt("tiny", "", 64, NULL);
}

/* The first moments are sums of gradients, so they show a wrong weighting that Adam would hide. */
static void check_close(const char *a, const char *b)
{
    static const char *const names[] = {"h.0.mlp.c_fc.weight", "clamp.first_moment.wte.weight"};
    clamp_weights *left = clamp_weights_open(ctx, a), *right = clamp_weights_open(ctx, b);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const clamp_tensor *tensor = clamp_weights_tensor(left, names[i]);
        double *values = values_of(tensor);
        test_values(clamp_weights_tensor(right, names[i]), values,
                    (size_t)clamp_tensor_count(tensor), i ? 1e-6 : 2e-5, __FILE__, __LINE__);
        free(values);
    }
    clamp_weights_close(&left);
    clamp_weights_close(&right);
}

TEST(the_library_works_on_a_communicator_of_the_programs)
{
    CHECK_EXIT(MPIRUN("-x", "POCL_DEVICES=pthread pthread", "-n", "3", checks), 0, "");
}

TEST(two_and_three_ranks_end_at_the_weights_of_one)
{
    write_inputs();
    const char *one = temp_path("one"), *several = temp_path("several"), *log = temp_path("log");
    /* 26 examples, so the epoch's last batch leaves ranks empty. */
#define SETUP GPT, "--precision", "fp32", "--batch", "5", "--steps", "8"
    double loss = json_field(CLAMP(SETUP, "--save", one).json, "loss");
    for (int ranks = 2; ranks <= 3; ranks++) {
        struct outcome run =
            MPIRUN(ON(ranks == 2 ? "2" : "3"), SETUP, "--save", several, "--log", log);
        CHECK_EXIT(run, 0, "ranks, which divide each batch of 5");
        CHECK(count_parts(run.out, "\n") == 1 && count_parts(run.err, "saved step 8") == 1);
        CHECK(json_field(run.json, "ranks") == ranks && json_field(run.json, "summed_bytes") > 2e5);
        CHECK_NEAR(json_field(run.json, "loss"), loss, 1e-5);
        check_close(one, several);
        CHECK_EQ(steps_in_log(log), 8);
    }
}

TEST(a_nan_image_on_one_rank_is_skipped_by_both)
{
    static float pixels[8][784];
    pixels[3][5] = NAN;
    const char *images = temp_path("images.npy"), *labels = temp_path("labels.npy");
    clamp_npy_save(clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(8, 28, 28), pixels), images);
    clamp_npy_save(VECTOR(CLAMP_I32, 0, 0, 0, 0, 0, 0, 0, 0), labels);
    struct outcome run =
        MPIRUN(ON("2"), "train", "--model", "mlp", "--json", "--batch", "4", "--no-shuffle",
               "--wire", "bf16", "--images", images, "--labels", labels, "--test-images", images,
               "--test-labels", labels, "--lr", "0.1");
    CHECK_EXIT(run, 0, "step 1, rank 1: ", "\"images\"");
    CHECK(json_field(run.json, "applied") == 1 && json_field(run.json, "skipped") == 1);
    CHECK_EQ(json_field(run.json, "accuracy"), 7.0 / 8);
    CHECK_NEAR(json_field(run.json, "summed_bytes"), 2 * 669706, 1000);
}

TEST(an_error_on_one_rank_leaves_the_good_steps_of_all)
{
    enum { IMAGES = 2 * 55 };
    static float pixels[IMAGES][784];
    for (int i = 2 * 3 + 1; i < IMAGES; i += 2)
        pixels[i][0] = NAN;
    const char *images = temp_path("images.npy"), *labels = temp_path("labels.npy");
    const char *saved = temp_path("stalled");
    clamp_npy_save(clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(IMAGES, 784), pixels), images);
    clamp_npy_save(clamp_zeros(ctx, CLAMP_I32, CLAMP_DIMS(IMAGES)), labels);
    struct outcome run = MPIRUN(ON("2"), "train", "--model", "mlp", "--batch", "2", "--no-shuffle",
                                "--images", images, "--labels", labels, "--save", saved);
    CHECK_EXIT(run, 1, "50 steps in a row", "saved step 53");
    const char *applied =
        clamp_weights_metadata(clamp_weights_open(ctx, saved), "clamp.trainer.applied");
    CHECK(applied && strcmp(applied, "3") == 0);
}

TEST(a_mistake_on_one_rank_ends_the_job_with_its_message)
{
    write_inputs();
    struct outcome run = MPIRUN(ON("1"), GPT, ":", ON("1"), GPT, "--text", temp_path("missing"));
    CHECK_EXIT(run, 1, "error: rank 1: ", "missing");
    CHECK(json_is_string(json_object_get(run.json, "error")));
    const char *wider = write_tiny_gpt("wider", "", 128, NULL);
    CHECK_EXIT(MPIRUN(ON("1"), GPT, ":", ON("1"), GPT, "--init", wider), 1, "different models");
    CHECK_EXIT(MPIRUN(ON("1"), GPT, ":", ON("1"), GPT, "--batch", "3"), 1, "the ranks differ");
    struct bytes letters = file_bytes(text);
    const char *other = write_temp_file("other", "z", 1, letters.data, letters.size - 1);
    CHECK_EXIT(MPIRUN(ON("1"), GPT, ":", ON("1"), GPT, "--text", other), 1, "differ in their data");
}

/* Starts two ranks, waits for their first checkpoint, and sends rank 1 the signal. */
static struct outcome signal_a_rank(int number, const char *saved)
{
#define ENDLESS                                                                                    \
    GPT, "--precision", "fp32", "--steps", "1000000", "--save", saved, "--save-every", "3"
    const char *pid_path = temp_path("pid");
    pid_t job = START(ON("1"), ENDLESS, ":", "-n", "1", "sh", "-c", "echo $$ >\"$0\"; exec \"$@\"",
                      pid_path, clamp, ENDLESS);
    wait_for_text(job, saved, "");
    char *pid_text = read_text_file(pid_path);
    pid_t rank = (pid_t)strtol(pid_text, NULL, 10);
    free(pid_text);
    if (CHECK(rank > 1 && access(saved, F_OK) == 0))
        kill(rank, number);
    return program_wait(job);
}

TEST(a_killed_rank_ends_the_job_and_the_checkpoint_resumes_on_three)
{
    write_inputs();
    const char *saved = temp_path("killed"), *whole = temp_path("whole");
    CHECK_EXIT(signal_a_rank(SIGKILL, saved), 128 + SIGKILL, "rank 1");
    clamp_weights *file = clamp_weights_open(ctx, saved);
    const char *done = clamp_weights_metadata(file, "clamp.trainer.steps");
    char total[32];
    snprintf(total, sizeof total, "%ld", (done ? strtol(done, NULL, 10) : 0) + 2);
    clamp_weights_close(&file);
#define REST GPT, "--precision", "fp32", "--steps", total, "--resume", saved
    CHECK_EXIT(CLAMP(REST, "--save", whole), 0, "saved step");
    CHECK_EXIT(MPIRUN(ON("3"), REST, "--save", saved), 0, "saved step");
    check_close(saved, whole);
}

TEST(a_signal_to_one_rank_stops_all_after_the_same_step)
{
    write_inputs();
    struct outcome run = signal_a_rank(SIGTERM, temp_path("stopped"));
    CHECK_EXIT(run, 128 + SIGTERM, "saved step", "--resume");
    CHECK(json_is_true(json_object_get(run.json, "interrupted")));
}
