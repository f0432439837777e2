/* Building messages without allocating, with numbers spelled the same in every locale. */
#ifndef CORE_TEXT_H
#define CORE_TEXT_H

#include "core/util.h"

#include <stdarg.h>

/* Start from {0}. Text that does not fit is cut off. */
struct text {
    size_t length;
    char chars[4096];
};

void text_add(struct text *text, const char *format, ...) PRINTF_LIKE(2);
void text_add_list(struct text *text, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));

/* Turns a printed 1.3e+05 into 1.3e5, in place, and returns it. */
char *shorten_exponent(char *number);

#endif
