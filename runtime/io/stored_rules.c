#include "io/stored_rules.h"

#include "core/json.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

static struct text key_of(bool for_sites, long index, const char *field)
{
    struct text key = {0};
    text_add(&key, RESERVED_PREFIX "%s.%ld.%s", for_sites ? "site" : "op", index, field);
    return key;
}

/* Metadata is UTF-8, and a scope's name need not be. The caller frees it. */
static char *to_hex(clamp_context *ctx, const char *name)
{
    char *hex = host_alloc(ctx, 2 * strlen(name) + 1, 1);
    for (size_t i = 0; hex && name[i]; i++)
        snprintf(hex + 2 * i, 3, "%02x", (unsigned char)name[i]);
    return hex;
}

void stored_rules_add(struct rule_writer *writer, struct stored_rule stored)
{
    struct bundle *bundle = writer->bundle;
    const bool for_sites = stored.rule.for_sites;
    const int index = for_sites ? writer->sites++ : writer->ops++;
    const char *name = name_string(bundle->ctx, stored.rule.name);
    char *hex = text_is_utf8(name) ? NULL : to_hex(bundle->ctx, name);
    bundle_add_metadata(bundle, key_of(for_sites, index, hex ? "pattern_hex" : "pattern").chars,
                        hex ? hex : name);
    free(hex);
    bundle_add_metadata(bundle, key_of(for_sites, index, "rule").chars,
                        rule_names[stored.rule.rule]);
    if (stored.set_up != CLAMP_RULE_DEFAULT)
        bundle_add_metadata(bundle, key_of(for_sites, index, "setup").chars,
                            rule_names[stored.set_up]);
    if (stored.rule.healed)
        bundle_add_metadata(bundle, key_of(for_sites, index, "healed").chars, "1");
}

static void add_count(struct bundle *bundle, const char *key, int count)
{
    struct text number = {0};
    text_add(&number, "%d", count);
    bundle_add_metadata(bundle, key, number.chars);
}

void stored_rules_finish(const struct rule_writer *writer)
{
    add_count(writer->bundle, OP_COUNT_KEY, writer->ops);
    add_count(writer->bundle, SITE_COUNT_KEY, writer->sites);
}

static bool refuse_value(clamp_weights *file, const char *key)
{
    const char *value = clamp_weights_metadata(file, key);
    return value ? refuse(&file->source, "is damaged: %s cannot be \"%.100s\"", key, value)
                 : refuse(&file->source, "has no %s, so nothing was loaded", key);
}

/* 0 if it is not the hex digits of a string. */
static int intern_hex(clamp_context *ctx, const char *hex)
{
    size_t length = 0;
    char *name = host_alloc(ctx, strlen(hex) / 2 + 1, 1);
    for (; name && isxdigit((unsigned char)hex[0]) && isxdigit((unsigned char)hex[1]); hex += 2)
        name[length++] = (char)strtol((char[]){hex[0], hex[1], 0}, NULL, 16);
    int id = name && !*hex && strlen(name) == length ? name_intern(ctx, name) : 0;
    free(name);
    return id;
}

static bool read_name(clamp_weights *file, long index, struct rule *rule)
{
    const struct text key = key_of(rule->for_sites, index, "pattern");
    const struct text hex_key = key_of(rule->for_sites, index, "pattern_hex");
    const char *name = clamp_weights_metadata(file, key.chars);
    const char *hex = clamp_weights_metadata(file, hex_key.chars);
    clamp_context *ctx = file->source.ctx;
    rule->name = hex ? intern_hex(ctx, hex) : name ? name_intern(ctx, name) : 0;
    return rule->name || refuse_value(file, hex ? hex_key.chars : key.chars);
}

static bool read_rule(clamp_weights *file, const char *key, bool optional, clamp_rule *rule)
{
    const char *word = clamp_weights_metadata(file, key);
    for (*rule = 0; word && *rule < COUNT_OF(rule_names); ++*rule)
        if (strcmp(word, rule_names[*rule]) == 0)
            return true;
    return (optional && !word) || refuse_value(file, key);
}

static bool read_list(clamp_weights *file, bool for_sites,
                      void (*take)(void *user, struct stored_rule stored), void *user)
{
    const char *key = for_sites ? SITE_COUNT_KEY : OP_COUNT_KEY;
    const char *number = clamp_weights_metadata(file, key);
    char *end;
    long count = strtol(number ? number : "0", &end, 10);
    if (*end || end == number || count < 0 || count > 2L * MAX_RULES) /* those removed count too */
        return refuse_value(file, key);
    for (long i = 0; i < count && clamp_ok(file->source.ctx); i++) {
        struct stored_rule stored = {.rule = {.for_sites = for_sites,
                                              .healed = !!clamp_weights_metadata(
                                                  file, key_of(for_sites, i, "healed").chars)}};
        if (read_name(file, i, &stored.rule) &&
            read_rule(file, key_of(for_sites, i, "rule").chars, false, &stored.rule.rule) &&
            read_rule(file, key_of(for_sites, i, "setup").chars, true, &stored.set_up))
            take(user, stored);
    }
    return clamp_ok(file->source.ctx);
}

bool stored_rules_read(clamp_weights *file, void (*take)(void *user, struct stored_rule stored),
                       void *user)
{
    return read_list(file, false, take, user) && read_list(file, true, take, user);
}
