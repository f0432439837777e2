#include "window.h"

#define D CLAMP_DIMS

enum kind { MAX, AVERAGE, AVERAGE_INSIDE };

struct pooling {
    enum kind kind;
    struct geometry geometry;
};

static clamp_tensor *run_pool(clamp_tensor **in, const void *args)
{
    const struct pooling *pooling = args;
    const struct geometry *g = &pooling->geometry;
    if (pooling->kind == MAX)
        return (g->rank == 1   ? clamp_max_pool1d
                : g->rank == 2 ? clamp_max_pool2d
                               : clamp_max_pool3d)(
            in[0], g->kernel,
            CLAMP_MAX_POOL_OPTS(.stride = g->stride, .padding = g->padding, .dilation = g->dilation,
                                .ceil_mode = g->ceil_mode));
    return (g->rank == 1   ? clamp_avg_pool1d
            : g->rank == 2 ? clamp_avg_pool2d
                           : clamp_avg_pool3d)(
        in[0], g->kernel,
        CLAMP_AVG_POOL_OPTS(.stride = g->stride, .padding = g->padding, .ceil_mode = g->ceil_mode,
                            .count_include_pad = pooling->kind == AVERAGE));
}

/* 16-bit values often tie. The harness's finite differences must not change which is first. */
static const double TIE = 3e-6;

static struct array pool_reference(const struct array *in, const void *args)
{
    const struct pooling *pooling = args;
    struct geometry g = pooling->geometry;
    g.stride = g.stride.count > 0 ? g.stride : g.kernel;
    struct array out = array_of_places(&g, *in, in->dims[in->rank - g.rank - 1]);
    int64_t places = plane_count(&g, &out), taps = tap_count(&g);
    for (int64_t i = 0; i < out.count; i++) {
        const double *plane = in->data + i / places * plane_count(&g, in);
        double most = -INFINITY, sum = 0, count = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t at = touched(&g, in, &out, i % places, tap);
            count += at >= 0 || (at == IN_PADDING && pooling->kind == AVERAGE);
            sum += at >= 0 ? plane[at] : 0;
            most = at >= 0 && plane[at] > most + TIE ? plane[at] : most;
        }
        out.data[i] = pooling->kind == MAX ? most : sum / count;
    }
    return out;
}

/* After the input come the rank, kernel, stride, padding and dilation. */
#define CHECK_POOL(name, kind, input, ...)                                                         \
    CHECK_OP(name, run_pool, pool_reference, &(struct pooling){kind, {__VA_ARGS__}}, {input})

TEST(max_pool)
{
    CHECK_POOL("halving", MAX, VAR(2, 9, 6, 7), 2, D(2));
    CHECK_POOL("overlapping", MAX, VAR(2, 2, 19), 1, D(3), D(1), D(1));
    CHECK_POOL("dilated", MAX, VAR(2, 3, 5, 6), 3, D(2, 3, 2), D(1, 2, 2), D(1), D(2, 1, 3));
}

/* On a CPU, a stride of 2 along rows has kernels of its own. */
TEST(max_pool_in_strips)
{
    CHECK_POOL("strips", MAX, VAR(1, 2, 8, 19), 2, D(3), D(2), D(1));
    CHECK_POOL("halving", MAX, VAR(1, 2, 8, 18), 2, D(2));
}

LARGE_TEST(max_pool_in_strips_of_any_geometry)
{
    uint64_t random = 0;
#define BELOW(limit) ((int64_t)random_between(&random, 0, limit))
    for (int i = 0; i < 24; i++) {
        int64_t high = 1 + BELOW(3), wide = 1 + BELOW(4);
        CHECK_POOL("strips", MAX, VAR(1 + BELOW(2), 2, i ? 16 + BELOW(4) : 70, 7 + BELOW(30)), 2,
                   D(high, wide), D(1 + BELOW(3), 2),
                   D(BELOW(2) * (high / 2), BELOW(2) * (wide / 2)), D(1 + BELOW(2), 1 + BELOW(2)),
                   .ceil_mode = i % 2);
    }
    CHECK_POOL("volume_strips", MAX, VAR(1, 2, 5, 8, 9), 3, D(3, 2, 2), D(2), D(1, 0, 1));
    CHECK_POOL("narrow_strips", MAX, VAR(3, 1, 9, 2), 2, D(2));
    for (int width = 2; width <= 34; width += 4)
        CHECK_POOL("halving", MAX, VAR(2, 1, 8, width), 2, D(2));
    CHECK_POOL("halving_layers", MAX, VAR(1, 2, 3, 8, 6), 3, D(1, 2, 2));
}

