/* Ops that pick elements by index along one axis. */
#include "ops/shape/index.h"

#include "device/fault.h"
#include "ops/families.h"
#include "tensor/walk.h"

enum { SOURCE, INDICES };

/* Backward partitions the source's rows until it has enough work-items. Each partition reads all
 * indices, so there is a limit. */
enum { MAX_PARTITIONS = 64, MAX_GROUP_PARTITIONS = 1024 };

/* From this width on, a row is worth a work-group. */
enum { WIDE_ROW = 16 };

static bool find_axis(const struct op_call *call, int *axis)
{
    const struct index_attrs *attrs = call->attrs;
    struct shape source = call->in[SOURCE]->shape;
    if (!axis_resolve(call->ctx, attrs->axis, source.rank, axis))
        return false;
    if (source.rank == 0)
        return op_fail(call, "a scalar cannot be indexed");
    if (source.dims[*axis] == 0 && tensor_count(call->in[INDICES]) > 0)
        return op_fail(call, "axis %d is empty, so every index is out of range", *axis);
    return true;
}

/* `indices` is contiguous, and broadcasts to `shape`. On other axes the source may be larger. */
static clamp_tensor *gather(const struct op_call *call, int axis, const clamp_tensor *indices,
                            struct shape shape)
{
    clamp_context *ctx = call->ctx;
    const clamp_tensor *source = call->in[SOURCE];
    clamp_tensor *out = tensor_new(ctx, call->dtype, shape);
    clamp_tensor *first = tensor_slice(source, axis, 0, 1, 1);
    struct layout layout = LAYOUT_OF(ctx, shape, out, first, indices);
    LAUNCH(ctx, KERNEL("tensor/index.cl", "index_gather"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(out), arg_tensor(first), arg_tensor(indices), arg_int(source->strides[axis]),
           arg_int(source->shape.dims[axis]), arg_fault_sink(ctx, "index"));
    return out;
}

static int64_t partitions_for(int64_t wanted, int64_t each, int64_t most)
{
    int64_t partitions = 1;
    while (partitions * each < wanted && 2 * partitions <= most)
        partitions *= 2;
    return partitions;
}

/* index_add for a total that is fp32, and no larger than the indices can reach. */
static void add_in_fp32(const struct op_call *call, clamp_tensor *total, clamp_tensor *terms,
                        int axis, bool own_indices)
{
    clamp_context *ctx = call->ctx;
    if (!clamp_ok(ctx) || tensor_count(terms) == 0)
        return;
    const struct index_attrs *attrs = call->attrs;
    const struct kernel_shape *kernels = &ctx->device->shape;
    int64_t blocks = shape_product(total->shape, 0, axis), limit = total->shape.dims[axis];
    int64_t width = shape_product(total->shape, axis + 1, total->shape.rank);
    int64_t count = tensor_count(terms) / (blocks * width);
    struct arg grad = arg_tensor(tensor_contiguous(terms));
    struct arg indices = arg_tensor(tensor_contiguous(call->in[INDICES]));
    struct arg skipped = arg_int(padding_row(attrs->padding_idx, limit));
    if (!own_indices && width >= WIDE_ROW) {
        int64_t columns = (int64_t)kernels->width * kernels->span * kernels->local_size;
        int64_t groups = blocks * ceil_div(width, columns);
        int64_t partitions = partitions_for(min64(kernels->busy_items, MAX_GROUP_PARTITIONS),
                                            groups, min64(limit, count));
        LAUNCH(ctx, KERNEL("tensor/index.cl", "index_add_rows"), grid_groups(groups * partitions),
               arg_tensor(total), grad, indices, arg_int(limit), arg_int(count), arg_int(width),
               arg_int(columns), arg_int(partitions), skipped);
        return;
    }
    int64_t items = blocks * ceil_div(width, kernels->width);
    int64_t partitions = partitions_for(kernels->busy_items, items, min64(limit, MAX_PARTITIONS));
    LAUNCH(ctx, KERNEL("tensor/index.cl", "index_add"), grid_items(items * partitions),
           arg_tensor(total), grad, indices, arg_int(blocks), arg_int(limit), arg_int(count),
           arg_int(width), arg_int(partitions), arg_int(own_indices), skipped);
}

void index_add(const struct op_call *call, clamp_tensor *total, clamp_tensor *terms, int axis,
               bool own_indices)
{
    clamp_tensor *reach = total;
    for (int i = 0; i < total->shape.rank && own_indices; i++)
        if (i != axis)
            reach = tensor_slice(reach, i, 0, tensor_dim(terms, i), 1);
    bool in_place = reach->dtype == CLAMP_F32 && tensor_is_contiguous(reach);
    clamp_tensor *sums = in_place ? reach : tensor_clone(reach, CLAMP_F32);
    add_in_fp32(call, sums, terms, axis, own_indices);
    if (!in_place)
        tensor_copy(reach, sums);
}

static void add_gradient(struct op_call *call, bool own_indices)
{
    int axis;
    if (grad_wanted(call, SOURCE) && find_axis(call, &axis))
        index_add(call, grad_total_or_zeros(call, SOURCE), call->grad, axis, own_indices);
}

bool index_check_elements(const struct op_call *call, int *axis)
{
    struct shape source = call->in[SOURCE]->shape, shape = call->in[INDICES]->shape;
    if (!find_axis(call, axis))
        return false;
    bool fits = shape.rank == source.rank;
    for (int i = 0; i < shape.rank && fits; i++)
        fits = i == *axis || shape.dims[i] <= source.dims[i];
    return fits ||
           op_fail(call, "the indices need the input's rank, and may be larger only on axis %d",
                   *axis);
}

static void gather_forward(struct op_call *call)
{
    clamp_tensor *indices = call->in[INDICES];
    int axis;
    if (index_check_elements(call, &axis))
        call->out = gather(call, axis, tensor_contiguous(indices), indices->shape);
}

static void gather_backward(struct op_call *call)
{
    add_gradient(call, true);
}

/* Whole slices, one for each index, whatever the shape of the indices. */
static clamp_tensor *select_slices(const struct op_call *call, int axis)
{
    struct shape shape = call->in[SOURCE]->shape, along_axis = {shape.rank, {1, 1, 1, 1, 1, 1}};
    shape.dims[axis] = along_axis.dims[axis] = tensor_count(call->in[INDICES]);
    return gather(call, axis, tensor_reshape(tensor_contiguous(call->in[INDICES]), along_axis),
                  shape);
}

static void select_backward(struct op_call *call)
{
    add_gradient(call, false);
}

static void index_select_forward(struct op_call *call)
{
    int axis;
    if (call->in[INDICES]->shape.rank > 1)
        op_fail(call, "the indices must be a vector. Reshape them");
    else if (find_axis(call, &axis))
        call->out = select_slices(call, axis);
}

int64_t padding_row(int64_t padding_idx, int64_t rows)
{
    return padding_idx == CLAMP_NO_PADDING ? -1 : padding_idx + (padding_idx < 0 ? rows : 0);
}

bool padding_check(clamp_context *ctx, int64_t padding_idx, int64_t rows)
{
    return padding_idx == CLAMP_NO_PADDING || (padding_idx >= -rows && padding_idx < rows) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "padding_idx is %lld, but the embedding has %lld rows",
                (long long)padding_idx, (long long)rows);
}

