#include "autograd/state.h"
#include "core/writer.h"
#include "io/formats.h"
#include "io/sink.h"

#include <clamp/policy_file.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAGIC "clamp-policy"
#define EXAMPLE "site fc1/linear#0 float"

enum { VERSION = 1, MAX_FILE_SIZE = 16 << 20, MAX_WORDS = 3 };

/* ---- Writing ---- */

static bool needs_quotes(const char *name)
{
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c <= ' ' || (unsigned char)*c > '~')
            return true;
    return strchr("#\"'", name[0]);
}

static void put_change(struct writer *out, const struct rule *change)
{
    static const char *const escapes[] = {"\"", "\\\"", "\\", "\\\\", NULL};
    const char *name = name_string(out->ctx, change->name);
    const char *quote = needs_quotes(name) ? "\"" : "";
    put(out, "%s %s", change->for_sites ? "site" : "op", quote);
    put_visibly(out, name, *quote ? escapes : NULL);
    put(out, "%s %s\n", quote, rule_names[change->rule]);
}

bool clamp_policy_save(clamp_context *ctx, const char *path)
{
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return false;
    struct writer out;
    writer_open(&out, ctx);
    put(&out, MAGIC " %d\n# op NAME RULE, or site PATTERN RULE. Rules: low, float, widest.\n",
        VERSION);
    const struct rule *rule;
    for (size_t i = 0; (rule = rules_at(&state->rules, i)); i++)
        put_change(&out, rule);
    char *text = writer_finish(&out);

    struct sink sink;
    sink_open(&sink, ctx, "clamp_policy_save", path);
    sink_write(&sink, text, out.length);
    free(text);
    return sink_finish(&sink);
}

/* ---- Reading. Words are unescaped and ended in place. ---- */

struct reader {
    struct source source;
    int line;
    bool has_version;
};

#define refuse_line(reader, format, ...)                                                           \
    refuse(&(reader)->source, "line %d: " format, (reader)->line, __VA_ARGS__)

/* The bytes of the blank at the start. No-break spaces come with text that was pasted, and
 * byte-order marks with files that were joined. */
