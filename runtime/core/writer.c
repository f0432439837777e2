#include "core/writer.h"

#include <stdlib.h>

void writer_open(struct writer *writer, clamp_context *ctx)
{
    *writer = (struct writer){.ctx = ctx, .users_locale = c_locale_enter()};
    if (writer->users_locale)
        writer->stream = open_memstream(&writer->chars, &writer->length);
}

char *writer_finish(struct writer *writer)
{
    bool whole = writer->stream && !ferror(writer->stream);
    if (writer->stream && fclose(writer->stream) != 0)
        whole = false;
    c_locale_leave(writer->users_locale);
    if (!whole || !writer->chars)
        fail(writer->ctx, CLAMP_ERROR_MEMORY, "the host is out of memory for writing text");
    if (clamp_ok(writer->ctx))
        return writer->chars;
    free(writer->chars);
    return NULL;
}

void put(struct writer *writer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (writer->stream)
        vfprintf(writer->stream, format, args);
    va_end(args);
}

/* The bytes of the first character; 0 if it is a control character or is not UTF-8. */
static int printable_length(const unsigned char *text)
{
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return text[0] >= ' ' && text[0] < 0x7f;
    int length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7fu >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fu);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

void put_visibly(struct writer *writer, const char *text, const char *const *escapes)
{
    while (*text) {
        const char *const *escape = escapes;
        while (escape && *escape && **escape != *text)
            escape += 2;
        int length = printable_length((const unsigned char *)text);
        if (escape && *escape)
            put(writer, "%s", escape[1]);
        else if (length == 0)
            put(writer, "\\x%02x", (unsigned char)*text);
        else
            put(writer, "%.*s", length, text);
        text += length ? length : 1;
    }
}
