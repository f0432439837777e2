/* Parameters that stay in the program's tensors. Neighbours in memory share a slab, so a program
 * with flat buffers gets as few launches as a model of ours. */
#include "nn/model.h"

#include <stdlib.h>

enum { WEIGHTS, GRADS, COPY, ROLES };
static const char *const role_names[ROLES] = {"weights", "gradients", "16-bit copy"};

struct adopted {
    const clamp_tensor *of[ROLES]; /* the copy may be NULL */
};

static struct adopted tensors_of(const struct entry *entry)
{
    return (struct adopted){{entry->tensor, entry->tensor->node->grad, entry->compute}};
}

static bool check_tensor(clamp_context *ctx, const char *name, struct adopted given, int which)
{
    const clamp_tensor *tensor = given.of[which], *weights = given.of[WEIGHTS];
    struct text role = {0};
    text_add(&role, "the tensor for the %s of %.200s", role_names[which], name);
    if (!tensor_check_contiguous(ctx, tensor, role.chars) ||
        !tensor_check_writable(ctx, tensor, role.chars))
        return false;
    if (!dtype_is_float(tensor->dtype) || !shape_equal(tensor->shape, weights->shape))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s is %s %s, but must be floats of the shape %s",
                    role.chars, clamp_dtype_name(tensor->dtype), SHAPE_TEXT(tensor->shape),
                    SHAPE_TEXT(weights->shape));
    if (tensor->storage->is_parameter)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s is already the parameter %s", role.chars,
                    clamp_tensor_name(tensor));
    if (which == COPY && (!dtype_is_16_bit(tensor->dtype) || weights->dtype != CLAMP_F32))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s must be fp16 or bf16, and the weights fp32",
                    role.chars);
    return true;
}

/* `other` is `given` itself, or an earlier parameter's. */
static bool check_apart(clamp_context *ctx, const char *name, const struct adopted *given,
                        const char *other_name, const struct adopted *other)
{
    for (int i = 0; i < ROLES; i++)
        for (int k = 0; k < (other == given ? i : ROLES); k++)
            if (tensors_may_overlap(given->of[i], other->of[k]))
                return fail(ctx, CLAMP_ERROR_ARGUMENT,
                            "the memory for the %s of %.200s overlaps the %s of %.200s",
                            role_names[i], name, role_names[k], other_name);
    return true;
}

static bool check_tensors(const clamp_model *model, const char *name, struct adopted given)
{
    clamp_context *ctx = model->ctx;
    for (int which = 0; which < ROLES; which++)
        if ((which != COPY || given.of[COPY]) && !check_tensor(ctx, name, given, which))
            return false;
    for (size_t i = 0; i < model->parameters.count && clamp_ok(ctx); i++) {
        struct adopted other = tensors_of(&model->parameters.items[i]);
        check_apart(ctx, name, &given, model->parameters.items[i].name, &other);
    }
    return clamp_ok(ctx) && check_apart(ctx, name, &given, name, &given);
}

static clamp_tensor *own_view(const clamp_tensor *tensor)
{
    clamp_tensor *view = tensor ? tensor_within(tensor, 0, tensor->shape) : NULL;
    tensor_expose(tensor);
    tensor_expose(view);
    return view;
}

clamp_tensor *clamp_model_adopt_parameter(clamp_model *model, const char *name,
                                          clamp_tensor *weights, clamp_tensor *grads,
                                          clamp_tensor *copy)
{
    clamp_context *ctx = model ? model->ctx : clamp_tensor_context(weights);
    if (!model_check_addition(ctx, model, name, true) || !model ||
        !check_tensors(model, name, (struct adopted){{weights, grads, copy}}))
        return tensor_placeholder(ctx);

    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *tensor = own_view(weights), *compute = own_view(copy), *total = own_view(grads);
    if (compute)
        tensor_assign(compute, tensor);
    struct entry *entry = model_append(model, name, ENTRY_WEIGHT, tensor);
    if (entry) {
        model->adopts = true;
        tensor->node->grad = object_ref(total);
        tensor->node->grad_dtype = total->dtype;
        entry->master = compute ? object_ref(tensor) : NULL;
        entry->compute = object_ref(compute);
        if (compute)
            storage_link_compute_copy(tensor->storage, compute->storage);
    }
    scope_unwind(ctx, mark);
    return entry ? tensor : tensor_placeholder(ctx);
}

static bool follows(const clamp_tensor *next, const clamp_tensor *previous)
{
    if (!next || !previous)
        return next == previous;
    return next->storage->buffer->mem == previous->storage->buffer->mem &&
           next->dtype == previous->dtype &&
           tensor_start(next) == tensor_start(previous) + tensor_count(previous);
}

static bool continues_slab(const struct entry *entry)
{
    struct adopted next = tensors_of(entry), previous = tensors_of(entry - 1);
    for (int which = 0; which < ROLES; which++)
        if (!follows(next.of[which], previous.of[which]))
            return false;
    return true;
}

static clamp_tensor *stretched(const clamp_tensor *first, int64_t count)
{
    return first ? object_ref(tensor_within(first, 0, SHAPE(count))) : NULL;
}

bool model_gather_adopted(clamp_model *model)
{
    clamp_context *ctx = model->ctx;
    struct entry *entries = model->parameters.items;
    model_free_slabs(model);
    model->slabs = host_alloc(ctx, model->parameters.count, sizeof *model->slabs);
    struct scope_mark mark = scope_mark(ctx);
    for (size_t i = 0; i < model->parameters.count && clamp_ok(ctx); model->slab_count++) {
        struct adopted first = tensors_of(&entries[i]);
        int64_t count = 0;
        do {
            entries[i].slab = model->slab_count;
            entries[i].start = count;
            count += tensor_count(entries[i].tensor);
        } while (++i < model->parameters.count && continues_slab(&entries[i]));
        model->slabs[model->slab_count] =
            (struct slab){count, stretched(first.of[WEIGHTS], count),
                          stretched(first.of[COPY], count), stretched(first.of[GRADS], count)};
    }
    scope_unwind(ctx, mark);
    model->flat = clamp_ok(ctx);
    return model->flat;
}
