/* The files of cl/, embedded at build time by cl/embed.c. */
#ifndef DEVICE_SOURCES_H
#define DEVICE_SOURCES_H

#include "core/context.h"

struct embedded_file {
    const char *name;
    const unsigned char *text;
};

/* Ends with a NULL name. */
extern const struct embedded_file embedded_files[];

/* `prelude`, then the file with its `#include "x"` lines replaced by those files. The caller frees
 * the result. NULL on failure. */
char *source_assemble(clamp_context *ctx, const char *prelude, const char *file);

#endif
