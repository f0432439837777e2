/* The signals are blocked and waited for, because handlers do not last in a process with a driver.
 * PoCL's LLVM puts its own over most of them, ignored ones too, and when any of those runs it
 * removes all that were set after it. A blocked signal also spares the linker that PoCL starts. */
#include "signals.h"

#include "commands.h"
#include "timing.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* timeout(1) sends its signal twice, to the process and to its group. */
#define REPEAT_SECONDS 0.1

static const int stop_signals[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1,
                                   SIGUSR2, SIGALRM, SIGXCPU, SIGPIPE};

static sigset_t awaited;
static bool blocked;
static atomic_int received;
static atomic_bool has_unsaved_steps;
static int agreed;

void block_stop_signals(void)
{
    sigemptyset(&awaited);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        sigaddset(&awaited, stop_signals[i]);
    sigset_t all = awaited;
    sigaddset(&all, SIGXFSZ); /* the write then fails, as on a full disk */
    blocked = pthread_sigmask(SIG_BLOCK, &all, NULL) == 0;

    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN) /* by nohup */
        sigdelset(&awaited, SIGHUP);
}

static void *wait_for_signals(void *unused)
{
    double first_time = 0;
    for (int number; sigwait(&awaited, &number) == 0;) {
        if (!received) {
            first_time = seconds_now();
            received = number;
        } else if ((number == SIGINT || number == SIGTERM) &&
                   seconds_now() - first_time > REPEAT_SECONDS) {
            if (!has_unsaved_steps)
                _exit(EXIT_SIGNALLED + number);
            dprintf(STDERR_FILENO,
                    "\nclamp: stopping as soon as the steps are saved. `kill -9 %ld` loses them\n",
                    (long)getpid());
        }
    }
    return unused;
}

bool watch_stop_signals(void)
{
    if (!blocked)
        return true;
    pthread_t thread;
    int error = pthread_create(&thread, NULL, wait_for_signals, NULL);
    if (error)
        return complain("cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
    return true;
}

void set_unsaved_steps(bool unsaved)
{
    has_unsaved_steps = unsaved;
}

/* A closed pipe signals the thread that wrote to it, and no other can wait for that. */
static bool wrote_to_closed_pipe(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
}

bool should_stop(clamp_ranks *ranks)
{
    if (agreed)
        return true;
    int own = received ? received : wrote_to_closed_pipe() ? SIGPIPE : 0;
    double votes[COUNT_OF(stop_signals)];
    for (size_t i = 0; i < COUNT_OF(votes); i++)
        votes[i] = own == stop_signals[i];
    bool counted = clamp_ranks_sum(ranks, votes, COUNT_OF(votes));
    for (size_t i = 0; counted && !agreed && i < COUNT_OF(votes); i++)
        agreed = votes[i] > 0 ? stop_signals[i] : 0;
    return agreed != 0;
}

int stop_signal(void)
{
    return agreed;
}
