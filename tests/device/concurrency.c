/* Threads with a context each, and processes with one cache. */
#include "support/files.h"
#include "support/network.h"
#include "support/tiny_gpt.h"

#include "device/cache.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WEIGHTS = 20 * 12 };

struct worker {
    int tuning; /* a candidate's index, and the seed */
    int contexts, steps;
    pthread_barrier_t *start;

    float weights[WEIGHTS];
    int mismatches; /* between its contexts */
    char error[512];
};

static void train_in_new_context(struct worker *worker, float *weights)
{
    clamp_context *own = clamp_open(CLAMP_OPEN_OPTS(.seed = (uint64_t)worker->tuning));
    clamp_tuning_set(own, clamp_tuning_candidate(own, worker->tuning));
    struct network net = network_new(own);
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_adamw_new(net.model, NULL),
                          CLAMP_TRAINER_OPTS(.scaler = CLAMP_SCALER_OPTS(.init_scale = 0x1p24)));
    for (int step = 0; step < worker->steps; step++)
        clamp_trainer_step(trainer, network_loss, &net);
    if (!clamp_tensor_read(clamp_model_get(net.model, "fc1.weight"), CLAMP_F32, weights, WEIGHTS))
        snprintf(worker->error, sizeof worker->error, "%s", clamp_error_message(own));
    clamp_close(&own);
}

static bool same_floats(const void *a, const void *b)
{
    return memcmp(a, b, WEIGHTS * sizeof(float)) == 0;
}

static void *work(void *user)
{
    struct worker *worker = user;
    if (worker->start)
        pthread_barrier_wait(worker->start);
    train_in_new_context(worker, worker->weights);
    for (int i = 1; i < worker->contexts; i++) {
        float again[WEIGHTS] = {0};
        train_in_new_context(worker, again);
        worker->mismatches += !same_floats(again, worker->weights);
    }
    return NULL;
}

static void work_together(struct worker pair[2])
{
    pthread_t other;
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, 2);
    pair[0].start = pair[1].start = &start;
    if (pthread_create(&other, NULL, work, &pair[1]) != 0)
        abort();
    work(&pair[0]);
    pthread_join(other, NULL);
    pair[0].start = pair[1].start = NULL;
    pthread_barrier_destroy(&start);
}

static void check_against_working_alone(const struct worker pair[2])
{
    for (int i = 0; i < 2; i++) {
        struct worker alone = {pair[i].tuning, 1, pair[i].steps};
        work(&alone);
        CHECKF(!pair[i].error[0] && !alone.error[0], "%s%s", pair[i].error, alone.error);
        CHECK(pair[i].mismatches == 0 && same_floats(pair[i].weights, alone.weights));
    }
}

static struct worker first_pair[2] = {{0, 1, 3}, {0, 1, 3}};

/* Before main, which opens a context of its own. */
__attribute__((constructor)) static void make_the_first_calls(void)
{
    work_together(first_pair);
}

TEST(two_threads_make_the_first_calls_of_the_process)
{
    check_against_working_alone(first_pair);
}

/* CLBlast's parameters change hands all the time, and each close empties its cache. */
TEST(one_thread_trains_while_another_opens_and_closes_with_another_tuning)
{
    struct worker pair[2] = {{.tuning = 0, .contexts = 1, .steps = 600},
                             {.tuning = 1, .contexts = 3, .steps = 40}};
    work_together(pair);
    check_against_working_alone(pair);
}

/* Each entry is `size` bytes of that value. Returns how often it found none, or a mixture. */
static int store_and_load(const char *cache, unsigned char size)
{
    unsigned char entry[256];
    memset(entry, size, size);
    setenv("XDG_CACHE_HOME", cache, 1);
    int faults = 0;
    for (int i = 0; i < 5000; i++) {
        size_t found = 0;
        unsigned char *loaded = cache_store("key", entry, size) ? cache_load("key", &found) : NULL;
        faults += !loaded || loaded[0] != found || loaded[found - 1] != found;
        free(loaded);
    }
    return faults;
}

TEST(two_processes_that_store_one_entry_always_find_a_whole_one)
{
    const char *cache = temp_path("new/folders");
    pid_t children[2];
    for (int i = 0; i < 2; i++)
        if ((children[i] = fork()) == 0)
            _exit(store_and_load(cache, i ? 100 : 200) > 0);
    for (int i = 0, status = -1; i < 2; i++)
        CHECK(waitpid(children[i], &status, 0) == children[i] && status == 0);
    CHECK_EQ(count_files(temp_path("new/folders/libclamp/*")), 1);
}

/* PoCL keeps its usual cache, or this would take a minute. */
static const char *usual_driver_cache(void)
{
    static char setting[4096];
    const char *own = getenv("POCL_CACHE_DIR"), *base = getenv("XDG_CACHE_HOME");
    bool has_base = base && *base;
    if (own)
        snprintf(setting, sizeof setting, "POCL_CACHE_DIR=%s", own);
    else
        snprintf(setting, sizeof setting, "POCL_CACHE_DIR=%s%s/pocl/kcache",
                 has_base ? base : getenv("HOME"), has_base ? "" : "/.cache");
    return setting;
}

TEST(two_processes_fill_one_cold_cache)
{
    char cache[4096];
    snprintf(cache, sizeof cache, "XDG_CACHE_HOME=%s", temp_path("cold"));
    const char *text = write_alphabet(), *weights = write_tiny_gpt("tiny", "", 64, NULL);
    const char *saved[] = {temp_path("first"), temp_path("second"), temp_path("later")};
#define START(i)                                                                                   \
    program_start("clamp",                                                                         \
                  WORDS(cache, usual_driver_cache(), "train", "--model", "gpt", "--text", text,    \
                        "--init", weights, "--steps", "2", "--batch", "3", "--save", saved[i]))
    pid_t first = START(0), second = START(1);
    CHECK_EXIT(program_wait(first), 0, "");
    CHECK_EXIT(program_wait(second), 0, "");
    CHECK(count_files(temp_path("cold/libclamp/*")) > 5);
    CHECK_EQ(count_files(temp_path("cold/libclamp/*.*")), 0);

    struct outcome later = program_wait(START(2));
    CHECKF(later.status == 0 && !strstr(later.err, ".cl"), "%s", later.err);
    CHECK(same_files(saved[0], saved[1]) && same_files(saved[0], saved[2]));
}
