/* Fields as text and back, to the last bit and in any locale. */
#include "train/checkpoint/checkpoint.h"

#include "core/c_locale.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const size_t sizes[] = {
    [FIELD_INT] = sizeof(int),         [FIELD_INT64] = sizeof(int64_t),
    [FIELD_UINT64] = sizeof(uint64_t), [FIELD_FLOAT] = sizeof(float),
    [FIELD_DOUBLE] = sizeof(double),
};

static struct text key_of(const char *prefix, const char *name, const struct field *field)
{
    struct text key = {0};
    text_add(&key, "%s%s%s%s", prefix, name, *name && *field->key ? "." : "", field->key);
    return key;
}

/* With the fewest digits that give the same number back. */
static void format_real(struct text *text, double value, bool is_float)
{
    for (int digits = 6; digits <= 17; digits++) {
        text->length = 0;
        text_add(text, "%.*g", digits, value);
        if ((is_float ? strtof(text->chars, NULL) : strtod(text->chars, NULL)) == value)
            return;
    }
}

/* A number or a word. */
static struct text format(const struct field *field, const void *owner)
{
    const void *value = (const char *)owner + field->offset;
    struct text text = {0};
    locale_t previous = c_locale_enter();
    if (field->words)
        text_add(&text, "%s", field->words[*(const int *)value]);
    else if (field->type == FIELD_INT)
        text_add(&text, "%d", *(const int *)value);
    else if (field->type == FIELD_INT64)
        text_add(&text, "%" PRId64, *(const int64_t *)value);
    else if (field->type == FIELD_UINT64)
        text_add(&text, "%" PRIu64, *(const uint64_t *)value);
    else if (field->type == FIELD_FLOAT)
        format_real(&text, *(const float *)value, true);
    else
        format_real(&text, *(const double *)value, false);
    c_locale_leave(previous);
    return text;
}

static bool field_equal(const struct field *field, const void *a, const void *b)
{
    return memcmp((const char *)a + field->offset, (const char *)b + field->offset,
                  sizes[field->type]) == 0;
}

static void field_copy(const struct field *field, void *to, const void *from)
{
    memcpy((char *)to + field->offset, (const char *)from + field->offset, sizes[field->type]);
}

void fields_write_setup(struct bundle *bundle, const char *prefix, const char *name,
                        const struct field *fields, const void *setup, const void *now)
{
    for (const struct field *field = fields; field->key; field++)
        if (!now || !field_equal(field, setup, now))
            bundle_add_metadata(bundle, key_of(prefix, name, field).chars,
                                format(field, setup).chars);
}

void fields_write(struct bundle *bundle, const char *prefix, const char *name,
                  const struct field *fields, const void *from)
{
    fields_write_setup(bundle, prefix, name, fields, from, NULL);
}

static bool parse_word(const struct field *field, const char *text, int *value)
{
    for (*value = 0; field->words[*value]; ++*value)
        if (strcmp(field->words[*value], text) == 0)
            return true;
    return false;
}

static bool parse_number(const struct field *field, const char *text, void *value)
{
    char *end;
    double number;
    bool valid = true;
    errno = 0;
    if (field->type == FIELD_FLOAT) {
        number = *(float *)value = strtof(text, &end);
    } else if (field->type == FIELD_DOUBLE) {
        number = *(double *)value = strtod(text, &end);
    } else if (field->type == FIELD_UINT64) {
        number = (double)(*(uint64_t *)value = strtoull(text, &end, 10));
        valid = errno == 0 && !strchr(text, '-');
    } else {
        long long integer = strtoll(text, &end, 10);
        number = (double)integer;
        valid = errno == 0 &&
                (field->type == FIELD_INT64 || (integer >= INT_MIN && integer <= INT_MAX));
        if (field->type == FIELD_INT64)
            *(int64_t *)value = integer;
        else if (valid)
            *(int *)value = (int)integer;
    }
    return valid && end != text && *end == '\0' &&
           (field->least == field->most || (number >= field->least && number <= field->most));
}

static bool parse(const struct field *field, const char *text, void *owner)
{
    void *value = (char *)owner + field->offset;
    if (field->words)
        return parse_word(field, text, value);
    locale_t previous = c_locale_enter();
    bool valid = parse_number(field, text, value);
    c_locale_leave(previous);
    return valid;
}

static bool read_fields(clamp_weights *file, const char *prefix, const char *name,
                        const struct field *fields, void *to, bool all_optional)
{
    const struct source *source = &file->source;
    for (const struct field *field = fields; field->key; field++) {
        struct text key = key_of(prefix, name, field);
        const char *text = clamp_weights_metadata(file, key.chars);
        if (!text &&
            (all_optional || field->role == ROLE_LATE_SETTING || field->role == ROLE_LATE_TUNABLE))
            continue;
        if (!text && field->role != ROLE_LATE_STATE)
            return refuse(source, "has no %.300s, so nothing was loaded", key.chars);
        if (!parse(field, text ? text : "0", to))
            return refuse(source, "is damaged: %.300s cannot be \"%.100s\"", key.chars,
                          text ? text : "0");
    }
    return clamp_ok(source->ctx);
}

bool fields_read(clamp_weights *file, const char *prefix, const char *name,
                 const struct field *fields, void *to)
{
    return read_fields(file, prefix, name, fields, to, false);
}

bool fields_read_setup(clamp_weights *file, const char *prefix, const char *name,
                       const struct field *fields, void *to)
{
    return read_fields(file, prefix, name, fields, to, true);
}

void fields_merge(struct merge *merge, const char *name, const struct field *fields, void *read,
                  void *setup, const void *program)
{
    for (const struct field *field = fields; field->key; field++) {
        if (field->role < ROLE_SETTING || field_equal(field, read, program) ||
            (field->role >= ROLE_TUNABLE && field_equal(field, setup, program)))
            continue;
        bool takes = field->role == ROLE_TUNABLE && merge->takes_tunables;
        struct text key = key_of("", name, field);
        struct text stays = format(field, takes ? read : program);
        struct text goes = format(field, takes ? program : read);
        listing_add(takes ? &merge->taken : &merge->kept, "%.200s = %s (not %s)", key.chars,
                    stays.chars, goes.chars);
        if (!takes) {
            field_copy(field, read, program);
            field_copy(field, setup, program);
        }
    }
}
