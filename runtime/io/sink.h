/* Replacing a file in one step. Until sink_finish succeeds, the old file is untouched. */
#ifndef IO_SINK_H
#define IO_SINK_H

#include "tensor/tensor.h"

struct sink {
    clamp_context *ctx;
    const char *path; /* as the user gave it */
    char *target;     /* with links followed */
    struct text temporary;
    int file; /* the temporary one, locked */
};

/* Writes do nothing once the context has failed, so only sink_finish needs a check. Call it even if
 * this fails. */
void sink_open(struct sink *sink, clamp_context *ctx, const char *function, const char *path);
void sink_write(struct sink *sink, const void *data, size_t size);

/* The low `size` bytes of a number, least first. */
void sink_write_number(struct sink *sink, uint64_t number, size_t size);

/* The next write goes over the start of the file. */
void sink_rewind(struct sink *sink);

/* The elements in row-major order, as `dtype`. Gives their CRC-32. */
uint32_t sink_write_tensor(struct sink *sink, const clamp_tensor *tensor, clamp_dtype dtype);

/* Syncs the new file and moves it into place; or removes it, if the context has failed. */
bool sink_finish(struct sink *sink);

/* Removes the temporary files that killed writers of `path` have left, as sink_open does. */
void sink_remove_abandoned(const char *path);

#endif
