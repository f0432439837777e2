/* Activation checkpointing. */
#include "autograd/tape.h"

#include <clamp/autograd.h>

#include <stdlib.h>
#include <string.h>

struct recompute_attrs {
    clamp_tensor_fn *function;
    void *user;
};

/* All that decides what the function's ops do, besides their inputs. */
struct surroundings {
    struct object object;
    struct modes modes;
    struct random_state random;
    int path;
    size_t site_count;
    int site_uses[];
};

/* It belongs to the current scope. NULL on failure. */
static struct surroundings *capture(clamp_context *ctx)
{
    const struct autograd *state = autograd_state(ctx);
    size_t bytes = state->site_capacity * sizeof *state->site_uses;
    struct surroundings *now = object_new(ctx, sizeof *now + bytes, free);
    if (!now || !scope_own(ctx, now))
        return NULL;
    now->modes = state->modes;
    now->random = ctx->random;
    now->path = ctx->scopes.path;
    now->site_count = state->site_capacity;
    memcpy(now->site_uses, state->site_uses, bytes);
    return now;
}

static void restore(clamp_context *ctx, const struct surroundings *then)
{
    struct autograd *state = autograd_state(ctx);
    state->modes = then->modes;
    ctx->random = then->random;
    ctx->scopes.path = then->path;
    sites_restart(state);
    memcpy(state->site_uses, then->site_uses, then->site_count * sizeof *state->site_uses);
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
    struct autograd *state = autograd_state(call->ctx);
    const struct modes modes = state->modes;
    call->kept = call->recorded ? capture(call->ctx) : NULL;
    state->modes.no_grad_depth++;
    call->out = tensor_alias(call_function(call, NULL));
    state->modes = modes;
}

static void recompute_backward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    struct autograd *state = autograd_state(ctx);
    const struct surroundings *now = capture(ctx);
    if (!now)
        return;
    uint64_t boundary = state->nodes_made;
    struct scope_mark mark = scope_mark(ctx);
    restore(ctx, call->kept);
    state->modes.recomputing = true;
    clamp_tensor *result = object_ref(call_function(call, node_of(call)->inputs));
    scope_unwind(ctx, mark);
    restore(ctx, now);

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
