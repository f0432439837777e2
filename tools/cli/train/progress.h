/* Following a run: the progress line, the step log, the report and the speed. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include "step_log.h"

struct progress {
    int64_t total_steps;
    int64_t skipped;
    bool last_was_skipped;

    /* Timing starts after the first optimizer step, which compiles the kernels. */
    int64_t timed_from;
    double start_time, shown_time;

    clamp_report *report; /* may be NULL */
    struct step_log log;
};

void progress_start_clock(struct progress *progress, int64_t step);

/* NaN until a step has been timed. */
double progress_step_seconds(const struct progress *progress, int64_t step);

/* A clamp_diagnosis_fn and a clamp_step_fn, for a progress. */
void progress_on_diagnosis(void *user, const clamp_diagnosis *diagnosis);
void progress_on_step(void *user, const clamp_step_record *record);

#endif
