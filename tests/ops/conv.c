#include "window.h"

#define D CLAMP_DIMS
#define OPTS CLAMP_CONV_OPTS

static clamp_tensor *run_conv(clamp_tensor **in, const void *args)
{
    int64_t rank = clamp_tensor_shape(in[1]).count - 2;
    return (rank == 1   ? clamp_conv1d
            : rank == 2 ? clamp_conv2d
                        : clamp_conv3d)(in[0], in[1], in[2], args);
}

/* Given the result's gradient, it also adds to those of the input and the weight. */
static struct array convolve_on_host(const struct array *in, const clamp_conv_opts *opts,
                                     const double *upstream, struct array *grads)
{
    const struct array *x = &in[0], *w = &in[1];
    struct geometry g = {
        w->rank - 2, {w->rank - 2, w->dims + 2}, opts->stride, opts->padding, opts->dilation};
    struct array out = array_of_places(&g, *x, w->dims[0]);
    int64_t places = plane_count(&g, &out), plane = plane_count(&g, x), taps = tap_count(&g);
    int64_t inputs = w->dims[1], outputs_per_group = w->dims[0] / opts->groups;
    for (int64_t i = 0; i < out.count; i++) {
        int64_t output = i / places % w->dims[0],
                first_plane = i / places / outputs_per_group * inputs;
        out.data[i] = in[2].data ? in[2].data[output] : 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t at = touched(&g, x, &out, i % places, tap);
            for (int64_t c = 0; c < inputs && at >= 0; c++) {
                int64_t xi = (first_plane + c) * plane + at,
                        wi = (output * inputs + c) * taps + tap;
                out.data[i] += x->data[xi] * w->data[wi];
                if (upstream) {
                    grads[0].data[xi] += upstream[i] * w->data[wi];
                    grads[1].data[wi] += upstream[i] * x->data[xi];
                }
            }
        }
    }
    return out;
}

static struct array conv_reference(const struct array *in, const void *args)
{
    return convolve_on_host(in, args, NULL, NULL);
}

#define CHECK_CONV(name, opts, ...) CHECK_OP(name, run_conv, conv_reference, opts, {__VA_ARGS__})

TEST(conv2d)
{
    CHECK_CONV("conv2d", OPTS(.padding = D(1)), VAR(2, 9, 3, 5), VAR(8, 9, 3, 3), VAR(8));
}

TEST(conv1d_with_every_setting)
{
    CHECK_CONV("conv1d", OPTS(.stride = D(2), .padding = D(3), .dilation = D(3), .groups = 2),
               VAR(2, 4, 21), VAR(6, 2, 3), VAR(6));
}

TEST(depthwise)
{
    CHECK_CONV("depthwise", OPTS(.stride = D(2, 1), .padding = D(1), .groups = 9), VAR(2, 9, 4, 9),
               VAR(9, 1, 3, 3), VAR(9));
}

LARGE_TEST(odd_shapes_and_settings)
{
    CHECK_CONV("conv3d", OPTS(.stride = D(1, 2, 3), .padding = D(1, 0, 2), .dilation = D(2, 1, 2)),
               VAR(2, 2, 4, 5, 7), VAR(3, 2, 2, 3, 3), VAR(3));
    CHECK_CONV("no_batch_or_bias", OPTS(.groups = 1), VAR(3, 4, 13), VAR(2, 3, 2, 3));
    CHECK_CONV("multiplier", OPTS(.padding = D(1), .groups = 10), VAR(1, 10, 4, 4),
               VAR(20, 1, 3, 3), VAR(20));
    CHECK_CONV("depthwise3d",
               OPTS(.stride = D(1, 2, 3), .padding = D(1), .dilation = D(2, 1, 2), .groups = 3),
               VAR(2, 3, 4, 5, 7), VAR(3, 1, 2, 3, 3));
    CHECK_CONV("patches", OPTS(.stride = D(4)), VAR(2, 3, 9, 8), VAR(5, 3, 4, 4), VAR(5));
    CHECK_CONV("gaps", OPTS(.stride = D(6), .dilation = D(4)), VAR(2, 2, 40), VAR(2, 2, 5));
    CHECK_CONV("stride_past_the_end", OPTS(.stride = D(9), .padding = D(2)), VAR(3, 2, 3),
               VAR(2, 2, 4));
    CHECK_CONV("mostly_padding", OPTS(.padding = D(3)), VAR(1, 1, 1, 1), VAR(2, 1, 2, 2), VAR(2));
    CHECK_CONV("one_place", OPTS(.groups = 2), VAR(3, 18, 1, 1), VAR(20, 9, 1, 1), VAR(20));
    CHECK_CONV("fixed_input", OPTS(.groups = 1), FIXED_IN(-1, 1, 2, 2, 9), VAR(3, 2, 3), VAR(3));
    CHECK_CONV("fixed_weight", OPTS(.groups = 1), VAR(2, 2, 9), FIXED_IN(-1, 1, 3, 2, 3));
}

