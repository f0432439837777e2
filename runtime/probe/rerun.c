#include "probe/rerun.h"

#include <clamp/autograd.h>

#include <math.h>
#include <stdlib.h>

clamp_tensor *batch_forward(const struct batch *batch)
{
    clamp_context *ctx = batch->model->ctx;
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return object_ref(tensor_placeholder(ctx));
    const struct modes modes = state->modes;
    struct scope_mark mark = scope_mark(ctx);
    ctx->random = batch->random;
    state->trained = batch->model;
    sites_restart(state);
    clamp_autocast_begin(ctx, batch->precision, batch->level);

    clamp_tensor *loss = batch->loss_fn(batch->user);
    if (tensor_check(ctx, loss, "the result of the loss callback") && tensor_count(loss) != 1)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the loss must have one element, but its shape is %s. Reduce it with clamp_mean",
             SHAPE_TEXT(loss->shape));
    loss = object_ref(clamp_ok(ctx) ? loss : tensor_placeholder(ctx));
    state->modes = modes;
    scope_unwind(ctx, mark);
    return loss;
}

void batch_end(const struct batch *batch)
{
    struct autograd *state = autograd_state(batch->model->ctx);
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

static void run_pass(const struct batch *batch, double scale, struct rerun *rerun)
{
    clamp_context *ctx = batch->model->ctx;
    clamp_tensor *loss = batch_forward(batch);
    rerun->loss = clamp_tensor_item(loss);
    rerun->loss_record = trace_producer(&rerun->trace, loss);

    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *seed = tensor_new(ctx, CLAMP_F32, loss->shape);
    tensor_fill(seed, scale);
    clamp_backward_with(loss, CLAMP_BACKWARD_OPTS(.grad = seed));
    scope_unwind(ctx, mark);
    object_unref(loss);
    batch_end(batch);
}

/* Judges a leaf's new gradient, and gives the leaf its old one back. */
static void collect(struct rerun *rerun, size_t index, struct node *leaf, const struct node *before)
{
    if (leaf->grad && rerun->finite) {
        struct summary grad = summarise(leaf->grad);
        rerun->finite &= non_finite_in(&grad) == 0;
    }
    if (!rerun->blamed)
        rerun->blamed = trace_blame(&rerun->trace, leaf);
    if (rerun->grads)
        rerun->grads[index] = leaf->grad;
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

struct rerun rerun_batch(const struct batch *batch, struct rerun_opts plan)
{
    clamp_context *ctx = batch->model->ctx;
    size_t count = batch->model->parameters.count;
    struct rerun rerun = {.loss = NAN, .trace = trace_new(ctx)};
    struct node *leaves = host_alloc(ctx, count, sizeof *leaves);
    rerun.grads = plan.keep_grads ? host_alloc(ctx, count, sizeof(clamp_tensor *)) : NULL;
    rerun.grad_count = rerun.grads ? count : 0;
    if (!clamp_ok(ctx)) {
        free(leaves);
        return rerun;
    }

    struct autograd *state = autograd_state(ctx);
    const struct observer observer = state->observer;
    const struct random_state random = ctx->random;
    rerun.trace.results_only = plan.results_only;
    state->observer = (struct observer){plan.probed ? observe_forward : NULL,
                                        plan.probed && !plan.results_only ? observe_backward : NULL,
                                        &rerun.trace};
    state->experiment = (struct experiment){true, plan.in_fp32, plan.pins, plan.pin_count};
    for (size_t i = 0; i < count; i++) {
        struct node *leaf = model_leaf(batch->model, i);
        leaves[i] = *leaf;
        leaf->grad = leaf->grad_factor = NULL;
        leaf->grad_dtype = CLAMP_F32; /* whatever an adopted parameter's own is */
        leaf->state = GRAD_NONE;
    }

    run_pass(batch, plan.scale, &rerun);

    rerun.finite = isfinite(rerun.loss);
    for (size_t i = 0; i < count; i++)
        collect(&rerun, i, model_leaf(batch->model, i), &leaves[i]);
    rerun.finite &= clamp_ok(ctx);
    state->experiment = (struct experiment){0};
    state->observer = observer;
    ctx->random = random;
    free(leaves);
    return rerun;
}

void rerun_free(struct rerun *rerun)
{
    trace_free(&rerun->trace);
    for (size_t i = 0; i < rerun->grad_count; i++)
        object_unref(rerun->grads[i]);
    free(rerun->grads);
    *rerun = (struct rerun){0};
}

bool rerun_is_finite(const struct batch *batch, struct rerun_opts plan)
{
    struct rerun rerun = rerun_batch(batch, plan);
    bool finite = rerun.finite;
    rerun_free(&rerun);
    return finite;
}

const struct record *first_divergence(const struct rerun *mixed, const struct rerun *fp32)
{
    for (size_t i = 0; i < mixed->trace.count; i++) {
        const struct record *record = mixed->trace.records[i];
        const struct record *in_fp32 = trace_find(&fp32->trace, record->site);
        if (in_fp32 && non_finite_in(&record->out.values) > non_finite_in(&in_fp32->out.values))
            return record;
    }
    return NULL;
}
