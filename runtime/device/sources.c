#include "device/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_INCLUDE_DEPTH = 8 };

struct assembly {
    clamp_context *ctx;
    char *chars;
    size_t length, capacity;
};

static bool append(struct assembly *out, const char *text, size_t length)
{
    if (!RESERVE(out->ctx, out->chars, out->capacity, out->length + length + 1))
        return false;
    memcpy(out->chars + out->length, text, length);
    out->length += length;
    return true;
}

/* Makes the compiler's messages point into our files. */
static bool append_position(struct assembly *out, const struct embedded_file *file, int line)
{
    char directive[128];
    snprintf(directive, sizeof directive, "\n#line %d \"cl/%s\"\n", line, file->name);
    return append(out, directive, strlen(directive));
}

static bool append_file(struct assembly *out, const char *name, size_t name_length, int depth)
{
    static const char include[] = "#include \"";

    const struct embedded_file *file = embedded_files;
    while (file->name &&
           (strlen(file->name) != name_length || strncmp(file->name, name, name_length) != 0))
        file++;
    if (!file->name || depth > MAX_INCLUDE_DEPTH)
        return fail(out->ctx, CLAMP_ERROR_KERNEL, "cannot include cl/%.*s: %s", (int)name_length,
                    name, file->name ? "includes nest too deep" : "it is not part of the library");

    bool ok = append_position(out, file, 1);
    const char *text = (const char *)file->text;
    for (int line = 1; ok && *text; line++) {
        size_t length = strcspn(text, "\n");
        length += text[length] == '\n';
        if (strncmp(text, include, sizeof include - 1) == 0) {
            const char *included = text + sizeof include - 1;
            ok = append_file(out, included, strcspn(included, "\"\n"), depth + 1) &&
                 append_position(out, file, line + 1);
        } else {
            ok = append(out, text, length);
        }
        text += length;
    }
    return ok;
}

char *source_assemble(clamp_context *ctx, const char *prelude, const char *file)
{
    struct assembly out = {.ctx = ctx};
    if (append(&out, prelude, strlen(prelude)) && append_file(&out, file, strlen(file), 0))
        return out.chars;
    free(out.chars);
    return NULL;
}
