/* Ops that go by indices. A negative one counts from the end. */
#include "onnx/ops/ops.h"
#include "onnx/torch.h"

static struct value *embedding(const struct step *step)
{
    double padding = torch_argument(step->node, 2, "padding_idx", -1);
    bool has_padding = padding >= 0 && padding <= INT32_MAX;
    return step_result(
        step, clamp_embedding(step_tensor(step, 1), step_tensor(step, 0),
                              CLAMP_EMBEDDING_OPTS(.padding_idx = has_padding ? (int64_t)padding
                                                                              : CLAMP_NO_PADDING)));
}

/* The axes of `a` before `a_end`, and those of `b` from `b_start` on. */
static struct shape joined(const struct step *step, struct shape a, int a_end, struct shape b,
                           int b_start)
{
    a.rank = a_end;
    if (a_end + b.rank - b_start > CLAMP_MAX_RANK)
        step_fail(step, "a tensor has at most %d axes", CLAMP_MAX_RANK);
    for (int axis = b_start; axis < b.rank && a.rank < CLAMP_MAX_RANK; axis++)
        a.dims[a.rank++] = b.dims[axis];
    return a;
}

static struct value *gather(const struct step *step)
{
    struct value *x = step->in[0];
    const int axis = step_axis(step, 0);
    if (torch_call_is(step->node, "embedding") && axis == 0 && x->shape.rank == 2)
        return embedding(step);
    const int64_t size = x->shape.dims[axis], count = shape_count(step->in[1]->shape);
    struct value *indices = value_from_start(step->in[1], size);
    struct shape shape = joined(step, x->shape, axis, indices->shape, 0);
    shape = joined(step, shape, shape.rank, x->shape, axis + 1);
    double only;
    if (count == 1 && value_is_uniform(indices, &only) && only >= 0 && only < (double)size)
        return value_reshape(value_slice(x, axis, (int64_t)only, 1, 1), shape);
    return value_reshape(value_take(x, axis, value_reshape(indices, SHAPE(count))), shape);
}

static struct value *gather_elements(const struct step *step)
{
    const int axis = step_axis(step, 0);
    return value_gather(step->in[0], axis,
                        value_from_start(step->in[1], step->in[0]->shape.dims[axis]));
}

static struct value *scatter_elements(const struct step *step)
{
    const int axis = step_axis(step, 0);
    struct value *source = step->in[2];
    /* PyTorch lets the source be larger than the indices. */
    for (int other = 0; other < min64(source->shape.rank, step->in[1]->shape.rank); other++)
        source = value_slice(source, other, 0,
                             min64(source->shape.dims[other], step->in[1]->shape.dims[other]), 1);
    return value_scatter(step->in[0], axis,
                         value_from_start(step->in[1], step->in[0]->shape.dims[axis]), source,
                         step_is(step, "reduction", "add"));
}

/* The first input as rows, and the row that each tuple of the second names. */
struct rows {
    struct value *matrix, *numbers;
    struct shape picked; /* of those rows together */
};

static struct rows rows_of(const struct step *step, int64_t batch_axes)
{
    const struct shape shape = step->in[0]->shape, tuples = step->in[1]->shape;
    const int64_t width = tuples.rank > 0 ? tuples.dims[tuples.rank - 1] : 0;
    bool fits = batch_axes >= 0 && batch_axes < tuples.rank && width > 0 &&
                batch_axes + width <= shape.rank;
    for (int axis = 0; fits && axis < batch_axes; axis++)
        fits = tuples.dims[axis] == shape.dims[axis];
    if (!fits) {
        struct value *nothing =
            step_fail(step, "indices of %s do not fit %s", SHAPE_TEXT(tuples), SHAPE_TEXT(shape));
        return (struct rows){nothing, nothing};
    }
    const int first = (int)batch_axes, end = first + (int)width;
    const clamp_dims indices = value_integers(step->in[1]);
    struct value *numbers = host_zeros(step->ctx, ONNX_INT64, SHAPE(indices.count / width));
    for (int64_t i = 0; i < shape_count(numbers->shape); i++) {
        int64_t row = i / shape_product(tuples, first, tuples.rank - 1);
        for (int axis = first; axis < end; axis++) {
            int64_t index = indices.values[i * width + axis - first], size = shape.dims[axis];
            if (index >= -size && index < size)
                row = row * size + (index < 0 ? index + size : index);
            else
                step_fail(step, "axis %d of %s has no index %lld", axis, SHAPE_TEXT(shape),
                          (long long)index);
        }
        host_set(numbers, i, (union number){row});
    }
    return (struct rows){value_reshape(step->in[0], SHAPE(shape_product(shape, 0, end),
                                                          shape_product(shape, end, shape.rank))),
                         numbers, joined(step, tuples, tuples.rank - 1, shape, end)};
}

