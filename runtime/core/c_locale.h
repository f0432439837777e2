/* The host program's locale changes how numbers are spelt and which letters are capitals, in the C
 * library and in Jansson. Nothing that we write or read may depend on it. */
#ifndef CORE_C_LOCALE_H
#define CORE_C_LOCALE_H

#include <locale.h>

/* Switches this thread alone. Gives the locale to go back to; 0 if the host is out of memory, which
 * cannot happen with glibc or musl, whose C locale is static. */
static inline locale_t c_locale_enter(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static inline void c_locale_leave(locale_t previous)
{
    if (previous)
        freelocale(uselocale(previous));
}

#endif
