#include "core/json.h"

#include "core/c_locale.h"
#include "core/context.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *json_of_figure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_of_text(const char *text)
{
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *c = ascii; *c; c++)
        if ((unsigned char)*c > 127)
            *c = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

bool text_is_utf8(const char *text)
{
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s", text);
    bool valid = string || json_error_code(&error) != json_error_invalid_utf8;
    json_decref(string);
    return valid;
}

char *json_to_line(clamp_context *ctx, json_t *value)
{
    const size_t flags = JSON_REAL_PRECISION(9);
    locale_t previous = c_locale_enter();
    size_t size = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *line = size > 0 ? host_alloc(ctx, size + 1, 1) : NULL;
    if (!line || json_dumpb(value, line, size, flags) != size)
        fail(ctx, CLAMP_ERROR_MEMORY, "the host is out of memory for writing JSON");
    c_locale_leave(previous);
    json_decref(value);
    return line;
}

/* When an allocation fails, Jansson's parser reports bad syntax, or drops a character and goes on.
 * Only errno tells, and each number clears that, so it is looked at before every byte. */
struct feed {
    const char *next, *end;
    bool starved;
};

static size_t feed_byte(void *buffer, size_t room, void *user)
{
    (void)room;
    struct feed *feed = user;
    feed->starved |= errno == ENOMEM;
    if (feed->next == feed->end)
        return 0;
    *(char *)buffer = *feed->next++;
    return 1;
}

static bool try_to_parse(const char *text, size_t size, json_t **value, json_error_t *error)
{
    struct feed feed = {text, text + size};
    errno = 0;
    *value = json_load_callback(feed_byte, &feed, JSON_REJECT_DUPLICATES, error);
    if (!feed.starved && errno != ENOMEM)
        return true;
    json_decref(*value);
    *value = NULL;
    return false;
}

bool json_parse(const char *text, size_t size, json_t **value, json_error_t *error)
{
    locale_t previous = c_locale_enter();
    bool parsed = false;
    /* malloc also sets errno when it has had to look elsewhere, and has found room there. */
    for (int attempt = 0; attempt < 2 && !parsed; attempt++)
        parsed = try_to_parse(text, size, value, error);
    c_locale_leave(previous);
    return parsed;
}
