/* Building text of any length, with numbers spelled the same in every locale. */
#ifndef CORE_WRITER_H
#define CORE_WRITER_H

#include "core/c_locale.h"
#include "core/context.h"

#include <stdio.h>

struct writer {
    clamp_context *ctx;
    FILE *stream; /* NULL if out of memory, and then writes do nothing */
    char *chars;
    size_t length;
    locale_t users_locale;
};

/* The thread stays in the C locale, and the struct must stay where it is, until writer_finish. */
void writer_open(struct writer *writer, clamp_context *ctx);

/* The text, which the caller frees. NULL if the context has failed. */
char *writer_finish(struct writer *writer);

void put(struct writer *writer, const char *format, ...) PRINTF_LIKE(2);

/* For text from users and files. Control characters and bytes that are not UTF-8 become \xNN.
 * `escapes` is NULL, or pairs of one character and what stands for it, ending with NULL. */
void put_visibly(struct writer *writer, const char *text, const char *const *escapes);

#endif
