/* When a run is saved, and what happens if it cannot be. Weights that are damaged never are. */
#ifndef CLI_SAVE_H
#define CLI_SAVE_H

#include "job.h"
#include "progress.h"

struct saver {
    struct job *job;
    clamp_trainer *trainer;
    const struct progress *progress;
    int64_t first_step;
    int64_t applied_when_saved; /* or when the run began */
    bool failing;               /* the last save did, and the user has been told */
};

/* Fails unless the disk has room for what --save will write. */
bool check_room_to_save(const struct job *job);

struct saver saver_new(struct job *job, clamp_trainer *trainer, const struct progress *progress);

/* The rest are collective. */

/* For --save-every. A save that fails is only a warning, so false means another error. */
bool save_and_go_on(struct saver *saver);

/* When the run is done, or a signal has stopped it. False fails the command. */
bool save_at_end(struct saver *saver);

/* When an error has ended the run. Clears it from the context. */
void save_after_error(struct saver *saver);

#endif
