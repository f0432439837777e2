/* Tunings as text. */
#include "blas/tuning.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

static void print_backend(const struct tuning *tuning, int id, struct text *text)
{
    const struct backend_tuning *spec = gemm_backends[id]->tuning;
    for (int i = 0; spec && i < spec->count; i++)
        text_add(text, "%s%s=%lld", text->length ? " " : "", spec->fields[i].name,
                 (long long)tuning->of[id][i]);
}

void tuning_print(const struct tuning *tuning, struct text *text)
{
    for (int id = 0; id < BACKEND_COUNT; id++)
        print_backend(tuning, id, text);
}

void tuning_print_stored(const struct tuning *tuning, bool per_card, struct text *text)
{
    for (int id = 0; id < BACKEND_COUNT; id++)
        if (gemm_backends[id]->tuning && gemm_backends[id]->tuning->per_card == per_card)
            print_backend(tuning, id, text);
}

static bool read_number(int64_t *value, const struct tuning_field *field, const char *digits,
                        size_t length, struct text *why)
{
    *value = length > 0 && strspn(digits, "0123456789") == length ? strtoll(digits, NULL, 10) : -1;
    if (*value >= field->least && *value <= field->most)
        return true;
    text_add(why, "%s must be from %lld to %lld", field->name, (long long)field->least,
             (long long)field->most);
    return false;
}

static bool read_word(struct tuning *tuning, const char *word, size_t length, struct text *why)
{
    size_t name_length = strcspn(word, "=");
    for (int id = 0; id < BACKEND_COUNT && name_length < length; id++) {
        const struct backend_tuning *spec = gemm_backends[id]->tuning;
        for (int i = 0; spec && i < spec->count; i++) {
            const struct tuning_field *field = &spec->fields[i];
            if (strlen(field->name) == name_length && memcmp(word, field->name, name_length) == 0)
                return read_number(&tuning->of[id][i], field, word + name_length + 1,
                                   length - name_length - 1, why);
        }
    }
    text_add(why, "\"%.*s\" is not NAME=NUMBER with a known name", (int)min64((int64_t)length, 40),
             word);
    return false;
}

static bool keeps_the_rules(const struct tuning *tuning, const struct device *device,
                            struct text *why)
{
    for (int id = 0; id < BACKEND_COUNT; id++) {
        const struct backend_tuning *spec = gemm_backends[id]->tuning;
        const char *rule = spec ? spec->broken_rule(tuning->of[id], device) : NULL;
        if (rule) {
            text_add(why, "%s", rule);
            return false;
        }
    }
    return true;
}

bool tuning_parse(struct tuning *tuning, const char *text, const struct device *device,
                  struct text *why)
{
    struct tuning changed = *tuning;
    while (*(text += strspn(text, SPACES))) {
        size_t length = strcspn(text, SPACES);
        if (!read_word(&changed, text, length, why))
            return false;
        text += length;
    }
    if (!keeps_the_rules(&changed, device, why))
        return false;
    *tuning = changed;
    return true;
}