/* On a CPU, planes of 4 x 8 or more with a stride of 1 along rows have kernels of their own: direct
 * ones for up to 32 terms in each sum, and others for the columns of products. */
TEST(conv2d_in_strips)
{
    CHECK_CONV("shallow", OPTS(.padding = D(1)), VAR(1, 2, 4, 11), VAR(3, 2, 3, 3), VAR(3));
}

static clamp_tensor *run_conv_twice(clamp_tensor **in, const void *args)
{
    return clamp_mul_scalar(clamp_add(run_conv(in, args), run_conv(in, args)), 0.5);
}

LARGE_TEST(strips_of_any_geometry)
{
    uint64_t random = 0;
#define BELOW(limit) ((int64_t)random_between(&random, 0, limit))
    for (int i = 0; i < 12; i++)
        CHECK_CONV("shallow",
                   OPTS(.stride = D(1 + BELOW(3), 1), .padding = D(BELOW(4), BELOW(10)),
                        .dilation = D(1 + BELOW(2), 1 + BELOW(2)), .groups = 1 + i % 2),
                   VAR(1 + BELOW(2), 1 + i % 2, i ? 14 + BELOW(3) : 101, 12 + BELOW(6)),
                   VAR(4, 1, 1 + BELOW(3), 1 + BELOW(3)), VAR(4));
    CHECK_CONV("strips", OPTS(.stride = D(2, 1), .padding = D(2, 3), .dilation = D(1, 2)),
               VAR(1, 4, 8, 10), VAR(2, 4, 3, 3), VAR(2));
    CHECK_CONV("volume_strips", OPTS(.padding = D(1)), VAR(1, 2, 2, 4, 9), VAR(1, 2, 3, 3, 3));
    CHECK_CONV("shallow_volume", OPTS(.stride = D(2, 1, 1), .padding = D(1)), VAR(1, 1, 4, 4, 9),
               VAR(2, 1, 3, 2, 3));
    CHECK_OP("accumulating_strips", run_conv_twice, conv_reference, OPTS(.padding = D(1)),
             {VAR(1, 2, 4, 11), VAR(2, 2, 3, 3)}, .inner_roundings = 1);
}

LARGE_TEST(empty_operands)
{
    CHECK_CONV("no_images", OPTS(.groups = 1), VAR(0, 2, 5), VAR(3, 2, 2), VAR(3));
    CHECK_CONV("no_outputs", OPTS(.groups = 1), VAR(2, 2, 5), VAR(0, 2, 2), VAR(0));
    CHECK_CONV("no_inputs", OPTS(.groups = 1), VAR(2, 0, 5), VAR(3, 0, 2), VAR(3));
    CHECK_CONV("nothing_to_add", OPTS(.groups = 1), VAR(2, 0, 5), VAR(3, 0, 2));
}

/* Small integers, so that every sum is exact. */
static clamp_tensor *integers(clamp_dtype dtype, clamp_dims shape, struct array *host)
{
    static uint64_t random;
    *host = array_new((int)shape.count, shape.values);
    for (int64_t i = 0; i < host->count; i++)
        host->data[i] = floor(random_between(&random, -2, 3));
    return clamp_set_requires_grad(tensor_of(dtype, shape, host->data), true);
}

/* Frees `expected`. */
static bool equals(const clamp_tensor *tensor, struct array expected)
{
    for (int64_t i = 0; i < expected.count; i++)
        expected.data[i] = round_to_dtype(expected.data[i], clamp_tensor_dtype(tensor));
    bool held = test_values(tensor, expected.data, (size_t)expected.count, 0, __FILE__, __LINE__);
    free(expected.data);
    return held;
}

static void check_exact(const char *name, clamp_dtype dtype, clamp_dims x, clamp_dims w,
                        const clamp_conv_opts *opts)
{
    struct array host[3], upstream;
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *in[] = {integers(dtype, x, &host[0]), integers(dtype, w, &host[1]),
                          integers(dtype, D(w.values[0]), &host[2])};
    clamp_tensor *out = run_conv(in, opts);
    clamp_backward_with(
        out, CLAMP_BACKWARD_OPTS(.grad = integers(dtype, clamp_tensor_shape(out), &upstream)));
    struct array grads[] = {array_new((int)x.count, x.values), array_new((int)w.count, w.values)};
    CHECKF(equals(out, convolve_on_host(host, opts, upstream.data, grads)), "%s: result", name);
    for (int i = 0; i < 2; i++)
        CHECKF(equals(clamp_grad(in[i]), grads[i]), "%s: gradient %d", name, i);
    clamp_scope_end(ctx, NULL);
    for (int i = 0; i < 3; i++)
        free(host[i].data);
    free(upstream.data);
}

