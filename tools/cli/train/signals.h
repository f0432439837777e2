/* Stopping a run between steps, when a signal asks for it. */
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

#include "console.h"

/* From now on the first SIGINT or SIGTERM is only noted. */
void catch_stop_signals(void);

/* Collective: whether any rank has noted one. */
bool should_stop(clamp_ranks *ranks);

/* The signal that should_stop found, or 0. */
int stop_signal(void);

#endif
