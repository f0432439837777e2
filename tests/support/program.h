/* Running the project's programs as a user would. */
#ifndef SUPPORT_PROGRAM_H
#define SUPPORT_PROGRAM_H

#include "support/files.h"

#include <jansson.h>
#include <sys/types.h>

/* Valid until the next run. */
struct outcome {
    int status; /* 128 + the signal, if one ended it */
    const char *out, *err;
    json_t *json; /* the last line of `out`; NULL if that is not JSON */
};

/* `program` is absolute, or below build/tools. Leading words of the form NAME=VALUE go to its
 * environment. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define CLAMP(...) program_wait(program_start("clamp", WORDS(__VA_ARGS__)))
pid_t program_start(const char *program, const char *const *words);
struct outcome program_wait(pid_t child);

/* Waits until the file exists and has `part`. False if the child ends first, or after minutes. */
bool wait_for_text(pid_t child, const char *path, const char *part);

int count_parts(const char *text, const char *part);

/* How many lines a --log has, or -1 unless they are those of steps 1, 2, 3 and so on. */
int steps_in_log(const char *path);

/* A safetensors file in the temporary folder: ARRAYS("name", {"x", tensor}, ...). */
#define ARRAYS(name, ...) write_arrays(name, (const clamp_named_tensor[]){__VA_ARGS__, {NULL}})
const char *write_arrays(const char *name, const clamp_named_tensor *arrays);

/* One tensor of a file. */
clamp_tensor *stored_tensor(const char *path, const char *name);

/* NaN if there is no such number. */
double json_field(const json_t *object, const char *key);

/* The exit status, and parts of what went to stderr. */
#define CHECK_EXIT(outcome, status, ...)                                                           \
    test_exit(outcome, status, WORDS(__VA_ARGS__), __FILE__, __LINE__)
bool test_exit(struct outcome outcome, int status, const char *const *parts, const char *file,
               int line);

#endif
