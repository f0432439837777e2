#include "signals.h"

#include <signal.h>

static volatile sig_atomic_t caught;
static int agreed;

static void on_signal(int number)
{
    caught = number;
}

void catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool should_stop(clamp_ranks *ranks)
{
    double votes[] = {caught == SIGINT, caught == SIGTERM};
    if (!agreed && clamp_ranks_sum(ranks, votes, COUNT_OF(votes)))
        agreed = votes[0] > 0 ? SIGINT : votes[1] > 0 ? SIGTERM : 0;
    return agreed != 0;
}

int stop_signal(void)
{
    return agreed;
}
