/* Kernels convert as they load, so most casts cost nothing. A product's inputs are really rounded,
 * because those are the values that it must compute with and save.
 *
 * Products share a rounded copy (tensor/rounded.h) for as long as the tape keeps it.
 *
 * A layer norm keeps its fp32 input, so the rounded result that a product keeps is those values
 * once more. That copy has neither buffer nor source until backward runs the norm again. */
#include "autograd/cast.h"

#include "tensor/offload.h"
#include "tensor/rounded.h"

/* A rerun only tries fp32, so it leaves an offloaded master offloaded. */
static clamp_tensor *master_of(const clamp_tensor *input)
{
    const struct pass *pass = &autograd_state(input->ctx)->pass;
    return pass->is_rerun || pass->in_fp32 ? tensor_most_precise(input) : tensor_master(input);
}

/* Whether the tensor is all of a storage whose version counts every write to its memory. */
static bool can_share_rounding(const clamp_tensor *input)
{
    const struct storage *storage = input->storage;
    return tensor_count(input) == storage->count && tensor_is_contiguous(input) &&
           storage->buffer->object.refs == 1 && !storage->exposed_at && !storage->source;
}

static clamp_tensor *round_input(const clamp_tensor *input, clamp_dtype dtype)
{
    const struct storage *source = input->storage;
    struct storage *known = source->rounded;
    if (!can_share_rounding(input))
        return tensor_clone(input, dtype);
    if (known && known->buffer && known->dtype == dtype && known->source_version == source->version)
        return tensor_view_in(input, known);

    clamp_tensor *copy = tensor_clone(input, dtype);
    tensor_note_rounded(copy, input);
    return copy;
}

clamp_tensor *cast_input(const struct op_call *call, int i, clamp_tensor *input)
{
    if (!input || call->op->policy == OP_CONTAINER)
        return input;
    const struct input_spec *spec = input_spec(call->op, i);
    bool as_is = spec->flags & IN_AS_IS;
    bool rounds = call->op->policy == OP_PRODUCT && call->dtype != CLAMP_F32 && !as_is;
    if (input->storage->stands_for_master && !(rounds && input->dtype == call->dtype))
        input = master_of(input);
    if (!clamp_ok(call->ctx) || input->dtype == call->dtype || !dtype_is_float(input->dtype) ||
        !dtype_is_float(call->dtype))
        return input;

    clamp_tensor *cached = rounds ? tensor_compute_copy(input, call->dtype) : NULL;
    if (call->dtype == CLAMP_F32 && storage_has_master(input->storage))
        cached = master_of(input);
    if (as_is && !cached)
        return input;
    log_message(call->ctx, CLAMP_LOG_VERBOSE, "cast: op %s, site %s, %s from %s to %s%s",
                call->op->name, name_string(call->ctx, call->site), spec->name,
                clamp_dtype_name(input->dtype), clamp_dtype_name(call->dtype),
                cached ? " (cached)" : "");
    return cached ? cached : rounds ? round_input(input, call->dtype) : input;
}

static void for_saved(const struct node *node, void (*visit)(const clamp_tensor *saved))
{
    const struct op_call *call = &node->call;
    for (int i = -1; i < call->input_count + MAX_SAVED; i++) {
        const clamp_tensor *saved = i < 0                   ? call->out
                                    : i < call->input_count ? call->in[i]
                                                            : call->saved[i - call->input_count];
        if (saved && saved->storage)
            visit(saved);
    }
}

static void drop_its_copy(const clamp_tensor *saved)
{
    storage_drop_if_redundant(saved->storage->rounded);
}

static void free_if_recomputable(const struct node *node, int i)
{
    const struct node *producer = node->inputs[i];
    struct storage *copy = node->call.in[i] ? node->call.in[i]->storage : NULL;
    if (!producer || producer->is_leaf || !producer->call.op->recomputes || !copy ||
        !copy->buffer || !copy->source || copy->source_version > 0 || copy->object.refs > 1)
        return;
    storage_forget_rounding(copy);
    object_unref(copy->buffer);
    copy->buffer = NULL;
}

void keep_values_once(const struct node *node)
{
    if (!node)
        return;
    for_saved(node, drop_its_copy);
    for (int i = 0; i < node->call.input_count && node->call.op->policy == OP_PRODUCT; i++)
        free_if_recomputable(node, i);
}

void round_values_again(const struct node *node)
{
    for_saved(node, tensor_round_again);
    for (int i = 0; i < node->call.input_count && clamp_ok(node->call.ctx); i++) {
        struct storage *copy = node->call.in[i] ? node->call.in[i]->storage : NULL;
        if (!copy || copy->buffer)
            continue;
        struct op_call again = node->inputs[i]->call;
        again.dtype = copy->dtype;
        again.op->forward(&again);
        if (clamp_ok(again.ctx))
            copy->buffer = object_ref(again.out->storage->buffer);
    }
}
