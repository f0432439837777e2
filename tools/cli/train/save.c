#include "save.h"

#include "outputs.h"
#include "resume.h"
#include "signals.h"
#include "world.h"

#include <limits.h>
#include <math.h>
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
    int64_t count = clamp_tensor_count(tensor);
    float *values = allocate(count, sizeof *values);
    bool finite = true;
    if (values && clamp_tensor_read(tensor, CLAMP_F32, values, count))
        for (int64_t i = 0; i < count; i++)
            finite &= isfinite(values[i]) != 0;
    free(values);
    return finite;
}

/* A grey image, or a run of one token, in fp32. */
static clamp_tensor *logits_of_plain_input(const struct job *job)
{
    const struct network *network = &job->network;
    const clamp_dims shape = CLAMP_DIMS(1, network->input_size);
    clamp_no_grad_begin(job->ctx);
    clamp_autocast_begin(job->ctx, CLAMP_F32, CLAMP_O0);
    clamp_tensor *logits = network->forward(
        network, network->positions > 0 ? clamp_zeros(job->ctx, CLAMP_I32, shape)
                                        : clamp_full(job->ctx, CLAMP_F32, shape, 0.5));
    clamp_autocast_end(job->ctx);
    clamp_no_grad_end(job->ctx);
    return logits;
}

/* When steps are being skipped, a plain input tells whether the data or the weights are at fault.
 */
static bool weights_are_sound(const struct saver *saver)
{
    const struct job *job = saver->job;
    const clamp_tensor *parameter;
    bool sound = true;
    clamp_scope_begin(job->ctx, NULL);
    for (int i = 0; sound && (parameter = clamp_model_parameter_at(job->network.model, i)); i++)
        sound = is_finite(clamp_master(parameter));
    if (sound && saver->progress->last_was_skipped)
        sound = is_finite(logits_of_plain_input(job));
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
