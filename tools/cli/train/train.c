/* `clamp train`, and `clamp audit`, which is a run of no steps by default that ends in an audit. */
#include "commands.h"
#include "outputs.h"
#include "progress.h"
#include "resume.h"
#include "save.h"
#include "signals.h"
#include "world.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

struct run {
    struct job job;
    struct progress progress;
    struct saver saver;
    clamp_trainer *trainer;
    struct position audit_position; /* of the batch that failed, or else the next */
    bool failed;
    clamp_status error;                /* that ended the training */
    double step_seconds, summed_bytes; /* for a batch */
    bool trained;                      /* on at least one batch */
    double loss;                       /* of the last batch */
    clamp_tensor *batch_loss;          /* the same on the device, for this rank's part; kept */
    struct evaluation evaluation;
    const clamp_audit *audit;
};

static clamp_optim *make_optimizer(clamp_model *model, const struct job_flags *flags)
{
    double decay = fmax(flags->weight_decay, 0);
    if (flags->optimizer == OPTIMIZER_SGD)
        return clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = flags->lr, .weight_decay = decay,
                                                   .momentum = fmax(flags->momentum, 0)));
    if (flags->optimizer == OPTIMIZER_ADAM)
        return clamp_adam_new(model, CLAMP_ADAM_OPTS(.lr = flags->lr, .weight_decay = decay));
    clamp_adam_opts opts = *CLAMP_ADAMW_OPTS(.lr = flags->lr);
    if (flags->weight_decay >= 0)
        opts.weight_decay = decay;
    return clamp_adamw_new(model, &opts);
}

static bool make_trainer(struct run *run)
{
    const struct job_flags *flags = run->job.flags;
    run->trainer = clamp_trainer_new(
        make_optimizer(run->job.network.model, flags),
        CLAMP_TRAINER_OPTS(.precision = flags->precision, .level = flags->level,
                           .on_overflow = flags->on_overflow, .accumulate = (int)flags->accumulate,
                           .clip_norm = flags->clip, .check_every = flags->check_every,
                           .on_step = progress_on_step, .on_diagnosis = progress_on_diagnosis,
                           .user = &run->progress, .ranks = run->job.ranks,
                           .wire = flags->wire ? CLAMP_BF16 : CLAMP_F32));
    return run->trainer && (!flags->resume || run_resume(&run->job, run->trainer, flags->resume));
}

static int64_t total_steps(const struct job *job, int64_t done)
{
    const struct job_flags *flags = job->flags;
    if (flags->steps >= 0)
        return flags->steps;
    return done + batches_until(&job->train, &job->sampler, flags->epochs >= 0 ? flags->epochs : 1);
}

static bool save_if_due(struct run *run, int64_t step)
{
    const struct job_flags *flags = run->job.flags;
    bool due =
        flags->save_every && step % flags->save_every == 0 && step < run->progress.total_steps;
    return !due || save_and_go_on(&run->saver);
}

/* A clamp_loss_fn, for a run. The trainer itself only tells the mean of an optimizer step. */
static clamp_tensor *keep_loss(void *user)
{
    struct run *run = user;
    clamp_tensor *loss = job_loss(&run->job);
    clamp_release(&run->batch_loss);
    run->batch_loss = clamp_keep(clamp_detach(loss));
    return loss;
}

/* A batch with no label at all is left to the trainer, which says so and skips it. */
static double share_of(const struct batch *batch)
{
    return batch->is_all_ignored ? (double)batch->size : batch->weight;
}

/* Collective. */
static double last_batch_loss(const struct run *run)
{
    const struct job *job = &run->job;
    double share = share_of(&job->batch);
    double totals[] = {share > 0 ? share * clamp_tensor_item(run->batch_loss) : 0, share};
    return clamp_ranks_sum(job->ranks, totals, COUNT_OF(totals)) ? totals[0] / totals[1] : NAN;
}

/* Collective, also on a rank that fails. The sampler moves on only if the trainer counts the batch,
 * so that a checkpoint after an error has both at the same place. */
static bool train_on_next_batch(struct run *run, int64_t step)
{
    struct job *job = &run->job;
    const struct position before = job->sampler.position;
    clamp_scope_begin(job->ctx, NULL);
    if (!dataset_next(&job->train, &job->sampler, &job->batch))
        clamp_fail(job->ctx, first_failure());
    bool ok = clamp_trainer_step_share(run->trainer, keep_loss, run, share_of(&job->batch));
    clamp_scope_end(job->ctx, NULL);
    run->audit_position = ok ? job->sampler.position : before;
    if (!ok && clamp_trainer_stats(run->trainer)->steps == step)
        job->sampler.position = before;
    return ok;
}

