/* Ops that only move elements. */
#include "onnx/ops/ops.h"

static struct value *identity(const struct step *step)
{
    /* Any other Identity has been bypassed, so this is PyTorch's detach. */
    struct value *x = step->in[0];
    return value_is_on_host(x) ? x : step_result(step, clamp_detach(value_tensor(x)));
}

static struct value *reshape(const struct step *step)
{
    struct value *x = step->in[0];
    struct shape shape;
    shape_from_dims(step->ctx, value_integers(step->in[1]), &shape);
    for (int axis = 0; axis < min64(shape.rank, x->shape.rank); axis++)
        if (shape.dims[axis] == 0 && !step_int(step, "allowzero", 0))
            shape.dims[axis] = x->shape.dims[axis];
    for (int axis = 0; axis < shape.rank; axis++) {
        struct shape others = shape_without(shape, axis);
        if (shape.dims[axis] == -1 && shape_check(step->ctx, others) && shape_count(others) > 0)
            shape.dims[axis] = shape_count(x->shape) / shape_count(others);
    }
    return value_reshape(x, shape);
}

static struct value *flatten(const struct step *step)
{
    const struct shape shape = step->in[0]->shape;
    int axis = step_int(step, "axis", 1) == shape.rank ? shape.rank : step_axis(step, 1);
    return value_reshape(
        step->in[0], SHAPE(shape_product(shape, 0, axis), shape_product(shape, axis, shape.rank)));
}

static unsigned axis_bits(const struct step *step, clamp_dims axes, int rank)
{
    unsigned bits = 0;
    for (int64_t i = 0; i < axes.count; i++) {
        unsigned bit = 1u << step_resolve(step, axes.values[i], rank);
        if (bits & bit)
            step_fail(step, "it names the axis %lld twice", (long long)axes.values[i]);
        bits |= bit;
    }
    return bits;
}

static struct value *squeeze(const struct step *step)
{
    struct shape shape = step->in[0]->shape;
    const unsigned named = axis_bits(step, step_list(step, "axes", 1), shape.rank);
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        if (shape.dims[axis] == 1 && (!named || named >> axis & 1))
            shape = shape_without(shape, axis);
        else if (named >> axis & 1)
            return step_fail(step,
                             "axis %d of %s is not of size 1. The export took a batch of one "
                             "for the rule: export again with a larger one",
                             axis, SHAPE_TEXT(step->in[0]->shape));
    return value_reshape(step->in[0], shape);
}

static struct value *unsqueeze(const struct step *step)
{
    struct shape shape = step->in[0]->shape;
    const clamp_dims axes = step_list(step, "axes", 1);
    if (shape.rank + axes.count > CLAMP_MAX_RANK)
        return step_fail(step, "a tensor has at most %d axes", CLAMP_MAX_RANK);
    const unsigned added = axis_bits(step, axes, shape.rank + (int)axes.count);
    for (int axis = 0; axis < CLAMP_MAX_RANK && clamp_ok(step->ctx); axis++)
        if (added >> axis & 1)
            shape = shape_with(shape, axis, 1);
    return value_reshape(step->in[0], shape);
}

