/* `clamp tune`: the search for this device's fastest matmul. Each candidate runs in a child
 * process, as a driver may crash or hang on it. */
#include "child.h"
#include "commands.h"
#include "flags.h"
#include "timing.h"
#include "trial.h"
#include "verdict.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_TUNING = 512 };

/* The share of the time that goes to kernel shapes. The rest is for block sizes and for timing the
 * winner again. */
#define SHAPES_SHARE 0.75

/* The most that each trial of the tensor cores may take, out of that share. */
#define TENSOR_CORES_SHARE 0.25

struct trial {
    char tuning[MAX_TUNING];
    double gflops; /* 0 if it failed */
    bool timed_out;
};

struct search {
    char device[16];
    double deadline;
    struct trial built_in, best;
    struct tensor_cores cores;
    bool had_cores; /* before the search */
    json_t *tried;
};

static struct trial measure_in(struct search *search, const char *tuning, const char *precision,
                               double deadline)
{
    struct trial trial = {0};
    snprintf(trial.tuning, sizeof trial.tuning, "%s", tuning);
    const char *words[] = {"tune",     "--try",        tuning,   "--precision", precision,
                           "--device", search->device, "--json", NULL};
    struct child_result child = run_child(words, deadline - seconds_now());
    trial.gflops = json_number_value(json_object_get(child.json, "gflops"));
    trial.timed_out = child.timed_out;
    json_decref(child.json);

    char outcome[sizeof child.failure];
    snprintf(outcome, sizeof outcome, "%.1f GFLOP/s", trial.gflops);
    say("%zu, %s: %s; %.0f s left\n  %s", json_array_size(search->tried) + 1, precision,
        *child.failure ? child.failure : outcome, fmax(search->deadline - seconds_now(), 0),
        tuning);
    json_array_append_new(search->tried,
                          json_pack("{so ss so so}", "tuning", json_text(tuning), "precision",
                                    precision, "gflops",
                                    json_figure(*child.failure ? NAN : trial.gflops), "failure",
                                    *child.failure ? json_text(child.failure) : json_null()));
    return trial;
}

/* Of CLBlast. */
static struct trial measure(struct search *search, const char *tuning, double deadline)
{
    char words[MAX_TUNING];
    snprintf(words, sizeof words, "%s", tuning);
    char *cores = strstr(words, TENSOR_CORES_ON);
    if (cores)
        memcpy(cores, TENSOR_CORES_OFF, sizeof TENSOR_CORES_OFF - 1);
    return measure_in(search, words, "fp16", deadline);
}

static double try_tensor_cores(struct search *search, const char *precision, double seconds)
{
    struct trial trial = measure_in(search, TENSOR_CORES_ON, precision,
                                    fmin(seconds_now() + seconds, search->deadline));
    search->cores.timed_out = trial.timed_out;
    return trial.gflops;
}

static void try_candidate(struct search *search, const char *tuning, double deadline)
{
    if (seconds_now() >= deadline)
        return;
    struct trial trial = measure(search, tuning, deadline);
    if (trial.gflops > MARGIN * search->best.gflops)
        search->best = trial;
}

/* These need no compiling. A later word overrides an earlier one. */
static void try_block_sizes(struct search *search, clamp_context *ctx, double deadline)
{
    static const char *const for_cpu[] = {"DEPTH=512", "DEPTH=128", "SIDE=512", "SIDE=2048", NULL};
    static const char *const for_gpu[] = {"SIDE=8192 DEPTH=8192", "SIDE=2048", NULL};
    bool on_cpu = clamp_context_device(ctx)->kind == CLAMP_DEVICE_CPU;
    for (const char *const *change = on_cpu ? for_cpu : for_gpu; *change; change++)
        if (clamp_tuning_set(ctx, search->best.tuning) && clamp_tuning_set(ctx, *change))
            try_candidate(search, clamp_tuning_get(ctx), deadline);
}

