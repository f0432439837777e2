#include "progress.h"

#include "timing.h"

#include <math.h>
#include <stdio.h>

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

void progress_on_diagnosis(void *user, const clamp_diagnosis *diagnosis)
{
    struct progress *progress = user;
    clamp_report_on_diagnosis(progress->report, diagnosis);
    step_log_add_diagnosis(&progress->log, diagnosis);
}

void progress_on_step(void *user, const clamp_step_record *record)
{
    struct progress *progress = user;
    clamp_report_on_step(progress->report, record);
    progress->skipped += !record->applied;
    progress->last_was_skipped = !record->applied;
    step_log_add_step(&progress->log, record);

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
