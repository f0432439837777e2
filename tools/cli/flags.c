#include "flags.h"

#include "commands.h"

#include <errno.h>
#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

int wrong_usage(const char *command, const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    note_failure("%s. See `clamp %s --help`", message, command);
    return EXIT_USAGE;
}

static bool is_word(const struct flag *flag)
{
    return flag->name[0] != '-';
}

static void print_help(const char *command, const struct flag *flags)
{
    printf("usage: clamp %s", command);
    for (const struct flag *flag = flags; flag->name; flag++)
        if (is_word(flag))
            printf(" %s", flag->value);
    printf(" [FLAGS]\n\n");
    for (const struct flag *flag = flags; flag->name; flag++) {
        int width = is_word(flag) ? printf("  %s", flag->value)
                                  : printf("  %s %s", flag->name, flag->value ? flag->value : "");
        printf("%*s%s\n", width < 32 ? 34 - width : 2, "", flag->help);
    }
}

int choice_position(const char *choices, const char *word)
{
    for (int position = 0; *choices; position++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && strncasecmp(choices, word, length) == 0)
            return position;
        choices += length + (choices[length] == '|');
    }
    return -1;
}

struct choice_name choice_name(const char *choices, int position)
{
    struct choice_name name;
    while (position-- > 0)
        choices = strchr(choices, '|') + 1;
    snprintf(name.chars, sizeof name.chars, "%.*s", (int)strcspn(choices, "|"), choices);
    return name;
}

static int read_value(const char *command, const struct flag *flag, const char *text)
{
    char *end = NULL;
    errno = 0;
    if (flag->text) {
        *flag->text = text;
    } else if (flag->repeats) {
        if (flag->repeats->count == MAX_REPEATS)
            return wrong_usage(command, "%s may be given %d times at most", flag->name,
                               MAX_REPEATS);
        flag->repeats->values[flag->repeats->count++] = text;
    } else if (flag->choice) {
        *flag->choice = choice_position(flag->value, text);
        if (*flag->choice < 0)
            return wrong_usage(command, "%s must be one of %s, not \"%s\"", flag->name, flag->value,
                               text);
    } else if (flag->count) {
        int64_t most = flag->most ? flag->most : INT32_MAX;
        *flag->count = strtoll(text, &end, 10);
        if (end == text || *end || errno || *flag->count < flag->least || *flag->count > most)
            return wrong_usage(command, "%s must be a whole number from %lld to %lld, not \"%s\"",
                               flag->name, (long long)flag->least, (long long)most, text);
    } else {
        *flag->number = strtod(text, &end);
        if (end == text || *end || !(*flag->number >= 0 && *flag->number <= FLT_MAX))
            return wrong_usage(command, "%s must be a number from 0 up, such as 0.001, not \"%s\"",
                               flag->name, text);
    }
    return EXIT_DONE;
}

static const struct flag *next_word(const struct flag *flag)
{
    while (flag->name && !is_word(flag))
        flag++;
    return flag;
}

/* Takes argv[*at], and its value if that is the next word. */
static int read_flag(const char *command, const struct flag *flag, int argc, char **argv, int *at)
{
    const char *given = argv[*at];
    size_t length = strcspn(given, "=");
    while (flag->name && (strlen(flag->name) != length || strncmp(flag->name, given, length) != 0))
        flag++;
    if (!flag->name)
        return wrong_usage(command, "unknown flag %.*s", (int)length, given);
    if (flag->on) {
        *flag->on = true;
        return given[length] ? wrong_usage(command, "%s takes no value", flag->name) : EXIT_DONE;
    }
    if (given[length])
        return read_value(command, flag, given + length + 1);
    if (*at + 1 == argc || strncmp(argv[*at + 1], "--", 2) == 0)
        return wrong_usage(command, "%s needs a value: %s", flag->name, flag->value);
    return read_value(command, flag, argv[++*at]);
}

bool parse_flags(const char *command, const struct flag *flags, int argc, char **argv, int *status)
{
    const struct flag *word = next_word(flags);
    *status = EXIT_DONE;
    for (int at = 0; at < argc && *status == EXIT_DONE; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(command, flags);
            return false;
        }
        if (argv[at][0] == '-') {
            *status = read_flag(command, flags, argc, argv, &at);
        } else if (word->name) {
            *status = read_value(command, word, argv[at]);
            word = next_word(word + 1);
        } else {
            *status = wrong_usage(command, "unexpected word \"%s\"", argv[at]);
        }
    }
    if (*status == EXIT_DONE && word->name && word->value[0] != '[')
        *status = wrong_usage(command, "%s is missing: %s", word->name, word->value);
    return *status == EXIT_DONE;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    if (!a || !b)
        return false;
    if (stat(a, &first) != 0 || stat(b, &second) != 0)
        return strcmp(a, b) == 0;
    return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool check_files_differ(const char *command, const struct flag *output, const struct flag *other,
                        int *status)
{
    char external[4096] = "";
    if (strcmp(other->name, "--model") == 0 && *other->text)
        snprintf(external, sizeof external, "%s.data", *other->text);
    if (!is_same_file(*output->text, *other->text) &&
        !(*external && is_same_file(*output->text, external)))
        return true;
    *status = wrong_usage(command, "%s and %s both name %s, which would be overwritten",
                          output->name, other->name, *output->text);
    return false;
}
