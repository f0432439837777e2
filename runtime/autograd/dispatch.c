#include "autograd/cast.h"
#include "autograd/evaluation.h"

#include <stdlib.h>

enum { MAX_INPUTS_IN_MESSAGES = 8 };

void op_record_error(const struct op_call *call, const char *format, ...)
{
    struct text message = {0};
    va_list args;
    va_start(args, format);
    text_add_list(&message, format, args);
    va_end(args);

    const char *separator = " (";
    for (int i = 0; i < call->input_count && i < MAX_INPUTS_IN_MESSAGES; i++) {
        const clamp_tensor *input = call->in[i];
        if (input) {
            text_add(&message, "%s%s: %s %s", separator, input_spec(call->op, i)->name,
                     clamp_dtype_name(input->dtype), SHAPE_TEXT(input->shape));
            separator = ", ";
        }
    }
    fail(call->ctx, CLAMP_ERROR_ARGUMENT, "%s)", message.chars);
}

static bool check_input(clamp_context *ctx, const clamp_tensor *input,
                        const struct input_spec *spec)
{
    static const char *const allowed[] = {
        [IN_FLOAT] = "a float type",
        [IN_I32] = "i32",
        [IN_U8] = "u8",
        [IN_FLOAT | IN_I32] = "a float type or i32",
        [IN_FLOAT | IN_U8] = "a float type or u8",
        [IN_I32 | IN_U8] = "i32 or u8",
    };
    if (!input)
        return (spec->flags & IN_OPTIONAL) || tensor_check(ctx, NULL, spec->name);
    if (!tensor_check(ctx, input, spec->name))
        return false;
    unsigned kind = input->dtype == CLAMP_I32  ? IN_I32
                    : input->dtype == CLAMP_U8 ? IN_U8
                                               : IN_FLOAT;
    return (spec->flags & kind) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "%s is %s, but must be %s. Convert it with clamp_cast",
                spec->name, clamp_dtype_name(input->dtype), allowed[spec->flags & IN_ANY]);
}

static bool should_record(const struct autograd *state, const struct op_request *request)
{
    if (!request->op->backward || state->pass.modes.no_grad_depth > 0 || state->pass.unrecorded)
        return false;
    if (request->op->policy == OP_CONTAINER)
        return true; /* it may use parameters that are not among its inputs */
    for (int i = 0; i < request->input_count; i++)
        if (tensor_requires_grad(request->inputs[i]) &&
            !(input_spec(request->op, i)->flags & IN_NO_GRAD))
            return true;
    return false;
}

static void compute(const struct op_request *request, struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct overflow_watch outer = watch_overflows(ctx, call->site, false);
    for (int i = 0; i < call->input_count; i++)
        call->in[i] = cast_input(call, i, request->inputs[i]);
    if (clamp_ok(ctx))
        call->op->forward(call);
    ctx->device->watch = outer;
}

static void run(struct autograd *state, const struct op_request *request, struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    for (int i = 0; i < call->input_count; i++) {
        bool is_constant = i < MAX_CONSTANTS && (request->constant_inputs >> i & 1);
        if (!is_constant && !check_input(ctx, request->inputs[i], input_spec(call->op, i)))
            return;
    }

    call->dtype = policy_choose(ctx, state, request, call->site);
    call->recorded = should_record(state, request);
    if (evaluation_checks(state, request, call->dtype))
        evaluation_compute(request, call, compute);
    else
        compute(request, call);
    if (!clamp_ok(ctx))
        return;

    for (int i = 0; i < call->input_count && clamp_ok(ctx); i++)
        if (call->out == request->inputs[i])
            call->out = tensor_alias(call->out); /* the result needs a node of its own */
    if (call->result_count > 0)
        call->out = call->results[0];
    const struct observer *observer = state->pass.observer;
    if (observer && observer->forward && clamp_ok(ctx))
        observer->forward(observer->user, request, call);
    if (clamp_ok(ctx) && call->recorded && call->out && dtype_is_float(call->out->dtype))
        tape_record(state, call, request->inputs, request->attrs_size);
}

static int next_site(clamp_context *ctx, struct autograd *state, const struct op *op)
{
    const struct pass *pass = &state->pass;
    bool always_named = pass->trained || state->anomaly_observer.forward;
    struct sites *sites = &state->sites;
    int site = sites_next(ctx, sites, op->name, always_named, pass->site_log);
    if (pass->source && RESERVE(ctx, sites->sources, sites->source_capacity, (size_t)site + 1))
        sites->sources[site] = pass->source;
    return site;
}

/* Ends the op's scope, and moves its results to the caller's. */
static void hand_over(clamp_context *ctx, struct scope_mark mark, clamp_tensor **results, int count)
{
    for (int i = 0; i < count; i++)
        results[i] = clamp_ok(ctx) ? object_ref(results[i]) : NULL;
    scope_unwind(ctx, mark);
    for (int i = 0; i < count; i++)
        if (!results[i] || !scope_own(ctx, results[i]))
            results[i] = tensor_placeholder(ctx);
}

clamp_tensor *dispatch(const struct op_request *request)
{
    clamp_context *ctx = tensors_context(request->inputs, request->input_count);
    struct autograd *state = autograd_state(ctx);
    for (int i = 0; i < request->result_count; i++)
        request->results[i] = tensor_placeholder(ctx);
    if (!ctx || !clamp_ok(ctx))
        return tensor_placeholder(ctx);

    struct op_call call = {
        .ctx = ctx,
        .op = request->op,
        .site = next_site(ctx, state, request->op),
        .attrs = request->attrs,
        .input_count = request->input_count,
        .in = host_alloc(ctx, (size_t)request->input_count, sizeof(clamp_tensor *)),
        .result_count = request->result_count,
        .results = request->results,
    };
    const char *outer_activity = ctx->activity;
    ctx->activity = name_string(ctx, call.site);
    struct scope_mark mark = scope_mark(ctx);
    if (clamp_ok(ctx))
        run(state, request, &call);

    clamp_tensor **results = call.result_count > 0 ? call.results : &call.out;
    hand_over(ctx, mark, results, (int)max64(call.result_count, 1));
    keep_values_once(results[0]->node);
    ctx->activity = outer_activity;
    free(call.in);
    return results[0];
}
