/* Memory stays flat over a long run, and over many contexts. */
#include "support/network.h"

#include <clamp/opencl.h>

#include <malloc.h>
#include <time.h>
#include <unistd.h>

struct usage {
    double heap, resident; /* of the whole process, with the driver and CLBlast */
};

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void); /* NOLINT(bugprone-reserved-identifier) */

/* The sanitizer holds on to what is freed, so resident memory says nothing. */
static struct usage usage_now(void)
{
    return (struct usage){(double)__sanitizer_get_current_allocated_bytes()};
}
#else
static struct usage usage_now(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file))
        abort();
    fclose(file);
    double pages = strtod(line + strcspn(line, " "), NULL);
    struct mallinfo2 heap = mallinfo2();
    return (struct usage){(double)(heap.uordblks + heap.hblkhd),
                          pages * (double)sysconf(_SC_PAGESIZE)};
}
#endif

static void check_growth(struct usage before, struct usage allowed)
{
    struct usage now = usage_now();
    /* Free blocks in glibc's caches for each thread count as used. Meson turns those caches off. */
    allowed.heap += getenv("GLIBC_TUNABLES") ? 0 : 1 << 18;
    printf("heap %+.0f, resident %+.0f bytes ", now.heap - before.heap,
           now.resident - before.resident);
    CHECK(now.heap - before.heap <= allowed.heap);
    CHECK(now.resident - before.resident <= allowed.resident);
}

struct job {
    clamp_layer *fc;
    clamp_tensor *x;
    int64_t steps_heard, diagnoses_heard, lines_logged;
};

/* Once the layer is pinned, gradients still overflow in the cast. */
static clamp_tensor *loss_of(void *user)
{
    const struct job *job = user;
    return clamp_mean(clamp_cast(clamp_apply(job->fc, job->x), CLAMP_F16), CLAMP_ALL_AXES, false);
}

static void count_step(void *user, const clamp_step_record *record)
{
    ((struct job *)user)->steps_heard += record->applied;
}

static void count_diagnosis(void *user, const clamp_diagnosis *diagnosis)
{
    ((struct job *)user)->diagnoses_heard += diagnosis->message[0] != '\0';
}

static void count_line(void *user, clamp_log_level level, const char *message)
{
    ((struct job *)user)->lines_logged += level <= CLAMP_LOG_VERBOSE && message[0];
}

/* Batches of 1 to 13 rows. One in a hundred is NaN, and one is too large for fp16. */
static void train(clamp_context *own, clamp_trainer *trainer, struct job *job, int from, int to)
{
    for (int step = from; step < to; step++) {
        float rows[13 * 4] = {step % 100 == 50 ? NAN : step == 10 ? 7e4f : 1};
        clamp_scope_begin(own, NULL);
        job->x = clamp_from_host(own, CLAMP_F32, CLAMP_DIMS(1 + step % 13, 4), rows);
        clamp_tensor_set_name(job->x, "rows");
        clamp_trainer_step(trainer, loss_of, job);
        clamp_scope_end(own, NULL);
    }
    CHECKF(clamp_sync(own), "%s", clamp_error_message(own));
}

TEST(twenty_thousand_steps)
{
    enum { WARM = 2000, STEPS = 20000, BAD = STEPS / 100 };
    struct job job = {0};
    clamp_context *own = clamp_open(
        CLAMP_OPEN_OPTS(.log = count_line, .log_user = &job, .log_level = CLAMP_LOG_VERBOSE));
    clamp_model *model = clamp_model_new(own);
    job.fc = clamp_linear_new(model, "fc", 4, 2, CLAMP_LINEAR_OPTS(.bias = 0));
    clamp_trainer *trainer = clamp_trainer_new(
        clamp_adamw_new(model, NULL),
        CLAMP_TRAINER_OPTS(.on_step = count_step, .on_diagnosis = count_diagnosis, .user = &job,
                           .scaler = CLAMP_SCALER_OPTS(.growth_interval = 50)));
    train(own, trainer, &job, 0, WARM);
    struct usage before = usage_now();
    clamp_counters counters = *clamp_context_counters(own);
    int64_t replayed = clamp_trainer_stats(trainer)->replayed;

    train(own, trainer, &job, WARM, STEPS);
    check_growth(before, (struct usage){STEPS - WARM, 1 << 20}); /* under a byte a step */
    CHECK_EQ(clamp_context_counters(own)->peak_bytes, counters.peak_bytes);
    CHECK_EQ(clamp_context_counters(own)->buffers_created, counters.buffers_created);

    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    CHECK(stats->applied == STEPS - BAD && stats->applied == job.steps_heard);
    CHECK_EQ(stats->causes[CLAMP_CAUSE_BAD_INPUT], BAD);
    CHECK_EQ(stats->causes[CLAMP_CAUSE_FORWARD_OVERFLOW], 1);
    CHECK(stats->replayed > replayed + 100);
    CHECK(job.diagnoses_heard > BAD && job.lines_logged > BAD);
    clamp_close(&own);
}

/* CLBlast's programs hold on to the driver's context, so that is watched as well. */
static bool open_and_close(bool multiplies)
{
    clamp_context *own = clamp_open(NULL);
    cl_context driver = NULL;
    clGetCommandQueueInfo(clamp_context_queue(own), CL_QUEUE_CONTEXT, sizeof(cl_context), &driver,
                          NULL);
    clRetainContext(driver);
    clamp_tensor *x = clamp_full(own, CLAMP_F32, CLAMP_DIMS(1, 1), 3);
    CHECK_EQ(clamp_tensor_item(multiplies ? clamp_matmul(x, x) : x), multiplies ? 9 : 3);
    clamp_close(&own);

    /* The driver's own threads let go a moment later. */
    cl_uint references = 0;
    for (int naps = 0; references != 1 && naps < 10000; naps++) {
        nanosleep(&(struct timespec){.tv_nsec = references ? 1000000 : 0}, NULL);
        clGetContextInfo(driver, CL_CONTEXT_REFERENCE_COUNT, sizeof references, &references, NULL);
    }
    clReleaseContext(driver);
    return CHECK_EQ(references, 1);
}

/* CLBlast's program is built anew for each context that multiplies, so only some do, unless
 * CLAMP_TEST_LONG is set. */
TEST(two_hundred_contexts)
{
    enum { WARM = 3, CYCLES = 200 };
    int every = getenv("CLAMP_TEST_LONG") ? 1 : 20;
    /* Until its last context closes, PoCL's compiler keeps some 3 kB of each program it loads. */
    clamp_close(&ctx);
    for (int i = 0; i < WARM; i++)
        open_and_close(true);
    struct usage before = usage_now();
    for (int i = 1; i <= CYCLES; i++)
        if (!open_and_close(i % every == 0))
            break;
    check_growth(before, (struct usage){CYCLES * 128, 16 << 20});

    ctx = clamp_open(NULL); /* as the harness expects it */
    clamp_scope_begin(ctx, NULL);
}
