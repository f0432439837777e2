#include "onnx/torch.h"

#include "core/c_locale.h"

#include <stdlib.h>
#include <string.h>

static int intern_span(clamp_context *ctx, const char *start, const char *end)
{
    struct text name = {0};
    text_add(&name, "%.*s", (int)min64(end - start, MAX_NAME_LENGTH / 2), start);
    return name_intern(ctx, name.chars);
}

/* From ['', 'b', 'b.0', 'conv2d']: the last is the op's own name. */
static int module_in_scopes(clamp_context *ctx, const char *scopes)
{
    const char *start = scopes, *end = scopes, *last = scopes, *last_end = scopes;
    for (const char *at = scopes; (at = strpbrk(at, "'\"")); at = last_end + 1) {
        const char *close = strchr(at + 1, *at);
        if (!close)
            break;
        start = last, end = last_end;
        last = at + 1, last_end = close;
    }
    return intern_span(ctx, start, end);
}

/* The legacy exporter names a node /encoder/layer.0/attention/MatMul. */
static int module_in_name(clamp_context *ctx, const char *name)
{
    const char *end = strrchr(name, '/');
    if (name[0] != '/' || end == name)
        return 0;
    struct text path = {0};
    text_add(&path, "%.*s", (int)min64(end - name - 1, MAX_NAME_LENGTH / 2), name + 1);
    for (char *slash = path.chars; (slash = strchr(slash, '/'));)
        *slash = '.';
    return name_intern(ctx, path.chars);
}

static bool is_in_torch(const char *file)
{
    return strncmp(file, "torch/", 6) == 0 || strstr(file, "-packages/torch/") ||
           strstr(file, "-packages\\torch\\") || file[0] == '<';
}

/* The innermost frame that is not PyTorch's own, or else the innermost. */
static int source_in_trace(clamp_context *ctx, const char *trace)
{
    static const char opening[] = "File \"", closing[] = "\", line ";
    int source = 0;
    bool is_users = false;
    for (const char *at = trace, *end; (at = strstr(at, opening)) && (end = strstr(at, closing));
         at = end + 1) {
        at += strlen(opening);
        struct text place = {0};
        text_add(&place, "%.*s:%ld", (int)min64(max64(end - at, 0), MAX_NAME_LENGTH / 2), at,
                 strtol(end + strlen(closing), NULL, 10));
        if (is_users && is_in_torch(place.chars))
            continue;
        is_users = !is_in_torch(place.chars);
        source = name_intern(ctx, place.chars);
    }
    return source;
}

void torch_read_origin(clamp_context *ctx, struct graph_node *node)
{
    const char *scopes = METADATA(node->stored, "pkg.torch.onnx.name_scopes");
    node->module =
        scopes ? module_in_scopes(ctx, scopes) : module_in_name(ctx, or_empty(node->stored->name));
    node->source =
        source_in_trace(ctx, or_empty(METADATA(node->stored, "pkg.torch.onnx.stack_trace")));
    node->torch_call = METADATA(node->stored, TORCH_CALL);
}

/* A call reads: %y : [num_users=1] = call_function[target=torch.ops.aten.OP.default](args = (%x,
 * [1, 2], 0.5), kwargs = {name: True}) */

bool torch_call_is(const struct graph_node *node, const char *op)
{
    static const char prefix[] = "[target=torch.ops.aten.";
    const char *at = strstr(or_empty(node->torch_call), prefix);
    return at && strncmp(at + strlen(prefix), op, strlen(op)) == 0 &&
           at[strlen(prefix) + strlen(op)] == '.';
}

/* Its text, up to the end of the call. NULL if there are fewer. */
static const char *positional(const char *call, int position)
{
    static const char opening[] = "(args = (";
    const char *at = strstr(call, opening);
    int depth = 0;
    for (at = at ? at + strlen(opening) : ""; *at && depth >= 0 && position > 0; at++) {
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        position -= *at == ',' && depth == 0;
    }
    return *at && position == 0 ? at + strspn(at, " ") : NULL;
}

double torch_argument(const struct graph_node *node, int position, const char *keyword,
                      double otherwise)
{
    const char *call = or_empty(node->torch_call), *keywords = strstr(call, "kwargs = {");
    struct text key = {0};
    text_add(&key, "%s: ", keyword);
    const char *text = keywords ? strstr(keywords, key.chars) : NULL;
    text = text ? text + key.length : positional(call, position);
    if (!text)
        return otherwise;
    if (strncmp(text, "True", 4) == 0 || strncmp(text, "False", 5) == 0)
        return text[0] == 'T';
    char *end;
    locale_t users_locale = c_locale_enter();
    double number = strtod(text, &end);
    c_locale_leave(users_locale);
    return end == text ? otherwise : number;
}

bool torch_is_given(const struct graph_node *node, int position)
{
    return *or_empty(positional(or_empty(node->torch_call), position)) == '%';
}

enum role torch_role(const struct slot *slot)
{
#define INPUT_SPEC "pkg.torch.export.graph_signature.InputSpec."
    const char *kind = slot->declaration ? METADATA(slot->declaration, INPUT_SPEC "kind") : NULL;
    if (!kind)
        return COMPUTED;
    if (strcmp(kind, "PARAMETER") == 0)
        return PARAMETER;
    const char *persistent = or_empty(METADATA(slot->declaration, INPUT_SPEC "persistent"));
    return strcmp(kind, "BUFFER") == 0 && strcmp(persistent, "False") != 0 ? BUFFER : CONSTANT;
}

/* Lines read: p_l_weight: PARAMETER target='l.weight' */
json_t *torch_signature(const struct graph *graph)
{
    const char *line = METADATA(graph->file.model->graph, TORCH_SIGNATURE);
    json_t *signature = line ? json_object() : NULL;
    for (size_t length; line && *line; line += length + (line[length] != '\0')) {
        length = strcspn(line, "\n");
        struct text copy = {0};
        text_add(&copy, "%.*s", (int)min64((int64_t)length, sizeof copy.chars), line);
        char *kind = strstr(copy.chars, ": "), *name = strchr(copy.chars, '\'');
        char *end = name ? strchr(name + 1, '\'') : NULL;
        if (!kind || !end || kind > name)
            continue;
        enum role role = strncmp(kind, ": PARAMETER ", 12) == 0         ? PARAMETER
                         : strcmp(end, "' persistent=True") == 0        ? BUFFER
                         : strncmp(kind, ": BUFFER_MUTATION ", 18) == 0 ? COMPUTED
                                                                        : CONSTANT;
        *kind = *end = '\0';
        json_object_set_new_nocheck(signature, copy.chars,
                                    json_pack("[oi]", json_string_nocheck(name + 1), (int)role));
    }
    return signature;
}
