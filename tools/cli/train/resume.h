/* A run's checkpoint: the library's, with the place in the data and the model's settings. */
#ifndef CLI_RESUME_H
#define CLI_RESUME_H

#include "job.h"

bool run_save(struct job *job, clamp_trainer *trainer, const char *path);

/* Names each flag, and the data, if it would give other batches than the saved run had. */
bool run_resume(struct job *job, clamp_trainer *trainer, const char *path);

#endif
