/* Models inside the library, and what a layer needs to add itself to one. */
#ifndef NN_MODEL_H
#define NN_MODEL_H

#include "autograd/tape.h"

#include <clamp/model.h>

enum entry_kind {
    ENTRY_WEIGHT,
    ENTRY_MATRIX,      /* a weight that its layer only multiplies by */
    ENTRY_NORM_WEIGHT, /* stays fp32 at O2 */
    ENTRY_BUFFER,
};

/* A parameter or a buffer. */
struct entry {
    clamp_tensor *tensor;    /* the user's handle */
    const char *name;        /* interned */
    const char **tied_names; /* further ones, in files */
    size_t tied_count, tied_capacity;

    /* A parameter's fp32 values and their 16-bit copy, if it has both. One shares the handle's
     * storage. */
    clamp_tensor *master, *compute;
    enum entry_kind kind;
    size_t slab;      /* NO_SLAB for a buffer, a frozen parameter that lies apart, and until flat */
    int64_t start;    /* in the slab, or in the model's statistics */
    bool is_apart;    /* it has the storage that frozen.c gives at the model's precision */
    bool was_trained; /* it has taken part in a step, of this run or of one that it resumes */
    bool is_fixed;    /* the program chose its 16-bit type, which it keeps until it is trained */
};

#define NO_SLAB SIZE_MAX

/* Parameters side by side, so that one launch covers them all. All its tensors are laid out alike.
 * A model has one slab, unless it is larger than the device's largest allocation or parameters
 * were thawed later. */
enum { SLAB_ALIGNMENT = 32 }; /* elements: a cache line of 16-bit values */
struct slab {
    int64_t count;
    clamp_tensor *weights; /* the most precise values: fp32, except at O3 */
    clamp_tensor *compute; /* their 16-bit copy at O1 and O2, else NULL */
    clamp_tensor *grads;   /* fp32 unless adopted; NULL until there is an optimizer */
};

struct entry_list {
    struct entry *items;
    size_t count, capacity;
    int *positions; /* by name id: the index + 1, or 0 */
    size_t position_capacity;
};

struct clamp_model {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    bool training;
    int evaluations; /* open ones, which override `training` */
    struct entry_list parameters, buffers;
    clamp_layer *newest_layer;
    struct graph *graph;     /* counted; NULL unless it was loaded from an ONNX file */
    const char *untrainable; /* NULL, or why it can have no optimizer */

    bool adopts; /* its parameters and their gradients stay where the program has them */
    bool flat;
    clamp_dtype precision;
    clamp_level level;
    struct slab *slabs;
    size_t slab_count;

    /* Slabs are only added to while an optimizer has state that is laid out like them. Before, they
     * are laid out afresh if a parameter in them has been frozen, which `layouts` counts. */
    int optimizers;
    bool has_optimizer_state;
    uint64_t layouts;

    bool adds_frozen; /* inside clamp_model_frozen_begin, with this type: */
    clamp_dtype frozen_dtype;

    /* All buffers, and what they were after the last applied step. NULL if there are none. */
    clamp_tensor *statistics, *rollback;
};

/* The first member of each layer's struct. */
struct clamp_layer {
    clamp_model *model;
    int name;
    clamp_tensor *(*apply)(const clamp_layer *layer, clamp_tensor *x);
    clamp_layer *older;
};

static inline clamp_context *model_context(const clamp_model *model)
{
    return model ? model->ctx : NULL;
}

/* Whether the user's handle is the 16-bit copy at this level. */
static inline bool entry_shows_compute_copy(const struct entry *entry, clamp_level level)
{
    return level == CLAMP_O2 && (entry->kind == ENTRY_WEIGHT || entry->kind == ENTRY_MATRIX);
}

/* Whether a parameter may differ from what the program loaded into it. */
static inline bool entry_is_trained(const struct entry *entry)
{
    return entry->was_trained || !entry->tensor->node->frozen;
}

/* Where a parameter's gradient collects. */
static inline struct node *model_leaf(const clamp_model *model, size_t index)
{
    return model->parameters.items[index].tensor->node;
}

/* NULL if there is none. */
struct entry *model_find(const clamp_model *model, const char *name);

/* Parameters, then buffers; NULL past the end. */
const struct entry *model_entry_at(const clamp_model *model, size_t index);

/* Fails unless the model, which may be NULL, can take an entry of this name and origin. */
bool model_check_addition(clamp_context *ctx, const clamp_model *model, const char *name,
                          bool adopted);

/* As clamp_model_add_parameter, for any kind. */
clamp_tensor *model_add(clamp_model *model, const char *name, enum entry_kind kind,
                        const clamp_tensor *initial);

/* Gives the entry `name` a further one. It is saved under each, and loads from any. */
void model_tie(clamp_model *model, const char *tied_name, const char *name);

/* Its own name, and then those; NULL past the end. */
static inline const char *entry_name_at(const struct entry *entry, size_t index)
{
    return index == 0                   ? entry->name
           : index <= entry->tied_count ? entry->tied_names[index - 1]
                                        : NULL;
}

/* Makes `tensor`, which has a storage of its own, an entry. NULL on failure. */
struct entry *model_append(clamp_model *model, const char *name, enum entry_kind kind,
                           clamp_tensor *tensor);

/* A zeroed struct of `size` bytes that the model frees. NULL on failure. */
void *layer_new(clamp_model *model, const char *name, size_t size,
                clamp_tensor *(*apply)(const clamp_layer *layer, clamp_tensor *x));

/* Opens a scope whose sites start with the layer's name. False, and no scope, after an error. */
bool layer_scope_begin(const clamp_layer *layer);

/* Adds "LAYER.name", and releases `initial` from its scope. */
clamp_tensor *layer_add(clamp_layer *layer, const char *name, enum entry_kind kind,
                        clamp_tensor *initial);

/* The type that a weight would be stored in if it were added now. */
static inline clamp_dtype model_weight_dtype(const clamp_model *model)
{
    return model->adds_frozen ? model->frozen_dtype : CLAMP_F32;
}

/* PyTorch's start for linear and convolution weights and biases. */
clamp_tensor *uniform_for_fan_in(const clamp_model *model, struct shape shape, int64_t fan_in);

/* ---- flat.c ---- */

/* Makes the model flat if it is not, and gives a place in a slab, with room for a gradient, to each
 * parameter that is not frozen or is flagged in `also`, which may be NULL. Cheap if they have. */
bool model_prepare_gradients(clamp_model *model, const bool *also);

/* Notes a step of each parameter that has a gradient. */
void model_note_update(clamp_model *model);

void model_free_slabs(clamp_model *model);

/* ---- home.c ---- */

/* New storage for an entry, with its values already in it. The copy is a parameter's in 16 bits or
 * a buffer's for rollback, and may be NULL. */
struct home {
    clamp_tensor *values, *copy;
};

/* Cannot fail. Views of the old storage move along if `keeps_views` and the home has their type,
 * and are stale otherwise. */
void entry_move(struct entry *entry, struct home home, clamp_level level, bool keeps_views);

/* Counts a reference to `tensor`, and drops the one in the slot. Either may be NULL. */
void tensor_replace(clamp_tensor **slot, clamp_tensor *tensor);

/* ---- frozen.c ---- */

/* Stores each parameter that is in no slab as the model's precision uses it. */
bool model_set_frozen_apart(clamp_model *model, bool keeps_views);

/* ---- adopt.c ---- */

/* Makes the model flat, with slabs that are views of the program's memory. */
bool model_gather_adopted(clamp_model *model);

#endif
