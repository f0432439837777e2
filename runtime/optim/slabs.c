/* An optimizer's moments and averages, which follow its model's slabs. */
#include "optim/optim.h"

#include <stdlib.h>

static int64_t blocks_of(const struct entry *entry)
{
    return ceil_div(tensor_count(entry->tensor), BLOCK_ELEMENTS);
}

int64_t optim_block_count(const clamp_optim *optim)
{
    int64_t count = 0;
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        count += blocks_of(&optim->model->parameters.items[i]);
    return count;
}

static clamp_tensor *cut_into_blocks(const clamp_optim *optim, size_t slab)
{
    const struct entry_list *parameters = &optim->model->parameters;
    struct block *blocks = NULL;
    size_t count = 0, capacity = 0;
    int64_t first = 0;
    for (size_t parameter = 0; parameter < parameters->count; parameter++) {
        const struct entry *entry = &parameters->items[parameter];
        int64_t size = entry->slab == slab ? tensor_count(entry->tensor) : 0;
        for (int64_t done = 0; done < size && RESERVE(optim->ctx, blocks, capacity, count + 1);
             done += BLOCK_ELEMENTS)
            blocks[count++] =
                (struct block){(int)(entry->start + done), (int)min64(BLOCK_ELEMENTS, size - done),
                               (int)parameter, (int)(first + done / BLOCK_ELEMENTS)};
        first += blocks_of(entry);
    }
    clamp_tensor *table = device_struct_new(optim->ctx, count * sizeof *blocks, blocks);
    free(blocks);
    return table;
}

static void complete_slab(clamp_optim *optim, size_t index)
{
    const struct slab *slab = &optim->model->slabs[index];
    struct optim_slab *own = &optim->slabs[index];
    size_t bytes = (size_t)slab->count * sizeof(float);
    bool is_adam = optim->rule.kind >= UPDATE_ADAM;
    if (!own->first && (is_adam || optim->rule.beta1 != 0))
        own->first = device_struct_new(optim->ctx, bytes, NULL);
    if (!own->second && is_adam)
        own->second = device_struct_new(optim->ctx, bytes, NULL);
    if (!own->blocks)
        own->blocks = cut_into_blocks(optim, index);
    if (own->ema || !optim->has_average)
        return;
    own->ema = device_struct_new(optim->ctx, bytes, NULL);
    if (own->ema && optim->average_began) /* until now, they were their own average */
        tensor_copy(own->ema, slab->weights);
    if (!clamp_ok(optim->ctx))
        tensor_replace(&own->ema, NULL);
}

void optim_release_slabs(clamp_optim *optim)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        if (optim->average_views)
            tensor_replace(&optim->average_views[i], NULL);
        if (!optim->slabs)
            continue;
        struct optim_slab *own = &optim->slabs[i];
        clamp_tensor **parts[] = {&own->first, &own->second, &own->ema, &own->blocks};
        for (size_t part = 0; part < COUNT_OF(parts); part++)
            tensor_replace(parts[part], NULL);
    }
}

bool optim_prepare_slabs(clamp_optim *optim, const bool *also)
{
    clamp_model *model = optim->model;
    if (!model_prepare_gradients(model, also))
        return false;
    if (optim->layout != model->layouts) {
        optim_release_slabs(optim);
        pool_trim(optim->ctx);
        tensor_fill(optim->norms, 0);
        optim->layout = clamp_ok(optim->ctx) ? model->layouts : optim->layout;
    }
    for (size_t i = 0; i < model->slab_count && clamp_ok(optim->ctx); i++)
        complete_slab(optim, i);
    return clamp_ok(optim->ctx);
}

bool optim_prepare_step(clamp_optim *optim)
{
    if (!optim_prepare_slabs(optim, NULL))
        return false;
    optim->model->has_optimizer_state = true;
    return true;
}

void optim_reset_parameter(const clamp_optim *optim, const struct entry *entry)
{
    const struct optim_slab *own = &optim->slabs[entry->slab];
    struct scope_mark mark = scope_mark(optim->ctx);
    if (own->first)
        tensor_fill(entry_view(entry, own->first), 0);
    if (own->second)
        tensor_fill(entry_view(entry, own->second), 0);
    if (own->ema)
        tensor_copy(entry_view(entry, own->ema), tensor_most_precise(entry->tensor));
    scope_unwind(optim->ctx, mark);
}
