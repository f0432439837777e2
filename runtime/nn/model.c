/* Naming and owning parameters and layers. */
#include "nn/model.h"

#include "core/json.h"
#include "tensor/offload.h"

#include <clamp/autograd.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void free_entries(struct entry_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        object_unref(list->items[i].tensor);
        object_unref(list->items[i].master);
        object_unref(list->items[i].compute);
        free(list->items[i].tied_names);
    }
    free(list->items);
    free(list->positions);
}

static void destroy_model(void *self)
{
    clamp_model *model = self;
    object_unref(model->graph);
    free_entries(&model->parameters);
    free_entries(&model->buffers);
    model_free_slabs(model);
    for (clamp_layer *layer = model->newest_layer, *older; layer; layer = older) {
        older = layer->older;
        free(layer);
    }
    free(model);
}

clamp_model *clamp_model_new(clamp_context *ctx)
{
    clamp_model *model = clamp_ok(ctx) ? object_new(ctx, sizeof *model, destroy_model) : NULL;
    if (!model)
        return NULL;
    model->ctx = ctx;
    model->training = true;
    handle_open(&model->handle, ctx, model);
    return model;
}

void clamp_model_free(clamp_model **model)
{
    if (model && *model) {
        handle_close(&(*model)->handle);
        *model = NULL;
    }
}

static struct entry *find_in(const struct entry_list *list, int name)
{
    int position = (size_t)name < list->position_capacity ? list->positions[name] : 0;
    return position ? &list->items[position - 1] : NULL;
}

struct entry *model_find(const clamp_model *model, const char *name)
{
    int id = name_find(model->ctx, name);
    struct entry *parameter = find_in(&model->parameters, id);
    return parameter ? parameter : find_in(&model->buffers, id);
}

const struct entry *model_entry_at(const clamp_model *model, size_t index)
{
    if (index < model->parameters.count)
        return &model->parameters.items[index];
    index -= model->parameters.count;
    return index < model->buffers.count ? &model->buffers.items[index] : NULL;
}

static bool check_new_name(const clamp_model *model, const char *name)
{
    if (!name || !*name)
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT, "a parameter or layer needs a name");
    if (strncmp(name, "clamp.", strlen("clamp.")) == 0)
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT,
                    "%.200s: names that start with \"clamp.\" are reserved for checkpoints", name);
    if (!text_is_utf8(name) || strlen(name) > MAX_NAME_LENGTH || strcmp(name, "__metadata__") == 0)
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT,
                    "\"%.200s\" could not be saved: a name must be UTF-8 of at most %d bytes, and "
                    "not __metadata__",
                    name, MAX_NAME_LENGTH);
    if (model_find(model, name))
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT, "the model already has a %.200s", name);
    if (model->flat)
        return fail(model->ctx, CLAMP_ERROR_ORDER,
                    "%.200s comes too late: add to a model before setting its precision or making "
                    "its optimizer",
                    name);
    return true;
}

bool model_check_addition(clamp_context *ctx, const clamp_model *model, const char *name,
                          bool adopted)
{
    if (!model)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "the model is NULL");
    if (!clamp_ok(ctx) || !check_new_name(model, name))
        return false;
    return adopted == model->adopts || model->parameters.count + model->buffers.count == 0 ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "%.200s: a model adopts all of its parameters or none. Use a model for each kind",
                name);
}

struct entry *model_append(clamp_model *model, const char *name, enum entry_kind kind,
                           clamp_tensor *tensor)
{
    struct entry_list *list = kind == ENTRY_BUFFER ? &model->buffers : &model->parameters;
    clamp_set_requires_grad(clamp_tensor_set_name(tensor, name), kind != ENTRY_BUFFER);
    int id = name_intern(model->ctx, name);
    if (!clamp_ok(model->ctx) ||
        !RESERVE(model->ctx, list->items, list->capacity, list->count + 1) ||
        !RESERVE(model->ctx, list->positions, list->position_capacity, (size_t)id + 1))
        return NULL;
    tensor->storage->is_parameter = true;
    if (tensor->node) {
        tensor->node->model = model;
        tensor->node->parameter = list->count;
    }
    list->items[list->count] = (struct entry){object_ref(tensor), name_string(model->ctx, id),
                                              .kind = kind, .slab = NO_SLAB};
    list->positions[id] = (int)list->count + 1;
    return &list->items[list->count++];
}

clamp_tensor *model_add(clamp_model *model, const char *name, enum entry_kind kind,
                        const clamp_tensor *initial)
{
    clamp_context *ctx = model ? model->ctx : clamp_tensor_context(initial);
    if (!model_check_addition(ctx, model, name, false) || !model ||
        !tensor_check(ctx, initial, "a parameter's initial value"))
        return tensor_placeholder(ctx);
    struct scope_mark mark = scope_mark(ctx);
    bool is_weight = kind == ENTRY_WEIGHT || kind == ENTRY_MATRIX;
    clamp_tensor *tensor = tensor_new_for(ctx, is_weight ? model_weight_dtype(model) : CLAMP_F32,
                                          initial->shape, LIFETIME_MODEL);
    tensor_copy(tensor, tensor_most_precise(initial));
    struct entry *entry = model_append(model, name, kind, tensor);
    if (entry && model->adds_frozen) {
        entry->is_fixed = tensor->dtype != CLAMP_F32;
        clamp_set_requires_grad(tensor, false);
    }
    scope_unwind(ctx, mark);
    return clamp_ok(ctx) ? tensor : tensor_placeholder(ctx);
}

