/* safetensors files: named tensors, and a model's weights. Whatever reads one also reads NumPy's
 * .npz. docs/formats.md has the limits.
 *
 * Every save replaces its file in one step, so a failure leaves the old one, and waits for the
 * device. Names and metadata must be UTF-8. */
#ifndef CLAMP_WEIGHTS_H
#define CLAMP_WEIGHTS_H

#include <clamp/array.h>
#include <clamp/model.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_weights clamp_weights;

/* `path` is a file, the JSON index of a model in shards, or a folder with model.safetensors or
 * model.safetensors.index.json. Checks each whole header, and reads no tensor yet. NULL, with
 * CLAMP_ERROR_FILE, on failure. */
CLAMP_API clamp_weights *clamp_weights_open(clamp_context *ctx, const char *path);

/* Sets *weights to NULL. Tensors and arrays that were read stay valid. */
CLAMP_API void clamp_weights_close(clamp_weights **weights);

/* Lives with the open file; later versions add fields at the end. */
typedef struct clamp_weights_entry {
    const char *name;
    const char *stored_type; /* as safetensors spells it, such as "F64", or else as NumPy does */
    clamp_dims shape;
    int64_t count;
    int readable;      /* 0 for a type that can only be listed, such as "C64" */
    clamp_dtype dtype; /* what reading gives (clamp/array.h) */
} clamp_weights_entry;

/* Each entry in the order of its data; NULL past the end. */
CLAMP_API const clamp_weights_entry *clamp_weights_at(const clamp_weights *weights, int index);

/* These two give NULL, and no error, if there is none. A tied name, which the metadata maps to that
 * of a tensor, finds that tensor. */
CLAMP_API const clamp_weights_entry *clamp_weights_find(const clamp_weights *weights,
                                                        const char *name);
CLAMP_API const char *clamp_weights_metadata(const clamp_weights *weights, const char *key);

/* Reads an entry into a tensor of the current scope, or into an array for clamp_array_free. */
CLAMP_API clamp_tensor *clamp_weights_tensor(clamp_weights *weights, const char *name);
CLAMP_API const clamp_array *clamp_weights_array(clamp_weights *weights, const char *name);

typedef struct clamp_named_tensor {
    const char *name;
    const clamp_tensor *tensor;
} clamp_named_tensor;

typedef struct clamp_save_opts {
    size_t size;
    const char *prefix;          /* put before every name, such as "transformer." */
    const char *const *metadata; /* key, value, key, value ... NULL */

    /* For clamp_model_save alone. */
    const char *only;  /* a pattern, such as "head.*", that names must match */
    int trained_only;  /* leaves out the parameters that are frozen and have never taken a step */
    clamp_dtype dtype; /* of parameters; a value past its range is an error. Buffers stay fp32 */
} clamp_save_opts;

#define CLAMP_SAVE_DEFAULTS .size = sizeof(clamp_save_opts)
#define CLAMP_SAVE_OPTS(...) CLAMP_OPTS(clamp_save_opts, CLAMP_SAVE_DEFAULTS, __VA_ARGS__)

/* Each tensor is stored in its own type. */
CLAMP_API bool clamp_weights_save(clamp_context *ctx, const char *path,
                                  const clamp_named_tensor *tensors, int count,
                                  const clamp_save_opts *opts);

/* By default all parameters and buffers, as fp32 from their most precise values, with checksums and
 * the context's pins. */
CLAMP_API bool clamp_model_save(const clamp_model *model, const char *path,
                                const clamp_save_opts *opts);

typedef struct clamp_load_opts {
    size_t size;
    const char *prefix; /* taken off the file's names that start with it */
    int allow_missing;  /* what the file lacks keeps its values, with a warning */
    int refuse_extra;   /* tensors that the model lacks are an error, not a warning */
    /* Patterns for the model's names, such as "head.*". */
    const char *only;                  /* all others keep their values */
    const char *allow_missing_pattern; /* these do if the file lacks them, with no warning */
    /* old, new, old, new ... NULL. In each of the file's names, each pair in turn replaces the
     * first place where `old` stands. That comes before the prefix is taken off. */
    const char *const *rename;
} clamp_load_opts;

#define CLAMP_LOAD_DEFAULTS .size = sizeof(clamp_load_opts)
#define CLAMP_LOAD_OPTS(...) CLAMP_OPTS(clamp_load_opts, CLAMP_LOAD_DEFAULTS, __VA_ARGS__)

/* Sets all parameters and buffers, or else changes nothing and names those that are missing or
 * misshapen. Masters and 16-bit copies are each made from the file's values. Names that start with
 * "clamp." are passed over, so a checkpoint serves too. The file's pins are added to the context's
 * rules. `path` is as for clamp_weights_open, and 8-bit floats are multiplied by their scales. */
CLAMP_API bool clamp_model_load(clamp_model *model, const char *path, const clamp_load_opts *opts);

CLAMP_END_DECLS

#endif