static struct value *transpose(const struct step *step)
{
    const int rank = step->in[0]->shape.rank;
    int64_t reversed[CLAMP_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        reversed[axis] = rank - 1 - axis;
    clamp_dims order = step_ints(step, "perm");
    return value_permute(step->in[0], order.count > 0 ? order : (clamp_dims){rank, reversed});
}

static struct value *expand(const struct step *step)
{
    struct shape shape;
    shape_from_dims(step->ctx, value_integers(step->in[1]), &shape);
    return value_expand(step->in[0], value_broadcast_shape(step->ctx, step->in[0]->shape, shape));
}

static struct value *tile(const struct step *step)
{
    struct value *x = step->in[0];
    const clamp_dims repeats = value_integers(step->in[1]);
    if (repeats.count != x->shape.rank)
        return step_fail(step, "%s needs a count for each axis", SHAPE_TEXT(x->shape));
    for (int axis = 0; axis < repeats.count && clamp_ok(step->ctx); axis++) {
        struct shape shape = x->shape;
        int64_t outer = shape_product(shape, 0, axis),
                inner = shape_product(shape, axis, shape.rank);
        if (repeats.values[axis] == 1 || !shape_check(step->ctx, SHAPE(repeats.values[axis])))
            continue;
        shape.dims[axis] *= repeats.values[axis];
        x = value_reshape(x, SHAPE(outer, 1, inner));
        x = value_reshape(value_expand(x, SHAPE(outer, repeats.values[axis], inner)), shape);
    }
    return x;
}

static struct value *concat(const struct step *step)
{
    return value_concat(step->in, step->node->in_count, step_axis(step, 0));
}

static int64_t clip(int64_t value, int64_t low, int64_t high)
{
    return min64(max64(value, low), high);
}

static struct value *slice_axis(struct value *x, int axis, int64_t start, int64_t end, int64_t step)
{
    const int64_t size = x->shape.dims[axis];
    step = clip(step, -INT32_MAX, INT32_MAX);
    start = clip(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
    end = clip(end < 0 ? end + size : end, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
    int64_t count = step > 0 ? ceil_div(end - start, step) : ceil_div(start - end, -step);
    return value_slice(x, axis, start, max64(count, 0), step);
}

static struct value *slice(const struct step *step)
{
    struct value *x = step->in[0];
    const clamp_dims starts = step_list(step, "starts", 1), ends = step_list(step, "ends", 2);
    const clamp_dims axes = step_list(step, "axes", 3), steps = step_list(step, "steps", 4);
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count))
        return step_fail(step, "its starts, ends, axes and steps differ in number");
    for (int64_t i = 0; i < starts.count; i++) {
        if (steps.count && steps.values[i] == 0)
            return step_fail(step, "a step is 0");
        x = slice_axis(x, step_resolve(step, axes.count ? axes.values[i] : i, x->shape.rank),
                       starts.values[i], ends.values[i], steps.count ? steps.values[i] : 1);
    }
    return x;
}

/* Fills `parts`. With no `sizes` each has `each` positions, but for the last. */
static void cut(const struct step *step, clamp_dims sizes, int64_t each, int64_t count,
                struct value **parts, int64_t wanted)
{
    const int axis = step_axis(step, 0);
    const int64_t total = step->in[0]->shape.dims[axis];
    int64_t start = 0;
    for (int64_t i = 0; i < count && start <= total; i++) {
        int64_t size = sizes.count > 0 ? sizes.values[i] : min64(each, total - start);
        size = size >= 0 && size <= total - start ? size : total + 1;
        if (i < wanted && size <= total)
            parts[i] = value_slice(step->in[0], axis, start, size, 1);
        start += size;
    }
    if (start != total)
        step_fail(step, "its sizes do not add up to %lld", (long long)total);
}

static struct value *split(const struct step *step)
{
    const int64_t count = (int64_t)step->node->stored->n_outputs;
    const clamp_dims sizes = step_list(step, "split", 1);
    if (sizes.count > 0 && sizes.count != count)
        return step_fail(step, "it has %lld sizes for %lld outputs", (long long)sizes.count,
                         (long long)count);
    cut(step, sizes, ceil_div(step->in[0]->shape.dims[step_axis(step, 0)], count), count, step->out,
        step->node->out_count);
    return clamp_ok(step->ctx) ? step->out[0] : value_placeholder();
}

static struct value *split_to_sequence(const struct step *step)
{
    struct value *x = step->in[0], *given = step->in[1];
    const int axis = step_axis(step, 0);
    const bool is_list = given && given->shape.rank > 0;
    const clamp_dims sizes = is_list ? value_integers(given) : (clamp_dims){0};
    const int64_t each = given && !is_list ? min64(value_integer(given), INT32_MAX) : 1;
    if (each < 1)
        return step_fail(step, "a part needs a size above 0");
    const int64_t count = is_list ? sizes.count : ceil_div(x->shape.dims[axis], each);

