/* Ops that make values from nothing, or from shapes. */
#include "onnx/ops/ops.h"

#include <math.h>
#include <string.h>

struct value *value_count_up(clamp_context *ctx, int64_t count)
{
    struct value *list = host_zeros(ctx, ONNX_INT64, SHAPE(count));
    for (int64_t i = 0; i < shape_count(list->shape); i++)
        host_set(list, i, (union number){i});
    return list;
}

static struct value *constant(const struct step *step)
{
    const Onnx__Attribute *given =
        step->node->stored->n_attributes == 1 ? step->node->stored->attributes[0] : NULL;
    if (!given || (strcmp(given->name, "value") == 0 && !given->t))
        return step_fail(step, "it has no value");
    if (given->t)
        return stored_value(&step->graph->file, given->t);
    if (strcmp(given->name, "value_float") == 0)
        return host_scalar(step->ctx, ONNX_FLOAT, given->f);
    if (strcmp(given->name, "value_int") == 0)
        return value_reshape(host_integers(step->ctx, CLAMP_DIMS(given->i)), SCALAR_SHAPE);
    if (strcmp(given->name, "value_ints") == 0)
        return host_integers(step->ctx, step_ints(step, given->name));
    struct value *list = host_zeros(step->ctx, ONNX_FLOAT, SHAPE((int64_t)given->n_floats));
    for (int64_t i = 0; i < shape_count(list->shape); i++)
        host_set(list, i, (union number){.f = given->floats[i]});
    return list;
}

static struct value *constant_of_shape(const struct step *step)
{
    const Onnx__Attribute *given = node_attribute(step->node, "value");
    struct value *fill = given && given->t ? stored_value(&step->graph->file, given->t)
                                           : host_scalar(step->ctx, ONNX_FLOAT, 0);
    struct shape shape;
    shape_from_dims(step->ctx, value_integers(step->in[0]), &shape);
    return value_expand(value_reshape(fill, SCALAR_SHAPE), shape);
}

static struct value *range(const struct step *step)
{
    struct value *start = value_on_host(step->in[0]), *delta = value_on_host(step->in[2]);
    double count = ceil((value_number(step->in[1]) - value_number(start)) / value_number(delta));
    if (!(count <= MAX_HOST_ELEMENTS))
        return step_fail(step, "a range of %g numbers is past the limit of %d", count,
                         MAX_HOST_ELEMENTS);
    /* Floats are rounded once. */
    int type = onnx_is_float(start->type) ? ONNX_DOUBLE : ONNX_INT64;
    struct value *steps = value_cast(value_count_up(step->ctx, (int64_t)fmax(count, 0)), type);
    steps = value_apply(steps, MUL, value_cast(delta, type));
    return value_cast(value_apply(steps, ADD, value_cast(start, type)), start->type);
}

static int64_t clipped_axis(int64_t axis, int rank)
{
    return axis < 0 ? max64(axis + rank, 0) : min64(axis, rank);
}

static struct value *shape_of(const struct step *step)
{
    const struct shape *shape = &step->in[0]->shape;
    int64_t start = clipped_axis(step_int(step, "start", 0), shape->rank);
    int64_t end = clipped_axis(step_int(step, "end", shape->rank), shape->rank);
    return host_integers(step->ctx, (clamp_dims){max64(end - start, 0), shape->dims + start});
}

static struct value *size_of(const struct step *step)
{
    return host_scalar(step->ctx, ONNX_INT64, (double)shape_count(step->in[0]->shape));
}

static struct value *random_normal_like(const struct step *step)
{
    return value_of_tensor(ONNX_FLOAT,
                           clamp_normal(step->ctx, CLAMP_F32, shape_dims(&step->in[0]->shape),
                                        step_float(step, "mean", 0), step_float(step, "scale", 1)));
}

const struct onnx_op onnx_constant_ops[] = {
    {"Constant", constant, .attributes = "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", constant_of_shape, 1, .attributes = "value", .settings = INPUT_BIT(0)},
    {"Range", range, 3, .settings = ~0u},
    {"Shape", shape_of, 1, .attributes = "start end", .reads_only_shape = true},
    {"Size", size_of, 1, .reads_only_shape = true},
    {"RandomNormalLike", random_normal_like, 1, .attributes = "mean scale dtype=1",
     .is_random = true},
    {0},
};
