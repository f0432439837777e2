/* Numbers to and from tensors. */
#include "support/test.h"

#include "cases/scratch.h"

clamp_tensor *tensor_of(clamp_dtype dtype, clamp_dims shape, const double *values)
{
    return upload_values(ctx, dtype, shape, values);
}

bool same_bits(const clamp_tensor *a, const clamp_tensor *b)
{
    clamp_dtype dtype = clamp_tensor_dtype(a);
    int64_t count = clamp_tensor_count(a);
    if (dtype != clamp_tensor_dtype(b) || count != clamp_tensor_count(b))
        return false;
    size_t size = (size_t)count * clamp_dtype_size(dtype);
    char *bytes = or_exit(malloc(2 * size + 1));
    bool same = clamp_tensor_read(a, dtype, bytes, count) &&
                clamp_tensor_read(b, dtype, bytes + size, count) &&
                memcmp(bytes, bytes + size, size) == 0;
    free(bytes);
    return same;
}
