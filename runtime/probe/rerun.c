#include "probe/rerun.h"

#include <clamp/autograd.h>

#include <math.h>
#include <stdlib.h>

clamp_tensor *subject_forward(const struct subject *subject)
{
    clamp_context *ctx = subject->model->ctx;
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return object_ref(tensor_placeholder(ctx));
    const struct modes modes = state->modes;
    struct scope_mark mark = scope_mark(ctx);
    ctx->random = subject->random;
    state->trained = subject->model;
    sites_restart(state);
    clamp_autocast_begin(ctx, subject->precision, subject->level);

    clamp_tensor *loss = subject->loss_fn(subject->user);
    if (tensor_check(ctx, loss, "the result of the loss callback") && tensor_count(loss) != 1)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the loss must have one element, but its shape is %s. Reduce it with clamp_mean",
             SHAPE_TEXT(loss->shape));
    loss = object_ref(clamp_ok(ctx) ? loss : tensor_placeholder(ctx));
    state->modes = modes;
    scope_unwind(ctx, mark);
    return loss;
}

void subject_end(const struct subject *subject)
{
    struct autograd *state = autograd_state(subject->model->ctx);
    if (state)
        state->trained = NULL;
}

static void observe_forward(void *trace, const struct op_request *request,
                            const struct op_call *call)
{
    trace_forward(trace, request, call);
}

static void observe_backward(void *trace, struct node *node)
{
    trace_backward(trace, node);
}

static void run_pass(const struct subject *subject, double scale, struct trial *trial)
{
    clamp_context *ctx = subject->model->ctx;
    clamp_tensor *loss = subject_forward(subject);
    trial->loss = clamp_tensor_item(loss);
    trial->loss_record = trace_producer(&trial->trace, loss);

    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *seed = tensor_new(ctx, CLAMP_F32, loss->shape);
    tensor_fill(seed, scale);
    clamp_backward_with(loss, CLAMP_BACKWARD_OPTS(.grad = seed));
    scope_unwind(ctx, mark);
    object_unref(loss);
    subject_end(subject);
}

/* Judges a leaf's new gradient, and gives the leaf its old one back. */
static void collect(struct trial *trial, size_t index, struct node *leaf, const struct node *before)
{
    if (leaf->grad && trial->finite) {
        struct summary grad = summarise(leaf->grad);
        trial->finite &= non_finite_in(&grad) == 0;
    }
    if (!trial->blamed)
        trial->blamed = trace_blame(&trial->trace, leaf);
    if (trial->grads)
        trial->grads[index] = leaf->grad;
    else
        object_unref(leaf->grad);
    leaf->grad = before->grad;
    leaf->grad_dtype = before->grad_dtype;
    leaf->grad_factor = before->grad_factor;
    leaf->grad_limit = before->grad_limit;
    leaf->state = before->state;
    leaf->scale = before->scale;
    leaf->blame = before->blame;
}

struct trial trial_run(const struct subject *subject, struct trial_plan plan)
{
    clamp_context *ctx = subject->model->ctx;
    size_t count = subject->model->parameters.count;
    struct trial trial = {.loss = NAN, .trace = trace_new(ctx)};
    struct node *leaves = host_alloc(ctx, count, sizeof *leaves);
    trial.grads = plan.keep_grads ? host_alloc(ctx, count, sizeof(clamp_tensor *)) : NULL;
    trial.grad_count = trial.grads ? count : 0;
    if (!clamp_ok(ctx)) {
        free(leaves);
        return trial;
    }

    struct autograd *state = autograd_state(ctx);
    const struct observer observer = state->observer;
    const struct random_state random = ctx->random;
    trial.trace.results_only = plan.results_only;
    state->observer = (struct observer){plan.probed ? observe_forward : NULL,
                                        plan.probed && !plan.results_only ? observe_backward : NULL,
                                        &trial.trace};
    state->experiment = (struct experiment){true, plan.in_fp32, plan.pins, plan.pin_count};
    for (size_t i = 0; i < count; i++) {
        struct node *leaf = model_leaf(subject->model, i);
        leaves[i] = *leaf;
        leaf->grad = leaf->grad_factor = NULL;
        leaf->grad_dtype = CLAMP_F32; /* whatever an adopted parameter's own is */
        leaf->state = GRAD_NONE;
    }

    run_pass(subject, plan.scale, &trial);

    trial.finite = isfinite(trial.loss);
    for (size_t i = 0; i < count; i++)
        collect(&trial, i, model_leaf(subject->model, i), &leaves[i]);
    trial.finite &= clamp_ok(ctx);
    state->experiment = (struct experiment){0};
    state->observer = observer;
    ctx->random = random;
    free(leaves);
    return trial;
}

void trial_free(struct trial *trial)
{
    trace_free(&trial->trace);
    for (size_t i = 0; i < trial->grad_count; i++)
        object_unref(trial->grads[i]);
    free(trial->grads);
    *trial = (struct trial){0};
}

bool trial_is_finite(const struct subject *subject, struct trial_plan plan)
{
    struct trial trial = trial_run(subject, plan);
    bool finite = trial.finite;
    trial_free(&trial);
    return finite;
}

const struct record *first_divergence(const struct trial *mixed, const struct trial *exact)
{
    for (size_t i = 0; i < mixed->trace.count; i++) {
        const struct record *record = mixed->trace.records[i];
        const struct record *twin = trace_find(&exact->trace, record->site);
        if (twin && non_finite_in(&record->out.values) > non_finite_in(&twin->out.values))
            return record;
    }
    return NULL;
}
