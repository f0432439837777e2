/* Data sets on the host. */
#ifndef CLI_DATASET_H
#define CLI_DATASET_H

#include "models/models.h"

/* Each example is `length` inputs and one target (images), or `length` of each (tokens). */
struct dataset {
    clamp_context *ctx;
    int64_t count, length;

    const clamp_array *images; /* NULL for tokens */
    int32_t *integers;         /* labels, or tokens */
    int64_t stride;            /* between examples of tokens */
    uint32_t checksum;         /* of the examples, in the file's order */

    int64_t *order; /* of one epoch, made on demand */
    int64_t order_epoch;
};

/* NULL paths take Fashion-MNIST's training or test files. */
bool dataset_load_images(struct dataset *data, clamp_context *ctx, const char *images,
                         const char *labels, bool test);

/* As the model gets it. */
void dataset_read_image(const struct dataset *data, int64_t example, float pixels[PIXELS]);

/* Each token's target is the next token. A text, an array with one axis, or one long row is cut
 * into windows of the network's input_size; otherwise the rows of an array with two axes are the
 * examples.
 */
bool dataset_load_text(struct dataset *data, clamp_context *ctx, const char *path,
                       const struct network *network);
bool dataset_load_tokens(struct dataset *data, clamp_context *ctx, const char *path,
                         const struct network *network);

void dataset_free(struct dataset *data);

#endif
