/* The header of a .npy file is a Python literal, such as
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
 */
#include "io/formats.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_HEADER_BYTES = 1 << 20, MAX_WORD = NPY_DESCR_SIZE };

#define STRUCTURED "structured"

struct parser {
    struct source *source;
    struct stored *stored;
    const char *next;
    char *descr;
};

/* Skips white space, and then `token` if it is next. */
static bool take(struct parser *parser, const char *token)
{
    parser->next += strspn(parser->next, " \t\r\n");
    bool found = strncmp(parser->next, token, strlen(token)) == 0;
    if (found)
        parser->next += strlen(token);
    return found;
}

/* A short string of printable ASCII. */
static bool take_word(struct parser *parser, char word[MAX_WORD])
{
    if (!take(parser, "'") && !take(parser, "\""))
        return false;
    char quote = parser->next[-1];
    size_t length = 0;
    for (; *parser->next != quote; parser->next++) {
        if (*parser->next < ' ' || *parser->next > '~' || length == MAX_WORD - 1)
            return false;
        word[length++] = *parser->next;
    }
    word[length] = '\0';
    parser->next++;
    return true;
}

/* Saturates at INT64_MAX. Python 2 wrote an L after it. */
static bool take_size(struct parser *parser, int64_t *size)
{
    take(parser, "");
    const char *first = parser->next;
    for (*size = 0; *parser->next >= '0' && *parser->next <= '9'; parser->next++)
        *size = *size >= INT64_MAX / 10 ? INT64_MAX : *size * 10 + (*parser->next - '0');
    bool found = parser->next > first;
    take(parser, "L");
    return found;
}

/* The fields of a structured type, after their opening bracket. */
static bool skip_fields(struct parser *parser)
{
    char quote = 0;
    for (int depth = 1; depth > 0; parser->next++) {
        char next = *parser->next;
        if (!next)
            return false;
        if (quote && next == '\\' && parser->next[1])
            parser->next++;
        else if (quote)
            quote = (char)(next == quote ? 0 : quote);
        else if (next == '\'' || next == '"')
            quote = next;
        else
            depth += (next == '[') - (next == ']');
    }
    return true;
}

static const char *without_byte_order(const char *descr)
{
    return descr + (strspn(descr, "<>|=") > 0);
}

static bool parse_type(struct parser *parser)
{
    if (take(parser, "[")) {
        memcpy(parser->descr, STRUCTURED, sizeof STRUCTURED);
        return skip_fields(parser);
    }
    if (!take_word(parser, parser->descr))
        return false;
    parser->stored->big_endian = parser->descr[0] == '>';
    parser->stored->type = element_of_numpy(without_byte_order(parser->descr));
    return true;
}

bool npy_refuse_type(const struct source *source, const char *descr)
{
    const char *code = without_byte_order(descr);
    if (strcmp(descr, STRUCTURED) == 0)
        return refuse(source, "holds a structured array. Save each field by itself");
    if (code[0] == 'O')
        return refuse(source,
                      "holds an object array, which is a pickle that libclamp never loads. Save "
                      "numbers in rows of equal length, such as with .astype(numpy.float32)");
    if (code[0] == 'V')
        return refuse(source,
                      "holds the NumPy type '%s': raw bytes, as ml_dtypes writes %s. If so, save "
                      "numpy.load(path).view(ml_dtypes.%s).astype(numpy.float32) instead",
                      descr, strcmp(code, "V2") == 0 ? "bfloat16" : "its types",
                      strcmp(code, "V2") == 0 ? "bfloat16" : "THAT_TYPE");
    return refuse(source,
                  "holds the NumPy type '%s', but only booleans, integers and floats of up to 64 "
                  "bits can be read. Convert it with .astype",
                  descr);
}

static bool parse_order(struct parser *parser)
{
    parser->stored->column_major = take(parser, "True");
    return parser->stored->column_major || take(parser, "False");
}

static bool parse_shape(struct parser *parser)
{
    if (!take(parser, "("))
        return false;
    while (!take(parser, ")")) {
        int64_t size;
        if (!take_size(parser, &size) || !stored_add_axis(parser->source, parser->stored, size))
            return false;
        if (!take(parser, ","))
            return take(parser, ")");
    }
    return true;
}

static const struct {
    const char *key;
    bool (*parse)(struct parser *parser);
} fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

/* Each key once, in any order. */
static bool parse_dictionary(struct parser *parser)
{
    bool seen[COUNT_OF(fields)] = {0};
    for (size_t pairs = 0; pairs < COUNT_OF(fields); pairs++) {
        char key[MAX_WORD];
        if (!take(parser, pairs ? "," : "{") || !take_word(parser, key) || !take(parser, ":"))
            return false;
        size_t i = 0;
        while (i < COUNT_OF(fields) && strcmp(fields[i].key, key) != 0)
            i++;
        if (i == COUNT_OF(fields) || seen[i] || !fields[i].parse(parser))
            return false;
        seen[i] = true;
    }
    take(parser, ",");
    return take(parser, "}") && take(parser, "");
}

/* Version 1 has two bytes for it. Version 2 has four, and 3 only differs in allowing UTF-8. */
static bool read_header_size(struct source *source, size_t *size)
{
    unsigned char start[NPY_MAGIC_SIZE + 2], length[4] = {0};
    if (!source_read(source, start, sizeof start))
        return false;
    if (memcmp(start, NPY_MAGIC, NPY_MAGIC_SIZE) != 0)
        return refuse(source, "is not a .npy file");
    int major = start[NPY_MAGIC_SIZE], minor = start[NPY_MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0)
        return refuse(source, "is .npy version %d.%d, but libclamp reads 1.0 to 3.0", major, minor);
    if (!source_read(source, length, major == 1 ? 2 : 4))
        return false;
    *size = little_endian(length, sizeof length);
    return *size <= MAX_HEADER_BYTES ||
           refuse(source, "has a header of %zu bytes, past the limit of %d. The file is damaged",
                  *size, MAX_HEADER_BYTES);
}

bool npy_list_header(struct source *source, struct stored *stored, char descr[NPY_DESCR_SIZE])
{
    *stored = (struct stored){0};
    memset(descr, 0, NPY_DESCR_SIZE);
    size_t size = 0;
    char *header = read_header_size(source, &size) ? host_alloc(source->ctx, size + 1, 1) : NULL;
    struct parser parser = {source, stored, header, descr};
    if (header && source_read(source, header, size) &&
        (!parse_dictionary(&parser) || parser.next != header + size))
        refuse(source, "has a damaged .npy header, near its character %td", parser.next - header);
    free(header);
    return clamp_ok(source->ctx) && stored_count_elements(source, stored);
}

bool npy_read_header(struct source *source, struct stored *stored)
{
    char descr[NPY_DESCR_SIZE];
    return npy_list_header(source, stored, descr) &&
           (stored->type || npy_refuse_type(source, descr));
}
