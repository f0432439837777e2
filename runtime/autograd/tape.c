#include "autograd/tape.h"

#include <stdlib.h>

static void release_tensors(struct node *node)
{
    node_release_values(node);
    for (int i = 0; i < node->call.input_count; i++)
        object_unref(node->call.in[i]);
    for (int i = 0; i < MAX_SAVED; i++)
        object_unref(node->call.saved[i]);
    for (int i = 0; i < node->call.result_count; i++) {
        object_unref(node->call.results[i]);
        object_unref(node->call.grads[i]);
    }
    object_unref(node->blame);
    object_unref(node->call.out);
    object_unref(node->call.kept);
    object_unref(node->grad);
    object_unref(node->grad_factor);
}

/* With a list rather than recursion, as a chain can be a million nodes long. */
static void destroy_node(void *self)
{
    for (struct node *node = self, *next; node; node = next) {
        next = node->next;
        for (int i = 0; i < node->call.input_count; i++) {
            struct node *input = node->inputs[i];
            if (input && --input->object.refs == 0) {
                input->next = next;
                next = input;
            }
        }
        release_tensors(node);
        free(node->call.in);
        free(node->call.results);
        free(node->call.grads);
        free((void *)node->call.attrs);
        free(node->inputs);
        free(node->versions);
        free(node);
    }
}

struct node *node_new(clamp_context *ctx)
{
    return object_new(ctx, sizeof(struct node), destroy_node);
}

bool node_takes_grad(clamp_context *ctx, const struct node *node)
{
    if (!node || !node->is_leaf)
        return node;
    const struct autograd *state = autograd_state(ctx);
    return !node->frozen && (!state || !state->pass.trained || node->model == state->pass.trained);
}

bool tensor_requires_grad(const clamp_tensor *tensor)
{
    return tensor && node_takes_grad(tensor->ctx, tensor->node);
}

/* A new handle has no node, so that no node holds itself. */
static clamp_tensor *save(const clamp_tensor *tensor, bool with_values, uint64_t *version)
{
    if (!tensor)
        return NULL;
    if (with_values && version)
        *version = tensor->storage->version;
    clamp_tensor *saved = with_values ? tensor_alias(tensor) : tensor_metadata(tensor);
    if (saved->storage)
        saved->storage->tape_refs++;
    return object_ref(saved);
}

/* With room for its inputs. NULL on failure. */
static struct node *call_node_new(struct autograd *state, const struct op_call *call, int inputs)
{
    clamp_context *ctx = call->ctx;
    struct node *node = node_new(ctx);
    if (!node)
        return NULL;
    node->call = (struct op_call){
        .ctx = ctx, .op = call->op, .site = call->site, .dtype = call->dtype, .recorded = true};
    node->call.in = host_alloc(ctx, (size_t)inputs, sizeof(clamp_tensor *));
    node->inputs = host_alloc(ctx, (size_t)inputs, sizeof(struct node *));
    node->versions = host_alloc(ctx, (size_t)inputs + 1, sizeof *node->versions);
    if (!clamp_ok(ctx)) {
        object_unref(node);
        return NULL;
    }
    node->sequence = ++state->nodes_made;
    node->call.input_count = inputs;
    return node;
}

static void record_results(struct autograd *state, const struct op_call *call, struct node *node)
{
    size_t count = (size_t)call->result_count;
    node->call.results = host_alloc(call->ctx, count, sizeof(clamp_tensor *));
    node->call.grads = host_alloc(call->ctx, count, sizeof(clamp_tensor *));
    for (int i = 0; i < call->result_count && clamp_ok(call->ctx); i++) {
        clamp_tensor *result = call->results[i];
        node->call.results[node->call.result_count++] = save(result, false, NULL);
        struct node *own = dtype_is_float(result->dtype) ? call_node_new(state, call, 1) : NULL;
        if (!own)
            continue;
        own->inputs[0] = object_ref(node);
        own->is_result = true;
        own->result_index = i;
        own->grad_dtype = call->op->policy == OP_VIEW ? node->grad_dtype : result->dtype;
        result->node = own;
    }
}

void tape_record(struct autograd *state, const struct op_call *call, clamp_tensor *const *given,
                 size_t attrs_size)
{
    clamp_context *ctx = call->ctx;
    struct node *node = call_node_new(state, call, call->input_count);
    if (!node)
        return;
    node->call.method = call->method;
    node->call.attrs = host_copy(ctx, call->attrs, attrs_size);
    unsigned wanted = 0;
    for (int i = 0; i < call->input_count; i++) {
        if (tensor_requires_grad(given[i]) && !(input_spec(call->op, i)->flags & IN_NO_GRAD)) {
            node->inputs[i] = object_ref(given[i]->node);
            wanted |= GRAD_OF(min64(i, MAX_INPUT_SPECS));
        }
    }
    for (int i = 0; i < call->input_count; i++) {
        unsigned read_for = input_spec(call->op, i)->read_for;
        if (call->reads & READS_INPUT(min64(i, MAX_INPUT_SPECS)))
            read_for = ANY_GRAD;
        node->call.in[i] =
            save(call->in[i], read_for == ANY_GRAD || (read_for & wanted), &node->versions[i]);
    }
    for (int i = 0; i < MAX_SAVED; i++)
        node->call.saved[i] = save(call->saved[i], true, NULL);
    node->call.kept = object_ref(call->kept);
    node->call.out = save(call->out, call->op->reads_output || (call->reads & READS_OUTPUT),
                          &node->versions[call->input_count]);

    /* Views pass on their input's type, so that a 16-bit weight's gradient is never rounded. */
    bool is_view = call->op->policy == OP_VIEW && node->inputs[0];
    node->grad_dtype = is_view ? node->inputs[0]->grad_dtype : call->out->dtype;
    if (call->result_count > 0)
        record_results(state, call, node);
    else if (clamp_ok(ctx))
        call->out->node = object_ref(node);
    object_unref(node);
}

static void release_value(struct node *node, clamp_tensor *saved)
{
    if (saved && saved->storage) {
        saved->storage->tape_refs--;
        object_unref(saved->storage);
        saved->storage = NULL;
        node->spent = true;
    }
}

void node_release_values(struct node *node)
{
    for (int i = 0; i < node->call.input_count; i++)
        release_value(node, node->call.in[i]);
    for (int i = 0; i < MAX_SAVED; i++)
        release_value(node, node->call.saved[i]);
    release_value(node, node->call.out);
}

/* A rounded copy with no buffer is to be made again from its source. */
static bool is_overwritten(const struct storage *storage, uint64_t version)
{
    return storage->version != version || (!storage->buffer && storage->source &&
                                           storage->source->version != storage->source_version);
}

bool node_check_values(const struct node *node)
{
    const struct op_call *call = &node->call;
    const char *site = name_string(call->ctx, call->site);
    if (node->spent)
        return fail(call->ctx, CLAMP_ERROR_ORDER,
                    "backward has already passed %s and freed what it saved. Run the forward pass "
                    "again, or give the first backward retain_graph",
                    site);
    for (int i = 0; i <= call->input_count; i++) {
        const clamp_tensor *saved = i < call->input_count ? call->in[i] : call->out;
        if (saved && saved->storage && is_overwritten(saved->storage, node->versions[i]))
            return fail(call->ctx, CLAMP_ERROR_ORDER,
                        "backward needs the %s of %s, which has been overwritten since. Call "
                        "backward before writing to it or stepping its optimizer",
                        i < call->input_count ? input_spec(call->op, i)->name : "result", site);
    }
    return true;
}
