#include "save.h"

#include "outputs.h"
#include "resume.h"
#include "signals.h"
#include "survey.h"
#include "world.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HEADER_BYTES_PER_PARAMETER = 1024, MAX_REASON = 4096 };

enum outcome { SAVED, DAMAGED, NOT_WRITTEN, RUN_FAILED };

bool check_room_to_save(const struct job *job)
{
    const struct job_flags *flags = job->flags;
    if (!flags->save || !world_is_root())
        return true;
    int moments = flags->optimizer == OPTIMIZER_SGD ? flags->momentum > 0 : 2;
    int64_t bytes = 0;
    const clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(job->network.model, i)); i++) {
        int64_t copies = clamp_requires_grad(parameter) ? 1 + moments + (flags->accumulate > 1) : 1;
        bytes += copies * (int64_t)sizeof(float) * clamp_tensor_count(parameter) +
                 HEADER_BYTES_PER_PARAMETER;
    }
    /* A checkpoint stays until the next is complete. */
    return check_room(flags->save, bytes,
                      flags->save_every && access(flags->save, F_OK) != 0 ? 2 : 1);
}

struct saver saver_new(struct job *job, clamp_trainer *trainer, const struct progress *progress)
{
    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    return (struct saver){job, trainer, progress, stats->steps, stats->applied};
}

/* True on failure too, which is reported as such. */
static bool is_finite(const clamp_tensor *tensor)
{
    struct survey survey = survey_of_tensor(tensor);
    return survey.nans + survey.infinities == 0;
}

/* A grey image, or a run of one token. */
static bool plain_input_stays_finite(const struct job *job)
{
    const struct network *network = &job->network;
    const clamp_dims shape = CLAMP_DIMS(1, network->input_size);
    return is_finite(network->forward(network, network->positions > 0
                                                   ? clamp_zeros(job->ctx, CLAMP_I32, shape)
                                                   : clamp_full(job->ctx, CLAMP_F32, shape, 0.5)));
}

/* No input is plain for every graph, so a few of its own examples stand in. */
static bool some_example_stays_finite(struct job *job)
{
    enum { TRIES = 8 };
    struct dataset *data = &job->train;
    int64_t rows = job->network.fixed_batch > 0 ? job->network.fixed_batch : 2;
    int tried = 0;
    bool finite = false;
    for (int64_t example = 0; example < data->count && tried < TRIES && !finite; example++) {
        if (!dataset_is_finite(data, example))
            continue;
        struct batch batch;
        clamp_scope_begin(job->ctx, NULL);
        finite = !dataset_copies(data, example, rows, &batch) ||
                 (batch.weight > 0 && is_finite(job_batch_loss(job, &batch)));
        clamp_scope_end(job->ctx, NULL);
        tried += batch.weight > 0;
        example += data->count / TRIES / 2;
    }
    return finite || tried == 0;
}

/* When steps are being skipped, a plain input tells whether the data or the weights are at fault.
 */
static bool weights_are_sound(const struct saver *saver)
{
    struct job *job = saver->job;
    const clamp_tensor *parameter;
    bool sound = true;
    clamp_scope_begin(job->ctx, NULL);
    for (int i = 0; sound && (parameter = clamp_model_parameter_at(job->network.model, i)); i++)
        sound = is_finite(clamp_master(parameter));
    if (sound && saver->progress->last_was_skipped) {
        clamp_eval_begin(job->network.model);
        clamp_autocast_begin(job->ctx, CLAMP_F32, CLAMP_O0);
        sound = job->flags->graph ? some_example_stays_finite(job) : plain_input_stays_finite(job);
        clamp_autocast_end(job->ctx);
        clamp_eval_end(job->network.model, NULL);
    }
    clamp_scope_end(job->ctx, NULL);
    return sound;
}

