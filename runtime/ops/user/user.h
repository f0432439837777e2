/* The ops that a program has defined. They stay until the context closes, as tapes and traces point
 * to them. */
#ifndef OPS_USER_USER_H
#define OPS_USER_USER_H

#include "ops/elementwise/elementwise.h"

#include <clamp/user_op.h>

struct clamp_op {
    struct elementwise base; /* an op with callbacks uses only its descriptor and its prelude */
    clamp_context *ctx;
    int input_count;
    clamp_tensor *(*apply)(const clamp_op *op, const clamp_op_args *args);

    clamp_op_fn *forward, *backward;
    void *user;
};

/* A draft with its name and kind checked and filled in. `function` names the caller in errors. */
bool user_op_draft(clamp_context *ctx, const char *function, const char *name, clamp_op_kind kind,
                   clamp_op *draft);

/* Builds the draft's kernels, if `prelude` is not NULL, and registers a copy. Takes over `prelude`,
 * which goes before `file`. NULL on failure. */
clamp_op *user_op_finish(clamp_op *draft, const char *file, char *prelude);

/* Each in the order it was made; NULL past the end. */
const struct op *user_op_at(const clamp_context *ctx, int index);

#endif
