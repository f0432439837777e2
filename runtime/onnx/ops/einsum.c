/* Einsum, as batched matrix products of one operand after another. */
#include "onnx/ops/ops.h"

#include <string.h>

enum { MAX_EQUATION = 200 };

/* An axis's label is its letter. Those under an ellipsis count from 1, from the right. */
struct operand {
    struct value *value;
    char labels[CLAMP_MAX_RANK + 1];
};

static const char *equation_of(const struct graph_node *node)
{
    const Onnx__Attribute *equation = node_attribute(node, "equation");
    return equation ? or_empty(equation->s) : "";
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool supports_einsum(const struct graph_node *node, struct text *why)
{
    if (strlen(equation_of(node)) > MAX_EQUATION || node->in_count > MAX_EQUATION) {
        text_add(why, " with more than %d characters or operands", MAX_EQUATION);
        return false;
    }
    for (const char *at = equation_of(node); *at; at++) {
        if (is_letter(*at) && memchr(at + 1, *at, strcspn(at + 1, ",-"))) {
            text_add(why, " with a diagonal, %.100s", equation_of(node));
            return false;
        }
    }
    return true;
}

/* Reads one term, whose ellipsis stands for `hidden` axes. */
static void read_labels(const struct step *step, const char *term, int hidden, char *labels)
{
    char all[CLAMP_MAX_RANK + 1] = "";
    int count = 0;
    for (; *term && *term != ',' && *term != '-'; term++) {
        const int added = is_letter(*term) ? 1 : *term == '.' ? hidden : 0;
        if (count + added > CLAMP_MAX_RANK) {
            step_fail(step, "a tensor has at most %d axes", CLAMP_MAX_RANK);
            break;
        }
        for (int i = added; i > 0; i--)
            all[count++] = (char)(is_letter(*term) ? *term : i);
        hidden = *term == '.' ? 0 : hidden;
    }
    memcpy(labels, all, sizeof all);
}

static int count_letters(const char *term)
{
    int count = 0;
    for (; *term && *term != ',' && *term != '-'; term++)
        count += is_letter(*term);
    return count;
}

/* Without "->": the ellipsis, and then the letters that occur once, in order. */
static void read_result_labels(const struct step *step, int hidden, char *labels)
{
    const char *equation = equation_of(step->node), *arrow = strstr(equation, "->");
    struct text term = {0};
    text_add(&term, "%.200s", arrow ? arrow + 2 : "...");
    for (char letter = 'A'; !arrow && letter <= 'z'; letter++)
        if (is_letter(letter) && strchr(equation, letter) &&
            strchr(equation, letter) == strrchr(equation, letter))
            text_add(&term, "%c", letter);
    read_labels(step, term.chars, hidden, labels);
}

/* With these labels, in their order, after summing over all others. */
static struct operand arrange(const struct step *step, struct operand from, const char *labels)
{
    struct shape summed = {0}, order = {0};
    struct operand to = {from.value};
    for (int axis = 0, kept = 0; from.labels[axis]; axis++) {
        if (strchr(labels, from.labels[axis]))
            to.labels[kept++] = from.labels[axis];
        else
            summed.dims[summed.rank++] = axis;
    }
    if (summed.rank > 0)
        to.value = step_result(step, clamp_sum(value_tensor(to.value), shape_dims(&summed), false));
    struct operand result = {0};
    for (; *labels; labels++) {
        if (strchr(to.labels, *labels) && order.rank < CLAMP_MAX_RANK) {
            result.labels[order.rank] = *labels;
            order.dims[order.rank++] = strchr(to.labels, *labels) - to.labels;
        }
    }
    result.value = value_permute(to.value, shape_dims(&order));
    return result;
}

/* The labels of `own` for which being in `other` and in `needed` is as given. */
static void add_labels(struct text *text, const char *own, const char *other, bool in_other,
                       const char *needed, bool in_needed)
{
    for (; *own; own++)
        if (!strchr(other, *own) != in_other && !strchr(needed, *own) != in_needed)
            text_add(text, "%c", *own);
}

/* [batch..., rows, columns] */
static struct value *as_matrices(struct value *arranged, int batch, int rows)
{
    struct shape shape = arranged->shape;
    if (!clamp_ok(arranged->ctx) || batch + 2 > CLAMP_MAX_RANK) {
        fail(arranged->ctx, CLAMP_ERROR_ARGUMENT, "a product has at most %d batch axes",
             CLAMP_MAX_RANK - 2);
        return value_placeholder();
    }
    shape.dims[batch] = shape_product(arranged->shape, batch, batch + rows);
    shape.dims[batch + 1] = shape_product(arranged->shape, batch + rows, arranged->shape.rank);
    shape.rank = batch + 2;
    return value_reshape(arranged, shape);
}

static struct operand multiply(const struct step *step, struct operand a, struct operand b,
                               const char *needed)
{
    struct text batch = {0}, rows = {0}, inner = {0}, columns = {0}, left = {0}, right = {0};
    add_labels(&batch, a.labels, b.labels, true, needed, true);
    add_labels(&rows, a.labels, b.labels, false, needed, true);
    add_labels(&inner, a.labels, b.labels, true, needed, false);
    add_labels(&columns, b.labels, a.labels, false, needed, true);
    text_add(&left, "%s%s%s", batch.chars, rows.chars, inner.chars);
    text_add(&right, "%s%s%s", batch.chars, inner.chars, columns.chars);
    a = arrange(step, a, left.chars), b = arrange(step, b, right.chars);

    const int batch_axes = (int)batch.length, row_axes = (int)rows.length;
    clamp_tensor *product =
        clamp_matmul(value_tensor(as_matrices(a.value, batch_axes, row_axes)),
                     value_tensor(as_matrices(b.value, batch_axes, (int)inner.length)));
    text_add(&batch, "%s%s", rows.chars, columns.chars);
    if (!clamp_ok(step->ctx) || batch.length > CLAMP_MAX_RANK)
        return (struct operand){step_fail(step, "a tensor has at most %d axes", CLAMP_MAX_RANK)};
    struct operand result = {0};
    struct shape shape = {(int)batch.length};
    for (int axis = 0; axis < shape.rank; axis++) {
        result.labels[axis] = batch.chars[axis];
        shape.dims[axis] = axis < batch_axes ? product->shape.dims[axis]
                           : axis < batch_axes + row_axes
                               ? a.value->shape.dims[axis]
                               : b.value->shape.dims[axis - row_axes + (int)inner.length];
    }
    result.value = value_reshape(step_result(step, product), shape);
    return result;
}

struct value *lower_einsum(const struct step *step)
{
    const int count = step->node->in_count;
    struct operand *operands = step_alloc(step, count, sizeof *operands);
    const char *term = equation_of(step->node);
    int most_hidden = 0;
    for (int i = 0; i < count && operands; i++) {
        const int rank = step->in[i]->shape.rank,
                  hidden = (int)max64(rank - count_letters(term), 0);
        operands[i].value = step->in[i];
        read_labels(step, term, hidden, operands[i].labels);
        if ((int)strlen(operands[i].labels) != rank)
            step_fail(step, "%s does not fit %.100s", SHAPE_TEXT(step->in[i]->shape),
                      equation_of(step->node));
        most_hidden = (int)max64(most_hidden, hidden);
        term += strcspn(term, ",-");
        term += *term == ',';
    }
    char labels[CLAMP_MAX_RANK + 1];
    read_result_labels(step, most_hidden, labels);
    for (int i = 1; i < count && operands && clamp_ok(step->ctx); i++) {
        struct text needed = {0};
        text_add(&needed, "%s", labels);
        for (int later = i + 1; later < count; later++)
            text_add(&needed, "%s", operands[later].labels);
        operands[0] = multiply(step, operands[0], operands[i], needed.chars);
    }
    return operands && clamp_ok(step->ctx) ? arrange(step, operands[0], labels).value
                                           : value_placeholder();
}
