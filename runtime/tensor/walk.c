#include "tensor/walk.h"

struct axis {
    int64_t size, strides[LAYOUT_OPERANDS];
};

static struct axis axis_from_end(struct shape shape, const clamp_tensor *const *operands, int back)
{
    struct axis axis = {.size = shape.dims[shape.rank - back]};
    for (int k = 0; k < LAYOUT_OPERANDS; k++)
        if (operands[k] && tensor_dim(operands[k], -back) != 1)
            axis.strides[k] = operands[k]->strides[operands[k]->shape.rank - back];
    return axis;
}

static bool continues(const struct axis *inner, const struct axis *outer)
{
    for (int k = 0; k < LAYOUT_OPERANDS; k++)
        if (outer->strides[k] != inner->strides[k] * inner->size)
            return false;
    return true;
}

struct layout layout_of(const clamp_context *ctx, struct shape shape,
                        const clamp_tensor *const operands[LAYOUT_OPERANDS])
{
    if (!clamp_ok(ctx) || shape_count(shape) == 0)
        return (struct layout){0};

    struct axis axes[CLAMP_MAX_RANK] = {{.size = 1}};
    int count = 0;
    for (int back = 1; back <= shape.rank; back++) {
        struct axis axis = axis_from_end(shape, operands, back);
        if (axis.size == 1)
            continue;
        if (count > 0 && continues(&axes[count - 1], &axis))
            axes[count - 1].size *= axis.size;
        else
            axes[count++] = axis;
    }

    struct layout layout = {
        .rows = (int)(shape_count(shape) / axes[0].size),
        .row_length = (int)axes[0].size,
        .spans_per_row = (int)spans_in(ctx, axes[0].size),
        .outer_rank = count > 0 ? count - 1 : 0,
    };
    for (int k = 0; k < LAYOUT_OPERANDS; k++) {
        layout.step[k] = (int)axes[0].strides[k];
        for (int outer = 0; outer < layout.outer_rank; outer++) {
            layout.outer_size[outer] = (int)axes[outer + 1].size;
            layout.outer_stride[outer][k] = (int)axes[outer + 1].strides[k];
        }
    }
    return layout;
}

struct matrices matrices_of(const clamp_tensor *tensor)
{
    if (!tensor || tensor->shape.rank < 2)
        return (struct matrices){0};
    int rank = tensor->shape.rank;
    struct matrices layout = {(int)tensor_dim(tensor, -2), (int)tensor_dim(tensor, -1),
                              (int)tensor->strides[rank - 2], (int)tensor->strides[rank - 1]};
    for (int axis = 0; axis < MATRICES_BATCH_RANK; axis++) {
        layout.batch_size[axis] = (int)tensor_dim(tensor, -3 - axis);
        layout.batch_stride[axis] = axis < rank - 2 ? (int)tensor->strides[rank - 3 - axis] : 0;
    }
    return layout;
}
