/* What the program says. Messages and progress go to stderr, results to stdout. */
#ifndef CLI_CONSOLE_H
#define CLI_CONSOLE_H

#include <clamp/clamp.h>

#include <jansson.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* A line that starts with "clamp: ". */
void say(const char *format, ...) PRINTF_LIKE(1);

/* From now on nothing is shown, on stderr or stdout: for every rank but the first. */
void fall_silent(void);

/* Says why the command failed, and keeps the first such message for finish(). */
void note_failure(const char *format, ...) PRINTF_LIKE(1);
const char *first_failure(void); /* "" if there has been none */
#define complain(...) (note_failure(__VA_ARGS__), returned_false())

static inline bool returned_false(void)
{
    return false;
}

/* While this is set, the library's errors are left to the caller, who may go on after them. */
void mute_errors(bool muted);

/* A line that the next one replaces, on a terminal. */
void show_status(const char *line);
bool is_terminal(void);

/* A context whose log goes to stderr. */
clamp_context *open_context(const char *device, uint64_t seed, bool verbose);
clamp_open_opts context_options(const char *device, uint64_t seed, bool verbose);

/* Ends a command: reports any failure, closes *ctx, prints `result` if JSON was asked for, and
 * frees it. `ctx` and `result` may be NULL. Returns the exit status. */
int finish(clamp_context **ctx, json_t *result, bool json);

/* JSON has no NaN, infinity or bytes that are not UTF-8: those become null and '?'. The library
 * has the same pair, but Jansson is no part of its API, and the program sees only that. */
json_t *json_figure(double value);
json_t *json_text(const char *text);

/* To stdout, with '?' for the control characters that a terminal would obey. */
void print_plainly(const char *text);

/* Zeroed, and never empty. NULL is a failure that has been reported. */
void *allocate(int64_t count, size_t size);

#endif
