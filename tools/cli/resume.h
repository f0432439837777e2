/* A run's checkpoint: the library's, with the place in the data. */
#ifndef CLI_RESUME_H
#define CLI_RESUME_H

#include "job.h"

/* So that a mistake in the path shows before the training, not after. */
bool check_can_save(const char *path);

bool run_save(struct job *job, clamp_trainer *trainer, const char *path);
bool run_resume(struct job *job, clamp_trainer *trainer, const char *path);

/* From now on the first SIGINT or SIGTERM is only noted. */
void catch_stop_signals(void);

/* Collective: whether any rank has noted one. stop_signal() gives the number that this last found.
 */
bool should_stop(clamp_ranks *ranks);
int stop_signal(void);

#endif
