/* Loading many tensors from a file, all or none: say what is wanted, check, read, and only then
 * commit. Values wait in host memory, and reach the device in pieces. */
#ifndef IO_STAGING_H
#define IO_STAGING_H

#include "core/listing.h"
#include "io/safetensors.h"

enum staged_values {
    ANY_NUMBERS,
    ANY_FLOATS,
    FP32_ANY,
    FP32_FINITE,
    FP32_NOT_NEGATIVE, /* and finite */
};

struct staged {
    clamp_tensor *target; /* contiguous; must outlive the staging */
    const struct weights_entry *entry;
    enum staged_values values;
    double factor;                      /* on fp32 values */
    const struct weights_entry *scales; /* of 8-bit floats, if the file has any */
    struct fp8_block block;
    const clamp_array *array;
    struct remainder *remainder; /* counted; for a target whose master is offloaded */
};

struct staging {
    clamp_context *ctx;
    clamp_weights *file;
    bool *wanted; /* for each of the file's entries */
    struct staged *items;
    size_t count, capacity;
    struct listing missing, unfit;
    const char *first_missing;
    bool passes_over_omitted;            /* parameters that the file says it leaves out */
    bool takes_prefix_off;               /* of some name */
    clamp_tensor *scratch[CLAMP_U8 + 1]; /* by type; they belong to the current scope */
};

/* Close it even if this fails. Other calls need it to have succeeded. */
bool staging_open(struct staging *staging, clamp_context *ctx, const char *function,
                  const char *path);
void staging_close(struct staging *staging);

/* Wants the entry `prefix` + `name`. The item, to adjust before the next call; NULL if the entry is
 * missing or unfit, which staging_check reports. */
struct staged *staging_want(struct staging *staging, const char *prefix, const char *name,
                            clamp_tensor *target, enum staged_values values);

/* Fails, naming each wanted tensor that is missing or unfit. */
bool staging_check(struct staging *staging);

/* Reads and checks the values, and takes all the memory that the commit needs. */
bool staging_read(struct staging *staging);

/* Assigns each target, in the order they were wanted. */
bool staging_commit(struct staging *staging);

/* ---- model_file.c ---- */

/* Wants the model's parameters and buffers, and checks. */
bool staging_want_model(struct staging *staging, clamp_model *model, const clamp_load_opts *opts);

#endif
