#include "outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SMALL_FILE_BYTES = 4096 };

/* Opens a nameless file where `path` will be written. -1, with errno, on failure. */
static int open_beside(const char *path)
{
    char target[PATH_MAX], probe[PATH_MAX];
    if (!realpath(path, target))
        snprintf(target, sizeof target, "%s", path);
    snprintf(probe, sizeof probe, "%s/clamp-XXXXXX", dirname(target));
    int file = mkstemp(probe);
    if (file >= 0)
        unlink(probe);
    return file;
}

/* Taking the room, unlike asking for the free space, also meets quotas and `ulimit -f`. */
bool check_room(const char *path, int64_t bytes, int files)
{
    int probes[2], count = 0, error = 0;
    for (; count < files && count < (int)COUNT_OF(probes) && !error; count++) {
        probes[count] = open_beside(path);
        error = probes[count] < 0 ? errno : posix_fallocate(probes[count], 0, bytes);
    }
    while (count-- > 0)
        if (probes[count] >= 0)
            close(probes[count]);
    return (error != ENOSPC && error != EDQUOT && error != EFBIG) ||
           complain("cannot save to %s: %s. It needs room for %.0f MB", path, strerror(error),
                    ceil((double)bytes * files / 1e6));
}

bool check_can_save(const char *path)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!*path || (exists && !S_ISREG(status.st_mode)))
        return complain(
            "cannot save to \"%s\": give the name of a file, not of a folder, pipe or device",
            path);
    char folder[4096];
    snprintf(folder, sizeof folder, "%s", path);
    if (access(dirname(folder), W_OK | X_OK) != 0 || (exists && access(path, W_OK) != 0))
        return complain("cannot save to %s: %s", path, strerror(errno));
    return check_room(path, SMALL_FILE_BYTES, 1);
}

static void add_file(clamp_report *report, const char *name, const char *path)
{
    if (path)
        clamp_report_add_fact(report, name, path);
}

clamp_report *report_for(const struct job *job)
{
    const struct job_flags *flags = job->flags;
    if (!flags->report || !clamp_ok(job->ctx))
        return NULL;
    char text[256];
    snprintf(text, sizeof text, "%s %s", flags->is_audit ? "Audit of" : "Training",
             flags->graph ? flags->graph : choice_name(TRAINABLE_MODELS, flags->model).chars);
    clamp_report *report = clamp_report_new(job->ctx, text);
    snprintf(text, sizeof text, "%s at O%d", clamp_dtype_name(flags->precision), flags->level);
    clamp_report_add_fact(report, "precision", text);
    if (flags->steps != 0) {
        clamp_report_add_fact(report, "on overflow",
                              choice_name(OVERFLOW_MODES, flags->on_overflow).chars);
        clamp_report_add_fact(report, "optimizer", choice_name(OPTIMIZERS, flags->optimizer).chars);
        snprintf(text, sizeof text, "%g", flags->lr);
        clamp_report_add_fact(report, "learning rate", text);
    }
    if (flags->graph && flags->loss != LOSS_IS_OUTPUT)
        clamp_report_add_fact(report, "loss", choice_name(LOSSES, flags->loss).chars);
    add_file(report, "data",
             flags->data     ? flags->data
             : flags->images ? flags->images
             : flags->text   ? flags->text
                             : flags->tokens);
    add_file(report, "from", flags->resume ? flags->resume : flags->init);
    add_file(report, "policy", flags->policy);
    clamp_report_add_fact(report, "device", clamp_context_device(job->ctx)->name);
    return report;
}

const clamp_audit *audit_next_batch(struct job *job, double scale)
{
    struct sampler sampler = job->sampler;
    sampler.ranks = NULL;
    if (job->network.fixed_batch > 0)
        sampler.batch = job->network.fixed_batch;
    const clamp_audit *audit = NULL;
    clamp_scope_begin(job->ctx, NULL);
    if (dataset_next(&job->train, &sampler, &job->batch))
        audit = clamp_audit_run(job->network.model, job_loss, job,
                                CLAMP_AUDIT_OPTS(.precision = job->flags->precision,
                                                 .level = job->flags->level, .scale = scale));
    clamp_scope_end(job->ctx, NULL);
    return audit;
}

void write_report(const struct job *job, const clamp_audit *audit)
{
    clamp_report *report = job->report;
    const char *path = job->flags->report;
    clamp_report_set_audit(report, audit);
    clamp_report_set_error(report, first_failure());
    if (clamp_report_save(report, path))
        say("wrote the report %s", path);
    else if (report && *first_failure())
        say("the report %s could not be written", path);
}

void write_policy(const struct job *job, const clamp_audit *pins_from)
{
    const char *path = job->flags->save_policy;
    const clamp_audit_plan *plan = pins_from ? pins_from->plans[pins_from->precision] : NULL;
    for (int64_t i = 0; plan && i < plan->pin_count; i++)
        clamp_policy_set_site(job->ctx, plan->pins[i], CLAMP_RULE_FLOAT);
    if (path && clamp_policy_save(job->ctx, path))
        say("wrote the policy %s", path);
}
