#include "probe/trace.h"

#include <math.h>
#include <stdlib.h>

struct trace trace_new(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    return (struct trace){.ctx = ctx, .serial = state ? ++state->traces_made : 0};
}

void trace_free(struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++) {
        free(trace->records[i]->operands);
        free(trace->records[i]);
    }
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

const struct record *trace_blame(const struct trace *trace, const struct node *node)
{
    return marked(trace, node->blame);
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

static struct operand operand_of(const struct trace *trace, const char *role, clamp_tensor *tensor)
{
    const struct storage *storage = tensor->storage;
    bool has_master = tensor->dtype != CLAMP_F32 && storage->mirror;
    struct operand operand = {
        .role = role,
        .name = storage->name,
        .is_parameter = storage->is_parameter,
        .dtype = tensor->dtype,
        .shape = tensor->shape,
        .values = summarise(has_master ? tensor_mirror(tensor) : tensor),
        .producer = trace_producer(trace, tensor),
    };
    if (operand.producer && has_nan_or_plus_infinity(&operand.values) &&
        !has_nan_or_plus_infinity(&operand.producer->out.values))
        operand.producer = NULL; /* the program has overwritten it since */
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
    if (call->op->policy == OP_VIEW) {
        pass_through(request->inputs[0], call->out);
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
        *operand = operand_of(trace, input_spec(call->op, i)->name, request->inputs[i]);
        operand->promotes_dtype = input_promotes_dtype(request, i);
    }
    record->out = operand_of(trace, "result", call->out);
    call->out->origin = mark_of(trace, record);
    return clamp_ok(ctx) ? record : NULL;
}

/* Each gradient that is not finite carries the mark of the op that first made it so. */
struct record *trace_backward(struct trace *trace, struct node *node)
{
    const struct op_call *call = &node->call;
    struct record *record = trace_find(trace, call->site);
    if (!record || call->op->policy == OP_CONTAINER)
        return NULL;
    record->has_grad = true;
    record->made_bad_grad = false;
    record->grad = operand_of(trace, "gradient", node->grad);
    bool inherited = non_finite_in(&record->grad.values) > 0 && trace_blame(trace, node);

    for (int i = 0; i < call->input_count; i++) {
        struct node *input = node->inputs[i];
        if (!grad_wanted(call, i) || input->state != GRAD_PENDING || trace_blame(trace, input))
            continue;
        struct operand total = operand_of(trace, input_spec(call->op, i)->name, input->grad);
        if (non_finite_in(&total.values) == 0)
            continue;
        input->blame = inherited ? node->blame : mark_of(trace, record);
        if (!inherited && !record->made_bad_grad) {
            record->made_bad_grad = true;
            record->bad_grad = total;
        }
    }
    return clamp_ok(trace->ctx) ? record : NULL;
}
