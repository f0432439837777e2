#include "console.h"

#include "commands.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool status_is_showing, is_silent, errors_are_muted;
static char failure[4096];

bool is_terminal(void)
{
    return isatty(STDERR_FILENO);
}

void fall_silent(void)
{
    is_silent = true;
    if (!freopen("/dev/null", "w", stdout))
        complain("cannot open /dev/null");
}

static void clear_status(void)
{
    if (status_is_showing)
        fputs("\r\033[K", stderr);
    status_is_showing = false;
}

void show_status(const char *line)
{
    if (is_silent)
        return;
    clear_status();
    status_is_showing = is_terminal();
    fprintf(stderr, "%s%s", line, status_is_showing ? "" : "\n");
}

void say(const char *format, ...)
{
    if (is_silent)
        return;
    clear_status();
    va_list args;
    va_start(args, format);
    fputs("clamp: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
}

void note_failure(const char *format, ...)
{
    if (*failure)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(failure, sizeof failure, format, args);
    va_end(args);
    say("error: %s", failure);
}

const char *first_failure(void)
{
    return failure;
}

void mute_errors(bool muted)
{
    errors_are_muted = muted;
}

static void on_log(void *user, clamp_log_level level, const char *message)
{
    (void)user;
    if (level != CLAMP_LOG_ERROR)
        say("%s", message);
    else if (!errors_are_muted)
        note_failure("%s", message);
}

clamp_open_opts context_options(const char *device, uint64_t seed, bool verbose)
{
    return *CLAMP_OPEN_OPTS(.device = device, .seed = seed, .log = on_log,
                            .log_level = verbose ? CLAMP_LOG_VERBOSE : CLAMP_LOG_INFO);
}

clamp_context *open_context(const char *device, uint64_t seed, bool verbose)
{
    const clamp_open_opts opts = context_options(device, seed, verbose);
    return clamp_open(&opts);
}

int finish(clamp_context **ctx, json_t *result, bool json)
{
    clear_status();
    if (ctx && !clamp_sync(*ctx))
        note_failure("%s", clamp_error_message(*ctx));
    clamp_close(ctx);

    if (json) {
        result = result ? result : json_object();
        if (*failure)
            json_object_set_new(result, "error", json_text(failure));
        json_dumpf(result, stdout, JSON_REAL_PRECISION(9));
        putchar('\n');
    }
    json_decref(result);
    return *failure ? EXIT_FAILED : EXIT_DONE;
}

json_t *json_figure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *c = ascii; *c; c++)
        if ((unsigned char)*c > 127)
            *c = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

void print_plainly(const char *text)
{
    for (; *text; text++)
        putchar((unsigned char)*text < ' ' || *text == 127 ? '?' : *text);
}

void *allocate(int64_t count, size_t size)
{
    void *memory = calloc(count > 0 ? (size_t)count : 1, size);
    if (!memory)
        complain("out of memory for %lld values", (long long)count);
    return memory;
}
