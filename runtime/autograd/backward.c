/* Runs the tape backwards, newest node first, so that sums always come in the same order. */
#include "autograd/watch.h"

#include <clamp/autograd.h>

#include <stdlib.h>

/* Readies a node for another term of its gradient. Returns whether it has one already. */
static bool open_total(clamp_context *ctx, struct node *node, scale_id scale)
{
    bool has_total = node->state == GRAD_PENDING;
    if (has_total && node->grad_factor)
        fail(ctx, CLAMP_ERROR_ORDER,
             "backward would add to gradients that are already unscaled or clipped. Do that after "
             "the last backward of a step");
    if (has_total && node->scale != scale)
        fail(ctx, CLAMP_ERROR_ORDER,
             "backward would add gradients with different loss scales. Scale every loss that "
             "reaches a parameter with the same scaler, update it only after the step, and clear "
             "unwanted gradients with clamp_optim_zero_grad");
    if (!has_total && clamp_ok(ctx)) {
        leaf_reset(node, GRAD_PENDING);
        node->scale = scale;
        node->blame = 0;
    }
    return has_total;
}

static void set_total(struct node *node, clamp_tensor *total)
{
    if (!total->storage)
        return;
    clamp_tensor *previous = node->grad;
    node->grad = object_ref(total);
    object_unref(previous);
}

/* A node's total may be a tensor that was handed to other nodes too. */
static bool owns_total(const struct node *node)
{
    const clamp_tensor *total = node->grad;
    return node->is_leaf || (tensor_is_unshared(total) && tensor_is_contiguous(total));
}

static clamp_tensor *writable_total(clamp_context *ctx, struct node *node, struct shape shape)
{
    if (clamp_ok(ctx) && !node->grad)
        set_total(node, tensor_new(ctx, node->grad_dtype, shape));
    else if (clamp_ok(ctx) && !owns_total(node))
        set_total(node, tensor_clone(node->grad, node->grad_dtype));
    return clamp_ok(ctx) ? node->grad : tensor_placeholder(ctx);
}

static void add_term(struct node *node, clamp_tensor *term, scale_id scale)
{
    clamp_context *ctx = term->ctx;
    if (open_total(ctx, node, scale))
        tensor_accumulate(writable_total(ctx, node, term->shape), term);
    else if (node->is_leaf)
        tensor_copy(writable_total(ctx, node, term->shape), term);
    else
        set_total(node, tensor_alias(tensor_as(term, node->grad_dtype)));
}

static scale_id outgoing_scale(const struct node *node)
{
    return node->applies_scale != UNSCALED ? node->applies_scale : node->scale;
}

bool grad_wanted(const struct op_call *call, int i)
{
    const struct node *input = i < call->input_count ? node_of(call)->inputs[i] : NULL;
    return clamp_ok(call->ctx) && node_takes_grad(call->ctx, input);
}

clamp_dtype grad_dtype(const struct op_call *call, int i)
{
    return node_of(call)->inputs[i]->grad_dtype;
}

void grad_add(struct op_call *call, int i, clamp_tensor *grad)
{
    if (clamp_ok(call->ctx) && !shape_equal(grad->shape, call->in[i]->shape))
        fail(call->ctx, CLAMP_ERROR_INTERNAL, "the gradient of %s has the shape %s, not %s",
             input_spec(call->op, i)->name, SHAPE_TEXT(grad->shape),
             SHAPE_TEXT(call->in[i]->shape));
    if (clamp_ok(call->ctx))
        add_term(node_of(call)->inputs[i], grad, outgoing_scale(node_of(call)));
}

clamp_tensor *grad_total(struct op_call *call, int i, bool *accumulate)
{
    struct node *input = node_of(call)->inputs[i];
    *accumulate = open_total(call->ctx, input, outgoing_scale(node_of(call)));
    return writable_total(call->ctx, input, call->in[i]->shape);
}

clamp_tensor *grad_total_or_zeros(struct op_call *call, int i)
{
    bool accumulate;
    clamp_tensor *total = grad_total(call, i, &accumulate);
    if (!accumulate)
        tensor_fill(total, 0);
    return total;
}

struct schedule {
    struct node **nodes;
    size_t count, capacity;
    uint64_t boundary; /* nodes up to this sequence belong to an outer backward */
};

static void enqueue(clamp_context *ctx, struct schedule *schedule, struct node *node)
{
    if (!node || node->is_leaf || node->queued)
        return;
    if (node->sequence <= schedule->boundary)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the function uses the result of %s, which needs a gradient. Pass it as an input",
             name_string(ctx, node->call.site));
    if (!clamp_ok(ctx) || !node_check_values(node) ||
        !RESERVE(ctx, schedule->nodes, schedule->capacity, schedule->count + 1))
        return;
    node->queued = true;
    schedule->nodes[schedule->count++] = node;
}

static int newest_first(const void *a, const void *b)
{
    const struct node *left = *(struct node *const *)a, *right = *(struct node *const *)b;
    return (left->sequence < right->sequence) - (left->sequence > right->sequence);
}

