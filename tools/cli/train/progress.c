#include "progress.h"

#include "timing.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static bool log_failed(const struct progress *progress)
{
    return complain("cannot write the log %s: %s", progress->log_path, strerror(errno));
}

bool progress_open_log(struct progress *progress, const char *path, bool append)
{
    progress->log_path = path;
    progress->log = fopen(path, append ? "a" : "w");
    return progress->log || log_failed(progress);
}

bool progress_close_log(struct progress *progress)
{
    FILE *log = progress->log;
    progress->log = NULL;
    json_decref(progress->diagnoses);
    progress->diagnoses = NULL;
    return !log || fclose(log) == 0 || log_failed(progress);
}

void progress_start_clock(struct progress *progress, int64_t step)
{
    progress->timed_from = step;
    progress->start_time = progress->shown_time = seconds_now();
}

double progress_step_seconds(const struct progress *progress, int64_t step)
{
    if (progress->start_time == 0 || step <= progress->timed_from)
        return NAN;
    return (seconds_now() - progress->start_time) / (double)(step - progress->timed_from);
}

/* A log that cannot be written fails the command, but does not stop the training. */
static void write_log_line(struct progress *progress, const clamp_step_record *record)
{
    json_t *line = json_pack("{sI so so so so sb}", "step", (json_int_t)record->step, "loss",
                             json_figure(record->loss), "scale", json_figure(record->scale),
                             "grad_norm", json_figure(record->grad_norm), "lr",
                             json_figure(record->lr), "applied", (int)record->applied);
    if (progress->diagnoses)
        json_object_set_new(line, "diagnoses", progress->diagnoses);
    progress->diagnoses = NULL;
    if (json_dumpf(line, progress->log, JSON_REAL_PRECISION(9)) != 0 ||
        fputc('\n', progress->log) == EOF || fflush(progress->log) != 0)
        log_failed(progress);
    json_decref(line);
}

void progress_on_diagnosis(void *user, const clamp_diagnosis *diagnosis)
{
    struct progress *progress = user;
    clamp_report_on_diagnosis(progress->report, diagnosis);
    if (!progress->log)
        return;
    if (!progress->diagnoses)
        progress->diagnoses = json_array();
    json_array_append_new(progress->diagnoses, json_loads(diagnosis->json, 0, NULL));
}

void progress_on_step(void *user, const clamp_step_record *record)
{
    struct progress *progress = user;
    clamp_report_on_step(progress->report, record);
    progress->skipped += !record->applied;
    if (progress->log)
        write_log_line(progress, record);

    double each = progress_step_seconds(progress, record->step);
    bool due = seconds_now() - progress->shown_time >= (is_terminal() ? 0.2 : 2);
    if (isnan(each) || !(due || record->step == progress->total_steps))
        return;
    progress->shown_time = seconds_now();
    long long left = llround(each * (double)(progress->total_steps - record->step));
    char line[160];
    snprintf(line, sizeof line,
             "step %lld/%lld  loss %.4f  scale %.8g  skipped %lld  %.1f ms/step  %lld:%02lld left",
             (long long)record->step, (long long)progress->total_steps, record->loss, record->scale,
             (long long)progress->skipped, each * 1e3, left / 60, left % 60);
    show_status(line);
}
