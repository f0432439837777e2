/* Running this program again, so that a crash or a hang ends only the child. */
#ifndef CLI_CHILD_H
#define CLI_CHILD_H

#include "console.h"

struct child_result {
    json_t *json; /* the last line of its stdout, for the caller to free; NULL on failure */
    bool timed_out;
    char failure[256]; /* such as "crashed (Segmentation fault)", or the "error" of its JSON */
};

/* `words` end with NULL. The child's stderr is dropped, and it is stopped after `seconds`. */
struct child_result run_child(const char *const *words, double seconds);

#endif
