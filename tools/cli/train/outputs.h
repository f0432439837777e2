/* The audit, the report and the policy file of a job, which are made even if it failed. */
#ifndef CLI_OUTPUTS_H
#define CLI_OUTPUTS_H

#include "job.h"

/* So that a mistake in the path shows before the training, not after. */
bool check_can_save(const char *path);

/* Fails unless the disk of `path` takes `files` more files of that size, which is 1 or 2. */
bool check_room(const char *path, int64_t bytes, int files);

/* NULL without --report. */
clamp_report *report_for(const struct job *job);

/* Of the batch that the sampler is at, which it does not move. A scale of 0 is the audit's own
 * choice. NULL on failure. */
const clamp_audit *audit_next_batch(struct job *job, double scale);

/* The files of --report and --save-policy. `audit` may be NULL. */
void write_report(const struct job *job, const clamp_audit *audit);
void write_policy(const struct job *job, const clamp_audit *pins_from);

#endif
