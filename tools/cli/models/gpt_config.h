/* The sizes of a GPT-2, and how its file names things. */
#ifndef CLI_GPT_CONFIG_H
#define CLI_GPT_CONFIG_H

#include "console.h"

enum { GPT_HEAD_SIZE = 64 };

struct gpt_sizes {
    int64_t vocabulary, positions, width, hidden;
    int layers;
    const char *prefix; /* "transformer." as GPT2LMHeadModel saves, or "" as GPT2Model does */
};

/* Refuses a file whose output layer is not its token table. */
bool gpt_sizes_read(struct gpt_sizes *sizes, clamp_context *ctx, const char *path);

#endif
