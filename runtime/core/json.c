#include "core/json.h"

#include "core/c_locale.h"
#include "core/context.h"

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