/* Gives the same on all ranks. */
static bool train(struct run *run)
{
    struct job *job = &run->job;
    int64_t step = clamp_trainer_stats(run->trainer)->steps, first = step;
    run->progress.total_steps = total_steps(job, step);
    run->progress.skipped = clamp_trainer_stats(run->trainer)->skipped;
    if (step > 0 && step >= run->progress.total_steps && job->flags->steps != 0)
        say("the checkpoint has done %lld steps already, and --steps and --epochs count those too",
            (long long)step);
    progress_start_clock(&run->progress, step);

    bool ok = true;
    while (ok && !should_stop(job->ranks) && step < run->progress.total_steps) {
        ok = train_on_next_batch(run, step);
        set_unsaved_steps(job->flags->save);
        if (++step == first + job->flags->accumulate && step < run->progress.total_steps) {
            clamp_sync(job->ctx);
            progress_start_clock(&run->progress, step);
        }
        ok = ok && save_if_due(run, step);
    }
    clamp_trainer_stats(run->trainer);
    run->step_seconds = progress_step_seconds(&run->progress, step);
    run->trained = step > first;
    if (job->flags->accumulate == 1)
        run->loss = clamp_trainer_stats(run->trainer)->loss;
    else
        run->loss = ok && run->trained ? last_batch_loss(run) : NAN;
    clamp_release(&run->batch_loss);
    if (ok && run->trained && clamp_trainer_stats(run->trainer)->applied == 0)
        say("the weights have not moved: every batch was skipped, or waits for --accumulate");
    run->summed_bytes =
        run->trained ? (double)clamp_ranks_bytes_summed(job->ranks) / (double)(step - first) : NAN;
    return clamp_ranks_sum(job->ranks, NULL, 0) && clamp_ok(job->ctx);
}

/* On the test set. Without one, a run that did not train is measured on its training data. */
static void evaluate(struct run *run)
{
    struct job *job = &run->job;
    if (job->test.count > 0)
        run->evaluation = job_evaluate(job, &job->test);
    else if (!run->trained)
        run->evaluation.loss = job_evaluate(job, &job->train).loss;
}

static json_t *pinned_sites(clamp_context *ctx)
{
    json_t *sites = json_array();
    const char *site;
    clamp_rule rule;
    for (int i = 0; (site = clamp_policy_site_at(ctx, i, &rule)); i++)
        if (rule == CLAMP_RULE_FLOAT)
            json_array_append_new(sites, json_text(site));
    return sites;
}

static json_t *counts_of_causes(const clamp_train_stats *stats)
{
    json_t *counts = json_object();
    for (int cause = 0; clamp_cause_name(cause); cause++)
        if (stats->causes[cause] > 0)
            json_object_set_new(counts, clamp_cause_name(cause),
                                json_integer(stats->causes[cause]));
    return counts;
}

static void print_summary(const struct run *run, const clamp_train_stats *stats)
{
    if (run->trained)
        printf("%lld steps: %lld applied, %lld skipped, %lld replayed; last loss %.4f, scale %.8g, "
               "%.1f MB at most\n",
               (long long)stats->steps, (long long)stats->applied, (long long)stats->skipped,
               (long long)stats->replayed, run->loss, stats->scale,
               (double)clamp_context_counters(run->job.ctx)->peak_bytes / 1e6);
    if (!isnan(run->evaluation.accuracy))
        printf("test accuracy %.2f%%, test loss %.4f\n", 100 * run->evaluation.accuracy,
               run->evaluation.loss);
    else if (run->job.test.count > 0 && !stop_signal())
        printf("test loss %.6f\n", run->evaluation.loss);
    else if (!run->trained && !stop_signal())
        printf("loss %.6f\n", run->evaluation.loss);
}

static json_t *summarise(struct run *run)
{
    const struct job *job = &run->job;
    const clamp_train_stats untrained = {.scale = NAN};
    const clamp_train_stats *stats = run->trainer ? clamp_trainer_stats(run->trainer) : &untrained;
    if (!job->flags->json && !run->failed && clamp_ok(job->ctx))
        print_summary(run, stats);
    /* clang-format off */
    return json_pack("{so ss sI sI sI sI so so so so so so so sI si so sb}",
        "device", json_text(clamp_context_device(job->ctx)->name),
        "precision", clamp_dtype_name(job->flags->precision),
        "steps", (json_int_t)stats->steps,
        "applied", (json_int_t)stats->applied,
        "skipped", (json_int_t)stats->skipped,
        "replayed", (json_int_t)stats->replayed,
        "loss", json_figure(run->trained ? run->loss : run->evaluation.loss),
        "accuracy", json_figure(run->evaluation.accuracy),
        "test_loss", json_figure(job->test.count > 0 ? run->evaluation.loss : NAN),
        "scale", json_figure(stats->scale),
        "pinned", pinned_sites(job->ctx),
        "causes", counts_of_causes(stats),
        "step_ms", json_figure(run->step_seconds * 1e3),
        "peak_bytes", (json_int_t)clamp_context_counters(job->ctx)->peak_bytes,
        "ranks", clamp_ranks_count(job->ranks),
        "summed_bytes", json_figure(run->summed_bytes),
        "interrupted", stop_signal() != 0);
    /* clang-format on */
}