static void run_search(struct search *search, clamp_context *ctx, double seconds)
{
    double start = seconds_now();
    search->deadline = start + seconds;
    search->best = search->built_in =
        measure(search, clamp_tuning_candidate(ctx, 0), search->deadline);
    search->cores.present = clamp_tuning_allows(ctx, TENSOR_CORES_ON);
    if (search->cores.present)
        search->cores.fp16 = try_tensor_cores(search, "fp16", TENSOR_CORES_SHARE * seconds);
    if (search->cores.fp16 > 0)
        search->cores.bf16 = try_tensor_cores(search, "bf16", TENSOR_CORES_SHARE * seconds);
    const char *candidate;
    for (int i = 1; (candidate = clamp_tuning_candidate(ctx, i)); i++)
        try_candidate(search, candidate, start + SHAPES_SHARE * seconds);
    try_block_sizes(search, ctx, start + (1 + SHAPES_SHARE) / 2 * seconds);

    if (search->built_in.gflops == 0 || strcmp(search->best.tuning, search->built_in.tuning) == 0)
        return;
    struct trial built_in = measure(search, search->built_in.tuning, search->deadline);
    struct trial best = measure(search, search->best.tuning, search->deadline);
    if (built_in.gflops > 0)
        search->built_in = built_in;
    search->best = best.gflops > search->built_in.gflops ? best : search->built_in;
}

static void store(const struct search *search, clamp_context *ctx, enum verdict verdict)
{
    bool on = verdict == CORES_UNDECIDED ? search->had_cores : verdict == CORES_ON;
    if (!clamp_tuning_set(ctx, search->best.tuning) ||
        !clamp_tuning_set(ctx, on ? TENSOR_CORES_ON : TENSOR_CORES_OFF) || !clamp_tuning_store(ctx))
        return;
    printf("stored a tuning of %.1f GFLOP/s; the built-in one gave %.1f\n%s\n", search->best.gflops,
           search->built_in.gflops, clamp_tuning_get(ctx));
    if (verdict != CORES_ABSENT)
        printf("tensor cores: %s (%.1f GFLOP/s in fp16, %.1f in bf16)\n", verdict_name(verdict),
               search->cores.fp16, search->cores.bf16);
}

static json_t *tune(clamp_context *ctx, double seconds)
{
    const char *before = clamp_tuning_get(ctx);
    struct search search = {.had_cores = before && strstr(before, TENSOR_CORES_ON),
                            .tried = json_array()};
    snprintf(search.device, sizeof search.device, "%d", clamp_context_device(ctx)->index);
    say("tuning matmul on %s for at most %.0f s. Keep the machine quiet",
        clamp_context_device(ctx)->name, seconds);
    run_search(&search, ctx, seconds);
    enum verdict verdict = verdict_on(search.cores, search.best.gflops);
    if (search.best.gflops == 0)
        complain("no tuning worked in %.0f s, so none is stored. Allow more --seconds", seconds);
    else
        store(&search, ctx, verdict);
    const char *stored = search.best.gflops > 0 ? clamp_tuning_get(ctx) : NULL;
    return json_pack("{so so so so ss so}", "device", json_text(clamp_context_device(ctx)->name),
                     "tuning", json_text(stored ? stored : ""), "gflops",
                     json_figure(search.best.gflops), "built_in_gflops",
                     json_figure(search.built_in.gflops), "tensor_cores", verdict_name(verdict),
                     "tried", search.tried);
}

static json_t *try_one(clamp_context *ctx, const char *tuning, clamp_dtype dtype)
{
    double gflops = try_tuning(ctx, tuning, dtype);
    if (!isnan(gflops))
        printf("%.1f GFLOP/s with %s\n", gflops, clamp_tuning_get(ctx));
    return json_pack("{so}", "gflops", json_figure(gflops));
}

int command_tune(int argc, char **argv)
{
    const char *device = NULL, *tuning = NULL;
    double seconds = 180;
    int precision = CLAMP_F16;
    bool json = false;
    const struct flag flags[] = {
        {"--seconds", "X", "the time to search for (default 180)", .number = &seconds},
        {"--try", "TUNING", "only check and time these NAME=NUMBER words", .text = &tuning},
        {"--precision", PRECISIONS, "of --try (default fp16)", .choice = &precision},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    int status;
    if (!parse_flags("tune", flags, argc, argv, &status))
        return status;
    clamp_context *ctx = open_context(device, 0, false);
    json_t *result = !clamp_ok(ctx) ? NULL
                     : tuning       ? try_one(ctx, tuning, (clamp_dtype)precision)
                                    : tune(ctx, seconds);
    return finish(&ctx, result, json);
}
