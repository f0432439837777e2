/* Runs the tape backwards, newest node first, so that sums always come in the same order. */
#include "autograd/cast.h"
#include "autograd/watch.h"

#include <clamp/autograd.h>

#include <stdlib.h>

static void set_total(struct node *node, clamp_tensor *total)
{
    if (!total->storage)
        return;
    clamp_tensor *previous = node->grad;
    node->grad = object_ref(total);
    object_unref(previous);
}

/* A sum of more than two terms is kept in fp32 and rounded once, when it is complete. In 16 bits it
 * would stop growing after a few hundred. */
static void widen_total(clamp_context *ctx, struct node *node)
{
    if (!clamp_ok(ctx) || node->grad->dtype == CLAMP_F32 || (node->terms < 2 && node->uses <= 2))
        return;
    clamp_tensor *wide = tensor_clone(node->grad, CLAMP_F32);
    if (node->is_leaf && clamp_ok(ctx)) {
        struct autograd *state = autograd_state(ctx);
        node->own_grad = object_ref(node->grad);
        node->next_widened = state->widened_leaves;
        state->widened_leaves = object_ref(node);
    }
    set_total(node, wide);
}

static void round_widened_leaves(struct autograd *state)
{
    for (struct node *leaf; (leaf = state->widened_leaves); object_unref(leaf)) {
        state->widened_leaves = leaf->next_widened;
        tensor_copy(leaf->own_grad, leaf->grad);
        object_unref(leaf->grad);
        leaf->grad = leaf->own_grad;
        leaf->own_grad = NULL;
    }
}

static void fail_on_mixed_scales(clamp_context *ctx)
{
    fail(ctx, CLAMP_ERROR_ORDER,
         "backward would add gradients with different loss scales. Scale every loss that "
         "reaches a parameter with the same scaler, update it only after the step, and clear "
         "unwanted gradients with clamp_optim_zero_grad");
}

/* Readies a node for another term of its gradient. Returns whether it has one already. */
static bool open_total(clamp_context *ctx, struct node *node, scale_id scale)
{
    bool has_total = node->state == GRAD_PENDING;
    if (has_total && node->grad_factor)
        fail(ctx, CLAMP_ERROR_ORDER,
             "backward would add to gradients that are already unscaled or clipped. Do that after "
             "the last backward of a step");
    if (has_total && node->scale != scale)
        fail_on_mixed_scales(ctx);
    if (!has_total && clamp_ok(ctx)) {
        leaf_reset(node, GRAD_PENDING);
        node->scale = scale;
        node->terms = 0;
        object_unref(node->blame);
        node->blame = NULL;
    }
    if (has_total)
        widen_total(ctx, node);
    node->terms += node->terms < 2;
    return has_total;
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

bool grad_is_spare(const struct op_call *call)
{
    const struct observer *observer = autograd_state(call->ctx)->pass.observer;
    return clamp_ok(call->ctx) && !(observer && observer->backward) && owns_total(node_of(call));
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

/* A probe must see the view's own gradient. */
clamp_tensor *grad_total_of_leaf(struct op_call *call, int i, bool *accumulate)
{
    const struct node *view = node_of(call)->inputs[i];
    const struct observer *observer = autograd_state(call->ctx)->pass.observer;
    if (view->is_leaf || view->is_result || view->uses != 1 || !view->call.op->same_view ||
        (observer && observer->backward))
        return NULL;
    struct node *leaf = view->inputs[0];
    if (!node_takes_grad(call->ctx, leaf) || !leaf->is_leaf)
        return NULL;
    *accumulate = open_total(call->ctx, leaf, outgoing_scale(node_of(call)));
    return view->call.op->same_view(&view->call,
                                    writable_total(call->ctx, leaf, view->call.in[0]->shape));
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
    if (!node || node->is_leaf)
        return;
    node->uses++;
    if (node->queued)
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

/* Moves the gradient of one of several results to their call. */
static void pass_to_call(struct node *result)
{
    struct node *node = result->inputs[0];
    if (node->state == GRAD_PENDING && node->scale != result->scale)
        fail_on_mixed_scales(result->call.ctx);
    node->state = GRAD_PENDING;
    node->scale = result->scale;
    node->call.grads[result->result_index] = object_ref(result->grad);
}

static void run_node(struct node *node, bool retain_graph)
{
    struct op_call *call = &node->call;
    clamp_context *ctx = call->ctx;
    if (node->scale != UNSCALED && node->applies_scale != UNSCALED)
        fail(ctx, CLAMP_ERROR_ORDER,
             "backward: the loss has been through clamp_scaler_scale twice");
    if (!clamp_ok(ctx))
        return;
    const char *outer_activity = ctx->activity;
    ctx->activity = name_string(ctx, call->site);
    struct scope_mark mark = scope_mark(ctx);
    round_values_again(node);
    const struct overflow_watch outer_watch = watch_overflows(ctx, call->site, true);
    if (node->grad)
        set_total(node, tensor_as(node->grad, node->grad_dtype));
    call->grad = node->grad;
    const struct observer *observer = autograd_state(ctx)->pass.observer;
    if (observer && observer->before_backward && clamp_ok(ctx))
        observer->before_backward(observer->user, node);
    if (node->is_result)
        pass_to_call(node);
    else if (clamp_ok(ctx))
        call->op->backward(call);
    ctx->device->watch = outer_watch;
    if (observer && observer->backward && clamp_ok(ctx))
        observer->backward(observer->user, node);
    call->grad = NULL;
    scope_unwind(ctx, mark);
    ctx->activity = outer_activity;
    if (!retain_graph)
        node_release_values(node);
}

static void leave_node(struct node *node)
{
    for (int i = 0; i < node->call.result_count; i++) {
        object_unref(node->call.grads[i]);
        node->call.grads[i] = NULL;
    }
    object_unref(node->grad);
    object_unref(node->blame);
    node->grad = NULL;
    node->blame = NULL;
    node->state = GRAD_NONE;
    node->queued = false;
    node->uses = 0;
}

static void run_schedule(struct schedule schedule, bool retain_graph,
                         const struct backward_watch *watch)
{
    if (watch)
        watch->planned(watch->user, schedule.nodes, schedule.count);
    for (size_t i = 0; i < schedule.count; i++) {
        if (schedule.nodes[i]->state == GRAD_PENDING)
            run_node(schedule.nodes[i], retain_graph);
        leave_node(schedule.nodes[i]);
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
        output->node->blame = object_ref(node_of(container)->blame);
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
    if (state->pass.in_user_op)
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
    round_widened_leaves(state);
    sites_restart(&state->sites);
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
