#include "ops/user/user.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(CLAMP_OP_MAX_INPUTS == MAX_INPUT_SPECS && CLAMP_OP_MAX_SAVED == MAX_SAVED &&
                   CLAMP_OP_MAX_CONSTANTS == MAX_CONSTANTS,
               "users' ops have the limits of ours");

enum { MAX_NAME = 64 };

struct user_ops {
    clamp_op **items;
    size_t count, capacity;
};

static void destroy_user_ops(void *self)
{
    struct user_ops *ops = self;
    for (size_t i = 0; i < ops->count; i++)
        free(ops->items[i]);
    free(ops->items);
}

const struct op *user_op_at(const clamp_context *ctx, int index)
{
    const struct user_ops *ops = ctx ? ctx->parts[PART_USER_OPS].state : NULL;
    return ops && (size_t)index < ops->count ? &ops->items[index]->base.op : NULL;
}

/* A name goes into sites, patterns and policy files, where other characters have meanings. */
static bool check_name(clamp_context *ctx, const char *function, const char *name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    if (!name || !*name || name[strspn(name, allowed)] || strlen(name) > MAX_NAME)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%s: an op's name is 1 to %d letters, digits and underscores, not \"%.100s\"",
                    function, MAX_NAME, name ? name : "");
    const struct op *taken; /* not ours: a later release must be free to add any */
    for (int i = 0; (taken = user_op_at(ctx, i)); i++)
        if (strcmp(taken->name, name) == 0)
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: there is already an op %s", function, name);
    return true;
}

bool user_op_draft(clamp_context *ctx, const char *function, const char *name, clamp_op_kind kind,
                   clamp_op *draft)
{
    static const enum op_class classes[] = {
        [CLAMP_OP_PLAIN] = OP_PLAIN,
        [CLAMP_OP_PRODUCT] = OP_PRODUCT,
        [CLAMP_OP_WIDE_RANGE] = OP_WIDE_RANGE,
        [CLAMP_OP_REDUCTION] = OP_REDUCTION,
    };
    if (!clamp_ok(ctx) || !check_name(ctx, function, name))
        return false;
    if ((size_t)kind >= COUNT_OF(classes))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: %d is not a clamp_op_kind", function,
                    (int)kind);
    *draft = (clamp_op){
        .base.op = {name_string(ctx, name_intern(ctx, name)), classes[kind], .is_users = true},
        .ctx = ctx};
    return clamp_ok(ctx);
}

clamp_op *user_op_finish(clamp_op *draft, const char *file, char *prelude)
{
    clamp_context *ctx = draft->ctx;
    if (prelude && clamp_ok(ctx)) {
        draft->base.prelude = prelude_copy(ctx, prelude);
        program_build(ctx,
                      (struct kernel_id){file, NULL, draft->base.prelude, draft->base.op.name});
    }
    free(prelude);
    struct user_ops *ops =
        clamp_ok(ctx) ? context_part(ctx, PART_USER_OPS, sizeof *ops, destroy_user_ops) : NULL;
    clamp_op *op =
        ops && host_reserve(ctx, &ops->items, &ops->capacity, ops->count + 1, sizeof(clamp_op *))
            ? host_copy(ctx, draft, sizeof *draft)
            : NULL;
    if (op)
        ops->items[ops->count++] = op;
    return op;
}

static bool check_args(const clamp_op *op, const clamp_op_args *args)
{
    const char *name = op->base.op.name;
    bool has_input = false;
    for (int i = 0; i < CLAMP_OP_MAX_INPUTS; i++) {
        if (args->inputs[i] && i >= op->input_count)
            return fail(op->ctx, CLAMP_ERROR_ARGUMENT, "%s takes %d input%s, but was given more",
                        name, op->input_count, op->input_count == 1 ? "" : "s");
        if (args->inputs[i] && args->inputs[i]->ctx != op->ctx)
            return fail(op->ctx, CLAMP_ERROR_ARGUMENT, "%s: input %d belongs to another context",
                        name, i);
        has_input |= args->inputs[i] != NULL;
    }
    if (!has_input)
        return fail(op->ctx, CLAMP_ERROR_ARGUMENT, "%s was given no input", name);
    return !args->settings == (args->settings_size == 0) ||
           fail(op->ctx, CLAMP_ERROR_ARGUMENT,
                "%s: give both settings and settings_size, or neither", name);
}

clamp_tensor *clamp_op_apply(const clamp_op *op, const clamp_op_args *given)
{
    /* The first input is in every version of the struct, so it can be read before the size is
     * checked. */
    clamp_context *ctx = op ? op->ctx : clamp_tensor_context(given ? given->inputs[0] : NULL);
    clamp_op_args args = {CLAMP_OP_ARGS_DEFAULTS};
    if (!op)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_op_apply: the op is NULL");
    if (!op || !options_read(ctx, "clamp_op_apply", &args, given) || !check_args(op, &args))
        return tensor_placeholder(ctx);
    return op->apply(op, &args);
}
