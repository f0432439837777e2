#include "core/text.h"

#include "core/c_locale.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void text_add_list(struct text *text, const char *format, va_list args)
{
    size_t room = sizeof text->chars - text->length;
    locale_t previous = c_locale_enter();
    int wanted = vsnprintf(text->chars + text->length, room, format, args);
    c_locale_leave(previous);
    if (wanted > 0)
        text->length += (size_t)wanted < room ? (size_t)wanted : room - 1;
}

void text_add(struct text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    text_add_list(text, format, args);
    va_end(args);
}

char *shorten_exponent(char *number)
{
    char *exponent = strchr(number, 'e');
    if (exponent)
        snprintf(exponent, strlen(exponent) + 1, "e%ld", strtol(exponent + 1, NULL, 10));
    return number;
}
