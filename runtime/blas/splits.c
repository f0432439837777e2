#include "blas/splits.h"

/* Granlund and Montgomery's method, for 31 bits. */
static struct divisor divisor_of(int64_t size)
{
    uint64_t value = (uint64_t)max64(size, 1);
    unsigned shift = 31;
    while ((1ull << (shift - 31)) < value)
        shift++;
    return (struct divisor){(unsigned)value, (unsigned)(((1ull << shift) + value - 1) / value),
                            shift};
}

struct index_space index_space_of(int64_t outer, int64_t middle, int64_t inner)
{
    return (struct index_space){{divisor_of(outer), divisor_of(middle), divisor_of(inner)}};
}

struct destination destination_of(const struct gemm *gemm)
{
    struct gemm_output output = gemm_output_of(gemm);
    struct column_map columns = {index_space_of(1, 1, output.out.columns), output.out.columns,
                                 .out_stride[3] = output.out.column_stride,
                                 .bias_stride[3] = output.bias.column_stride};
    return (struct destination){gemm, output, columns};
}

void gemm_sum_splits(const struct destination *to, const clamp_tensor *parts)
{
    int64_t count = shape_product(parts->shape, 1, parts->shape.rank);
    LAUNCH(parts->ctx, KERNEL("gemm/splits.cl", "gemm_sum_splits"), grid_items(count),
           OUTPUT_ARGS(to->gemm, to->output), ARG_STRUCT(to->columns), arg_whole(parts),
           arg_int(tensor_dim(parts, 0)), arg_int(count));
}
