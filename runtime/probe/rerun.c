#include "probe/rerun.h"

#include "probe/parameter_override.h"

#include <clamp/autograd.h>

#include <math.h>
#include <stdlib.h>

/* A parameter during the rerun. */
struct borrowed_leaf {
    struct node before;
    struct blame *blame; /* counted */
    struct pending_difference difference;
};

struct running {
    const struct rerun_opts *opts;
    struct rerun *rerun;
};

static void observe_forward(void *user, const struct op_request *request,
                            const struct op_call *call)
{
    const struct running *running = user;
    if (running->opts->probed)
        trace_forward(&running->rerun->trace, request, call);
    if (running->opts->sampled)
        samples_add_result(&running->rerun->samples, call);
}

static void observe_backward(void *user, struct node *node)
{
    const struct running *running = user;
    trace_backward(&running->rerun->trace, node);
}

static void sample_gradient(void *user, struct node *node)
{
    const struct running *running = user;
    samples_add_gradient(&running->rerun->samples, node);
}

static void borrow_leaf(struct node *leaf, struct borrowed_leaf *borrowed, bool overwrites_grad)
{
    borrowed->before = *leaf;
    leaf->grad = overwrites_grad ? object_ref(leaf->grad) : NULL;
    leaf->grad_factor = NULL;
    leaf->grad_dtype = CLAMP_F32; /* whatever an adopted parameter's own is */
    leaf->state = GRAD_NONE;
    leaf->blame = NULL;
}

/* Gives the rerun's gradient, with its reference; NULL if there is none. */
static clamp_tensor *return_leaf(struct node *leaf, struct borrowed_leaf *borrowed)
{
    clamp_tensor *grad = leaf->state == GRAD_PENDING ? object_ref(leaf->grad) : NULL;
    object_unref(leaf->grad);
    borrowed->blame = leaf->blame;
    borrowed->before.object = leaf->object;
    *leaf = borrowed->before;
    return grad;
}

/* By name id. To be freed by the caller. */
static bool *flags_of(clamp_context *ctx, struct pins pins, size_t *capacity)
{
    bool *pinned = NULL;
    for (size_t i = 0; i < pins.count && RESERVE(ctx, pinned, *capacity, (size_t)pins.sites[i] + 1);
         i++)
        pinned[pins.sites[i]] = true;
    return pinned;
}

/* Enqueues forward and backward, and gives the probe of the loss. `flags_slot` gets the slot of the
 * overflow flags. */
static struct probe run_pass(const struct batch *batch, const struct rerun_opts *opts,
                             struct rerun *rerun, int64_t *flags_slot)
{
    clamp_context *ctx = batch->model->ctx;
    struct running running = {opts, rerun};
    const struct observer observer = {observe_forward,
                                      opts->probed && !opts->results_only ? observe_backward : NULL,
                                      &running, opts->sampled ? sample_gradient : NULL};
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *flags = tensor_zeros(ctx, CLAMP_I32, SHAPE(sizeof rerun->flags / sizeof(int)));
    struct parameter_override override = {0};
    /* Ops in fp32 read the masters anyway. Only gradients need the parameters themselves in fp32.
     */
    if ((opts->in_fp32 && !opts->forward_only) || batch->overrides_parameters)
        override = parameter_override_begin(
            batch->model, opts->in_fp32 ? CLAMP_F32 : batch->precision, batch->level);
    struct pass_frame frame;
    struct pass *pass = pass_push_rerun(ctx, &frame, batch->random, NULL);
    pass->observer = &observer;
    pass->overflow_flags = clamp_ok(ctx) ? flags : NULL;
    pass->unrecorded = opts->forward_only;
    pass->in_fp32 = opts->in_fp32;
    pass->pinned_capacity = 0;
    bool *pinned = flags_of(ctx, opts->pins, &pass->pinned_capacity);
    pass->pinned = pinned;