static struct value *gather_nd(const struct step *step)
{
    struct rows rows = rows_of(step, step_int(step, "batch_dims", 0));
    return value_reshape(value_take(rows.matrix, 0, rows.numbers), rows.picked);
}

static struct value *scatter_nd(const struct step *step)
{
    struct rows rows = rows_of(step, 0);
    const struct shape shape = SHAPE(rows.numbers->shape.dims[0], rows.matrix->shape.dims[1]);
    struct value *indices =
        value_expand(value_reshape(rows.numbers, SHAPE(shape.dims[0], 1)), shape);
    struct value *source = value_reshape(value_expand(step->in[2], rows.picked), shape);
    return value_reshape(
        value_scatter(rows.matrix, 0, indices, source, step_is(step, "reduction", "add")),
        step->in[0]->shape);
}

static struct value *trilu(const struct step *step)
{
    struct value *x = step->in[0];
    if (x->shape.rank < 2)
        return step_fail(step, "%s is no matrix", SHAPE_TEXT(x->shape));
    const int64_t rows = x->shape.dims[x->shape.rank - 2],
                  columns = x->shape.dims[x->shape.rank - 1];
    const int64_t shift =
        step->in[1] ? max64(min64(value_integer(step->in[1]), columns), -rows) : 0;
    struct value *diagonal =
        value_apply_number(value_count_up(step->ctx, rows), ADD, (double)shift);
    struct value *kept = value_compare(value_count_up(step->ctx, columns),
                                       step_int(step, "upper", 1) ? CLAMP_GE : CLAMP_LE,
                                       value_reshape(diagonal, SHAPE(rows, 1)));
    return value_where(kept, x, host_scalar(step->ctx, x->type, 0));
}

static struct value *one_hot(const struct step *step)
{
    const struct shape shape = step->in[0]->shape;
    const int64_t depth = value_integer(value_cast(step->in[1], ONNX_INT64));
    const int axis = step_resolve(step, step_int(step, "axis", -1), shape.rank + 1);
    if (shape.rank == CLAMP_MAX_RANK || !shape_check(step->ctx, SHAPE(depth)))
        return step_fail(step, "a tensor has at most %d axes", CLAMP_MAX_RANK);
    struct shape along = SHAPE(depth);
    for (int later = axis; later < shape.rank; later++)
        along = shape_with(along, 1, 1);
    struct value *indices = value_from_start(value_cast(step->in[0], ONNX_INT64), depth);
    struct value *is_on =
        value_compare(value_reshape(indices, shape_with(shape, axis, 1)), CLAMP_EQ,
                      value_reshape(value_count_up(step->ctx, depth), along));
    struct value *off_on = value_reshape(step->in[2], SHAPE(2));
    return value_where(is_on, value_slice(off_on, 0, 1, 1, 1), value_slice(off_on, 0, 0, 1, 1));
}

static struct value *top_k(const struct step *step)
{
    const int axis = step_axis(step, -1);
    clamp_tensor *x = clamp_detach(step_tensor(step, 0)), *positions;
    clamp_topk(step_int(step, "largest", 1) ? x : clamp_neg(x), value_integer(step->in[1]), axis,
               &positions);
    struct value *indices = value_of_tensor(ONNX_INT64, positions);
    if (step_wants(step, 1))
        step->out[1] = indices;
    return value_gather(step->in[0], axis, indices);
}

const struct onnx_op onnx_index_ops[] = {
    {"Gather", gather, 2, .attributes = "axis"},
    {"GatherElements", gather_elements, 2, .attributes = "axis"},
    {"GatherND", gather_nd, 2, .attributes = "batch_dims"},
    {"ScatterElements", scatter_elements, 3, .attributes = "axis reduction=none|add"},
    {"ScatterND", scatter_nd, 3, .attributes = "reduction=none|add"},
    {"Trilu", trilu, 1, 1, .attributes = "upper"},
    {"OneHot", one_hot, 3, .attributes = "axis", .settings = INPUT_BIT(1)},
    {"TopK", top_k, 2, 0, 1, "axis largest sorted", .settings = INPUT_BIT(1)},
    {0},
};