static struct schedule plan(clamp_context *ctx, struct node *root, uint64_t boundary)
{
    struct schedule schedule = {.boundary = boundary};
    enqueue(ctx, &schedule, root);
    for (size_t done = 0; done < schedule.count; done++)
        for (int i = 0; i < schedule.nodes[done]->call.input_count; i++)
            enqueue(ctx, &schedule, schedule.nodes[done]->inputs[i]);
    if (schedule.count > 0)
        qsort(schedule.nodes, schedule.count, sizeof(struct node *), newest_first);
    return schedule;
}

static void run_node(struct node *node, bool retain_graph)
{
    struct op_call *call = &node->call;
    clamp_context *ctx = call->ctx;
    if (node->grad && node->scale != UNSCALED && node->applies_scale != UNSCALED)
        fail(ctx, CLAMP_ERROR_ORDER,
             "backward: the loss has been through clamp_scaler_scale twice");
    if (node->grad && clamp_ok(ctx)) {
        const char *outer_activity = ctx->activity;
        ctx->activity = name_string(ctx, call->site);
        struct scope_mark mark = scope_mark(ctx);
        call->grad = node->grad;
        call->op->backward(call);
        const struct observer *observer = &autograd_state(ctx)->observer;
        if (observer->backward && clamp_ok(ctx))
            observer->backward(observer->user, node);
        call->grad = NULL;
        scope_unwind(ctx, mark);
        ctx->activity = outer_activity;
        if (!retain_graph)
            node_release_values(node);
    }
    object_unref(node->grad);
    node->grad = NULL;
    node->state = GRAD_NONE;
    node->queued = false;
}

static void run_schedule(struct schedule schedule, bool retain_graph,
                         const struct backward_watch *watch)
{
    if (watch)
        watch->planned(watch->user, schedule.nodes, schedule.count);
    for (size_t i = 0; i < schedule.count; i++) {
        run_node(schedule.nodes[i], retain_graph);
        if (watch)
            watch->passed(watch->user, i + 1);
    }
    free(schedule.nodes);
}

void backward_within(const struct op_call *container, clamp_tensor *output, uint64_t boundary)
{
    struct schedule schedule = plan(container->ctx, output->node, boundary);
    if (clamp_ok(container->ctx))
        add_term(output->node, container->grad, node_of(container)->scale);
    if (!output->node->blame)
        output->node->blame = node_of(container)->blame;
    run_schedule(schedule, false, NULL);
}

static bool check_root(const clamp_tensor *output, const clamp_tensor *grad)
{
    clamp_context *ctx = output->ctx;
    if (!tensor_requires_grad(output))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "backward: the loss depends on nothing that needs a gradient. Was it computed "
                    "under no-grad, detached, or from frozen parameters alone?");
    if (!grad)
        return tensor_count(output) == 1 ||
               fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "backward: the loss must have one element, but its shape is %s. Reduce it with "
                    "clamp_mean",
                    SHAPE_TEXT(output->shape));
    return tensor_check(ctx, grad, "backward: the gradient") &&
           (shape_equal(grad->shape, output->shape) ||
            fail(ctx, CLAMP_ERROR_ARGUMENT, "backward: the gradient's shape is %s, the output's %s",
                 SHAPE_TEXT(grad->shape), SHAPE_TEXT(output->shape)));
}

static bool run_backward(clamp_tensor *output, const clamp_backward_opts *given, double weight,
                         const struct backward_watch *watch)
{
    clamp_context *ctx = clamp_tensor_context(output);
    struct autograd *state = autograd_state(ctx);
    clamp_backward_opts opts = {CLAMP_BACKWARD_DEFAULTS};
    if (!tensor_check(ctx, output, "backward: the loss") ||
        !options_read(ctx, "clamp_backward_with", &opts, given) || !check_root(output, opts.grad))
        return false;
    if (state->modes.in_user_op)
        return fail(ctx, CLAMP_ERROR_ORDER, "backward cannot be called from an op's callback");

    struct schedule schedule = plan(ctx, output->node, 0);
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *seed =
        opts.grad ? tensor_alias(opts.grad) : tensor_new(ctx, CLAMP_F32, output->shape);
    if (!opts.grad)
        tensor_fill(seed, weight);
    if (clamp_ok(ctx))
        add_term(output->node, seed, UNSCALED);
    scope_unwind(ctx, mark);

    run_schedule(schedule, opts.retain_graph, watch);
    sites_restart(state);
    return clamp_ok(ctx);
}

bool backward_weighted(clamp_tensor *loss, double weight, const struct backward_watch *watch)
{
    return run_backward(loss, NULL, weight, watch);
}

bool clamp_backward_with(clamp_tensor *output, const clamp_backward_opts *opts)
{
    return run_backward(output, opts, 1, NULL);
}

bool clamp_backward(clamp_tensor *loss)
{
    return clamp_backward_with(loss, NULL);
}
