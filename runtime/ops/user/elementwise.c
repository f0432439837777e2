/* A user's expressions, as scalar functions that cl/elementwise/elementwise.cl applies to each
 * element. They come before that file, so they see none of its names. */
#include "core/writer.h"
#include "ops/user/user.h"

#include <string.h>

enum { OPERANDS = 3, MAX_NESTING = 64 };

#define GRAD(number) "g * EACH_ELEMENT(" #number ")"

static bool ends_a_name(char c)
{
    return c == ')' || c == '_' || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

/* What keeps the text from being one expression; NULL if nothing does. The compiler would take
 * "0,5" for 5, and "a) + (b" for a sum. */
static const char *flaw_in(const char *text)
{
    if (!text || !text[strspn(text, " \t\r\n")])
        return "is missing";
    if (strpbrk(text, ";{}#\\\"'") || strstr(text, "//") || strstr(text, "/*") ||
        strstr(text, "??") || strstr(text, "<%") || strstr(text, "%>") || strstr(text, "%:"))
        return "must be one expression, with no statement, directive, string or comment";
    bool takes_commas[MAX_NESTING + 1] = {false};
    int depth = 0;
    for (char previous = ' '; *text; text++) {
        if (*text == '(' && depth == MAX_NESTING)
            return "nests too deep";
        if (*text == '(')
            takes_commas[++depth] = ends_a_name(previous);
        if (*text == ')' && --depth < 0)
            break;
        if (*text == ',' && !takes_commas[depth])
            return "has a comma outside a call. Numbers have a decimal point";
        if (!strchr(" \t\r\n", *text))
            previous = *text;
    }
    return depth == 0 ? NULL : "has parentheses that do not pair up";
}

static bool check_expression(const clamp_op *op, const char *label, const char *text)
{
    const char *flaw = flaw_in(text);
    return !flaw ||
           fail(op->ctx, CLAMP_ERROR_ARGUMENT, "op %s: `%s` %s", op->base.op.name, label, flaw);
}

/* An operand that the op lacks gets a name that the expression will not use. */
static void put_function(struct writer *out, int number, int input_count, const char *label,
                         const char *expression)
{
    const char *b = input_count > 1 ? "b" : "no_b", *c = input_count > 2 ? "c" : "no_c";
    put(out,
        "static inline float user_expression_%d(const float a, const float %s, const float %s, "
        "const float k0, const float k1, const float k2) {\n",
        number, b, c);
    if (number > 0)
        put(out, "const float y = user_expression_0(a, %s, %s, k0, k1, k2);\n", b, c);
    put(out, "return (\n#line 1 \"%s\"\n%s\n); }\n", label, expression);
}

static char *write_prelude(const clamp_op *op, const clamp_elementwise_opts *opts)
{
    static const char *const labels[] = {"forward", "derivatives[0]", "derivatives[1]",
                                         "derivatives[2]"};
    struct writer out;
    writer_open(&out, op->ctx);
    for (int i = 0; i <= OPERANDS; i++) {
        const char *expression = i == 0                 ? opts->forward
                                 : i <= op->input_count ? opts->derivatives[i - 1]
                                                        : "0";
        if (check_expression(op, labels[i], expression))
            put_function(&out, i, op->input_count, labels[i], expression);
    }
    put(&out, "#define USER_OP\n%s",
        ELEMENTWISE_DEFINES("EACH_ELEMENT(0)", GRAD(1), GRAD(2), GRAD(3), ""));
    return writer_finish(&out);
}

static clamp_tensor *apply(const clamp_op *op, const clamp_op_args *args)
{
    if (args->settings)
        fail(op->ctx, CLAMP_ERROR_ARGUMENT, "%s is elementwise, and takes constants, not settings",
             op->base.op.name);
    struct op_request request = {&op->base.op, args->inputs, op->input_count};
    memcpy(request.constants, args->constants, sizeof request.constants);
    return elementwise_dispatch(request);
}

clamp_op *clamp_elementwise_op_new(clamp_context *ctx, const char *name,
                                   const clamp_elementwise_opts *given)
{
    const char *function = "clamp_elementwise_op_new";
    clamp_elementwise_opts opts = {CLAMP_ELEMENTWISE_DEFAULTS};
    clamp_op op;
    if (!options_read(ctx, function, &opts, given) ||
        !user_op_draft(ctx, function, name, opts.kind, &op))
        return NULL;

    op.apply = apply;
    op.base = (struct elementwise){
        {ELEMENTWISE_OP(op.base.op.name, op.base.op.policy), .inputs = {{"a", IN_FLOAT, ANY_GRAD},
                                                                        {"b", IN_FLOAT, ANY_GRAD},
                                                                        {"c", IN_FLOAT, ANY_GRAD}}},
        {GRAD(1), GRAD(2), GRAD(3)}};
    op.input_count = opts.derivatives[2] ? 3 : opts.derivatives[1] ? 2 : 1;
    return user_op_finish(&op, "elementwise/elementwise.cl", write_prelude(&op, &opts));
}