    struct value **parts = step_alloc(step, count, sizeof(struct value *));
    struct value *sequence = value_new(step->ctx, x->type, SHAPE(count));
    if (!parts || !sequence)
        return value_placeholder();
    sequence->items = host_alloc(step->ctx, (size_t)count, sizeof(struct value *));
    cut(step, sizes, each, count, parts, count);
    for (int64_t i = 0; i < count && clamp_ok(step->ctx); i++) {
        if (!given && !step_int(step, "keepdims", 1))
            parts[i] = value_reshape(parts[i], shape_without(x->shape, axis));
        sequence->items[i] = clamp_ok(step->ctx) ? object_ref(parts[i]) : NULL;
    }
    return sequence;
}

static struct value *sequence_at(const struct step *step)
{
    const int64_t position = value_integer(step->in[1]), count = step->in[0]->shape.dims[0];
    if (!step->in[0]->items || position < -count || position >= count)
        return step_fail(step, "there is no item %lld", (long long)position);
    return step->in[0]->items[position < 0 ? position + count : position];
}

/* Where position i, which may lie outside an axis of `size`, is read from. */
static int64_t source_of(const struct step *step, int64_t i, int64_t size)
{
    if (step_is(step, "mode", "edge") || size == 1)
        return clip(i, 0, size - 1);
    int64_t period = step_is(step, "mode", "wrap") ? size : 2 * (size - 1);
    i = (i % period + period) % period;
    return i < size ? i : period - i;
}

static struct value *pad_from_inside(const struct step *step, struct value *x, int axis,
                                     int64_t before, int64_t after)
{
    x = value_pad(x, axis, min64(before, 0), min64(after, 0), NULL);
    before = clip(before, 0, INT32_MAX), after = clip(after, 0, INT32_MAX);
    const int64_t size = x->shape.dims[axis];
    if (before + after == 0)
        return x;
    if (size == 0)
        return step_fail(step, "an empty axis has nothing to pad with");
    struct value *sources = host_zeros(step->ctx, ONNX_INT64, SHAPE(before + size + after));
    for (int64_t i = 0; i < shape_count(sources->shape); i++)
        host_set(sources, i, (union number){source_of(step, i - before, size)});
    return value_take(x, axis, sources);
}

static struct value *pad(const struct step *step)
{
    struct value *x = step->in[0];
    const clamp_dims pads = step_list(step, "pads", 1), axes = step_list(step, "axes", 3);
    const int64_t count = step->in[3] ? axes.count : x->shape.rank;
    if (pads.count != 2 * count)
        return step_fail(step, "it needs two amounts for each of %lld axes", (long long)count);
    struct value *fill = step->in[2] && shape_count(step->in[2]->shape) > 0
                             ? step->in[2]
                             : host_scalar(step->ctx, ONNX_FLOAT, step_float(step, "value", 0));
    const bool is_constant =
        !node_attribute(step->node, "mode") || step_is(step, "mode", "constant");
    for (int64_t i = 0; i < count; i++) {
        int axis = step_resolve(step, step->in[3] ? axes.values[i] : i, x->shape.rank);
        int64_t before = pads.values[i], after = pads.values[count + i];
        x = is_constant ? value_pad(x, axis, before, after, fill)
                        : pad_from_inside(step, x, axis, before, after);
    }
    return x;
}

static struct value *depth_to_space(const struct step *step)
{
    const struct shape in = step->in[0]->shape;
    const int64_t side = clip(step_int(step, "blocksize", 0), 0, INT32_MAX);
    if (in.rank != 4 || side == 0 || in.dims[1] % (side * side) != 0)
        return step_fail(step, "%s has no blocks of side %lld", SHAPE_TEXT(in), (long long)side);
    const int64_t batch = in.dims[0], channels = in.dims[1] / (side * side);
    const int64_t height = in.dims[2], width = in.dims[3];
    struct value *x = step->in[0];
    if (step_is(step, "mode", "CRD"))
        x = value_permute(value_reshape(x, SHAPE(batch, channels, side, side, height, width)),
                          CLAMP_DIMS(0, 1, 4, 2, 5, 3));
    else
        x = value_permute(value_reshape(x, SHAPE(batch, side, side, channels, height, width)),
                          CLAMP_DIMS(0, 3, 4, 1, 5, 2));
    return value_reshape(x, SHAPE(batch, channels, height * side, width * side));
}

#define ALL_BUT_FIRST (~INPUT_BIT(0))

const struct onnx_op onnx_shape_ops[] = {
    {"Identity", identity, 1},
    {"Reshape", reshape, 2, .attributes = "allowzero", .settings = ALL_BUT_FIRST},
    {"Flatten", flatten, 1, .attributes = "axis"},
    {"Squeeze", squeeze, 1, 1, .attributes = "axes", .settings = ALL_BUT_FIRST},
    {"Unsqueeze", unsqueeze, 1, 1, .attributes = "axes", .settings = ALL_BUT_FIRST},
    {"Transpose", transpose, 1, .attributes = "perm"},
    {"Expand", expand, 2, .settings = ALL_BUT_FIRST},
    {"Tile", tile, 2, .settings = ALL_BUT_FIRST},
    {"Concat", concat, 1, ANY_NUMBER, .attributes = "axis"},
    {"Slice", slice, 1, 4, .attributes = "starts ends axes", .settings = ALL_BUT_FIRST},
    {"Split", split, 1, 1, ANY_NUMBER, "axis split num_outputs", .settings = ALL_BUT_FIRST},
    {"SplitToSequence", split_to_sequence, 1, 1, .attributes = "axis keepdims",
     .settings = ALL_BUT_FIRST},
    {"SequenceAt", sequence_at, 2, .settings = ALL_BUT_FIRST, .takes_sequence = true},
    {"Pad", pad, 1, 3, .attributes = "pads value mode=constant|edge|reflect|wrap",
     .settings = INPUT_BIT(1) | INPUT_BIT(3)},
    {"DepthToSpace", depth_to_space, 1, .attributes = "blocksize mode=DCR|CRD"},
    {0},
};