LARGE_TEST(tiles_and_slices_are_exact)
{
    check_exact("images", CLAMP_F16, D(23, 70, 14, 14), D(5, 70, 3, 3), OPTS(.padding = D(1)));
    check_exact("depths", CLAMP_BF16, D(2, 8, 21, 20, 19), D(3, 8, 3, 3, 3), OPTS(.padding = D(1)));
    check_exact("rows", CLAMP_F32, D(2, 8, 4, 151, 130), D(2, 8, 2, 4, 4),
                OPTS(.stride = D(2), .padding = D(1, 5, 0), .dilation = D(1, 3, 1)));
    check_exact("parts_of_rows", CLAMP_F16, D(1, 40, 2, 30001), D(4, 20, 2, 7),
                OPTS(.stride = D(1, 3), .padding = D(1, 2), .dilation = D(1, 2), .groups = 2));
    check_exact("tiles_of_padding", CLAMP_F32, D(2, 32, 50), D(2, 32, 8),
                OPTS(.stride = D(2), .padding = D(20001)));
    check_exact("long_kernel", CLAMP_F32, D(2, 3, 3000), D(2, 3, 1100), OPTS(.groups = 1));
    check_exact("depthwise", CLAMP_F16, D(3, 19, 61, 50), D(19, 1, 5, 5),
                OPTS(.padding = D(2), .groups = 19));
    check_exact("deepest_shallow", CLAMP_F16, D(3, 4, 37, 29), D(10, 2, 4, 4),
                OPTS(.padding = D(2, 9), .groups = 2));
    for (int64_t i = 0; i < 6; i++)
        check_exact(
            "strips", CLAMP_F16, D(2, 11, 14 + 11 * i, 12 + i), D(3, 11, 1 + i % 3, 3),
            OPTS(.stride = D(1 + i % 3, 1), .padding = D(i, 2 * i), .dilation = D(2, 1 + i % 2)));
    check_exact("many_outputs", CLAMP_BF16, D(9, 3, 20, 20), D(300, 3, 1, 1), OPTS(.groups = 1));
}

LARGE_TEST(scratch_does_not_grow_with_the_batch)
{
    clamp_tensor *w = clamp_zeros(ctx, CLAMP_F32, D(1, 8, 5, 5));
    clamp_tensor *x = clamp_expand(clamp_zeros(ctx, CLAMP_F32, D(8, 36, 36)), D(400, 8, 36, 36));
    uint64_t before = clamp_context_counters(ctx)->bytes;
    clamp_conv2d(x, w, NULL, NULL);
    CHECK(clamp_context_counters(ctx)->bytes < before + (100 << 20)); /* all columns take 328 MB */
}

LARGE_TEST(sums_and_weight_gradients_are_fp32)
{
    clamp_tensor *ones = clamp_full(ctx, CLAMP_F16, D(1, 4096, 1), 1);
    CHECK_VALUES(clamp_conv1d(ones, ones, NULL, NULL), 0, 4096);

    clamp_tensor *x = VALUES(CLAMP_F32, D(1, 3), 60000, 60000, 1);
    for (int outputs = 1; outputs <= 2; outputs++) { /* depthwise, and by products */
        clamp_tensor *w =
            clamp_set_requires_grad(clamp_full(ctx, CLAMP_F32, D(outputs, 1, 1), 2), true);
        clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
        clamp_tensor *y = clamp_conv1d(x, w, clamp_full(ctx, CLAMP_F32, D(outputs), -100000), NULL);
        clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false));
        clamp_autocast_end(ctx);
        CHECK_EQ(clamp_tensor_dtype(y), CLAMP_F16);
        CHECK_VALUES(clamp_slice(y, 0, 0, 1, 1), 0, 20000, 20000, -INFINITY);
        CHECK_VALUES(clamp_slice(clamp_grad(w), 0, 0, 1, 1), 0, 120001);
    }
}

LARGE_TEST(a_nan_reaches_only_its_own_windows)
{
    clamp_tensor *x = VALUES(CLAMP_F16, D(1, 3, 4), 1, 1, 1, 1, 1, 1, 1, NAN, 1, 1, 1, 1);
    for (int outputs = 1; outputs <= 2; outputs++) { /* depthwise, and by products */
        clamp_tensor *w = clamp_full(ctx, CLAMP_F16, D(outputs, 1, 1, 3), 1);
        clamp_tensor *y = clamp_conv2d(x, w, NULL, OPTS(.padding = D(0, 1)));
        CHECK_VALUES(clamp_slice(y, 0, 0, 1, 1), 0, 2, 3, 3, 2, 2, 3, NAN, NAN, 2, 3, 3, 2);
    }

    /* Shallow, where the vectors of a row overlap: an infinity there is counted once. */
    x = clamp_full(ctx, CLAMP_F32, D(1, 4, 11), 1);
    clamp_tensor_assign(clamp_select(clamp_select(x, 1, 3), 1, 5), VECTOR(CLAMP_F32, INFINITY));
    clamp_tensor *w = clamp_set_requires_grad(clamp_full(ctx, CLAMP_F32, D(2, 1, 1, 1), 1), true);
    clamp_tensor *y = clamp_conv2d(x, w, NULL, NULL);
    clamp_backward_with(y, CLAMP_BACKWARD_OPTS(.grad = clamp_full(ctx, CLAMP_F32, D(2, 4, 11), 1)));
    CHECK_VALUES(clamp_sum(y, D(0, 2), false), 0, 22, 22, 22, INFINITY);
    CHECK_VALUES(clamp_grad(w), 0, INFINITY, INFINITY);
}

