/* Command-line flags, from a table that is also their help. Unlike getopt_long this takes no
 * abbreviations, which a later flag could make ambiguous. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include "console.h"

enum { MAX_REPEATS = 1000 };

/* The values of a flag that may be given again and again, and then NULL. */
struct repeats {
    int count;
    const char *values[MAX_REPEATS + 1];
};

/* Exactly one of the destinations is set. */
struct flag {
    const char *name;  /* "--steps"; without the dashes it is a word, such as a file, which is
                        * required unless its `value` is in [brackets] */
    const char *value; /* in the help. For a choice, the words to choose from: "a|b" */
    const char *help;
    bool *on;
    const char **text;
    struct repeats *repeats;
    int *choice;    /* the word's position in `value` */
    int64_t *count; /* from `least` to `most` */
    double *number; /* finite, and not negative */
    int64_t least, most;
};

/* Choices, in the order of clamp_dtype and clamp_overflow_mode. */
#define PRECISIONS "fp32|fp16|bf16"
#define OVERFLOW_MODES "skip|replay|heal"

/* clang-format off */
#define DEVICE_FLAG(to) \
    {"--device", "D", "an index, cpu, gpu or part of a name (default: $CLAMP_DEVICE, else the best)", .text = (to)}
#define JSON_FLAG(to) {"--json", NULL, "end the output with one line of JSON", .on = (to)}
/* clang-format on */

/* `flags` ends with a NULL name. False if the command is not to run: then *status is its exit
 * status, and the help or the mistake has been printed. */
bool parse_flags(const char *command, const struct flag *flags, int argc, char **argv, int *status);

/* `choices` reads "a|b|c". The position of a word, whatever its case, or -1; and the reverse. */
int choice_position(const char *choices, const char *word);
struct choice_name {
    char chars[32];
};
struct choice_name choice_name(const char *choices, int position);

/* Fails as parse_flags does if the file of `output` is that of another flag, or holds the external
 * data of the graph that it names. */
bool check_files_differ(const char *command, const struct flag *output, const struct flag *other,
                        int *status);

/* Reports a mistake in how `command` was called. Returns EXIT_USAGE. */
int wrong_usage(const char *command, const char *format, ...) PRINTF_LIKE(2);

#endif
