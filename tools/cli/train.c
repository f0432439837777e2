#include "commands.h"
#include "job.h"
#include "progress.h"

#include <math.h>

struct run {
    struct job job;
    struct progress progress;
    clamp_trainer *trainer;
    double step_seconds;
};

static bool make_trainer(struct run *run)
{
    const struct job_flags *flags = run->job.flags;
    clamp_optim *adamw = clamp_adamw_new(run->job.network.model, CLAMP_ADAMW_OPTS(.lr = flags->lr));
    run->trainer = clamp_trainer_new(
        adamw, CLAMP_TRAINER_OPTS(.precision = flags->precision, .level = flags->level,
                                  .on_overflow = flags->on_overflow,
                                  .accumulate = (int)flags->accumulate, .clip_norm = flags->clip,
                                  .on_step = progress_on_step, .user = &run->progress));
    return run->trainer;
}

static int64_t total_steps(const struct job *job)
{
    if (job->flags->steps >= 0)
        return job->flags->steps;
    int64_t per_epoch = (job->train.count + job->sampler.batch - 1) / job->sampler.batch;
    return per_epoch * (job->flags->epochs >= 0 ? job->flags->epochs : 1);
}

static bool train(struct run *run)
{
    struct job *job = &run->job;
    int64_t step = clamp_trainer_stats(run->trainer)->steps, first = step;
    run->progress.total_steps = total_steps(job);
    progress_start_clock(&run->progress, step);

    bool ok = true;
    while (ok && step < run->progress.total_steps) {
        clamp_scope_begin(job->ctx, NULL);
        ok = dataset_next(&job->train, &job->sampler, &job->batch) &&
             clamp_trainer_step(run->trainer, job_loss, job);
        clamp_scope_end(job->ctx, NULL);
        if (++step == first + job->flags->accumulate && step < run->progress.total_steps) {
            clamp_sync(job->ctx);
            progress_start_clock(&run->progress, step);
        }
    }
    clamp_trainer_stats(run->trainer);
    run->step_seconds = progress_step_seconds(&run->progress, step);
    return ok && clamp_ok(job->ctx);
}

static json_t *summarise(struct run *run, struct evaluation test)
{
    const struct job *job = &run->job;
    const clamp_train_stats *stats = clamp_trainer_stats(run->trainer);
    double loss = stats->steps > 0 ? stats->loss : test.loss;
    uint64_t peak_bytes = clamp_context_counters(job->ctx)->peak_bytes;
    if (!job->flags->json && clamp_ok(job->ctx)) {
        if (stats->steps > 0)
            printf("%lld steps: %lld applied, %lld skipped; last loss %.4f, scale %.8g, "
                   "%.1f ms/step, %.1f MB at most\n",
                   (long long)stats->steps, (long long)stats->applied, (long long)stats->skipped,
                   loss, stats->scale, run->step_seconds * 1e3, (double)peak_bytes / 1e6);
        if (!isnan(test.accuracy))
            printf("test accuracy %.2f%%, test loss %.4f\n", 100 * test.accuracy, test.loss);
    }
    return json_pack("{so ss sI sI sI sI so so so so s[] s{} so sI}", "device",
                     json_text(clamp_context_device(job->ctx)->name), "precision",
                     clamp_dtype_name(job->flags->precision), "steps", (json_int_t)stats->steps,
                     "applied", (json_int_t)stats->applied, "skipped", (json_int_t)stats->skipped,
                     "replayed", (json_int_t)0, "loss", json_figure(loss), "accuracy",
                     json_figure(test.accuracy), "test_loss", json_figure(test.loss), "scale",
                     json_figure(stats->scale), "pinned", "causes", "step_ms",
                     json_figure(run->step_seconds * 1e3), "peak_bytes", (json_int_t)peak_bytes);
}

int command_train(int argc, char **argv)
{
    struct job_flags flags;
    int status;
    if (!job_parse("train", &flags, argc, argv, &status))
        return status;

    struct run run = {0};
    struct job *job = &run.job;
    json_t *result = NULL;
    if (job_open(job, &flags) && make_trainer(&run) &&
        (!flags.log || progress_open_log(&run.progress, flags.log, false))) {
        say("training in %s at O%d on %s", clamp_dtype_name(flags.precision), flags.level,
            clamp_context_device(job->ctx)->name);
        struct evaluation test = {NAN, NAN};
        if (train(&run) && job->test.count > 0)
            test = job_evaluate(job, &job->test);
        result = summarise(&run, test);
    }
    progress_close_log(&run.progress);
    return job_finish(job, result);
}