static clamp_tensor *run_unfold(clamp_tensor **in, const void *args)
{
    const struct geometry *g = args;
    return clamp_unfold(
        in[0], g->kernel,
        CLAMP_UNFOLD_OPTS(.stride = g->stride, .padding = g->padding, .dilation = g->dilation));
}

static struct array unfold_reference(const struct array *in, const void *args)
{
    const struct geometry *g = args;
    int64_t taps = tap_count(g);
    struct array out = array_of_places(g, *in, in->dims[in->rank - 3] * taps);
    int64_t places = plane_count(g, &out);
    for (int64_t i = 0; i < out.count; i++) {
        int64_t at = touched(g, in, &out, i % places, i / places % taps);
        out.data[i] = at < 0 ? 0 : in->data[i / places / taps * plane_count(g, in) + at];
    }
    out.dims[--out.rank - 1] = places;
    return out;
}

#define CHECK_UNFOLD(name, input, ...)                                                             \
    CHECK_OP(name, run_unfold, unfold_reference, &(struct geometry){2, __VA_ARGS__}, {input})

TEST(unfold)
{
    CHECK_UNFOLD("unfold", VAR(2, 3, 5, 6), D(2, 3), D(2, 1), D(1), D(1, 2));
    CHECK_UNFOLD("strips", VAR(1, 2, 5, 10), D(2, 3));
    CHECK_UNFOLD("no_batch", VAR(9, 4, 4), D(2));
    CHECK_UNFOLD("one_patch", VAR(2, 9, 1, 1), D(1));
    CHECK_UNFOLD("no_images", VAR(0, 2, 4, 4), D(3));
}

TEST(bad_shapes_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(1, 4, 5, 5));
    clamp_tensor *w = clamp_zeros(ctx, CLAMP_F32, D(6, 4, 3, 3));
    clamp_conv1d(x, w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "conv1d#", "the weight must be", "[6, 4, 3, 3]");
    clamp_conv2d(x, clamp_zeros(ctx, CLAMP_F32, D(6, 4, 0, 3)), NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "kernel sizes above 0");
    clamp_conv2d(VECTOR(CLAMP_F32, 1), w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, height, width]");
    clamp_conv2d(clamp_zeros(ctx, CLAMP_F32, D(1, 4, 0, 5)), w, NULL, OPTS(.padding = D(2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 2 is empty");
    clamp_conv2d(x, w, NULL, OPTS(.groups = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "has 4 channels", "takes 8");
    clamp_conv2d(x, w, VECTOR(CLAMP_F32, 1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [6]");
    clamp_conv2d(x, w, NULL, OPTS(.dilation = D(1, 3)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "spans 7 elements of axis 3", "only 5");
    clamp_conv2d(x, NULL, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "weight", "NULL");
    clamp_conv2d(NULL, w, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "input", "NULL");
}

TEST(bad_settings_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 4, 3, 3));
    const struct {
        const clamp_conv_opts *opts;
        const char *message;
    } cases[] = {
        {OPTS(.groups = 0), "groups must be positive"},
        {OPTS(.groups = 4), "divide the 2 outputs"},
        {OPTS(.stride = D(0)), "conv2d: the stride must be from 1"},
        {OPTS(.padding = D(1, -1)), "padding must be from 0"},
        {OPTS(.dilation = D(INT64_MAX)), "dilation must be from 1"},
        {OPTS(.padding = D(1, 1, 1)), "one for each of 2"},
        {OPTS(.padding = {1}), "Write it as CLAMP_DIMS(1)"},
        {OPTS(.padding = D(1000000000)), "past the limit"},
        {OPTS(.padding = D(100000)), "past the limit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        clamp_conv2d(x, x, NULL, cases[i].opts);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, cases[i].message);
    }
    clamp_unfold(x, CLAMP_SCALAR, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "unfold: the kernel needs a size");
    clamp_unfold(x, D(1000000000), CLAMP_UNFOLD_OPTS(.padding = D(500000000)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "unfold#", "past the limit");
}
