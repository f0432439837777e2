/* A run's checkpoint: the library's, with the place in the data. */
#ifndef CLI_RESUME_H
#define CLI_RESUME_H

#include "job.h"

bool run_save(struct job *job, clamp_trainer *trainer, const char *path);
bool run_resume(struct job *job, clamp_trainer *trainer, const char *path);

#endif
