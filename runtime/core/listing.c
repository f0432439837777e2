#include "core/listing.h"

/* Two listings and some advice fit in one message. */
enum { MAX_LISTING_LENGTH = 1400 };

void listing_add(struct listing *listing, const char *format, ...)
{
    if (listing->text.length > MAX_LISTING_LENGTH)
        listing->left_out++;
    if (listing->count++ > 0 && !listing->left_out)
        text_add(&listing->text, ", ");
    va_list args;
    va_start(args, format);
    if (!listing->left_out)
        text_add_list(&listing->text, format, args);
    va_end(args);
}

const char *listing_finish(struct listing *listing)
{
    if (listing->left_out > 0)
        text_add(&listing->text, " and %zu more", listing->left_out);
    return listing->text.chars;
}
