/* Stopping a run between steps, when a signal asks for it. */
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

#include "console.h"

/* Keeps the signals that would end the process from doing so. Call it before any thread starts, and
 * so before MPI or OpenCL. It lasts across exec. */
void block_stop_signals(void);

/* From now on the first of them is noted. A later SIGINT or SIGTERM ends the process at once,
 * unless there are unsaved steps. Does nothing if they are not blocked. False on failure. */
bool watch_stop_signals(void);
void set_unsaved_steps(bool unsaved);

/* Collective: whether any rank has noted one, or has written to a closed pipe. */
bool should_stop(clamp_ranks *ranks);

/* The signal that should_stop found, or 0. */
int stop_signal(void);

#endif