static void embedding_forward(struct op_call *call)
{
    const struct index_attrs *attrs = call->attrs;
    struct shape weight = call->in[SOURCE]->shape, indices = call->in[INDICES]->shape;
    int axis;
    if (weight.rank != 2)
        op_fail(call, "the weight must be [rows, width]");
    else if (indices.rank == CLAMP_MAX_RANK)
        op_fail(call, "the indices can have at most %d axes", CLAMP_MAX_RANK - 1);
    else if (find_axis(call, &axis) && padding_check(call->ctx, attrs->padding_idx, weight.dims[0]))
        call->out = tensor_reshape(select_slices(call, axis),
                                   shape_with(indices, indices.rank, weight.dims[1]));
}

static const struct op gather_op = {
    .name = "gather",
    .policy = OP_VIEW,
    .inputs = {{"input", IN_ANY}, {"indices", IN_I32 | IN_LABELS, ANY_GRAD}},
    .forward = gather_forward,
    .backward = gather_backward,
};

static const struct op index_select_op = {
    .name = "index_select",
    .policy = OP_VIEW,
    .inputs = {{"input", IN_ANY}, {"indices", IN_I32 | IN_LABELS, ANY_GRAD}},
    .forward = index_select_forward,
    .backward = select_backward,
};

static const struct op embedding_op = {
    .name = "embedding",
    .policy = OP_PLAIN,
    .inputs = {{"weight", IN_FLOAT}, {"indices", IN_I32 | IN_U8 | IN_LABELS, ANY_GRAD}},
    .forward = embedding_forward,
    .backward = select_backward,
};

clamp_tensor *clamp_gather(clamp_tensor *x, int axis, clamp_tensor *indices)
{
    struct index_attrs attrs = {axis, CLAMP_NO_PADDING};
    return DISPATCH(&gather_op, INPUTS(x, indices), ATTRS(attrs));
}

clamp_tensor *clamp_index_select(clamp_tensor *x, int axis, clamp_tensor *indices)
{
    struct index_attrs attrs = {axis, CLAMP_NO_PADDING};
    return DISPATCH(&index_select_op, INPUTS(x, indices), ATTRS(attrs));
}

clamp_tensor *clamp_embedding(clamp_tensor *indices, clamp_tensor *weight,
                              const clamp_embedding_opts *given)
{
    clamp_embedding_opts opts = {CLAMP_EMBEDDING_DEFAULTS};
    options_read(clamp_tensor_context(weight), "clamp_embedding", &opts, given);
    struct index_attrs attrs = {0, opts.padding_idx};
    return DISPATCH(&embedding_op, INPUTS(weight, indices), ATTRS(attrs));
}

const struct op *const index_ops[] = {&gather_op, &index_select_op, &embedding_op, NULL};
