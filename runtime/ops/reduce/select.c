/* Ops that choose positions along an axis: see cl/reduce/select.cl. */
#include "device/fault.h"
#include "ops/families.h"
#include "ops/norm/shared.h"

#include <clamp/ops/index.h>
#include <clamp/ops/reduce.h>

struct select_attrs {
    int64_t count;
    int axis;
    bool replacement;
};

static void find_largest(clamp_tensor *out, clamp_tensor *x, struct lines lines, int64_t count)
{
    LAUNCH(x->ctx, KERNEL("reduce/select.cl", "topk"),
           grid_items(count > 0 ? (int64_t)lines.outer * lines.inner : 0), arg_whole(out),
           arg_tensor(tensor_contiguous(x)), ARG_STRUCT(lines), arg_int(count));
}

/* Makes the result, which has `count` in place of the axis. */
static bool begin_selection(struct op_call *call, struct lines *lines)
{
    const struct select_attrs *attrs = call->attrs;
    struct shape shape = call->in[0]->shape;
    if (shape.rank == 0)
        return op_fail(call, "a scalar has no axis to choose from");
    if (!lines_along(call, attrs->axis, lines))
        return false;
    if (attrs->count < 0 ||
        (attrs->count > lines->length && !(attrs->replacement && lines->length)))
        return op_fail(call, "%lld of %d elements cannot be chosen", (long long)attrs->count,
                       lines->length);
    shape.dims[attrs->axis + (attrs->axis < 0 ? shape.rank : 0)] = attrs->count;
    call->out = tensor_new(call->ctx, CLAMP_I32, shape);
    return clamp_ok(call->ctx);
}

static void topk_forward(struct op_call *call)
{
    struct lines lines;
    if (begin_selection(call, &lines))
        find_largest(call->out, call->in[0], lines,
                     ((const struct select_attrs *)call->attrs)->count);
}

static const struct op topk_op = {
    .name = "topk",
    .inputs = {{"input", IN_ANY | IN_AS_IS}},
    .forward = topk_forward,
};

clamp_tensor *clamp_topk(clamp_tensor *x, int64_t k, int axis, clamp_tensor **indices)
{
    struct select_attrs attrs = {k, axis};
    clamp_tensor *found = DISPATCH(&topk_op, INPUTS(x), ATTRS(attrs));
    if (indices)
        *indices = found;
    return clamp_gather(x, axis, found);
}

static clamp_tensor *uniform_like(const clamp_tensor *model)
{
    return clamp_uniform(model->ctx, CLAMP_F32, (clamp_dims){model->shape.rank, model->shape.dims},
                         0, 1);
}

static void multinomial_forward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct select_attrs *attrs = call->attrs;
    struct lines lines;
    if (!begin_selection(call, &lines) || tensor_count(call->out) == 0)
        return;
    clamp_tensor *weights = tensor_contiguous(call->in[0]);
    const struct arg faults = arg_fault_sink(
        ctx, "a row's weights are negative, not finite or too few, and so its sample");
    if (attrs->replacement || attrs->count == 1) {
        LAUNCH(ctx, KERNEL("reduce/select.cl", "multinomial_draw"), grid_items(lines.outer),
               arg_whole(call->out), arg_whole(tensor_new(ctx, CLAMP_F32, weights->shape)),
               arg_tensor(weights), arg_whole(uniform_like(call->out)), arg_int(lines.outer),
               arg_int(lines.length), arg_int(attrs->count), faults);
        return;
    }
    clamp_tensor *keys = uniform_like(weights);
    LAUNCH(ctx, KERNEL("reduce/select.cl", "multinomial_race"), grid_items(lines.outer),
           arg_whole(keys), arg_tensor(weights), arg_int(lines.outer), arg_int(lines.length),
           arg_int(attrs->count), faults);
    find_largest(call->out, keys, lines, attrs->count);
}

static const struct op multinomial_op = {
    .name = "multinomial",
    .inputs = {{"weights", IN_FLOAT | IN_AS_IS}},
    .forward = multinomial_forward,
};

clamp_tensor *clamp_multinomial(clamp_tensor *weights, int64_t count, bool replacement)
{
    struct select_attrs attrs = {count, -1, replacement};
    return DISPATCH(&multinomial_op, INPUTS(weights), ATTRS(attrs));
}

const struct op *const select_ops[] = {&topk_op, &multinomial_op, NULL};
