/* cumsum, topk and multinomial. */
#include "family.h"

struct along {
    int axis;
    int64_t count;
};

static clamp_tensor *run_cumsum(clamp_tensor **in, const void *args)
{
    return clamp_cumsum(in[0], ((const struct along *)args)->axis);
}

static struct array cumsum_reference(const struct array *in, const void *args)
{
    unsigned axes = 1u << array_axis(in, ((const struct along *)args)->axis);
    struct array rows = array_to_rows(in, axes);
    for (int64_t i = 0; i < rows.count; i++)
        if (i % rows.dims[1] > 0)
            rows.data[i] = r_add(rows.data[i - 1], rows.data[i]);
    return array_from_rows(&rows, in, axes);
}

static clamp_tensor *run_topk(clamp_tensor **in, const void *args)
{
    const struct along *along = args;
    return clamp_topk(in[0], along->count, along->axis, NULL);
}

/* An element's place is the number of those that come before it. */
static struct array topk_reference(const struct array *in, const void *args)
{
    const struct along *along = args;
    int axis = array_axis(in, along->axis);
    struct array shape = in[0], rows = array_to_rows(in, 1u << axis);
    shape.dims[axis] = along->count;
    shape = array_new(shape.rank, shape.dims);
    struct array best = array_new(2, (int64_t[]){rows.dims[0], along->count});
    for (int64_t i = 0, length = rows.dims[1]; i < rows.count; i++) {
        int64_t row = i / length, place = 0;
        for (int64_t other = row * length; other < (row + 1) * length; other++)
            place += rows.data[other].value > rows.data[i].value ||
                     (rows.data[other].value == rows.data[i].value && other < i);
        if (place < along->count)
            best.data[row * along->count + place] = rows.data[i];
    }
    return array_from_rows(&best, &shape, 1u << axis);
}

/* Weights of which `count` in each row are not zero give those, whatever the random numbers are. So
 * the weights of the samples are the largest. */
static clamp_tensor *run_multinomial(clamp_tensor **in, const void *args)
{
    const struct along *along = args;
    clamp_tensor *largest = clamp_topk(in[0], along->count, -1, NULL);
    clamp_tensor *kept = clamp_compare(in[0], CLAMP_GE, clamp_slice(largest, -1, -1, CLAMP_END, 1));
    clamp_tensor *samples = clamp_multinomial(clamp_mul(in[0], kept), along->count, false);
    return clamp_topk(clamp_gather(in[0], -1, samples), along->count, -1, NULL);
}

#define ALONG(name, axis, count, reference, ...)                                                   \
    CASE(#name, run_##name, reference##_reference, &(struct along){axis, count}, {__VA_ARGS__})
#define CUMSUM(axis, input) ALONG(cumsum, axis, 0, cumsum, input)
#define TOPK(count, axis, input) ALONG(topk, axis, count, topk, input)
#define MULTINOMIAL(count, ...)                                                                    \
    ALONG(multinomial, -1, count, topk, {FIXED, .shape = D(__VA_ARGS__), .make = distinct})

/* From 1 to 251 in a mixed order, which every type holds. */
static clamp_tensor *distinct(clamp_context *ctx, clamp_dims shape)
{
    double count = (double)(shape.values[0] * shape.values[1]);
    clamp_tensor *steps = clamp_arange(ctx, CLAMP_I32, 0, 97 * count, 97);
    return clamp_reshape(clamp_add_scalar(clamp_remainder_scalar(steps, 251), 1), shape);
}

static void small(struct visitor visitor)
{
    CUMSUM(-1, VAR(2, 19));
    CUMSUM(0, MASK_OF(5, 3));
    TOPK(3, -1, VAR(2, 19));
    TOPK(5, 0, INDICES_BELOW(3, 5, 3));
    MULTINOMIAL(1, 2, 19);
    MULTINOMIAL(3, 2, 19);
}

static void large(struct visitor visitor)
{
    CUMSUM(1, VAR(2, 5001));
    CUMSUM(1, VAR(2, 300, 3));
    CUMSUM(1, INDICES_BELOW(99, 2, 1031));
    CUMSUM(0, VAR(0, 3));
    CUMSUM(1, VAR(0, 3));
    TOPK(300, 1, VAR(2, 300, 2));
    TOPK(1, 0, VAR(1, 300));
    TOPK(0, 1, VAR(2, 3));
    MULTINOMIAL(1, 300, 200);
}

static void selftest(struct visitor visitor)
{
    CUMSUM(1, VAR(3, RAGGED));
    TOPK(50, 1, VAR(3, RAGGED));
    MULTINOMIAL(1, 3, 251);
    MULTINOMIAL(7, 3, 251);
}

const struct case_family select_cases = {"select", "selection", small, large, selftest};