    clamp_tensor *loss = batch_forward(batch);
    struct probe probe = probe_start(&rerun->trace.readback, loss);
    rerun->loss_record = trace_producer(&rerun->trace, loss);
    clamp_tensor *seed = tensor_new(ctx, CLAMP_F32, loss->shape);
    tensor_fill(seed, opts->scale);
    if (!opts->forward_only)
        clamp_backward_with(loss, CLAMP_BACKWARD_OPTS(.grad = seed));
    object_unref(loss);
    *flags_slot = readback_take(&rerun->trace.readback, tensor_count(flags));
    tensor_copy(readback_view(&rerun->trace.readback, *flags_slot, tensor_count(flags)), flags);

    pass_pop(ctx, &frame);
    free(pinned);
    parameter_override_end(&override);
    scope_unwind(ctx, mark);
    return probe;
}

/* Gives the leaves their own gradients back, and one probe of all the rerun's. */
static struct probe collect_grads(const struct batch *batch, const struct rerun_opts *opts,
                                  struct rerun *rerun, struct borrowed_leaf *leaves)
{
    struct readback *readback = &rerun->trace.readback;
    struct probe probe = probe_start(readback, NULL);
    for (size_t i = 0; i < rerun->parameter_count; i++) {
        clamp_tensor *grad = return_leaf(model_leaf(batch->model, i), &leaves[i]);
        probe_add(readback, &probe, grad);
        if (opts->sampled)
            samples_add_parameter(&rerun->samples, grad);
        if (opts->compare_with && clamp_ok(readback->ctx))
            leaves[i].difference = difference_start(readback, grad, opts->scale,
                                                    opts->compare_with->parameters[i].grad);
        rerun->parameters[i] =
            (struct rerun_parameter){grad != NULL, opts->keep_grads ? object_ref(grad) : NULL};
        object_unref(grad);
    }
    return probe;
}

static double value_of(struct summary scalar)
{
    return scalar.plus_infinities ? INFINITY : scalar.minus_infinities ? -INFINITY : scalar.max;
}

struct rerun rerun_batch(const struct batch *batch, struct rerun_opts opts)
{
    clamp_context *ctx = batch->model->ctx;
    size_t count = batch->model->parameters.count;
    struct rerun rerun = {.loss = NAN, .samples = {{ctx}}, .trace = trace_new(ctx)};
    rerun.trace.results_only = opts.results_only;
    struct borrowed_leaf *leaves = host_alloc(ctx, count, sizeof *leaves);
    rerun.parameters = host_alloc(ctx, count, sizeof *rerun.parameters);
    if (!leaves || !rerun.parameters || !clamp_ok(ctx)) {
        free(leaves);
        return rerun;
    }

    rerun.parameter_count = count;
    for (size_t i = 0; i < count; i++)
        borrow_leaf(model_leaf(batch->model, i), &leaves[i],
                    batch->grads_are_spare && !opts.keep_grads);
    int64_t flags_slot;
    struct probe loss = run_pass(batch, &opts, &rerun, &flags_slot);
    struct probe grads = collect_grads(batch, &opts, &rerun, leaves);
    trace_resolve(&rerun.trace);
    readback_read(&rerun.samples.readback);

    const struct readback *readback = &rerun.trace.readback;
    const struct summary all_grads = probe_summary(readback, grads);
    readback_get(readback, flags_slot, &rerun.flags, sizeof rerun.flags);
    rerun.loss = value_of(probe_summary(readback, loss));
    rerun.finite = isfinite(rerun.loss) && non_finite_in(&all_grads) == 0 && clamp_ok(ctx);
    for (size_t i = 0; i < count; i++) {
        if (!rerun.blamed)
            rerun.blamed = trace_blame(&rerun.trace, leaves[i].blame);
        object_unref(leaves[i].blame);
        rerun.parameters[i].difference = difference_finish(readback, leaves[i].difference);
    }
    free(leaves);
    return rerun;
}

void rerun_free(struct rerun *rerun)
{
    trace_free(&rerun->trace);
    samples_free(&rerun->samples);
    for (size_t i = 0; i < rerun->parameter_count; i++)
        object_unref(rerun->parameters[i].grad);
    free(rerun->parameters);
    *rerun = (struct rerun){0};
}

bool rerun_is_finite(const struct batch *batch, struct rerun_opts opts)
{
    struct rerun rerun = rerun_batch(batch, opts);
    bool finite = rerun.finite;
    rerun_free(&rerun);
    return finite;
}