static bool train_and_save(struct run *run)
{
    struct job *job = &run->job;
    run->saver = saver_new(job, run->trainer, &run->progress);
    run->audit_position = job->sampler.position;
    run->failed = !train(run);
    run->error = clamp_error(job->ctx);
    if (job->flags->save && run->failed)
        save_after_error(&run->saver);
    else if (job->flags->save)
        run->failed = !save_at_end(&run->saver);
    set_unsaved_steps(false);
    job->sampler.position = run->audit_position;
    return !run->failed;
}

/* An audit with nothing to train, resume or save needs no trainer, which at O3 would round away the
 * weights that it compares with. Nor does evaluating a graph, which may not be trainable. */
static bool prepare(struct run *run)
{
    const struct job_flags *flags = run->job.flags;
    bool needs_trainer =
        !(flags->is_audit || flags->graph) || flags->steps != 0 || flags->resume || flags->save;
    if (!needs_trainer && !flags->is_audit)
        clamp_model_set_precision(run->job.network.model, flags->precision, flags->level);
    run->progress.report = run->job.report;
    return check_room_to_save(&run->job) && (!needs_trainer || make_trainer(run)) &&
           (!flags->policy || clamp_policy_load(run->job.ctx, flags->policy)) &&
           (!flags->log || !world_is_root() ||
            step_log_open(&run->progress.log, flags->log,
                          flags->resume ? clamp_trainer_stats(run->trainer)->steps : -1));
}

/* Gives the result for --json. */
static json_t *train_and_audit(struct run *run)
{
    struct job *job = &run->job;
    const struct job_flags *flags = job->flags;
    const char *doing = flags->steps != 0 ? "training"
                        : flags->is_audit ? "auditing"
                                          : "evaluating";
    say("%s in %s at O%d on %s", doing, clamp_dtype_name(flags->precision), flags->level,
        clamp_context_device(job->ctx)->name);
    if (job->ranks)
        say("with %d ranks, which divide each batch of %lld", clamp_ranks_count(job->ranks),
            (long long)job->sampler.batch);
    if (job->ranks && flags->save)
        say("to stop and save, `kill %ld` where rank 0 runs. After Ctrl-C, mpirun by default gives "
            "the ranks only a second",
            (long)getpid());
    if ((!run->trainer || train_and_save(run)) && !stop_signal() && !flags->is_audit)
        evaluate(run);
    json_t *result = flags->is_audit ? NULL : summarise(run);
    if (!world_is_root())
        return result;
    double scale = run->trainer ? clamp_trainer_stats(run->trainer)->scale : 0;

    /* The error has been said, and fails the command. Only a numeric one has a batch to blame. */
    clamp_status error = run->error != CLAMP_OK ? run->error : clamp_error(job->ctx);
    bool can_audit = error == CLAMP_OK || error == CLAMP_ERROR_NUMERIC;
    clamp_clear_error(job->ctx);
    if (can_audit && flags->report && !flags->is_audit)
        say("auditing a batch for the report");
    if (can_audit && (flags->is_audit || flags->report))
        run->audit = audit_next_batch(job, scale);
    write_policy(job, flags->is_audit ? run->audit : NULL);
    if (!flags->is_audit || !run->audit)
        return result;
    if (!flags->json)
        fputs(run->audit->text, stdout);
    return json_loads(run->audit->json, 0, NULL);
}

static int run_command(const char *command, int argc, char **argv)
{
    struct job_flags flags;
    int status;
    if (!job_parse(command, &flags, argc, argv, &status))
        return status;
    if (flags.save || flags.report || flags.save_policy)
        block_stop_signals();
    if (!world_start(command, argc, argv))
        return finish(NULL, NULL, flags.json);

    struct run run = {.evaluation = {NAN, NAN}};
    bool ready = job_open(&run.job, &flags) && prepare(&run);
    json_t *result = ready ? train_and_audit(&run) : NULL;
    step_log_close(&run.progress.log);
    write_report(&run.job, run.audit);
    status = job_finish(&run.job, result);
    world_finish();
    return status == EXIT_DONE && should_stop(NULL) ? EXIT_SIGNALLED + stop_signal() : status;
}

int command_train(int argc, char **argv)
{
    return run_command("train", argc, argv);
}

int command_audit(int argc, char **argv)
{
    return run_command("audit", argc, argv);
}
