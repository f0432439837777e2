/* Interned strings: each distinct name gets a small id, and a copy that lives with the context. */
#ifndef CORE_NAMES_H
#define CORE_NAMES_H

#include <clamp/base.h>

enum { MAX_NAME_LENGTH = 1023 }; /* of a scope path, a site or a parameter */

struct names {
    char **strings; /* by id - 1 */
    size_t count, capacity;
    int *slots; /* an open-addressed table of ids; 0 is free */
    size_t slot_count;
};

/* Id 0 is the empty name, which is also what running out of memory gives. */
int name_intern(clamp_context *ctx, const char *name);
int name_find(const clamp_context *ctx, const char *name); /* 0 if it was never interned */
int name_intern_joined(clamp_context *ctx, const char *first, const char *separator,
                       const char *second);
const char *name_string(const clamp_context *ctx, int id);
void names_free(struct names *names);

/* Whether `name` matches `pattern`, in which '*' stands for any run of characters. */
bool name_matches(const char *pattern, const char *name);

#endif
