/* Anomaly mode: probes on every op of the manual loop. */
#include "amp/scaler.h"
#include "diagnose/explain.h"

struct anomaly {
    clamp_anomaly_opts opts;
    struct trace trace;
    bool scale_can_fall; /* of the backward that is running */
};

static void destroy_anomaly(void *state)
{
    trace_free(&((struct anomaly *)state)->trace);
}

__attribute__((noinline)) void clamp_anomaly_breakpoint(const clamp_diagnosis *diagnosis)
{
    __asm__ volatile("" : : "r"(diagnosis) : "memory"); /* so that the call is never dropped */
}

static void raise_alarm(const struct anomaly *anomaly, struct finding finding)
{
    clamp_context *ctx = anomaly->trace.ctx;
    const struct incident incident = {finding, .action = anomaly->opts.stop ? CLAMP_ACTION_STOPPED
                                                                            : CLAMP_ACTION_NONE};
    struct diagnosis *diagnosis = finding.record ? diagnosis_new(ctx, &incident) : NULL;
    if (!diagnosis)
        return;
    if (!anomaly->opts.stop)
        diagnosis_log(ctx, diagnosis);
    clamp_anomaly_breakpoint(&diagnosis->public);
    if (anomaly->opts.on_anomaly)
        anomaly->opts.on_anomaly(anomaly->opts.user, &diagnosis->public);
    if (anomaly->opts.stop) {
        ctx->activity = NULL; /* the message names the site itself */
        fail(ctx, CLAMP_ERROR_NUMERIC, "%s", diagnosis->public.message);
    }
    object_unref(diagnosis);
}

static void watch_forward(void *user, const struct op_request *request, const struct op_call *call)
{
    struct anomaly *anomaly = user;
    const struct record *record = trace_forward(&anomaly->trace, request, call);
    if (trace_resolve(&anomaly->trace) && record && !autograd_state(call->ctx)->pass.recomputing)
        raise_alarm(anomaly, find_anomaly(record, false));
}

static void watch_backward(void *user, struct node *node)
{
    struct anomaly *anomaly = user;
    if (node->applies_scale != UNSCALED)
        anomaly->scale_can_fall = scale_is_above_floor(&node->call);
    const struct record *record = trace_backward(&anomaly->trace, node);
    if (!trace_resolve(&anomaly->trace) || !record || !record->made_bad_grad)
        return;

    bool scaled = node->scale != UNSCALED || node->applies_scale != UNSCALED;
    const struct operand *grad = &record->bad_grad;
    bool in_16_bits = dtype_is_16_bit(grad->dtype) || dtype_is_16_bit(record->dtype);
    struct finding finding = find_anomaly(record, true);
    if (!(scaled && anomaly->scale_can_fall && in_16_bits && !finding.zeros))
        raise_alarm(anomaly, finding);
}

bool clamp_anomaly_begin(clamp_context *ctx, const clamp_anomaly_opts *given)
{
    clamp_anomaly_opts opts = {CLAMP_ANOMALY_DEFAULTS};
    if (!options_read(ctx, "clamp_anomaly_begin", &opts, given))
        return false;
    struct anomaly *anomaly = context_part(ctx, PART_ANOMALY, sizeof *anomaly, destroy_anomaly);
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return false;
    if (state->pass.is_rerun)
        return true; /* the callback of a batch that is being probed already */
    trace_free(&anomaly->trace);
    *anomaly = (struct anomaly){opts, trace_new(ctx)};
    state->anomaly_observer = (struct observer){watch_forward, watch_backward, anomaly};
    return true;
}

void clamp_anomaly_end(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    if (state && !state->pass.is_rerun)
        state->anomaly_observer = (struct observer){0};
}
