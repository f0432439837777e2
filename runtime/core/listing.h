/* Items for a message, with a count of those that did not fit. */
#ifndef CORE_LISTING_H
#define CORE_LISTING_H

#include "core/text.h"

struct listing {
    struct text text;
    size_t count, left_out;
};

void listing_add(struct listing *listing, const char *format, ...) PRINTF_LIKE(2);
const char *listing_finish(struct listing *listing);

#endif
