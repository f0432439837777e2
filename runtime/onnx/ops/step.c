#include "onnx/ops/ops.h"

#include <stdlib.h>
#include <string.h>

struct value *step_fail(const struct step *step, const char *format, ...)
{
    struct text message = {0};
    va_list args;
    va_start(args, format);
    text_add_list(&message, format, args);
    va_end(args);
    fail(step->ctx, CLAMP_ERROR_ARGUMENT, "%s", message.chars);
    return value_placeholder();
}

clamp_tensor *step_tensor(const struct step *step, int i)
{
    return value_tensor(step->in[i]);
}

struct value *step_result(const struct step *step, clamp_tensor *tensor)
{
    /* Our ops would turn integers into floats. */
    if (clamp_ok(step->ctx) && dtype_is_float(tensor->dtype) != onnx_is_float(step->in[0]->type))
        return step_fail(step, "%s is not supported here",
                         onnx_type_facts(step->in[0]->type)->name);
    return value_of_tensor(step->in[0]->type, tensor);
}

int64_t step_int(const struct step *step, const char *name, int64_t otherwise)
{
    const Onnx__Attribute *attribute = node_attribute(step->node, name);
    return attribute ? attribute->i : otherwise;
}

double step_float(const struct step *step, const char *name, double otherwise)
{
    const Onnx__Attribute *attribute = node_attribute(step->node, name);
    return attribute ? attribute->f : otherwise;
}

clamp_dims step_ints(const struct step *step, const char *name)
{
    const Onnx__Attribute *attribute = node_attribute(step->node, name);
    return attribute ? (clamp_dims){(int64_t)attribute->n_ints, attribute->ints} : (clamp_dims){0};
}

bool step_is(const struct step *step, const char *name, const char *text)
{
    const Onnx__Attribute *attribute = node_attribute(step->node, name);
    return attribute && strcmp(or_empty(attribute->s), text) == 0;
}

clamp_dims step_list(const struct step *step, const char *name, int input)
{
    return step->in[input] ? value_integers(step->in[input]) : step_ints(step, name);
}

int step_resolve(const struct step *step, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    step_fail(step, "there is no axis %lld among %d", (long long)axis, rank);
    return 0;
}

int step_axis(const struct step *step, int64_t otherwise)
{
    return step_resolve(step, step_int(step, "axis", otherwise), step->in[0]->shape.rank);
}

void *step_alloc(const struct step *step, int64_t count, size_t size)
{
    struct numbers *block = clamp_ok(step->ctx)
                                ? object_new(step->ctx, sizeof *block + (size_t)count * size, free)
                                : NULL;
    return block && scope_own(step->ctx, block) ? block->at : NULL;
}
