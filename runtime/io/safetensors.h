/* safetensors inside the library. A file is the length of its header in 8 bytes, the header, and
 * the elements of all tensors with no gaps. The header is JSON, such as
 *
 *     {"__metadata__": {"format": "pt"},
 *      "fc.bias": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}
 */
#ifndef IO_SAFETENSORS_H
#define IO_SAFETENSORS_H

#include "io/stored.h"

#include <clamp/weights.h>

#include <jansson.h>
#include <string.h>

#define METADATA_KEY "__metadata__"
#define RESERVED_PREFIX "clamp."

enum { HEADER_LENGTH_BYTES = 8, MAX_JSON_BYTES = 32 << 20 };

static inline bool is_reserved(const char *name)
{
    return strncmp(name, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0;
}

/* ---- weights.c: an open file, which may also be a .npz ---- */

struct weights_entry {
    clamp_weights_entry view;
    struct stored stored; /* with no type if it is one that we have never heard of */
    int64_t begin, end;   /* in bytes, from the end of the header */
    int64_t member;       /* or its index in a .npz */
};

struct clamp_weights {
    struct object object;
    struct handle handle;
    struct source source;
    json_t *header;  /* owns the strings */
    json_t *indices; /* of the entries, by name */
    struct weights_entry *entries;
    size_t count;
    int64_t data_start;
    struct zip *archive; /* NULL unless it is a .npz */
};

clamp_weights *weights_open(clamp_context *ctx, const char *function, const char *path);

/* NULL if there is none. */
const struct weights_entry *weights_find(const clamp_weights *weights, const char *name);

/* ---- safetensors_read.c ---- */

/* Checks the header, and gives each entry its `stored`, its place, and its view's two strings. */
bool safetensors_read_header(clamp_weights *weights);

/* ---- safetensors_write.c: calls do nothing once the context has failed. ---- */

/* A file to be written. Start from {.ctx, .function}, and always end with bundle_finish. */
struct bundle {
    clamp_context *ctx;
    const char *function;
    bool of_model; /* so it has checksums, and its tensors are stored from their masters */
    json_t *header, *metadata;
    struct bundle_item *items;
    size_t count, capacity;
};

/* The tensor must outlive the bundle. It is stored as `dtype`, and named `prefix` + `name`. */
void bundle_add(struct bundle *bundle, const char *prefix, const char *name,
                const clamp_tensor *tensor, clamp_dtype dtype);
void bundle_add_metadata(struct bundle *bundle, const char *key, const char *value);
void bundle_add_given_metadata(struct bundle *bundle, const clamp_save_opts *opts);

/* Writes the file and frees the bundle. */
bool bundle_finish(struct bundle *bundle, const char *path);

/* ---- checksum.c. Adding one again replaces it, and takes no more room. A file without them
 * passes. ---- */

void checksum_add_tensor(struct bundle *bundle, const char *name, uint32_t checksum);
void checksum_add_metadata(struct bundle *bundle); /* after all other metadata */
bool checksum_verify_tensor(clamp_weights *file, const struct weights_entry *entry,
                            const clamp_array *array);
bool checksum_verify_metadata(clamp_weights *file);

/* ---- model_file.c ---- */

/* Parameters and buffers. Their views belong to the current scope. */
void bundle_add_model(struct bundle *bundle, const char *prefix, const clamp_model *model);

#endif
