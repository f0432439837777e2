/* A stack of owned references, and the path that names the sites of ops. */
#ifndef CORE_SCOPE_H
#define CORE_SCOPE_H

#include <clamp/base.h>

/* A place on the stack to unwind to. */
struct scope_mark {
    size_t owned, depth, floor;
    int path;
};

struct scopes {
    void **owned;
    size_t owned_count, owned_capacity;
    struct scope_mark *open; /* where each of the user's scopes began */
    size_t depth, open_capacity;
    size_t floor; /* scopes below this depth were opened outside the running callback */
    int path;     /* a name id */
};

/* Library code marks, makes temporaries and unwinds. That cannot fail, and also ends any scopes
 * that a callback left open. */
struct scope_mark scope_mark(clamp_context *ctx);
void scope_unwind(clamp_context *ctx, struct scope_mark mark);

/* Hands one reference to the innermost scope. On failure it is dropped. */
bool scope_own(clamp_context *ctx, void *object);

/* Drops the newest reference that a scope holds to `object`. False if none does. */
bool scope_disown(clamp_context *ctx, void *object);

/* Removes the innermost scope that the user opened, and gives the mark to unwind to. */
bool scope_pop(clamp_context *ctx, struct scope_mark *mark);

void scopes_free(struct scopes *scopes);

#endif