static size_t blank_length(const char *text)
{
    static const char *const blanks[] = {" ", "\t", "\xc2\xa0", "\xef\xbb\xbf"};
    for (size_t i = 0; i < COUNT_OF(blanks); i++)
        if (strncmp(text, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    return 0;
}

/* Moves *from past the escape that it points to. Gives 0 if there is no such escape. */
static char unescape(char **from)
{
    char *at = *from;
    if (at[1] && strchr("\\\"'", at[1])) {
        *from += 2;
        return at[1];
    }
    if (at[1] != 'x' || !isxdigit((unsigned char)at[2]) || !isxdigit((unsigned char)at[3]))
        return 0;
    *from += 4;
    return (char)strtol((char[]){at[2], at[3], 0}, NULL, 16);
}

/* These two give the rest of the line, or NULL on failure. */

static char *end_quoted_word(struct reader *reader, char *word)
{
    const char quote = *word;
    char *from = word + 1, *to = word;
    for (; *from && *from != quote; to++) {
        if (*from == '\\')
            *to = unescape(&from);
        else
            *to = *from++;
        if (!*to) {
            refuse_line(reader, "in quotes, a backslash begins %s",
                        "\\\\, \\\", \\' or a byte from \\x01 to \\xff");
            return NULL;
        }
    }
    *to = '\0';
    if (*from)
        return from + 1;
    refuse_line(reader, "the closing %c is missing", quote);
    return NULL;
}

static char *end_bare_word(struct reader *reader, char *word)
{
    /* Taken as part of a pattern, these would make a rule that silently matches nothing. */
    if (strncmp(word, "\xe2\x80", 2) == 0 && ((unsigned char)word[2] & 0xf8) == 0x98) {
        refuse_line(reader, "%.3s is a typographic quote. Use \"", word);
        return NULL;
    }
    char *end = word;
    while (*end && !blank_length(end))
        end++;
    char *rest = end + blank_length(end);
    *end = '\0';
    return rest;
}

/* How many words come before any comment, counting no further than one too many. */
static int split(struct reader *reader, char *line, char **words)
{
    int count = 0;
    while (line && *line && *line != '#' && count <= MAX_WORDS) {
        if (blank_length(line)) {
            line += blank_length(line);
            continue;
        }
        words[count++] = line;
        line = strchr("\"'", *line) ? end_quoted_word(reader, line) : end_bare_word(reader, line);
    }
    return line ? count : 0;
}

static bool is_word(const char *given, const char *word)
{
    locale_t previous = c_locale_enter();
    bool same = strcasecmp(given, word) == 0;
    c_locale_leave(previous);
    return same;
}

static bool read_version(struct reader *reader, char **words, int count)
{
    if (count != 2 || !is_word(words[0], MAGIC))
        return refuse_line(reader, "a policy file begins with the line \"" MAGIC " %d\"", VERSION);
    char *end;
    reader->has_version = strtol(words[1], &end, 10) == VERSION && !*end;
    return reader->has_version ||
           refuse_line(reader, "the format is version %.20s, but libclamp %s reads version %d",
                       words[1], clamp_version(), VERSION);
}

static bool read_rule(struct reader *reader, const char *word, clamp_rule *rule)
{
    const char *name = is_word(word, "fp32") ? rule_names[CLAMP_RULE_FLOAT] : word;
    for (*rule = 0; *rule < COUNT_OF(rule_names); ++*rule)
        if (is_word(name, rule_names[*rule]))
            return true;
    return refuse_line(reader,
                       "\"%.100s\" is not a rule. Use low (the run's 16-bit type), float, widest "
                       "or default",
                       word);
}

/* The setters know what is allowed. Their complaint is passed on with the file and the line. */
static bool make_change(struct reader *reader, bool for_sites, const char *name, clamp_rule rule)
{
    clamp_context *ctx = reader->source.ctx;
    clamp_log_fn *log = ctx->log;
    ctx->log = NULL;
    (for_sites ? clamp_policy_set_site : clamp_policy_set_op)(ctx, name, rule);
    ctx->log = log;
    if (clamp_error(ctx) != CLAMP_ERROR_ARGUMENT)
        return clamp_ok(ctx);
    const struct text complaint = ctx->message;
    clamp_clear_error(ctx);
    return refuse_line(reader, "%s", complaint.chars);
}

static bool read_line(struct reader *reader, char *line)
{
    char *words[MAX_WORDS + 1];
    int count = split(reader, line, words);
    if (count == 0)
        return clamp_ok(reader->source.ctx);
    if (!reader->has_version || is_word(words[0], MAGIC))
        return read_version(reader, words, count);

    bool for_sites = is_word(words[0], "site");
    if (!for_sites && !is_word(words[0], "op"))
        return refuse_line(reader, "begins with \"%.100s\", not op or site, as in \"" EXAMPLE "\"",
                           words[0]);
    if (count != MAX_WORDS)
        return refuse_line(reader,
                           "has too %s words. It should read like \"" EXAMPLE "\", with quotes "
                           "round a name that has spaces or starts with #",
                           count < MAX_WORDS ? "few" : "many");
    clamp_rule rule;
    return read_rule(reader, words[2], &rule) && make_change(reader, for_sites, words[1], rule);
}

static void read_lines(struct reader *reader, char *text)
{
    while (*text && clamp_ok(reader->source.ctx)) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        reader->line++;
        read_line(reader, line);
    }
    if (!reader->has_version)
        refuse(&reader->source, "has no line \"" MAGIC " %d\", so it is no policy file", VERSION);
}

/* The caller frees it, even after a failure. */
static char *read_text(struct source *source)
{
    size_t size = (size_t)source->file_size;
    if (source->inflater || size > MAX_FILE_SIZE) {
        refuse(source, "is %s, but a policy file is a short, plain text",
               source->inflater ? "gzipped" : "over 16 MiB");
        return NULL;
    }
    char *text = host_alloc(source->ctx, size + 1, 1);
    if (text && source_read(source, text, size) && strlen(text) < size)
        refuse(source, "has zero bytes, so it is binary or UTF-16. A policy file is UTF-8 text");
    return text;
}

bool clamp_policy_load(clamp_context *ctx, const char *path)
{
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return false;
    struct rules before = rules_copy(ctx, &state->rules);
    bool can_undo = clamp_ok(ctx);

    struct reader reader = {0};
    char *text = source_open(&reader.source, ctx, "clamp_policy_load", path)
                     ? read_text(&reader.source)
                     : NULL;
    if (text)
        read_lines(&reader, text);
    if (!clamp_ok(ctx) && can_undo)
        rules_replace(&state->rules, &before);
    source_close(&reader.source);
    free(text);
    rules_free(&before);
    return clamp_ok(ctx);
}
