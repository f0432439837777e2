/* Activation checkpointing. */
#include "autograd/tape.h"

#include <clamp/autograd.h>

#include <stdlib.h>

struct recompute_attrs {
    clamp_tensor_fn *function;
    void *user;
};

/* How the function's first call began. Counted. */
struct block_start {
    struct object object;
    struct modes modes;
    struct random_state random;
    int path;
    struct site_counts sites;
};

static void destroy_start(void *self)
{
    free(((struct block_start *)self)->sites.items);
    free(self);
}

/* It belongs to the current scope. NULL on failure. */
static struct block_start *capture_start(clamp_context *ctx, const struct pass *pass)
{
    struct block_start *start = object_new(ctx, sizeof *start, destroy_start);
    if (!start || !scope_own(ctx, start))
        return NULL;
    start->modes = pass->modes;
    start->random = ctx->random;
    start->path = ctx->scopes.path;
    return start;
}

/* On handles of its own, which in backward lead to the inputs' nodes. */
static clamp_tensor *call_function(const struct op_call *call, struct node *const *nodes)
{
    clamp_context *ctx = call->ctx;
    const struct recompute_attrs *attrs = call->attrs;
    clamp_tensor **inputs = host_alloc(ctx, (size_t)call->input_count, sizeof(clamp_tensor *));
    for (int i = 0; inputs && i < call->input_count; i++) {
        inputs[i] = tensor_alias(call->in[i]);
        if (nodes && clamp_ok(ctx))
            inputs[i]->node = object_ref(nodes[i]);
    }
    clamp_tensor *result = clamp_ok(ctx) ? attrs->function(attrs->user, inputs) : NULL;
    free(inputs);
    return tensor_check(ctx, result, "the function's result") ? result : tensor_placeholder(ctx);
}

static void recompute_forward(struct op_call *call)
{
    struct pass_frame frame;
    struct pass *pass = pass_push(call->ctx, &frame);
    struct block_start *start = call->kept = call->recorded ? capture_start(call->ctx, pass) : NULL;
    if (start)
        pass->site_log = &start->sites;
    pass->unrecorded = true;
    call->out = tensor_alias(call_function(call, NULL));
    pass_pop(call->ctx, &frame);
}

static void recompute_backward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct block_start *start = call->kept;
    uint64_t boundary = autograd_state(ctx)->nodes_made;
    struct scope_mark mark = scope_mark(ctx);
    struct pass_frame frame;
    struct pass *pass = pass_push_rerun(ctx, &frame, start->random, &start->sites);
    pass->modes = start->modes;
    pass->recomputing = true;
    ctx->scopes.path = start->path;
    clamp_tensor *result = object_ref(call_function(call, node_of(call)->inputs));
    pass_pop(ctx, &frame);
    scope_unwind(ctx, mark);

    if (clamp_ok(ctx) && !shape_equal(result->shape, call->out->shape))
        op_fail(call, "the function gave %s the first time, and %s now",
                SHAPE_TEXT(call->out->shape), SHAPE_TEXT(result->shape));
    if (clamp_ok(ctx) && tensor_requires_grad(result))
        backward_within(call, result, boundary);
    object_unref(result);
}

clamp_tensor *clamp_recompute(clamp_tensor_fn *function, void *user, clamp_tensor *const *inputs,
                              int input_count)
{
    static const struct op recompute_op = {
        .name = "recompute",
        .policy = OP_CONTAINER,
        .inputs = {{"input", IN_ANY | IN_AS_IS | IN_REPEATS, ANY_GRAD}},
        .forward = recompute_forward,
        .backward = recompute_backward,
    };
    if (!inputs || input_count < 1)
        return NULL;
    if (!function)
        fail(clamp_tensor_context(inputs[0]), CLAMP_ERROR_ARGUMENT,
             "clamp_recompute: the function is NULL");
    struct recompute_attrs attrs = {function, user};
    return DISPATCH(&recompute_op, .inputs = inputs, .input_count = input_count, ATTRS(attrs));
}
