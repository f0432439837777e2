#include "probe/trace.h"

#include <math.h>
#include <stdlib.h>

/* Counted. It stands for one running total of a gradient, and outlives the node that has it. */
struct blame {
    struct object object;
    uint64_t mark; /* of the record that first made it non-finite */
};

/* One look at a gradient during backward. */
struct grad_event {
    enum {
        GRAD_READ,    /* by the record's op */
        GRAD_WRITTEN, /* by the op of the last GRAD_READ, to the total of one of its inputs */
        GRAD_PASSED,  /* from one of several results, to their call */
    } kind;
    struct record *record;
    struct operand grad;
    struct blame *blame, *from; /* counted */
};

static void forget_events(struct trace *trace)
{
    for (size_t i = 0; i < trace->event_count; i++) {
        object_unref(trace->events[i].blame);
        object_unref(trace->events[i].from);
    }
    trace->event_count = trace->unresolved_count = 0;
}

struct trace trace_new(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    return (struct trace){
        .ctx = ctx, .serial = state ? ++state->traces_made : 0, .readback = {ctx}};
}

void trace_free(struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++) {
        free(trace->records[i]->operands);
        free(trace->records[i]);
    }
    forget_events(trace);
    readback_free(&trace->readback);
    free(trace->unresolved);
    free(trace->events);
    free(trace->records);
    free(trace->by_site);
    *trace = (struct trace){0};
}

struct record *trace_find(const struct trace *trace, int site)
{
    return (size_t)site < trace->site_capacity ? trace->by_site[site] : NULL;
}

/* Tensors and nodes outlive traces, so they point to records by a mark that can be checked. */
static uint64_t mark_of(const struct trace *trace, const struct record *record)
{
    return trace->serial << 32 | (uint64_t)record->site;
}

static const struct record *marked(const struct trace *trace, uint64_t mark)
{
    return mark >> 32 == (trace->serial & UINT32_MAX) ? trace_find(trace, (int)(uint32_t)mark)
                                                      : NULL;
}

const struct record *trace_producer(const struct trace *trace, const clamp_tensor *tensor)
{
    return marked(trace, tensor->origin);
}

const struct record *trace_blame(const struct trace *trace, const struct blame *blame)
{
    return blame ? marked(trace, blame->mark) : NULL;
}

static struct record *blank_record(struct trace *trace, int site)
{
    clamp_context *ctx = trace->ctx;
    struct record *record = trace_find(trace, site);
    size_t index = record ? record->index : trace->count;
    if (!record && RESERVE(ctx, trace->records, trace->capacity, trace->count + 1) &&
        RESERVE(ctx, trace->by_site, trace->site_capacity, (size_t)site + 1)) {
        record = trace->by_site[site] = trace->records[index] = host_alloc(ctx, 1, sizeof *record);
        trace->count += record != NULL;
    }
    if (record) {
        free(record->operands);
        *record = (struct record){.site = site, .index = index};
    }
    return record;
}

static struct operand operand_of(struct trace *trace, const char *role, clamp_tensor *tensor)
{
    return (struct operand){
        .role = role,
        .name = tensor->storage->name,
        .is_parameter = tensor->storage->is_parameter,
        .dtype = clamp_tensor_dtype(tensor),
        .shape = tensor->shape,
        .probe =
            probe_start(&trace->readback,
                        storage_has_master(tensor->storage) ? tensor_most_precise(tensor) : tensor),
        .producer = trace_producer(trace, tensor),
    };
}

/* Several tensors, of which some may be NULL, as one operand. */
static struct operand operand_of_all(struct trace *trace, const char *role,
                                     clamp_tensor *const *tensors, int count)
{
    int first = 0;
    while (first < count - 1 && !tensors[first])
        first++;
    struct operand operand = operand_of(trace, role, tensors[first]);
    for (int i = first + 1; i < count; i++)
        probe_add(&trace->readback, &operand.probe, tensors[i]);
    return operand;
}

/* A view that had to copy still counts as its input. */
static void pass_through(const clamp_tensor *input, clamp_tensor *view)
{
    view->origin = input->origin;
    if (view->storage != input->storage) {
        view->storage->name = input->storage->name;
        view->storage->is_parameter = input->storage->is_parameter;
    }
}

