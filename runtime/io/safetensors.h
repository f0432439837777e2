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
    clamp_weights *file;  /* that has its data: its own, or a shard */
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

    clamp_weights **shards; /* counted; if the source is their index */
    size_t shard_count;
};

/* A file, the index of several, or a folder with one of those. */
clamp_weights *weights_open(clamp_context *ctx, const char *function, const char *path);

/* A single file. The caller gets the reference; NULL on failure. */
clamp_weights *weights_open_shard(clamp_context *ctx, const char *function, const char *path);

/* From now on entries are found by their names with each pair of `renames` applied. */
bool weights_rename(clamp_weights *weights, const char *const *renames);
struct text renamed(const char *name, const char *const *renames);

/* Of a readable entry, for clamp_array_free; NULL on failure. */
const clamp_array *weights_read(const struct weights_entry *entry);

/* NULL if there is none. */
const struct weights_entry *weights_find(const clamp_weights *weights, const char *name);

/* ---- safetensors_read.c ---- */

/* Checks the header, and gives each entry its `stored`, its place, and its view's two strings. */
bool safetensors_read_header(clamp_weights *weights);

/* The next `size` bytes, parsed. NULL on failure, and for bad JSON, which `error` describes. */
json_t *source_read_json(struct source *source, size_t size, json_error_t *error);

/* ---- shards.c ---- */

/* Where Hugging Face's libraries keep the weights if `path` is a folder that has them; else empty.
 */
struct text weights_in_folder(const char *path);

/* Fills in the header and the entries, from the index that the source is. */
bool weights_open_shards(clamp_weights *weights, const char *function);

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

/* model_file.c: a model's parameter or buffer, under each of its names. */
struct entry;
void bundle_add_entry(struct bundle *bundle, const char *prefix, const struct entry *entry,
                      clamp_dtype dtype);

void bundle_add_metadata(struct bundle *bundle, const char *key, const char *value);
void bundle_add_given_metadata(struct bundle *bundle, const clamp_save_opts *opts);

/* Writes the file and frees the bundle. */
bool bundle_finish(struct bundle *bundle, const char *path);

/* ---- checksum.c. Adding one again replaces it, and takes no more room. A file without them
 * passes. ---- */

void checksum_add_tensor(struct bundle *bundle, const char *name, clamp_dtype dtype,
                         uint32_t checksum);
void checksum_add_metadata(struct bundle *bundle); /* after all other metadata */
bool checksum_verify_tensor(const struct weights_entry *entry, const clamp_array *array);
bool checksum_verify_metadata(clamp_weights *file);

/* For a parameter that a file leaves out: the checksum of its values in fp32. */
void checksum_add_omitted(struct bundle *bundle, const char *name, const clamp_tensor *parameter);
bool is_omitted(const clamp_weights *file, const char *name);
bool checksum_verify_omitted(clamp_weights *file, const char *name, const clamp_tensor *parameter);

#endif
