/* One HTML page about a run, an audit or both. It has no script and loads nothing. Its size, and
 * the memory it takes, do not grow with the run.
 *
 *     clamp_report *report = clamp_report_new(ctx, "my run");
 *     ... CLAMP_TRAINER_OPTS(.on_step = clamp_report_on_step,
 *                            .on_diagnosis = clamp_report_on_diagnosis, .user = report) ...
 *     clamp_trainer_stats(trainer);         waits for the last steps
 *     clamp_report_save(report, "run.html");
 *
 * Unlike the rest of the library, a report goes on working after an error, which is when it is
 * needed most. Strings are copied, and appear as text whatever they hold. A NULL report does
 * nothing. */
#ifndef CLAMP_REPORT_H
#define CLAMP_REPORT_H

#include <clamp/audit.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_report clamp_report;

/* NULL if the context has already failed. */
CLAMP_API clamp_report *clamp_report_new(clamp_context *ctx, const char *title);
CLAMP_API void clamp_report_free(clamp_report **report);

/* A clamp_step_fn and a clamp_diagnosis_fn, which a program's own callbacks may also call. A manual
 * loop can fill in a record itself: no field after `applied` will ever be read. */
CLAMP_API void clamp_report_on_step(void *report, const clamp_step_record *record);
CLAMP_API void clamp_report_on_diagnosis(void *report, const clamp_diagnosis *diagnosis);

/* Shown under the title, such as "device" and its name. */
CLAMP_API void clamp_report_add_fact(clamp_report *report, const char *name, const char *value);

/* Its findings, histograms and gradients. It replaces an earlier one, and may be freed at once. */
CLAMP_API void clamp_report_set_audit(clamp_report *report, const clamp_audit *audit);

/* Why the run stopped. Without this the page shows the error that the context holds when it is
 * saved, so call it before clamp_clear_error. NULL or "" undoes it. */
CLAMP_API void clamp_report_set_error(clamp_report *report, const char *message);

/* Replaces the file in one step, and may be called again as the run goes on. Gives whether the file
 * was written. An earlier error stays on the context; a failure to write is then only logged. */
CLAMP_API bool clamp_report_save(const clamp_report *report, const char *path);

CLAMP_END_DECLS

#endif