TEST(avg_pool)
{
    CHECK_POOL("padded", AVERAGE, VAR(2, 3, 5, 6), 2, D(3), D(2), D(1), .ceil_mode = true);
    CHECK_POOL("inside", AVERAGE_INSIDE, VAR(9, 12), 1, D(4), D(3), D(2), .ceil_mode = true);
}

LARGE_TEST(odd_and_empty_shapes)
{
    for (enum kind kind = MAX; kind <= AVERAGE_INSIDE; kind++) {
        CHECK_POOL("volume", kind, VAR(2, 3, 4, 5, 6), 3, D(2, 3, 3), D(1, 2, 2), D(1, 1, 0));
        CHECK_POOL("gaps", kind, VAR(3, 2, 11, 9), 2, D(2, 1), D(4, 3));
        CHECK_POOL("long_rows", kind, VAR(1, 2, 1501), 1, D(5), D(1), D(2));
        CHECK_POOL("dropped_last_window", kind, VAR(2, 2, 5), 1, D(2), D(2), D(1),
                   .ceil_mode = true);
        CHECK_POOL("overhanging", kind, VAR(2, 2, 2, 7), 2, D(3), .ceil_mode = true);
        CHECK_POOL("no_images", kind, VAR(0, 2, 4, 4), 2, D(2));
        CHECK_POOL("no_channels", kind, VAR(2, 0, 4), 1, D(2));
    }
    CHECK_POOL("only_padding", MAX, VAR(1, 1, 2), 1, D(2), D(1), D(1), D(3));
}

static clamp_tensor *run_global(clamp_tensor **in, const void *args)
{
    return *(const enum kind *)args == MAX ? clamp_global_max_pool(in[0])
                                           : clamp_global_avg_pool(in[0]);
}

static struct array global_reference(const struct array *in, const void *args)
{
    struct pooling whole = {*(const enum kind *)args, {in->rank - 2, {in->rank - 2, in->dims + 2}}};
    struct array out = pool_reference(in, &whole);
    out.rank = 2;
    return out;
}

TEST(global_pools)
{
    for (enum kind kind = MAX; kind <= AVERAGE; kind++) {
        CHECK_OP("global", run_global, global_reference, &kind, {VAR(3, 3, 2, 3)});
        CHECK_OP("global_empty", run_global, global_reference, &kind, {VAR(0, 3, 4)});
    }
}

static clamp_tensor *variable(clamp_tensor *x)
{
    return clamp_set_requires_grad(x, true);
}

TEST(ties_go_to_the_first_and_nan_always_wins)
{
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        clamp_tensor *x = variable(VALUES(dtype, D(1, 12), 1, 5, 5, NAN, INFINITY, 2, NAN, 7, NAN,
                                          -INFINITY, -INFINITY, -INFINITY));
        clamp_tensor *y = clamp_max_pool1d(x, D(3), NULL);
        CHECK_VALUES(y, 0, 5, NAN, NAN, -INFINITY);
        clamp_backward_with(y,
                            CLAMP_BACKWARD_OPTS(.grad = VALUES(dtype, D(1, 4), INFINITY, 2, 3, 4)));
        CHECK_VALUES(clamp_grad(x), 0, 0, INFINITY, 0, 2, 0, 0, 0, 0, 3, 4, 0, 0);
        CHECK_VALUES(clamp_global_max_pool(clamp_reshape(x, D(1, 4, 3))), 0, 5, NAN, NAN,
                     -INFINITY);
    }
}

