/* Data sets on the host: an array for each of a model's inputs, and one of targets. */
#ifndef CLI_DATASET_H
#define CLI_DATASET_H

#include "models/models.h"
#include "shapes.h"

#define TARGET_NAME "target"

enum { IGNORED_LABEL = -100 };

/* One array, and the tensor that each batch makes of it. */
struct column {
    char origin[1024];        /* for messages: the file, and the name in it */
    clamp_array values;       /* `data` is NULL if there is no such column */
    const clamp_array *array; /* one of these two owns the values, unless another column does */
    int32_t *integers;

    const char *name;  /* of the tensor; may be NULL */
    clamp_dtype dtype; /* F32, I32 or U8 */
    bool divide_by_255;
    bool is_shared; /* it has no axis of examples, and every batch gets all of it */
    int64_t rank, dims[CLAMP_MAX_RANK]; /* of one example, or of all that is shared */
    int64_t size, stride;               /* the elements of an example, and from one to the next */
};

struct dataset {
    clamp_context *ctx;
    int64_t count;     /* of examples */
    uint32_t checksum; /* of them, in the file's order */

    int input_count;
    struct column *inputs, target;
    int class_axis;    /* of the logits, for cross-entropy: 1 or -1 */
    bool has_accuracy; /* that is worth measuring */
    bool has_ignored_labels;

    /* The sampler's. */
    int64_t *order; /* of one epoch, made on demand */
    int64_t order_epoch;
    clamp_tensor **tensors; /* of the latest batch's inputs */
};

/* Call dataset_free whatever this or a loader returns. */
bool dataset_init(struct dataset *data, clamp_context *ctx, int input_count);
void dataset_free(struct dataset *data);

bool dataset_is_finite(const struct dataset *data, int64_t example);
void dataset_add_to_checksum(struct dataset *data, const struct column *column);

/* Takes over the array, and fails if that is NULL. `key` is its name in the file, or NULL. */
bool column_take(struct column *column, const clamp_array *array, const char *path,
                 const char *key);

/* Sets what a batch makes of each example. They follow each other with no gaps. */
bool column_set_tensor(struct column *column, clamp_dtype dtype, clamp_dims shape);

/* An element of an example, as the model gets it. */
double column_value(const struct column *column, int64_t example, int64_t index);

/* Fails unless each value is a whole number from `least` to `most`, or else `also`, which may be
 * NaN. `noun` is such as "label". */
bool column_check_integers(const struct column *column, const char *noun, double least, double most,
                           double also);

/* Replaces the values with `count` integers from allocate(), or with their own as such if that is
 * NULL. */
bool column_set_integers(struct column *column, int32_t *integers, int64_t count);

/* Names the examples that hold NaN or infinity. */
void column_name_bad_rows(const struct column *column, int64_t examples);

/* ---- named.c ---- */

/* Takes each input, whose `name` is set, and then the target if it is wanted, from a .npz or
 * safetensors file. A single input may have any name there. */
bool dataset_take_named(struct dataset *data, const char *path, bool wants_target);

/* ---- images.c: for mlp and cnn ---- */

/* Either `named`, or `images` and `labels`. With none, Fashion-MNIST's training or test files. */
struct image_files {
    const char *named, *images, *labels;
};

/* The target still needs dataset_fit_target. */
bool dataset_load_images(struct dataset *data, clamp_context *ctx, struct image_files files,
                         bool test);

/* Fills in `image` and `classes`. test->count may be 0. */
bool size_model_for(struct model_spec *spec, const struct dataset *train,
                    const struct dataset *test, bool from_named);

/* ---- graph_inputs.c ---- */

/* An array for each of the graph's inputs, checked against its type and shape. A target still needs
 * dataset_fit_target. */
bool dataset_load_for_graph(struct dataset *data, clamp_context *ctx, const char *path,
                            const struct network *network, bool wants_target);

/* ---- tokens.c: for gpt ---- */

/* Each token's target is the next token. A text, an array with one axis, or one long row is cut
 * into windows of the network's input_size; otherwise the rows of an array with two axes are the
 * examples. */
bool dataset_load_text(struct dataset *data, clamp_context *ctx, const char *path,
                       const struct network *network);
bool dataset_load_tokens(struct dataset *data, clamp_context *ctx, const char *path,
                         const struct network *network);

#endif