/* Unless the run has failed, the context is left without an error. */
static enum outcome try_to_save(struct saver *saver, const char *path, char reason[MAX_REASON])
{
    struct job *job = saver->job;
    const clamp_train_stats *stats = clamp_trainer_stats(saver->trainer);
    bool damaged = world_any(job->ranks, !weights_are_sound(saver));
    if (!clamp_ok(job->ctx))
        return RUN_FAILED;
    snprintf(reason, MAX_REASON,
             "the weights are not finite, or overflow fp32 on a plain input. %s stays as it was",
             path);
    if (damaged)
        return DAMAGED;

    mute_errors(true);
    bool saved = run_save(job, saver->trainer, path);
    mute_errors(false);
    if (saved) {
        saver->applied_when_saved = stats->applied;
        set_unsaved_steps(false);
        return SAVED;
    }
    snprintf(reason, MAX_REASON, "%s", clamp_error_message(job->ctx));
    if (clamp_clear_error(job->ctx))
        return NOT_WRITTEN;
    note_failure("%s", reason);
    return RUN_FAILED;
}

static long long step_of(const struct saver *saver)
{
    return clamp_trainer_stats(saver->trainer)->steps;
}

bool save_and_go_on(struct saver *saver)
{
    char reason[MAX_REASON];
    const char *path = saver->job->flags->save;
    enum outcome outcome = try_to_save(saver, path, reason);
    if (outcome == SAVED && saver->failing)
        say("saving works again: saved step %lld to %s", step_of(saver), path);
    else if (outcome != SAVED && outcome != RUN_FAILED && !saver->failing)
        say("step %lld was not saved: %s. Training goes on, and tries again at each --save-every",
            step_of(saver), reason);
    saver->failing = outcome != SAVED;
    return outcome != RUN_FAILED;
}

/* The last resort, as the temporary folder is often on another disk. */
static void save_elsewhere(struct saver *saver)
{
    char path[PATH_MAX], reason[MAX_REASON];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/clamp-rescued-XXXXXX", folder && *folder ? folder : "/tmp");
    int file = world_is_root() ? mkstemp(path) : -1;
    if (!world_any(saver->job->ranks, file >= 0))
        return;
    if (try_to_save(saver, path, reason) == SAVED)
        say("saved step %lld to %s instead. Move it to a safe place; --resume takes it",
            step_of(saver), path);
    else if (file >= 0)
        unlink(path);
    if (file >= 0)
        close(file);
}

static bool save_last(struct saver *saver, bool is_cut_short)
{
    char reason[MAX_REASON];
    const char *path = saver->job->flags->save;
    enum outcome outcome = try_to_save(saver, path, reason);
    if (outcome == SAVED)
        say("saved step %lld to %s%s", step_of(saver), path,
            is_cut_short ? ". To go on, run the same command with --resume and that file" : "");
    else if (outcome != RUN_FAILED && *first_failure())
        say("step %lld was not saved: %s", step_of(saver), reason);
    else if (outcome != RUN_FAILED)
        note_failure("step %lld was not saved: %s", step_of(saver), reason);
    if (outcome == NOT_WRITTEN)
        save_elsewhere(saver);
    return outcome == SAVED;
}

bool save_at_end(struct saver *saver)
{
    const char *path = saver->job->flags->save;
    if (stop_signal() && step_of(saver) == saver->first_step &&
        world_any(saver->job->ranks, world_is_root() && access(path, F_OK) == 0)) {
        say("stopped before the first step, so %s stays as it was", path);
        return true;
    }
    return save_last(saver, stop_signal());
}

void save_after_error(struct saver *saver)
{
    const struct job *job = saver->job;
    bool is_usable = clamp_clear_error(job->ctx);
    bool has_new_steps = clamp_trainer_stats(saver->trainer)->applied > saver->applied_when_saved;
    if (world_any(job->ranks, has_new_steps) && is_usable)
        save_last(saver, true);
    else if (has_new_steps)
        say("the weights can no longer be read, so %s stays as it was", job->flags->save);
}