/* A second use of the input makes backward accumulate, and a transposed one is not contiguous: both
 * take the general kernels. */
LARGE_TEST(halving_agrees_with_the_general_kernels_on_ties_and_nan)
{
    enum { PLANES = 300, HIGH = 8, WIDE = 14 }; /* for several work-items */
    clamp_tensor *noise = clamp_uniform(ctx, CLAMP_F32, D(PLANES, WIDE, HIGH), -2, 3);
    clamp_tensor *values = clamp_log(clamp_cast(clamp_cast(noise, CLAMP_I32), CLAMP_F16));
    clamp_tensor *across = variable(clamp_detach(values));
    clamp_tensor *plain = variable(clamp_contiguous(clamp_transpose(values, 1, 2)));
    clamp_tensor *grad = clamp_uniform(ctx, CLAMP_F16, D(PLANES, HIGH / 2, WIDE / 2), 1, 2);

    clamp_tensor *view = clamp_transpose(across, 1, 2);
    clamp_tensor *general = clamp_max_pool2d(view, D(2), NULL);
    clamp_tensor *halved = clamp_max_pool2d(plain, D(2), NULL);
    clamp_backward_with(halved, CLAMP_BACKWARD_OPTS(.grad = grad));
    clamp_tensor *no_gradient = clamp_mul_scalar(clamp_sum(view, CLAMP_ALL_AXES, false), 0);
    clamp_backward_with(clamp_add(general, no_gradient), CLAMP_BACKWARD_OPTS(.grad = grad));
    double *expected = values_of(general);
    test_values(halved, expected, (size_t)clamp_tensor_count(general), 0, __FILE__, __LINE__);
    free(expected);
    CHECK(same_bits(clamp_transpose(clamp_grad(across), 1, 2), clamp_grad(plain)));
}

TEST(averages_count_padding_by_default_and_sum_in_fp32)
{
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, D(1, 3), 60000);
    CHECK_VALUES(clamp_avg_pool1d(x, D(2), CLAMP_AVG_POOL_OPTS(.padding = D(1))), 0, 30000, 60000);
}

LARGE_TEST(a_large_window_remembers_its_winner_exactly)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_BF16, D(1, 1, 5000));
    clamp_tensor_assign(clamp_slice(x, 2, 4099, 4100, 1), VECTOR(CLAMP_F32, 1));
    clamp_backward(clamp_global_max_pool(variable(x)));
    CHECK_VALUES(clamp_slice(clamp_grad(x), 2, 4098, 4101, 1), 0, 0, 1, 0);
    CHECK_VALUES(clamp_sum(clamp_grad(x), CLAMP_ALL_AXES, false), 0, 1);
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(1, 2, 4, 4));
    clamp_max_pool2d(x, D(5), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "max_pool2d#", "spans 5", "only 4");
    clamp_max_pool1d(x, D(2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, length]");
    clamp_avg_pool2d(x, D(0), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "avg_pool2d: the kernel must be from 1");
    clamp_avg_pool2d(x, D(3), CLAMP_AVG_POOL_OPTS(.padding = D(2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "more than half the kernel");
    clamp_max_pool2d(x, D(5000), CLAMP_MAX_POOL_OPTS(.padding = D(2500)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at most 16777216");
    clamp_max_pool2d(clamp_zeros(ctx, CLAMP_I32, D(1, 2, 2)), D(2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be a float type");
    clamp_global_avg_pool(clamp_zeros(ctx, CLAMP_F32, D(2, 3)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "global_avg_pool", "[2, 3]");
    clamp_global_max_pool(clamp_zeros(ctx, CLAMP_F32, D(2, 3, 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "global_max_pool", "no size 0");
    CHECK(!clamp_global_max_pool(NULL) && !clamp_global_avg_pool(NULL));
    CHECK(!clamp_max_pool2d(NULL, D(2), NULL));
}