void model_tie(clamp_model *model, const char *tied_name, const char *name)
{
    clamp_context *ctx = model->ctx;
    struct entry *entry = model_find(model, name);
    if (!entry || !clamp_ok(ctx) || !check_new_name(model, tied_name))
        return;
    struct entry_list *list = entry->kind == ENTRY_BUFFER ? &model->buffers : &model->parameters;
    int id = name_intern(ctx, tied_name);
    if (RESERVE(ctx, entry->tied_names, entry->tied_capacity, entry->tied_count + 1) &&
        RESERVE(ctx, list->positions, list->position_capacity, (size_t)id + 1)) {
        entry->tied_names[entry->tied_count++] = name_string(ctx, id);
        list->positions[id] = (int)(entry - list->items) + 1;
    }
}

clamp_tensor *clamp_model_add_parameter(clamp_model *model, const char *name,
                                        const clamp_tensor *initial)
{
    return model_add(model, name, ENTRY_WEIGHT, initial);
}

clamp_tensor *clamp_model_add_buffer(clamp_model *model, const char *name,
                                     const clamp_tensor *initial)
{
    return model_add(model, name, ENTRY_BUFFER, initial);
}

clamp_tensor *clamp_model_get(const clamp_model *model, const char *name)
{
    const struct entry *entry = model && name ? model_find(model, name) : NULL;
    if (entry)
        return entry->tensor;
    const clamp_tensor *first = clamp_model_parameter_at(model, 0);
    fail(model_context(model), CLAMP_ERROR_ARGUMENT, "the model has no parameter \"%.200s\"%s%s",
         name ? name : "", first ? ". The first is named " : "", clamp_tensor_name(first));
    return tensor_placeholder(model_context(model));
}

static clamp_tensor *tensor_at(const struct entry_list *list, int index)
{
    return index >= 0 && (size_t)index < list->count ? list->items[index].tensor : NULL;
}

clamp_tensor *clamp_model_parameter_at(const clamp_model *model, int index)
{
    return model ? tensor_at(&model->parameters, index) : NULL;
}

clamp_tensor *clamp_model_buffer_at(const clamp_model *model, int index)
{
    return model ? tensor_at(&model->buffers, index) : NULL;
}

clamp_tensor *clamp_master(const clamp_tensor *parameter)
{
    clamp_context *ctx = clamp_tensor_context(parameter);
    if (!tensor_check(ctx, parameter, "clamp_master: the parameter"))
        return tensor_placeholder(ctx);
    return tensor_master(parameter);
}

void clamp_model_set_training(clamp_model *model, bool training)
{
    if (model)
        model->training = training;
}

bool clamp_model_is_training(const clamp_model *model)
{
    return model && model->training && model->evaluations == 0;
}

void *layer_new(clamp_model *model, const char *name, size_t size,
                clamp_tensor *(*apply)(const clamp_layer *layer, clamp_tensor *x))
{
    if (!clamp_ok(model_context(model)) || !check_new_name(model, name))
        return NULL;
    clamp_layer *layer = host_alloc(model->ctx, 1, size);
    if (layer) {
        *layer = (clamp_layer){model, name_intern(model->ctx, name), apply, model->newest_layer};
        model->newest_layer = layer;
    }
    return layer;
}

clamp_tensor *layer_add(clamp_layer *layer, const char *name, enum entry_kind kind,
                        clamp_tensor *initial)
{
    clamp_context *ctx = layer->model->ctx;
    int full_name = name_intern_joined(ctx, name_string(ctx, layer->name), ".", name);
    clamp_tensor *tensor = model_add(layer->model, name_string(ctx, full_name), kind, initial);
    clamp_release(&initial);
    return tensor;
}

clamp_tensor *uniform_for_fan_in(const clamp_model *model, struct shape shape, int64_t fan_in)
{
    double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
    return clamp_uniform(model->ctx, model_weight_dtype(model),
                         (clamp_dims){shape.rank, shape.dims}, -bound, bound);
}

bool layer_scope_begin(const clamp_layer *layer)
{
    clamp_context *ctx = layer->model->ctx;
    if (clamp_ok(ctx))
        clamp_scope_begin(ctx, NULL);
    if (clamp_ok(ctx))
        ctx->scopes.path = layer->name;
    return clamp_ok(ctx);
}

clamp_tensor *clamp_apply(const clamp_layer *layer, clamp_tensor *x)
{
    clamp_context *ctx = layer ? layer->model->ctx : clamp_tensor_context(x);
    if (!layer)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_apply: the layer is NULL");
    if (!layer || !tensor_check(ctx, x, "clamp_apply: the input") || !layer_scope_begin(layer))
        return tensor_placeholder(ctx);
    return clamp_scope_end(ctx, layer->apply(layer, x));
}