struct record *trace_forward(struct trace *trace, const struct op_request *request,
                             const struct op_call *call)
{
    clamp_context *ctx = trace->ctx;
    struct record *record =
        call->op->policy == OP_CONTAINER ? NULL : blank_record(trace, call->site);
    if (!record)
        return NULL;
    record->op = call->op;
    record->dtype = call->out->dtype;
    clamp_tensor *const *results = call->result_count > 0 ? call->results : &call->out;
    int result_count = (int)max64(call->result_count, 1);
    if (call->op->policy == OP_VIEW) {
        for (int i = 0; i < result_count; i++)
            pass_through(request->inputs[0], results[i]);
        return record;
    }

    record->follows_inputs = policy_follows_inputs(ctx, autograd_state(ctx), request, call->site);
    record->constant_inputs = request->constant_inputs;
    for (int i = 0; i < MAX_CONSTANTS; i++) {
        record->constants[i] = request->constants[i];
        record->masks |= request->constants[i] == -INFINITY;
    }
    record->operands = host_alloc(ctx, (size_t)request->input_count, sizeof *record->operands);
    for (int i = 0; i < request->input_count && clamp_ok(ctx); i++) {
        if (!request->inputs[i] || trace->results_only)
            continue;
        struct operand *operand = &record->operands[record->operand_count++];
        const struct input_spec *spec = input_spec(call->op, i);
        *operand = operand_of(trace, spec->name, request->inputs[i]);
        operand->flags = spec->flags;
        operand->domain = spec->domain;
        operand->promotes_dtype = input_promotes_dtype(request, i);
    }
    record->out = operand_of_all(trace, "result", results, result_count);
    clamp_tensor *maxima =
        call->op->line_maxima && !trace->results_only ? call->op->line_maxima(call) : NULL;
    if (maxima && clamp_ok(ctx))
        record->line_maxima = operand_of(trace, "line maxima", maxima);
    for (int i = 0; i < result_count; i++)
        results[i]->origin = mark_of(trace, record);
    if (RESERVE(ctx, trace->unresolved, trace->unresolved_capacity, trace->unresolved_count + 1))
        trace->unresolved[trace->unresolved_count++] = record;
    return clamp_ok(ctx) ? record : NULL;
}

/* `event` is about the total of `node`. */
static void add_event(struct trace *trace, struct node *node, struct grad_event event)
{
    clamp_context *ctx = trace->ctx;
    if (!node->blame)
        node->blame = object_new(ctx, sizeof *node->blame, free);
    if (!node->blame || !RESERVE(ctx, trace->events, trace->event_capacity, trace->event_count + 1))
        return;
    event.blame = object_ref(node->blame);
    object_ref(event.from);
    trace->events[trace->event_count++] = event;
}

struct record *trace_backward(struct trace *trace, struct node *node)
{
    const struct op_call *call = &node->call;
    if (node->is_result) {
        add_event(trace, node->inputs[0], (struct grad_event){GRAD_PASSED, .from = node->blame});
        return NULL;
    }
    struct record *record = trace_find(trace, call->site);
    if (!record || call->op->policy == OP_CONTAINER)
        return NULL;

    struct operand grad = call->result_count > 0
                              ? operand_of_all(trace, "gradient", call->grads, call->result_count)
                              : operand_of(trace, "gradient", node->grad);
    add_event(trace, node, (struct grad_event){GRAD_READ, record, grad});
    for (int i = 0; i < call->input_count; i++) {
        struct node *input = node->inputs[i];
        if (grad_wanted(call, i) && input->state == GRAD_PENDING)
            add_event(
                trace, input,
                (struct grad_event){GRAD_WRITTEN, record,
                                    operand_of(trace, input_spec(call->op, i)->name, input->grad)});
    }
    return clamp_ok(trace->ctx) ? record : NULL;
}

static void resolve_operand(const struct trace *trace, struct operand *operand)
{
    operand->values = probe_summary(&trace->readback, operand->probe);
    if (operand->producer && has_nan_or_plus_infinity(&operand->values) &&
        !has_nan_or_plus_infinity(&operand->producer->out.values))
        operand->producer = NULL; /* the program has overwritten it since */
}

/* Each gradient that is not finite gets the mark of the op that first made it so. */
static void assign_blame(struct trace *trace)
{
    uint64_t inherited = 0;
    for (size_t i = 0; i < trace->event_count; i++) {
        struct grad_event *event = &trace->events[i];
        struct record *record = event->record;
        bool is_blamed = trace_blame(trace, event->blame);
        if (event->kind == GRAD_PASSED) {
            if (!is_blamed && event->from)
                event->blame->mark = event->from->mark;
            continue;
        }
        resolve_operand(trace, &event->grad);
        bool is_finite = non_finite_in(&event->grad.values) == 0;
        if (event->kind == GRAD_READ) {
            record->has_grad = true;
            record->made_bad_grad = false;
            record->grad = event->grad;
            inherited = !is_finite && is_blamed ? event->blame->mark : 0;
        } else if (!is_finite && !is_blamed) {
            event->blame->mark = inherited ? inherited : mark_of(trace, record);
            if (!inherited && !record->made_bad_grad) {
                record->made_bad_grad = true;
                record->bad_grad = event->grad;
            }
        }
    }
}

bool trace_resolve(struct trace *trace)
{
    if (readback_read(&trace->readback)) {
        for (size_t i = 0; i < trace->unresolved_count; i++) {
            struct record *record = trace->unresolved[i];
            for (int k = 0; k < record->operand_count; k++)
                resolve_operand(trace, &record->operands[k]);
            resolve_operand(trace, &record->out);
            if (record->line_maxima.role)
                resolve_operand(trace, &record->line_maxima);
        }
        assign_blame(trace);
    }
    forget_events(trace);
    return clamp_ok(trace->ctx);
}
