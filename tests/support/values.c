/* Numbers to and from tensors. */
#include "support/test.h"

#include "cli/splitmix.h"

union word {
    float real;
    int32_t integer;
};

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

clamp_tensor *tensor_of(clamp_dtype dtype, clamp_dims shape, const double *values)
{
    clamp_tensor *tensor = clamp_zeros(ctx, dtype, shape);
    int64_t count = clamp_tensor_count(tensor);
    union word *words = allocate((size_t)count, sizeof *words);
    for (int64_t i = 0; i < count; i++) {
        if (dtype == CLAMP_I32)
            words[i].integer = (int32_t)values[i];
        else
            words[i].real = (float)values[i];
    }
    clamp_tensor_write(tensor, dtype == CLAMP_I32 ? CLAMP_I32 : CLAMP_F32, words, count);
    free(words);
    return tensor;
}

double *values_of(const clamp_tensor *tensor)
{
    int64_t count = clamp_tensor_count(tensor);
    bool integers = clamp_tensor_dtype(tensor) == CLAMP_I32;
    union word *words = allocate((size_t)count, sizeof *words);
    double *values = allocate((size_t)count, sizeof *values);
    bool read = clamp_tensor_read(tensor, integers ? CLAMP_I32 : CLAMP_F32, words, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = !read ? NAN : integers ? (double)words[i].integer : words[i].real;
    free(words);
    return values;
}

bool same_bits(const clamp_tensor *a, const clamp_tensor *b)
{
    clamp_dtype dtype = clamp_tensor_dtype(a);
    int64_t count = clamp_tensor_count(a);
    if (dtype != clamp_tensor_dtype(b) || count != clamp_tensor_count(b))
        return false;
    size_t size = (size_t)count * clamp_dtype_size(dtype);
    char *bytes = allocate(2, size);
    bool same = clamp_tensor_read(a, dtype, bytes, count) &&
                clamp_tensor_read(b, dtype, bytes + size, count) &&
                memcmp(bytes, bytes + size, size) == 0;
    free(bytes);
    return same;
}

double round_to_dtype(double value, clamp_dtype dtype)
{
    if (dtype == CLAMP_I32 || dtype == CLAMP_U8)
        return trunc(value);
    if (dtype == CLAMP_F32 || !isfinite(value) || value == 0)
        return (float)value;
    int digits = dtype == CLAMP_F16 ? 11 : 8, max_exponent = dtype == CLAMP_F16 ? 15 : 127;
    int exponent = ilogb(value) < 1 - max_exponent ? 1 - max_exponent : ilogb(value);
    double spacing = ldexp(1, exponent - digits + 1),
           rounded = nearbyint(value / spacing) * spacing;
    return fabs(rounded) < ldexp(2, max_exponent) ? rounded : copysign(INFINITY, value);
}

double random_between(uint64_t *state, double low, double high)
{
    return low + (high - low) * ldexp((double)(splitmix64(state) >> 11), -53);
}
